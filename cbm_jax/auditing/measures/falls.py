"""What a concept's logit loses without its own region, or another's, against a control."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.cohort import Cohort, remover_of
from cbm_jax.auditing.measure import Step
from cbm_jax.auditing.subject import Subject, log_odds
from cbm_jax.models.removing import Remover, like_region
from cbm_jax.runs.details import Falls
from cbm_jax.runs.scores import Scores
from cbm_jax.statistics import defined_means, ratio
from data_pipelines.progress import in_steps

# The fewest for each attribute, usually and where the backbone's passes are limited.
_IMAGES, _FEWEST_IMAGES = 24, 12
_EDITS_AN_IMAGE = 3.5
_GO_TOGETHER = 0.3  # Besides the closest, others that correlate this much in training are tried.
_MOST_OTHERS = 3
_LEAST_OUTSIDE = 0.25  # Of another's region, the share that must lie outside the concept's own.
_SLIGHT = 0.1  # Added to the sum of two falls, so that a share of next to nothing is small.


class _Trial(NamedTuple):
    row: int
    attribute: int
    column: int  # The attribute's true value in that image.
    masks: dict[int, np.ndarray]  # By the attribute whose region is removed, its own first.
    control: np.ndarray


def _falls(cohort: Cohort) -> list[Scores]:
    first, remover = cohort[0], remover_of(cohort)
    if not (trials := list(_trials(first, remover)) if first.brief.learned_concepts else []):
        return [Scores() for _ in cohort]
    edits = [(t, mask) for t in trials for mask in (t.control, *t.masks.values())]
    falls, mapped = np.empty((2, len(cohort), len(edits)))
    for batch in in_steps("Removing regions", len(edits), first.batch_size):
        rows, columns = np.array([(t.row, t.column) for t, _ in edits[batch]]).T
        images, masks = first.test.images[rows], np.array([m for _, m in edits[batch]])
        after = remover.without(images, masks)[:, np.arange(len(rows)), columns]
        before = np.array([subject.concepts[rows, columns] for subject in cohort])
        falls[:, batch] = log_odds(before) - log_odds(after)
        mapped[:, batch] = remover.weight_on(images, masks, columns)
    return [Scores.of(_summed(trials, *own)) for own in zip(cohort, falls, mapped, strict=True)]


def _summed(trials: list[_Trial], subject: Subject, falls: np.ndarray, mapped: np.ndarray) -> Falls:
    """`falls` and `mapped` have, for each trial, its control and then its masks."""
    logits, truth, _ = subject.held_out
    present, absent = (defined_means(np.where(truth == v, logits, np.nan), 0) for v in (1, 0))
    gaps = np.where(present > absent, present - absent, np.nan)
    cells = collections.defaultdict(list)
    ends = np.cumsum([1 + len(trial.masks) for trial in trials])
    for trial, fall, on in zip(trials, np.split(falls, ends), np.split(mapped, ends), strict=False):
        areas, control = np.sum(list(trial.masks.values()), (1, 2)), trial.control.sum()
        expected = np.nan_to_num(ratio(fall[0], control)) * np.minimum(areas, 2 * control)
        lost = (fall[1:] - expected) / gaps[trial.column]
        # As a share it is bounded, so one large object does not decide the mean.
        lost[1:] /= np.abs(lost[1:]) + lost[0].clip(min=0) + _SLIGHT
        for other, *values in zip(trial.masks, lost, on[1:], strict=True):
            cells[trial.attribute, other].append((subject.bootstrap.units[trial.row], *values))
    count = subject.schema.attribute_of(len(gaps)).max() + 1
    statistics = np.full((2, 3, count, count), np.nan, np.float32)
    for (attribute, other), found in cells.items():
        units, *kinds = np.transpose(found)
        statistics[..., attribute, other] = [_statistic(units, values) for values in kinds]
    own = statistics[0].diagonal(0, 1, 2).copy()
    statistics[..., np.eye(count, dtype=bool)] = np.nan
    return Falls(own, statistics[0], statistics[1], np.array(_most_images(subject)))


def _statistic(units: np.ndarray, shares: np.ndarray) -> tuple[float, float, int]:
    means = np.array([shares[units == unit].mean() for unit in np.unique(units[~np.isnan(shares)])])
    if len(means) < 2:
        return np.nan, np.nan, len(means)
    return means.mean(), means.std(ddof=1) / np.sqrt(len(means)), len(means)


def _most_images(subject: Subject) -> int:
    """For each attribute. Those that have regions share the audit's means."""
    assert subject.regions
    has_regions = (subject.regions.present & (subject.test.concepts == 1)).any(0)
    attribute = subject.schema.attribute_of(len(has_regions))
    count = max(1, len(set(attribute[has_regions & subject.description.placed])))
    if subject.passes:
        return max(_FEWEST_IMAGES, int(subject.passes / _EDITS_AN_IMAGE / count))
    return max(_IMAGES, Falls.IMAGES_A_SAMPLE * subject.brief.audit.samples // count)


def _trials(subject: Subject, remover: Remover) -> Iterator[_Trial]:
    """They follow from the labels and the regions alone, so every model gets the same."""
    regions, rows = subject.regions, subject.marked_rows
    assert regions
    attributes = subject.schema.attributes(subject.concepts.shape[1])
    firsts = [columns[0] for columns in attributes]
    shown = regions.present[rows] & (subject.test.concepts[rows] == 1) & subject.description.placed
    marked = np.stack([shown[:, own].any(1) for own in attributes], 1)
    most = _most_images(subject)
    # With one order for all, attributes that share a place share their edited images.
    shuffled = np.random.default_rng(0).permutation(len(rows))
    for a, columns in enumerate(attributes):
        closeness = np.zeros(len(attributes))
        closest = subject.label_correlation[list(columns)].max(0)
        np.maximum.at(closeness, subject.schema.attribute_of(len(closest)), 2 + closest)
        beside = marked & marked[:, [a]] & subject.apart[columns[0], firsts]
        ranked = [b for b in np.argsort(-closeness, kind="stable") if beside[:, b].sum() > 1]
        others = [b for b in ranked if b == ranked[0] or closeness[b] > 2 + _GO_TOGETHER][
            :_MOST_OTHERS
        ]
        order = shuffled[marked[shuffled, a]]
        chosen = dict.fromkeys(i for b in others for i in order[beside[order, b]][:most])
        for i in list(chosen | dict.fromkeys(order))[: max(most, len(chosen))]:
            wanted = [a, *(b for b in others if beside[i, b])]
            whole = map(
                remover.widened, regions.masks([rows[i]] * len(wanted), np.take(firsts, wanted))
            )
            own, *theirs = whole
            masks = {a: own} | {
                b: mask & ~own
                for b, mask in zip(wanted[1:], theirs, strict=True)
                if (mask & ~own).sum() > _LEAST_OUTSIDE * mask.sum()
            }
            lit = subject.test.images[rows[i]].any(-1)
            frame = remover.widened(lit.any(1)[:, None] & lit.any(0))
            free = frame & ~remover.widened(regions.union(rows[[i]])[0])
            free = free if free.sum() >= own.sum() / 2 else frame & ~np.any([own, *theirs], 0)
            column = columns[int(shown[i, list(columns)].argmax())]
            if (frame & ~own).any():
                yield _Trial(int(rows[i]), a, column, masks, like_region(own, free))


FALLS = Step("Concept removal", _falls, ("pixels", "predict", "regions"), of_cohort=True)
