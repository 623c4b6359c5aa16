"""An NNX network and its Linen twin."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import cbm_jax
from cbm_jax import InputError, core
from tests.support import assert_close, lamps


class Net(nnx.Module):
    def __init__(self, rngs, inputs=16 * 16 * 3, outputs=4, rate=0.0):
        self.first = nnx.Linear(inputs, 8, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)
        self.last = nnx.Linear(8, outputs, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.relu(self.norm(self.first(x.reshape(len(x), -1))))))


class Twin(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(8, name="first")(x.reshape(len(x), -1))
        x = nn.BatchNorm(not train, momentum=0.8, name="norm")(x)
        return nn.Dense(self.outputs, name="last")(nn.relu(x))


def predictor(rngs):
    return Net(rngs, 4, 3)


def test_both_train_to_the_same_weights_under_vmap():
    train = lamps().splits["train"]
    batch, keys = (
        core.Batch(train.images / 255, train.concepts, train.labels),
        jax.random.split(jax.random.key(0), 3),
    )

    def trained(model, start=None):
        init, step = core.make_trainer(model, core.joint_loss(), optax.sgd(0.1))
        states = jax.vmap(init, (0, None, 0))(keys, batch.inputs, start)
        first, step = states.variables, jax.jit(jax.vmap(step, (0, None)))
        for _ in range(5):
            states, _ = step(states, batch)
        return first, states.variables

    start, ours = trained(core.CBM(Net, core.Sigmoid(), predictor))
    _, theirs = trained(core.CBM(Twin(4), core.Sigmoid(), Twin(3)), start)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)
    kernels, means = (
        ours["params"]["encoder"]["first"]["kernel"],
        ours["batch_stats"]["encoder"]["norm"]["mean"],
    )
    assert not np.allclose(kernels[0], kernels[1]) and np.abs(means).min() > 0


def test_dropout_is_drawn_anew_and_only_in_training():
    model, x = core.CBM(Net(nnx.Rngs(0), 5, rate=0.5), core.Sigmoid()), np.eye(5, dtype="f")
    variables = model.init(jax.random.key(0), x)
    a, b = (
        model.apply(variables, x, train=True, rngs=jax.random.key(seed), mutable=["batch_stats"])[
            0
        ].concepts
        for seed in (0, 1)
    )
    assert not np.allclose(a, b)
    assert_close(model.apply(variables, x).concepts, model.apply(variables, x).concepts, 0)


def test_a_run_is_saved_audited_and_loaded(tmp_path):
    def encoder(rngs):
        return Net(rngs, rate=0.1)

    own = {"encoder": encoder, "predictor": predictor}
    cbm_jax.train(lamps(), out=tmp_path, modes="joint", seeds="0,1", epochs=30, **own)
    rows = cbm_jax.audit(tmp_path, measures="saliency", **own)
    assert (
        min(
            r["value"]
            for r in rows
            if r["metric"] in ("concept_auc", "pointing_hit_rate") and not r["variant"]
        )
        > 0.8
    )
    test = lamps().splits["test"]
    said = cbm_jax.load_model(tmp_path, seed=1, **own).predict(test.images)
    assert (said.task.argmax(1) == test.labels).mean() > 0.85
    with pytest.raises(InputError, match="the encoder was"):
        cbm_jax.load_model(tmp_path, seed=1, **own | {"encoder": Net})
