"""An epoch's figures are those that the public metrics give."""

import jax
import numpy as np
import optax
import pytest

from cbm_jax import core, metrics
from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.core.schema import Schema
from cbm_jax.runs.folder import RunFolder
from cbm_jax.training.job import Job
from cbm_jax.training.judging import judged
from cbm_jax.training.setup import stacked
from tests.choices import choices


def test_with_categorical_and_unknown_concepts():
    data, rng = choices(), np.random.default_rng(0)
    groups = DataSettings(), TrainSettings(modes="joint", seeds="0-2"), ExecutionSettings()
    [setup] = Job(data, RunFolder("unused"), *groups).pipelines[0].setups.values()
    split, schema = data.splits["train"], Schema(data.description.exclusive_groups)
    true = split.concepts.copy()
    logits = (3 * np.nan_to_num(true) - 1.5 + rng.normal(size=(3, *true.shape))).astype("f")
    true[::5, schema.groups[0]] = true[::7] = np.nan
    task = rng.normal(size=(3, len(true), len(data.class_names))).astype("f")

    outputs, truth = core.Outputs(logits, task, schema=schema), core.Batch(None, true, split.labels)
    figures, _ = judged(setup, outputs, truth, stacked(setup.stage.members), np.ones(true.shape[1]))
    for member, predicted in enumerate(data.description.schema.probabilities(logits)):
        exact = metrics.concept_exact_match(predicted, true, exclusive=schema.groups).value
        assert 0.1 < figures["val_concept_exact_match"][member] == pytest.approx(exact)
        accuracy = metrics.task_accuracy(task[member], split.labels)
        assert figures["val_task_accuracy"][member] == pytest.approx(accuracy)


def test_the_cross_entropy_is_optaxs_even_when_confident_or_soft():
    logits, truth = np.meshgrid(np.float32([-30, -9, 0, 0.3, 9, 30]), np.float32([0, 0.3, 0.9, 1]))
    ours, theirs = (
        (loss(logits, truth), jax.grad(lambda z, loss=loss: loss(z, truth).sum())(logits))
        for loss in (Schema().cross_entropies, optax.sigmoid_binary_cross_entropy)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
