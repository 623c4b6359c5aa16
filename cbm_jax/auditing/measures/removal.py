"""What a model stops reporting when a concept's region is painted black."""

from __future__ import annotations

import dataclasses

import numpy as np

from cbm_jax.auditing.cohort import Cohort, predictor
from cbm_jax.auditing.marked import marked_scores
from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.measures.evidence import STRONGEST
from cbm_jax.auditing.measures.falls import FALLS
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.removal import Trials, removal_trials, summarised
from cbm_jax.runs.details import (
    Blackouts,
)
from cbm_jax.runs.scores import Score, Scores
from cbm_jax.statistics import Draws, defined_mean, defined_means, ratio

APART = "apart"  # The variant that leaves out pairs which rightly share a place.


def _masked(cohort: Cohort) -> list[Scores]:
    first, predict = cohort[0], predictor(cohort)
    assert first.regions
    found, rows = [marked_scores(subject) for subject in cohort], first.marked_rows
    if first.passes:
        shown = first.regions.present & (first.test.concepts == 1)
        rows = first.affordable(shown & np.isin(np.arange(len(shown)), rows)[:, None], 0.15)
    regions = dataclasses.replace(first.regions, index=first.regions.index[rows])
    matrices: list[list[np.ndarray]] = [[] for _ in cohort]
    for name in ("removal", "isolation"):
        each = removal_trials(
            lambda images: first.schema.present(predict(images)),
            *(first.test.images[rows], np.stack([s.found[rows] for s in cohort]), regions),
            isolate=name == "isolation",
            batch_size=first.batch_size,
        )
        for subject, scores, own, trials in zip(cohort, found, matrices, each, strict=True):
            own.append(_add(scores, subject, name, trials._replace(samples=rows[trials.samples])))
    return [
        Scores.joined([s, Scores.of(Blackouts(*own))])
        for s, own in zip(found, matrices, strict=True)
    ]


def _add(scores: Scores, subject: Subject, name: str, trials: Trials) -> np.ndarray:
    """Returns the matrix."""
    result = summarised(trials, subject.schema, isolate=name == "isolation")
    same = np.eye(len(result.matrix), dtype=bool)
    own = _ratios(subject, trials, same, by_cell=False)
    scores.add(f"{name}_own", Score.of_concepts(np.diag(result.matrix), own))
    others = ~same & ~subject.schema.siblings(len(same))
    variants = {"": others}
    if name == "removal" and (others & ~subject.apart & ~np.isnan(result.matrix)).any():
        variants[APART] = subject.apart
    for variant, pairs in variants.items():
        scores.add(f"{name}_other", _of_others(subject, trials, result.matrix, pairs), variant)
    scores.add(f"{name}_own_mse", result.own_mse)
    scores.add(f"{name}_other_mse", result.other_mse)
    if name == "removal":
        _add_lost_with_any(scores, subject, trials)
    return result.matrix


def _ratios(subject: Subject, trials: Trials, pairs: np.ndarray, by_cell: bool) -> Draws:
    """How often a concept is lost: for each that is watched, or for each of `pairs` that occurs."""
    rows, watched = np.nonzero(trials.found & pairs[trials.masked])
    cells, size = watched, len(pairs)
    if by_cell:
        used, cells = np.unique(trials.masked[rows] * size + watched, return_inverse=True)
        size = len(used)
    terms = trials.lost[rows, watched], np.ones(len(rows))
    return subject.bootstrap.ratios(trials.samples[rows], cells, *terms, size)


def _of_others(subject: Subject, trials: Trials, matrix: np.ndarray, pairs: np.ndarray) -> Score:
    """It is a mean over the cells of the matrix, each a ratio of its own."""
    cells, whole = np.where(pairs, matrix, np.nan), defined_mean(matrix[pairs])
    if np.isnan(cells).all():
        return Score.of_concepts(defined_means(cells, 0)).but(whole)
    shares = _ratios(subject, trials, pairs, by_cell=True).values
    _, count, total = _ratios(subject, trials, pairs, by_cell=False)
    column_of = np.eye(len(pairs), dtype=np.float32)[np.nonzero(~np.isnan(cells))[1]]
    columns = ratio(np.nan_to_num(shares) @ column_of, ~np.isnan(shares) @ column_of)
    score = Score.of_concepts(defined_means(cells, 0), Draws(columns, count, total))
    return score.but(whole, Draws(defined_means(shares, 1), total))


def _add_lost_with_any(scores: Scores, subject: Subject, trials: Trials) -> None:
    """Image by image. In a mean over the others, harmless regions would hide the needed one."""
    samples, places = np.unique(trials.samples, return_inverse=True)
    watched = trials.found & subject.apart[trials.masked]
    tried, lost = np.zeros((2, len(samples), watched.shape[1]), bool)
    np.logical_or.at(tried, places, watched)
    np.logical_or.at(lost, places, watched & trials.lost)
    if tried.any():
        rows, columns = np.nonzero(tried)
        terms = samples[rows], columns, lost[tried], np.ones(len(rows)), tried.shape[1]
        score = Score.of_concepts(
            ratio(lost.sum(0), tried.sum(0)), subject.bootstrap.ratios(*terms)
        )
        scores.add("removal_other", score, STRONGEST)


REMOVAL = Measure(
    (
        FALLS,
        Step("Concept removal", _masked, ("pixels", "paint", "predict", "regions"), of_cohort=True),
    ),
    {
        "removal_own": Term(
            WHERE,
            "Gone when blacked out",
            "How often a concept is no longer reported once its own region is painted black.",
            "1",
            column="removal own",
            by_concept=True,
        ),
        "removal_other": Term(
            WHERE,
            "Lost when another is blacked out",
            "How often a concept that is still in view is lost when another concept's region is "
            "painted black.",
            "0",
            column="removal other",
            by_concept=True,
        ),
        "isolation_own": Term(
            WHERE,
            "Lost when alone",
            "How often a concept is lost when every region but its own is painted black.",
            "0",
            headline=False,
        ),
        "isolation_other": Term(
            WHERE,
            "Gone when another is alone",
            "How often a concept is gone when every region but another concept's is painted black.",
            "1",
            headline=False,
        ),
        **{
            f"{kind}_{part}_mse": Term(
                WHERE,
                f"{kind.capitalize()} error, {part}",
                f"The mean squared distance from the ideal of the cells behind {kind}_{part}.",
                "0",
                headline=False,
            )
            for kind in ("removal", "isolation")
            for part in ("own", "other")
        },
    },
)
