"""Groups of seeds and their differences, on scores that are set by hand."""

import numpy as np
import pytest
from scipy import stats

from cbm_jax.reporting import figures
from cbm_jax.reporting.differences import Comparison
from cbm_jax.reporting.summary import Spread, Summary
from cbm_jax.runs.details import Examples
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.runs.scores import Score, Scores
from cbm_jax.statistics import Draws
from data_pipelines.description import Description

DATA = Description("birds", ("a", "b"), ("x", "y"), (8, 8))
USUAL = {"dataset": "birds", "scored_on": "birds", "mode": "joint", "bottleneck": "sigmoid"}


def card(identity=(), *details, **measures):
    scores = Scores.of(*details)
    for name, score in ({"concept_auc": 1} | measures).items():
        split = "val" if name.startswith("val_") else "test"
        scores.add(name.removeprefix("val_"), score, split=split)
    return Scorecard(USUAL | {"seed": 0} | dict(identity), scores)


def summary(*cards, swept=()):
    return Summary(Results(list(cards), {("birds", "birds"): DATA}, swept))


def test_settings_are_chosen_on_validation_data_only():
    better_on_test = card({"learning_rate": 1}, val_task_accuracy=0.8, task_accuracy=1)
    better_on_val = card({"learning_rate": 2}, val_task_accuracy=0.9, task_accuracy=0.5)
    [group] = summary(better_on_test, better_on_val, swept=["learning_rate"]).groups
    assert group.cards[0].identity["learning_rate"] == 2


def test_intervals_match_scipy():
    values = np.array([0.2, 0.5, 0.4])
    expected = stats.t.interval(0.95, 2, scale=stats.sem(values))[1]
    assert Spread(values).margin == pytest.approx(expected)


def test_maps_are_drawn_over_their_own_images():
    def examples(level):
        images = np.full((1, 8, 8, 3), level, np.uint8)
        return Examples(np.array([0]), images, maps={"thesis": np.ones((1, 8, 8))})

    run = summary(card({}, examples(10)), card({"repair": "paste"}, examples(200)))
    axes = figures.saliency(run.panels[0]).axes
    assert [ax.get_ylabel() for ax in axes] == ["image", "joint", "image", "joint, paste"]
    assert [ax.images[0].get_array().max() for ax in axes[::2]] == [10, 200]


def test_a_repaired_model_is_compared_with_its_own_bottleneck():
    baseline = summary(card(), card({"bottleneck": "logit"}))
    repaired = summary(card({"bottleneck": "logit", "repair": "erase"}))
    [pair] = Comparison({"a": baseline, "b": repaired}).pairs
    assert pair.baseline.group.title == "joint, logit"


def test_a_difference_is_no_surer_than_its_less_sure_side():
    def scored(value, count):
        return summary(card(removal_own=Score(value, draws=Draws(np.full(200, value), count))))

    [pair] = Comparison({"few": scored(1.0, 5), "many": scored(0.9, 500)}).pairs
    assert pair.difference("removal_own") == pytest.approx((-0.1, 3 / 5))

    seeds = summary(*(card({"seed": s}, ois=0.2 + s / 1000) for s in range(5)))
    [pair] = Comparison({"five": seeds, "one": summary(card(ois=0.3))}).pairs
    assert not pair.difference("ois").is_clear
