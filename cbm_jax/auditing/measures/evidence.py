"""Whether concepts share their evidence, or find it on the background. These need no regions."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.cohort import Cohort, explained, maps_of, within_means
from cbm_jax.auditing.evidence import consensus
from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.resampling import score_of
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.evidence import fixed_of, hiding_masks, outside_of, rim_of, unpadded_evidence
from cbm_jax.metrics.sharing import Sharing, borrowed_of, overlap_of
from cbm_jax.runs.details import (
    Overlaps,
)
from cbm_jax.runs.scores import Scores
from data_pipelines.errors import InputError
from data_pipelines.progress import in_steps

STRONGEST = "strongest"  # The variant that takes, in each image, the concept that shares most.
_MAPS_A_SAMPLE = 4  # Where images show more concepts than this, fewer images are explained.
_TITLE = "Shared evidence"


def _sampled(subject: Subject) -> np.ndarray:
    """`(samples, 1)`: a fixed sample of images, among them any whose object is marked."""
    most, objects = subject.brief.audit.samples, subject.test.objects
    order = np.random.default_rng(0).permutation(len(subject.test))
    if objects:
        order = order[np.argsort(~objects.present[order, 0], kind="stable")]
    maps = np.cumsum((subject.test.concepts[order] == 1).sum(1))
    rows = order[: min(most, np.searchsorted(maps, _MAPS_A_SAMPLE * most) + 1)]
    return np.isin(np.arange(len(order)), rows)[:, None]


def _maps(cohort: Cohort) -> list[Scores]:
    first = cohort[0]
    if not first.brief.learned_concepts:
        return [Scores() for _ in cohort]
    sample = within_means(first, explained(first) & _sampled(first))
    explain = maps_of(cohort, next(iter(first.explainers)))
    pairs = first.evidence.lacking(sample)  # The members have all seen the same.
    try:
        for batch in in_steps("Maps", len(pairs), first.batch_size):
            rows, concepts = pairs[batch].T
            for subject, maps in zip(cohort, explain(rows, concepts), strict=True):
                subject.evidence.keep(rows, concepts, maps, subject.found[rows, concepts])
    except InputError as error:  # A user's encoder may hold an operation that has no rule.
        return [Scores(skipped={_TITLE: str(error)}) for _ in cohort]
    hidden = np.isin(np.arange(len(sample)), first.affordable(sample, 0.15))[:, None] & sample
    # On a frozen backbone the members hide the same pixels, so that one pass serves them all.
    shared = first.model and first.model.blueprint.architecture.frozen
    return [
        _scored(own, own.found & sample, own.found & hidden, cohort if shared else [own])
        for own in cohort
    ]


def _scored(subject: Subject, counted: np.ndarray, hidden: np.ndarray, voters: Cohort) -> Scores:
    if subject.evidence.fault:
        return Scores(skipped={_TITLE: subject.evidence.fault})
    if not counted.any():
        return Scores(skipped={_TITLE: "no concept was rightly found in the images explained"})
    scores, (evidence, shares) = Scores(), subject.evidence.of(counted)
    rows = np.flatnonzero(counted.any(1))
    counted, weights = counted[rows], subject.bootstrap.weights[:, rows]
    total, borrowed = subject.bootstrap.count(rows), None
    overlap = overlap_of(evidence, counted, subject.apart, weights)
    _add(scores, "evidence_overlap", overlap, total)
    framed = evidence
    if subject.test.images is not None:
        framed = unpadded_evidence(evidence, subject.test.images, rows[np.nonzero(counted)[0]])
    scores.add("evidence_fixed", score_of(fixed_of(framed, counted, weights), total))
    scores.add("evidence_at_edge", score_of(rim_of(framed, counted, weights), total))
    if subject.predict and hidden.any() and not subject.description.patches:
        strongest = consensus([voter.evidence for voter in voters], hidden)
        hidden = hidden[rows]
        hidden[hidden.copy()] = some = strongest.any((1, 2))
        after = _after_hiding(subject, rows[np.nonzero(hidden)[0]], strongest[some])
        borrowed = borrowed_of(after, hidden, counted, subject.apart, weights)
        _add(scores, "evidence_borrowed", borrowed, total)
        scores.add("evidence_needed", score_of(borrowed.own, total))
    if not np.isnan(shares).all():
        by_cell = np.full((2, *counted.shape), np.nan)
        by_cell[:, counted] = shares
        outside = outside_of(by_cell, weights)
        scores.add("evidence_on_background", score_of(outside.share, total, outside.area))
    method, counts = next(iter(subject.explainers)), np.minimum(overlap.pair_counts, total)
    scores.keep(Overlaps(overlap.pairs, borrowed.pairs if borrowed else None, counts, method))
    return scores


def _after_hiding(subject: Subject, rows: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """What is reported once the strongest evidence is painted in the image's mean colour."""
    assert subject.predict
    found, size = [np.zeros((0, subject.concepts.shape[1]), bool)], subject.batch_size
    for batch in in_steps("Hiding evidence", len(rows), size):
        images = subject.test.images[rows[batch]]
        masks = hiding_masks(evidence[batch], images.shape[1:3])
        if subject.model and subject.model.blueprint.architecture.padding:
            masks &= images.any((2, 3))[:, :, None] & images.any((1, 3))[:, None]
        paint = np.rint(images[:, ::4, ::4].mean((1, 2), keepdims=True)).astype(np.uint8)
        found.append(
            subject.schema.present(subject.predict(np.where(masks[..., None], paint, images)))
        )
    return np.concatenate(found)


def _add(scores: Scores, metric: str, sharing: Sharing, total: int) -> None:
    scores.add(metric, score_of(sharing.average, total, partner=sharing.partner))
    scores.add(metric, score_of(sharing.strongest, total), STRONGEST)


EVIDENCE = Measure(
    (Step(_TITLE, _maps, ("pixels", "maps"), of_cohort=True),),
    {
        "evidence_overlap": Term(
            WHERE,
            "Evidence overlaps another's",
            "How much of a concept's smoothed evidence lies on the same pixels as that of the "
            "other concepts in the image.",
            "0",
            column="overlap",
            by_concept=True,
        ),
        "evidence_borrowed": Term(
            WHERE,
            "Lost with another's evidence",
            "How often a concept is lost when the strongest 70% of another concept's evidence is "
            "hidden.",
            "0",
            by_concept=True,
        ),
        "evidence_needed": Term(
            WHERE,
            "Lost with its own evidence",
            "How often a concept is lost when the strongest 70% of its own evidence is hidden. "
            "Where this is low, the maps say little of the model.",
            "1",
            headline=False,
        ),
        "evidence_fixed": Term(
            WHERE,
            "Evidence at one place",
            "How much of a concept's evidence lies, in every image, in one tenth of the frame near "
            "its edge. A watermark or a ruler does that, and so does a thing that never moves.",
            headline=False,
        ),
        "evidence_at_edge": Term(
            WHERE,
            "Evidence by the edge",
            "How much of a concept's evidence lies within an eighth of the photograph's edge. A "
            "flat map has 44% there, and one that is on the background has as much or more.",
            headline=False,
        ),
        "evidence_on_background": Term(
            WHERE,
            "Evidence on the background",
            "The share of a concept's evidence that lies outside the whole object.",
            "0",
            by_concept=True,
        ),
    },
)
