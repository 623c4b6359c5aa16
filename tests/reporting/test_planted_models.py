"""Verdicts on hand-made models, of which it is known where they look. Images have four quarters."""

import numpy as np
import pytest

import cbm_jax
from cbm_jax.auditing.measures.accuracy import undefined_scores
from cbm_jax.auditing.subject import Brief
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.foreign.callables import Foreign
from cbm_jax.foreign.job import external_cards
from cbm_jax.reporting.signals import Attribute
from cbm_jax.reporting.summary import Group
from cbm_jax.reporting.verdicts import verdicts
from cbm_jax.runs.results import Scorecard

COUNT = 200
SPLITS = np.repeat(["train", "val", "test"], [80, 20, 100])
BOXES = [(x, y, x + 8, y + 8) for y in (0, 8) for x in (0, 8)]
ROWS = np.arange(COUNT)
LIT = ROWS // 5 % 2


def quarter(images, place):
    left, top, right, bottom = BOXES[place]
    return images[:, top:bottom, left:right]


def colour(images, place):
    return quarter(images, place).mean((1, 2)) / 255


def dataset(colours, concepts, names, **more):
    images = np.zeros((COUNT, 16, 16, 3), np.uint8)
    for place, values in colours.items():
        quarter(images, place)[:] = 255 * np.reshape(values, (COUNT, 1, 1, -1))
    return cbm_jax.Dataset.from_arrays(
        images, concepts.astype(float), ROWS % 2, concept_names=names, splits=SPLITS, **more
    )


def audited(data, *models, evidence=None):
    """`evidence` gives, for each concept, its map's weight on each quarter."""

    def explain(images, concept):
        weights = np.reshape(evidence[concept], (2, 2)) + 1e-3
        return np.broadcast_to(np.kron(weights, np.ones((8, 8))), images.shape[:3])

    measures = ("removal", "shortcuts", *(("saliency", "evidence") if evidence else ()))
    brief = Brief(MeasureSettings(measures=measures), AuditSettings(audit_samples=60), 0)
    foreign = (
        Foreign(model, evidence and explain, None, data.description, 256) for model in models
    )
    return Group("", external_cards(each.subject(data, brief) for each in foreign))


def first_verdict(data, *models, **more):
    return verdicts(data.description, audited(data, *models, **more))[0]


def boxes(place, where=LIT):
    return {int(row): BOXES[place] for row in np.flatnonzero(where)}


def needs_both(images):
    return np.c_[colour(images, 0)[:, 0] * colour(images, 3)[:, 0], colour(images, 3)[:, 0]]


def test_seeds_may_each_take_a_black_patch_for_another_value():
    values = np.eye(3)[ROWS % 3]
    marks = {"c": [BOXES[0]] * COUNT}
    data = dataset({0: values}, values, ["c=r", "c=g", "c=b"], categorical="auto", boxes=marks)

    def model(usual):
        return lambda x: (scores := colour(x, 0) + 0.01 * (1 + usual)) / scores.sum(1)[:, None]

    assert first_verdict(data, *map(model, np.eye(3))).kind.name == "own_pixels"


@pytest.mark.parametrize(("where", "kind"), [(LIT, "not_judged"), (ROWS + 1, "wrong_pixels")])
def test_marking_one_value_does_not_clear_an_attribute(where, kind):
    values, marks = np.eye(2)[LIT], {"s": boxes(0, where)}
    data = dataset({0: LIT, 1: LIT}, values, ["s=a", "s=b"], categorical="auto", boxes=marks)

    def elsewhere(images):
        return np.c_[1 - colour(images, 1)[:, 0], colour(images, 1)[:, 0]]

    assert first_verdict(data, elsewhere, evidence=[[0, 1, 0, 0]] * 2).kind.name == kind


def test_marking_one_concept_does_not_hide_that_it_shares_evidence():
    data = dataset({0: LIT, 3: LIT}, np.c_[LIT, LIT], ["a", "b"], boxes={"a": boxes(0)})
    found = first_verdict(data, needs_both, evidence=[[1, 0, 0, 3], [0, 0, 0, 1]])
    assert found.words == "Shares evidence with b"


def test_harmless_regions_do_not_hide_the_one_that_is_needed():
    values, names = np.eye(10)[ROWS % 10], ["a", "b", *(f"k={i}" for i in range(10))]
    marks = {"a": boxes(0), "b": boxes(3), "k": boxes(1)}
    concepts = np.c_[LIT, LIT, values]
    data = dataset({0: LIT, 3: LIT}, concepts, names, categorical="auto", boxes=marks)
    group = audited(data, lambda x: np.c_[needs_both(x), np.full((len(x), 10), 0.1)])
    lost = Attribute(data.description, group, (0,)).signal
    assert (lost("removal_other").value, lost("removal_other", "strongest").value) == (1 / 11, 1)
    assert verdicts(data.description, group)[0].kind.name == "wrong_pixels"


def test_a_few_known_labels_settle_little():
    rare, seldom_known = ROWS % 100 == 0, np.where(ROWS % 100 < 4, ROWS % 2, np.nan)
    data = dataset({0: ROWS % 2}, np.c_[rare, seldom_known], ["rare", "seldom"])
    group = audited(data, lambda images: colour(images, 0)[:, :2])
    assert verdicts(data.description, group)[0].kind.name == "not_judged"
    assert Attribute(data.description, group, (1,)).signal("concept_f1")[:2] == (1, 1 - 3 / 4)


def test_two_patients_are_two_samples():
    partner = LIT * (ROWS < 150)
    groups = np.where(ROWS < 100, ROWS, 100 + ROWS // 50)
    data = dataset({0: LIT, 3: partner}, np.c_[LIT, partner], ["a", "b"], groups=groups)
    found = Attribute(data.description, audited(data, needs_both), (0,))
    assert found.signal("recall_without_partner")[:3] == (0, 0, 1)


def test_a_model_that_diverged_does_not_blame_the_data():
    data = dataset({0: LIT}, np.c_[LIT], ["a"])
    [found] = verdicts(
        data.description, Group("", [Scorecard({"mode": "joint"}, undefined_scores())])
    )
    assert "diverged" in found.reasons[0].text
