"""Whether a concept's saliency maps fall on its own region, and a few maps to show."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from cbm_jax.auditing.cohort import Cohort, explained, maps_of, within_means
from cbm_jax.auditing.evidence import CohortExplain, Evidence
from cbm_jax.auditing.maps import cohort_explainer, explainer, methods_for
from cbm_jax.auditing.marked import marked_scores
from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.measures import relevance
from cbm_jax.auditing.subject import Subject
from cbm_jax.auditing.subjects import GIVEN
from cbm_jax.core.training import merge
from cbm_jax.metrics.saliency import Areas, LocalityTally
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.frozen import feature_shape, head_alone
from cbm_jax.models.model import Model
from cbm_jax.ops.compiling import run_once
from cbm_jax.registry import METHODS
from cbm_jax.runs.details import (
    Examples,
)
from cbm_jax.runs.scores import Score, Scores, dotted
from cbm_jax.statistics import Draws, defined_mean
from data_pipelines.errors import InputError
from data_pipelines.progress import in_steps

RANDOMISED = "randomised_weights"
_EXAMPLES = 6


def variant_of(subject: Subject, method: str) -> str:
    return "" if method == subject.usual_method else method


@functools.lru_cache(maxsize=1)
def _untrained(blueprint: Blueprint) -> Model:
    image = np.zeros((1, *blueprint.architecture.image_size, 3), np.float32)
    return Model(
        run_once(blueprint.network.init, jax.random.key(2**31 - 1), image), None, blueprint
    )


def _with_untrained_head(model: Model) -> Model:
    architecture, network = model.blueprint.architecture, model.blueprint.network
    small = network.clone(encoder=head_alone(architecture, network.encoder), predictor=None)
    one = feature_shape(architecture)
    fresh = run_once(small.init, jax.random.key(2**31 - 1), np.ones((1, *one.shape), one.dtype))
    return dataclasses.replace(model, variables=merge(model.variables, {"params": fresh["params"]}))


def _control(subject: Subject) -> CohortExplain | None:
    """The control of Adebayo et al. (2018): the main method on a cohort of one untrained model."""
    if not ((model := subject.model) and subject.brief.gallery):
        return None
    method = next(iter(methods_for(model, subject.brief.audit.method).values()))
    frozen = model.blueprint.architecture.frozen
    untrained = _with_untrained_head(model) if frozen else _untrained(model.blueprint)
    return cohort_explainer([untrained], method, subject.test.images, subject.maps_an_image)


def _on_regions(cohort: Cohort) -> list[Scores]:
    first, found = cohort[0], [marked_scores(subject) for subject in cohort]
    present, main = first.test.concepts == 1, next(iter(first.explainers))
    wanted = explained(first) if first.brief.learned_concepts else present
    counted = [subject.found if subject.brief.learned_concepts else present for subject in cohort]
    for name in first.explainers:
        kept = [subject.evidence for subject in cohort] if name == main else []
        each = _locality(
            first, name, maps_of(cohort, name), wanted, counted, variant_of(first, name), kept
        )
        for scores, more in zip(found, each, strict=True):
            scores.update(more)
    shown = [member for member, subject in enumerate(cohort) if subject.brief.gallery]
    if shown and (control := _control(cohort[shown[0]])):
        variant = dotted(variant_of(first, main), RANDOMISED)
        [untrained] = _locality(first, main, control, present, [present], variant)
        for member in shown:
            found[member].update(untrained)
    return found


def _locality(
    subject: Subject,
    method: str,
    explain: CohortExplain,
    wanted: np.ndarray,
    counted: Sequence[np.ndarray],
    variant: str,
    kept: Sequence[Evidence] = (),
) -> list[Scores]:
    """Makes the `wanted` maps. `counted` and `kept` are for each member, and `subject` is any."""
    regions, rows, size = subject.regions, subject.marked_rows, subject.batch_size
    assert regions is not None
    points, title = subject.test.extras.get("points"), f"Relevance share and pointing ({method})"
    tallies = [LocalityTally(regions, points, subject.description.concept_parts) for _ in counted]
    sampled = np.isin(np.arange(len(wanted)), rows)[:, None]
    pairs = np.argwhere(within_means(subject, wanted & regions.present & sampled))
    try:
        for batch in in_steps("Maps", len(pairs), size):
            samples, targets = pairs[batch].T
            areas = Areas.of(regions, samples, targets)
            for member, maps in enumerate(explain(samples, targets)):
                own = counted[member][samples, targets]
                tallies[member].add(samples, targets, maps, own, areas)
                if kept:
                    kept[member].keep(samples, targets, maps, own)
    except InputError as error:  # A user's encoder may hold an operation that has no rule.
        return [Scores(skipped={title: str(error)}) for _ in counted]
    faults = [evidence.fault for evidence in kept] or [""] * len(counted)
    return [
        Scores(skipped={title: fault}) if fault else _with_draws(subject, tally, variant)
        for tally, fault in zip(tallies, faults, strict=True)
    ]


def _with_draws(subject: Subject, tally: LocalityTally, variant: str) -> Scores:
    scores, result, image = Scores(), tally.result(), dotted(variant, "whole_image")
    draws: list[Draws | None] = [None] * 3
    if tally.records:
        samples, targets, totals, hits = map(np.concatenate, zip(*tally.records, strict=True))
        draws = [
            subject.bootstrap.ratios(samples, targets, top, bottom, subject.concepts.shape[1])
            for top, bottom in (totals[:, 0, :2].T, totals[:, 1, :2].T, hits.T)
        ]
    for sign, own in zip(("positive", "negative"), draws, strict=False):
        metric, of_image = f"relevance_share_{sign}", getattr(result, f"{sign}_of_image")
        scores.add(metric, Score.of_concepts(getattr(result, sign), own, result.chance), variant)
        scores.add(metric, Score.of_concepts(of_image, chance=result.chance_of_image), image)
    hit_rate = Score.of_concepts(result.hit_rate, draws[2], result.chance_of_image)
    scores.add("pointing_hit_rate", hit_rate, variant)
    shortest = dotted(variant, "shortest_tenth")
    for lengths, name in ((result.distance, variant), (result.shortest_distance, shortest)):
        scores.add("pointing_distance", defined_mean(lengths), name)
    return scores


def example_pairs(shown: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few samples of different classes, each with up to three of the concepts that it shows."""
    candidates = np.flatnonzero(shown.any(1))
    _, firsts = np.unique(labels[candidates], return_index=True)
    pairs: list[tuple[int, int]] = []
    for sample in dict.fromkeys([*candidates[firsts][::-1], *candidates[:_EXAMPLES]]):
        # Where an image shows many concepts, the next image goes on from where this one stops.
        concepts = np.flatnonzero(shown[sample])
        pairs += [(sample, j) for j in np.roll(concepts, -len(pairs) * (len(concepts) > 3))[:3]]
    rows, concepts = np.array(pairs[:_EXAMPLES], int).reshape(-1, 2).T
    return rows, concepts


def _examples(subject: Subject) -> Scores:
    if not subject.brief.examples:
        return Scores()
    subject = subject.marked or subject
    test, regions, model = subject.test, subject.regions, subject.model
    shown = subject.found if GIVEN in subject.explainers else test.concepts == 1
    if regions is not None and (shown & regions.present).any():
        shown = shown & regions.present
    rows, concepts = example_pairs(shown, test.classes)
    if not len(rows):
        return Scores(skipped={"Saliency maps": "no concept is present in the test split"})
    images = None if test.images is None else test.images[rows]
    examples = Examples(concepts, images, regions.masks(rows, concepts) if regions else None)
    scores = Scores.of(examples)
    wanted = dict([next(iter(subject.explainers.items()))])
    if model and (control := _control(subject)):
        # A backward pass through a frozen backbone would cost more than all the rest.
        frozen = model.blueprint.architecture.frozen
        gallery = [name for name in METHODS if METHODS[name].gallery and not frozen]
        others = {name: explainer(model, METHODS[name], test.images) for name in gallery}
        wanted = {**subject.explainers, **others, **subject.explainers}
        wanted[RANDOMISED] = lambda *pairs: control(*pairs)[0]
    titles = {name: m.title for name, m in METHODS.named(subject.brief.audit.method).items()}
    for name, explain in wanted.items():
        try:
            examples.maps[name] = explain(rows, concepts).sum(-1)
        except InputError as error:
            scores.skipped[f"Saliency maps ({name})"] = str(error)
        if name in titles and name not in METHODS:
            examples.titles[name] = np.array(titles[name])
    return scores


SALIENCY = Measure(
    (
        Step("", _examples, ("pixels", "maps")),
        Step(
            "Relevance share and pointing",
            _on_regions,
            ("pixels", "maps", "regions"),
            of_cohort=True,
        ),
        relevance.STEP,
    ),
    {
        "relevance_share_positive": Term(
            WHERE,
            "Evidence on own region",
            "Of the evidence for a concept that lies on any concept's region, the share that lies "
            "on its own.",
            "1",
            column="own region",
            of_maps=True,
            by_concept=True,
        ),
        "relevance_share_negative": Term(
            WHERE,
            "Counter-evidence on own region",
            "Of the evidence against a concept that lies on any region, the share on its own.",
            headline=False,
            of_maps=True,
        ),
        "pointing_hit_rate": Term(
            WHERE,
            "Peak on own region",
            "How often the strongest pixel of a concept's map lies in its region.",
            "1",
            column="peak in region",
            by_concept=True,
            of_maps=True,
        ),
        "pointing_distance": Term(
            WHERE,
            "Distance of the peak",
            "The distance in pixels from the strongest pixel to the concept's point.",
            "low",
            headline=False,
            of_maps=True,
        ),
        **relevance.TERMS,
    },
)
