"""Numbers as concepts, regression and several labels, against a plain PyTorch twin."""

import jax
import numpy as np
import pytest
import torch
from flax import linen as nn
from torch.nn import functional

from cbm_jax import core
from tests.support import assert_close


@pytest.mark.parametrize("task", [core.Regression(70, 12), core.Multilabel()], ids=lambda t: t.kind)
def test_the_loss_and_its_gradients(task):
    rng = np.random.default_rng(0)
    x, concepts = rng.normal(size=(16, 5)), np.c_[rng.normal(300, 40, 16), rng.integers(2, size=16)]
    labels = rng.normal(70, 12, 16) if task.kind == "regression" else rng.integers(2, size=(16, 3))
    x, concepts, labels = (own.astype("f") for own in (x, concepts, labels))
    concepts[:3, 0] = labels[3] = np.nan
    last, types = nn.Dense(labels[0].size), ((0, core.Continuous(300, 40)),)
    model = core.CBM(nn.Dense(2), core.Sigmoid(), last, concept_types=types, task_type=task)
    variables, loss = model.init(jax.random.key(0), x), core.joint_loss(0.7)
    value, gradients = jax.value_and_grad(
        lambda v: loss(model.apply(v, x), core.Batch(x, concepts, labels))
    )(variables)

    twin = jax.tree.map(lambda leaf: torch.tensor(np.array(leaf), requires_grad=True), variables)
    first, last = (twin["params"][part] for part in ("encoder", "predictor"))
    x, concepts, labels = map(torch.tensor, (x, concepts, labels))
    number, logit = (x @ first["kernel"] + first["bias"]).T
    said, known = (
        torch.stack([number, logit.sigmoid()], 1) @ last["kernel"] + last["bias"],
        torch.arange(16) != 3,
    )
    if task.kind == "regression":
        expected = functional.mse_loss(said[known, 0], (labels[known] - 70) / 12)
    else:
        expected = functional.binary_cross_entropy_with_logits(said[known], labels[known])
    expected += 0.7 / 2 * functional.mse_loss(number[3:], (concepts[3:, 0] - 300) / 40)
    expected += 0.7 / 2 * functional.binary_cross_entropy_with_logits(logit, concepts[:, 1])
    expected.backward()
    assert_close(value, expected.item(), 1e-5)
    jax.tree.map(lambda ours, theirs: assert_close(ours, theirs.grad, 1e-5), gradients, twin)
