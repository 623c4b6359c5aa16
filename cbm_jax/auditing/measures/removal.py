"""What a model stops reporting when a concept's region is painted black."""

from __future__ import annotations

import dataclasses

import numpy as np

from cbm_jax.auditing.cohort import Cohort, predictor
from cbm_jax.auditing.intervals import Draws
from cbm_jax.auditing.marked import marked_scores
from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.measures.evidence import STRONGEST
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.checks import defined_mean, defined_means, ratio
from cbm_jax.metrics.removal import Trials, removal_trials, summarised

APART = "apart"  # The variant that leaves out pairs which rightly share a place.


def _masked(cohort: Cohort) -> list[Scores]:
    first, predict = cohort[0], predictor(cohort)
    assert first.regions
    found, rows = [marked_scores(subject) for subject in cohort], first.marked_rows
    sampled = np.isin(np.arange(len(first.test)), rows)[:, None]
    rows = (
        first.affordable(first.regions.present & sampled & (first.test.concepts == 1), 0.35)
        if first.passes
        else rows
    )
    regions = dataclasses.replace(first.regions, index=first.regions.index[rows])
    for name in ("removal", "isolation"):
        each = removal_trials(
            lambda images: first.schema.present(predict(images)),
            *(first.test.images[rows], np.stack([s.found[rows] for s in cohort]), regions),
            isolate=name == "isolation",
            batch_size=first.batch_size,
        )
        for subject, scores, trials in zip(cohort, found, each, strict=True):
            scores.update(_scored(subject, name, trials._replace(samples=rows[trials.samples])))
    return found


def _scored(subject: Subject, name: str, trials: Trials) -> Scores:
    scores, result = Scores(), summarised(trials, subject.schema, isolate=name == "isolation")
    for part in ("own", "other", "own_mse", "other_mse"):
        scores.add(f"{name}_{part}", getattr(result, part))
    others = np.where(np.eye(len(result.matrix), dtype=bool), np.nan, result.matrix)
    scores.arrays |= {
        name: result.matrix,
        f"by_concept.{name}_own": np.diag(result.matrix),
        f"by_concept.{name}_other": defined_means(others, 0),
    }
    scores.update(_intervals(subject, name, trials, ~subject.schema.siblings(len(others))))
    compared = subject.apart | np.eye(len(others), dtype=bool)
    if name == "removal" and (~compared & ~np.isnan(others)).any():
        others = np.where(compared, others, np.nan)
        scores.add("removal_other", defined_mean(others[subject.apart]), APART)
        scores.arrays[f"by_concept.removal_other.{APART}"] = defined_means(others, 0)
        scores.update(_intervals(subject, name, trials, subject.apart, APART))
    if name == "removal":
        scores.update(_lost_with_any(subject, trials))
    return scores


def _lost_with_any(subject: Subject, trials: Trials) -> Scores:
    """Image by image. In a mean over the others, harmless regions would hide the needed one."""
    scores, (samples, places) = Scores(), np.unique(trials.samples, return_inverse=True)
    watched = trials.found & subject.apart[trials.masked]
    tried, lost = np.zeros((2, len(samples), watched.shape[1]), bool)
    np.logical_or.at(tried, places, watched)
    np.logical_or.at(lost, places, watched & trials.lost)
    if tried.any():
        scores.add_by_concept("removal_other", ratio(lost.sum(0), tried.sum(0)), STRONGEST)
        rows, columns = np.nonzero(tried)
        terms = samples[rows], columns, lost[tried], np.ones(len(rows)), tried.shape[1]
        scores.add_concept_draws("removal_other", subject.bootstrap.ratios(*terms), STRONGEST)
    return scores


def _intervals(
    subject: Subject, name: str, trials: Trials, pairs: np.ndarray, variant: str = ""
) -> Scores:
    scores, size, bootstrap = Scores(), trials.found.shape[1], subject.bootstrap
    rows, watched = np.nonzero(trials.found & pairs[trials.masked])
    samples, lost, ones = trials.samples[rows], trials.lost[rows, watched], np.ones(len(rows))
    own = trials.masked[rows] == watched
    if not variant:
        draws = bootstrap.ratios(samples[own], watched[own], lost[own], ones[own], size)
        scores.add_concept_draws(f"{name}_own", draws)
    if own.all():
        return scores

    # The others' share is a mean over the cells of the matrix, each a ratio of its own.
    used, cells = np.unique((trials.masked[rows] * size + watched)[~own], return_inverse=True)
    shares = bootstrap.ratios(samples[~own], cells, lost[~own], ones[~own], len(used)).values
    _, count, total = bootstrap.ratios(samples[~own], watched[~own], ones[~own], ones[~own], size)
    column_of = (used[:, None] % size == np.arange(size)).astype(np.float32)
    columns = ratio(np.nan_to_num(shares) @ column_of, ~np.isnan(shares) @ column_of)
    scores.add_concept_draws(f"{name}_other", Draws(columns, count, total), variant)
    scores.add_draws(f"{name}_other", Draws(defined_means(shares, 1), total), variant)
    return scores


REMOVAL = Measure(
    (Step("Concept removal", _masked, ("pixels", "predict", "regions"), of_cohort=True),),
    {
        "removal_own": Term(
            WHERE,
            "Gone when blacked out",
            "How often a concept is no longer reported once its own region is painted black.",
            "1",
            column="removal own",
            by_concept=True,
            fault=lambda gone: 1 - gone,
        ),
        "removal_other": Term(
            WHERE,
            "Lost when another is blacked out",
            "How often a concept that is still in view is lost when another concept's region is "
            "painted black.",
            "0",
            column="removal other",
            by_concept=True,
            fault=lambda lost: lost,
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
