"""The rules of the verdict, on scores that are set by hand."""

import numpy as np
import pytest

from cbm_jax.reporting import figures
from cbm_jax.reporting.differences import Comparison
from cbm_jax.reporting.finding import find
from cbm_jax.reporting.signals import Attribute
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.verdicts import verdicts
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.runs.scores import Scores
from data_pipelines.dataset import Description

DATA = Description("birds", ("a", "b"), ("x", "y"), (8, 8))
USUAL = {"dataset": "birds", "scored_on": "birds", "mode": "joint", "bottleneck": "sigmoid"}


def card(identity=(), arrays=(), **measures):
    """Each measure is a pair: its value for each concept, and the images behind each."""
    scores = Scores(arrays={name: np.array(values) for name, values in dict(arrays).items()})
    for name, (values, sizes) in ({"concept_auc": ([1, 1], [50, 50])} | measures).items():
        scores.add(name, float(np.nanmean(values)))
        parts = {"by_concept": values, "size": sizes, "margin": [0.1, 0.1]}
        scores.arrays |= {f"{part}.{name}": np.array(v, float) for part, v in parts.items()}
    return Scorecard(USUAL | {"seed": 0} | dict(identity), scores)


def summary(*cards):
    return Summary(Results(list(cards), {("birds", "birds"): DATA}, ()))


@pytest.mark.parametrize(("gone", "marks"), [(np.nan, 0), (1, 3)])
def test_only_its_own_regions_clear_a_concept(gone, marks):
    """The second is in view while the first is blacked out, and is not lost."""
    own, other = ([1, gone], [20, marks]), ([0, 0], [20, 20])
    run = summary(card(arrays={"marked.count": [20, marks]}, removal_own=own, removal_other=other))
    assert [v.kind.name for v in verdicts(DATA, run.groups[0])] == ["own_pixels", "not_judged"]
    assert find(run).headline.startswith("On birds, 1 of 2 concepts is read from its own pixels.")


def test_a_seed_that_diverged_makes_no_signal_surer():
    alone = summary(card(removal_own=([0.8, 1], [20, 1])))
    beside = summary(*alone.cards, card({"seed": 1}))
    first, second = (Attribute(DATA, run.groups[0], (0,)) for run in (alone, beside))
    assert second.signal("removal_own") == first.signal("removal_own")
    assert second.signal("removal_own") == pytest.approx((0.8, 0.7, 0.9, 20))
    assert np.isnan(Attribute(DATA, beside.groups[0], (1,)).signal("removal_own", least=5).value)


def test_maps_are_drawn_over_their_own_images():
    def examples(level):
        pictures = {"example.images": np.full((1, 8, 8, 3), level, np.uint8)}
        return pictures | {"example.concepts": [0], "example.maps.thesis": np.ones((1, 8, 8))}

    run = summary(card(arrays=examples(10)), card({"repair": "paste"}, examples(200)))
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
        draws = {"draws.removal_own": np.full(200, value), "count.removal_own": count}
        return summary(card(arrays=draws, removal_own=([value] * 2, [count] * 2)))

    [pair] = Comparison({"few": scored(1.0, 5), "many": scored(0.9, 500)}).pairs
    assert pair.difference("removal_own") == pytest.approx((-0.1, 3 / 5))

    seeds = summary(*(card({"seed": s}, ois=([0.2 + s / 1000] * 2, [1, 1])) for s in range(5)))
    [pair] = Comparison({"five": seeds, "one": summary(card(ois=([0.3] * 2, [1, 1])))}).pairs
    assert not pair.difference("ois").is_clear


def test_a_concept_that_is_lost_but_has_no_region_is_not_called_sound():
    own, other = ([1, np.nan], [20, 0]), ([0, 1], [20, 20])
    run = summary(card(arrays={"marked.count": [20, 0]}, removal_own=own, removal_other=other))
    assert "loses it 100%" in verdicts(DATA, run.groups[0])[1].reasons[0].text
    assert find(run).headline.endswith("The rest could not be cleared, and their rows say why.")
