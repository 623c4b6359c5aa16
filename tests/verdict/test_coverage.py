"""The intervals that an audit gives cover the truth, by simulation, where samples are scarce."""

import numpy as np
import pytest

from cbm_jax.auditing.measures.accuracy import ACCURACY
from cbm_jax.auditing.subject import Brief, Predicted, Subject
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.statistics import share_interval
from data_pipelines.dataset import Split
from data_pipelines.description import Description


def few_positives(rng):
    truth = np.arange(300) < 5
    return truth, np.where(truth, rng.random(300) < 0.8, rng.random(300) < 0.99), None


def nearly_always(rng):
    return np.arange(100) % 2 == 0, rng.random(100) < 0.95, None


def five_patients(rng):
    groups = np.arange(100) // 20
    return np.arange(100) % 2 == 0, rng.random(100) < rng.beta(3.2, 0.8, 5)[groups], groups


def three_raters(rng):
    groups = np.arange(120) // 3
    return groups % 2 == 0, (rng.random(40) < 0.8)[groups], groups


@pytest.mark.parametrize(
    ("draw", "metric", "true"),
    [
        (few_positives, "concept_balanced_accuracy", 0.895),
        (few_positives, "task_balanced_accuracy", 0.895),
        (nearly_always, "task_accuracy", 0.95),
        (five_patients, "task_accuracy", 0.8),
        (five_patients, "concept_auc", 0.8),
        (three_raters, "concept_accuracy", 0.8),
    ],
)
def test_coverage(draw, metric, true):
    rng, covered = np.random.default_rng(0), []
    about, brief = (
        Description("x", ("a",), ("no", "yes"), (0, 0)),
        Brief(MeasureSettings(), AuditSettings(), 0),
    )
    for _ in range(200):
        truth, right, groups = draw(rng)
        said = np.where(truth == right, 0.9, 0.1)[:, None]
        extras = {} if groups is None else {"group": groups}
        test = Split(None, truth[:, None].astype("f"), truth.astype(int), extras=extras)
        subject = Subject(
            about, {"test": test}, {"test": Predicted(said, np.c_[1 - said, said])}, brief
        )
        score = ACCURACY.steps[3 * metric.startswith("task")].compute(subject).score(metric)
        low, high = share_interval(score.value, score.draws.error, score.draws.size)
        covered.append(low <= true <= high)
    assert np.mean(covered) >= 0.93
