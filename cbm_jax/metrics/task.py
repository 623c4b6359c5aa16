"""What papers report of a label: how it ranks, its two kinds of error, and its calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbm_jax.metrics.auc import weighted_auc, weighted_precision
from cbm_jax.statistics import defined_means, ratio
from data_pipelines.errors import InputError, suggestion
from data_pipelines.schema import PRESENT

BINS = 10
_POSITIVE = ("yes", "true", "positive", "pos", "present", "1", "1.0", "y")


def positive_class(names: Sequence[str], chosen: str | None = None, labels: object = None) -> int:
    """Of two classes, the one that a test looks for. It is -1 for any other number of classes.

    >>> positive_class(["No", "Yes"]), positive_class(["mole", "melanoma"], labels=[0, 0, 1])
    (1, 1)
    """
    if chosen is not None and (chosen not in names or len(names) != 2):
        hint = suggestion(chosen, names) if len(names) == 2 else f"There are {len(names)}."
        raise InputError(f"--positive_class must be one of two classes, got {chosen!r}. {hint}")
    if len(names) != 2:
        return -1
    if named := [name for name in names if name == chosen or name.casefold() in _POSITIVE]:
        return names.index(chosen or named[0])
    counts = np.bincount(np.asarray([] if labels is None else labels, int), minlength=2)
    return int(counts[1] <= counts[0])


def diagnostic_statistics(
    probabilities: np.ndarray, labels: np.ndarray, positive: int, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Each is `(draws,)`, under `(draws, samples)` weights.

    With no `positive` class, each class stands against the rest, and the results are averaged.
    """
    weights, every = np.asarray(weights, np.float64), np.arange(probabilities.shape[1])
    classes = every if positive < 0 else [positive]
    actual, said = labels[:, None] == classes, probabilities.argmax(1)[:, None] == classes
    by_class = {
        "task_auc": weighted_auc(probabilities[:, classes], actual, weights),
        "task_sensitivity": ratio(weights @ (said & actual), weights @ actual),
        "task_specificity": ratio(weights @ (~said & ~actual), weights @ ~actual),
    }
    claimed, happened = _claims(probabilities, labels, positive)
    gaps = (happened - claimed)[:, None] * (_bins(claimed)[:, None] == np.arange(BINS))
    errors = np.square(probabilities - (labels[:, None] == every))[:, classes].sum(1)
    return {name: defined_means(values, 1) for name, values in by_class.items()} | {
        "task_calibration_error": np.abs(weights @ gaps).sum(1) / weights.sum(1),
        "task_brier": weights @ errors / weights.sum(1),
    }


def multilabel_statistics(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Likewise for `(samples, labels)` of 1, 0 or NaN: means over labels, and each one's own."""
    weights, known = np.asarray(weights, np.float64), ~np.isnan(labels)
    said, yes, no = (probabilities >= PRESENT) & known, labels == 1, labels == 0
    right, some = (said == yes) & known, known.any(1)
    each = {
        "task_f1": ratio(2 * (weights @ (said & yes)), weights @ said + weights @ yes),
        "task_auc": weighted_auc(probabilities, labels, weights),
        "task_average_precision": weighted_precision(probabilities, labels, weights),
        "task_sensitivity": ratio(weights @ (said & yes), weights @ yes),
        "task_specificity": ratio(weights @ (~said & no), weights @ no),
    }
    return {
        "task_accuracy": ratio(weights @ right.sum(1), weights @ known.sum(1)),
        "task_exact_match": ratio(weights @ ((right == known).all(1) & some), weights @ some),
        **{name: defined_means(values, 1) for name, values in each.items()},
        **{f"{name}.{j}": own for name, values in each.items() for j, own in enumerate(values.T)},
    }


def confusion_matrix(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts, with a row for each true class and a column for each predicted one."""
    counts = np.zeros((probabilities.shape[1],) * 2, int)
    np.add.at(counts, (labels, probabilities.argmax(1)), 1)
    return counts


def roc_curve(scores: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rate at each threshold, from the highest down."""
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.append(np.diff(scores[order]) != 0, True)
    false, true = (np.append(0, np.cumsum(side[order])[last_of_tie]) for side in (~actual, actual))
    return ratio(false, false[-1]), ratio(true, true[-1])


class Calibration(NamedTuple):
    """For each tenth of the probabilities' range: their mean, the share true, the count."""

    claimed: np.ndarray
    observed: np.ndarray
    samples: np.ndarray


def calibration(probabilities: np.ndarray, labels: np.ndarray, positive: int) -> Calibration:
    claimed, happened = _claims(probabilities, labels, positive)
    count, *sums = (np.bincount(_bins(claimed), w, BINS) for w in (None, claimed, happened))
    return Calibration(ratio(sums[0], count), ratio(sums[1], count), count)


def _claims(probabilities: np.ndarray, labels: np.ndarray, positive: int) -> tuple[np.ndarray, ...]:
    """The probability of the positive class, or else of the predicted one; and whether it is so."""
    about = probabilities.argmax(1) if positive < 0 else np.full(len(labels), positive)
    return probabilities[np.arange(len(labels)), about], (labels == about).astype(float)


def _bins(claimed: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], claimed)
