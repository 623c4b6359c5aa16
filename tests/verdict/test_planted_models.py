"""Verdicts on hand-made models, of which it is known where they look. Images have four quarters."""

import re

import numpy as np
import pytest
from scipy import special

import cbm_jax
from cbm_jax.auditing.exhibits import exhibits
from cbm_jax.auditing.measures.accuracy import undefined_scores
from cbm_jax.auditing.subject import Brief
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.foreign.callables import Foreign
from cbm_jax.foreign.job import external_cards
from cbm_jax.runs.details import Falls, Pairs
from cbm_jax.verdict import judge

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


def audited(data, *models, evidence=None, samples=60):
    """`evidence` gives, for each concept, its map's weight on each quarter."""

    def explain(images, concept):
        weights = np.reshape(evidence[concept], (2, 2)) + 1e-3
        return np.broadcast_to(np.kron(weights, np.ones((8, 8))), images.shape[:3])

    measures = ("removal", "shortcuts", *(("saliency", "evidence") if evidence else ()))
    brief = Brief(MeasureSettings(measures=measures), AuditSettings(audit_samples=samples), 0)
    foreign = (
        Foreign(model, evidence and explain, None, data.description, 256) for model in models
    )
    return [card.scores for card in external_cards(each.subject(data, brief) for each in foreign)]


def first_verdict(data, *models, **more):
    return judge(data.description, audited(data, *models, **more))[0]


def boxes(place, where=LIT):
    return {int(row): BOXES[place] for row in np.flatnonzero(where)}


def needs_both(images):
    return np.c_[colour(images, 0)[:, 0] * colour(images, 3)[:, 0], colour(images, 3)[:, 0]]


def reads(*places):
    return lambda images: 0.02 + 0.96 * np.stack([colour(images, p)[:, 0] for p in places], 1)


def softly(model):
    return lambda images: 0.02 + 0.96 * model(images)


def told(verdict):
    return verdict.outcome, verdict.reason, verdict.partner


@pytest.mark.parametrize(
    ("model", "first"),
    [
        (reads(0, 3), ("trust", "no_sharing_found", "")),
        (softly(needs_both), ("distrust", "leans_on_partner", "b")),
    ],
)
def test_images_that_part_a_pair_tell_which_of_the_two_leans(model, first):
    other = ROWS // 10 % 2
    data = dataset({0: LIT, 3: other}, np.c_[LIT, other], ["a", "b"])
    a, b = judge(data.description, audited(data, model))
    assert told(a) == first and b.outcome == "trust"


@pytest.mark.parametrize(
    ("model", "first"),
    [
        (reads(0, 3), ("trust", "own_pixels", "")),
        (softly(needs_both), ("distrust", "leans_on_partner", "b")),
        (reads(1, 3), ("distrust", "wrong_pixels", "")),
    ],
)
def test_regions_settle_a_pair_that_is_never_apart(model, first):
    """The second quarter is a watermark that nobody marked."""
    marks = {"a": boxes(0), "b": boxes(3)}
    colours = {0: LIT, 3: LIT}
    data = dataset(colours, np.c_[LIT, LIT], ["a", "b"], boxes=marks)
    if first[1] == "wrong_pixels":
        for split in data.splits.values():
            split.images[:, :2, 14:] = 255 * split.concepts[:, :1, None, None]
        model = softly(lambda x: np.c_[x[:, 0, 15, 0] / 255, colour(x, 3)[:, 0]])
    assert told(first_verdict(data, model)) == first


def never_apart(own, partner):
    """The data, and the scores of a model whose first logit has these weights on the two."""
    data = dataset(
        {0: LIT, 3: LIT}, np.c_[LIT, LIT], ["a", "b"], boxes={"a": boxes(0), "b": boxes(3)}
    )
    weights = np.array([[own, 0], [partner, 4]])
    [scores] = audited(
        data, lambda x: special.expit(np.c_[x[:, 3, 3, 0], x[:, 12, 12, 0]] / 255 @ weights - 2)
    )
    return data, scores


def test_a_partners_fall_is_a_share_of_the_two_falls():
    falls = never_apart(3, 1)[1].detail(Falls)
    own = falls.own[0, 0]
    assert 0.6 < own <= 0.75
    assert falls.other[0, 0, 1] == pytest.approx(own / 3 / (own / 3 + own + 0.1), abs=0.01)
    assert falls.other[0, 1, 0] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("removal", "mapped", "outcome"),
    [
        ((0.12, 0.06), 0.3, "distrust"),
        ((0.12, 0.06), 0.0, "unsettled"),
        ((0.0, 0.1), 0.3, "unsettled"),
        ((0.1, 0.01), 0.3, "trust"),
    ],
)
def test_a_map_on_the_partner_decides_only_what_removal_leaves_open(removal, mapped, outcome):
    data, scores = never_apart(4, 0)
    falls = scores.detail(Falls)
    falls.other[:, 0, 1], falls.mapped[:, 0, 1] = (*removal, 20), (mapped, 0.03, 20)
    assert judge(data.description, [scores])[0].outcome == outcome


@pytest.mark.parametrize(
    ("inside", "outcome"),
    [("middle", "trust"), ("ruler", "unsettled"), ("background", "unsettled")],
)
def test_evidence_by_a_photographs_edge_needs_regions_whatever_its_padding(inside, outcome):
    images = np.zeros((COUNT, 64, 64, 3), np.uint8)
    for image, bar in zip(images, 4 + ROWS % 5 * 4, strict=True):
        image[bar:-bar] = 40
    images[LIT == 1, 32, 32] = 255
    data = cbm_jax.Dataset.from_arrays(images, np.c_[LIT].astype(float), ROWS % 2, splits=SPLITS)

    def explain(images, concept):
        lit, middle = images.any(-1), np.pad(np.ones((16, 16), bool), 24)
        ruler = lit & ~np.roll(lit, 2, 1)
        return lit * {"middle": middle, "ruler": ruler, "background": ~middle}[inside] * 1.0

    model = Foreign(softly(lambda x: x[:, 32, 32, :1] > 99), explain, None, data.description, 256)
    brief = Brief(MeasureSettings(measures=("shortcuts", "evidence")), AuditSettings(), 0)
    [card] = external_cards([model.subject(data, brief)])
    assert judge(data.description, [card.scores])[0].outcome == outcome


def partly_from_the_background(lit, shares):
    """The data, and a model that takes these `shares` of its logit from the concept's region."""
    data = dataset({0: lit}, np.c_[lit], ["a"], boxes={"a": boxes(0, lit)})
    for split in data.splits.values():
        shown = split.concepts[:, 0] == 1
        grey = np.resize(100 * np.array(shares), (shown.sum(), 1, 1, 1))
        split.images[shown] = split.images[shown].clip(min=grey)

    def model(x):
        share = x[..., :1].min((1, 2)) / 100
        return special.expit(8 * ((share > 0) * (1 - share) + share * (x[:, 3, 3, :1] > 200)) - 4)

    return data, model


@pytest.mark.parametrize(
    ("lit", "share", "outcome"),
    [(LIT, 0.3, "trust"), (ROWS % 2, 0.3, "distrust"), (ROWS % 2, 0.9, "trust")],
)
def test_a_concept_that_goes_with_its_class_must_be_mostly_its_own(lit, share, outcome):
    assert first_verdict(*partly_from_the_background(lit, [share])).outcome == outcome


def test_the_picture_of_a_concept_that_survives_its_removal_shows_that():
    data, model = partly_from_the_background(ROWS % 2, [0.05, 0.7])
    brief = Brief(MeasureSettings(), AuditSettings(), 0)
    subject = Foreign(model, None, None, data.description, 256).subject(data, brief)
    assert exhibits(subject, {0: None}, None, {}).captions["0.1"] == "Without a: 0.97"


def test_the_audit_that_a_remedy_names_uses_the_marks_that_it_asks_for():
    data, model = partly_from_the_background(LIT, [0.01, 0.3])
    [scores] = audited(data, model, samples=20)
    [found] = judge(data.description, [scores])
    more, samples = map(int, re.findall(r"\d+", found.remedy))
    [again] = audited(data, model, samples=samples)
    assert found.outcome == "unsettled" and again.detail(Falls).most >= 20 + more
    assert again.detail(Falls).own[2, 0] > scores.detail(Falls).own[2, 0] == 20


def test_without_regions_a_pair_that_is_never_apart_is_never_trusted():
    data = dataset({0: LIT, 3: LIT}, np.c_[LIT, LIT], ["a", "b"])
    found = first_verdict(data, reads(0, 3))
    assert told(found) == ("unsettled", "not_judged", "b") and "Mark about" in found.remedy


def test_one_faulty_seed_keeps_a_concept_from_being_trusted():
    other = ROWS // 10 % 2
    data = dataset({0: LIT, 3: other}, np.c_[LIT, other], ["a", "b"])
    assert first_verdict(data, *[reads(0, 3)] * 4, softly(needs_both)).outcome != "trust"


def test_a_test_that_was_not_made_clears_nothing():
    data = dataset({0: LIT}, np.c_[LIT], ["a"])
    [scores] = audited(data, reads(0))
    assert judge(data.description, [scores])[0].outcome == "trust"
    del scores.details[Pairs]
    [found] = judge(data.description, [scores])
    assert found.outcome == "unsettled" and "shortcuts among --measures" in found.remedy


@pytest.mark.parametrize(("place", "reason"), [(0, "own_pixels"), (3, "wrong_pixels")])
def test_a_categorical_attribute_is_judged_whole(place, reason):
    values, marks = np.eye(3)[ROWS % 3], {"c": [BOXES[0]] * COUNT}
    names = ["c=r", "c=g", "c=b"]
    data = dataset({0: values}, values, names, categorical="auto", boxes=marks)
    for split in data.splits.values():
        split.images[:, 15, 15] = 255 * split.concepts

    def model(images):
        scores = 0.01 + (images[:, 15, 15] / 255 if place else colour(images, 0))
        return scores / scores.sum(1)[:, None]

    assert first_verdict(data, model).reason == reason


def test_a_few_known_labels_settle_nothing():
    rare, seldom_known = ROWS % 100 == 0, np.where(ROWS % 100 < 4, ROWS % 2, np.nan)
    data = dataset({0: ROWS % 2}, np.c_[rare, seldom_known], ["rare", "seldom"])
    found = judge(data.description, audited(data, reads(0, 0)))
    assert [verdict.outcome for verdict in found] == ["unsettled"] * 2


def test_two_patients_are_two_samples():
    other = ROWS // 10 % 2
    groups = np.where(ROWS < 80, ROWS, np.where(ROWS < 100, 99, 100 + ROWS // 50))
    data = dataset({0: LIT, 3: other}, np.c_[LIT, other], ["a", "b"], groups=groups)
    assert first_verdict(data, softly(needs_both)).outcome == "unsettled"


def test_a_model_that_diverged_does_not_blame_the_data():
    data = dataset({0: LIT}, np.c_[LIT], ["a"])
    [found] = judge(data.description, [undefined_scores()])
    assert "diverged" in found.findings[0].text
