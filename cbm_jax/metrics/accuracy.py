"""How often concepts and labels are right. An unknown true concept (NaN) counts nowhere."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Mean, class_labels, concept_pair, defined_mean, finite, ratio

PRESENT = 0.5  # A concept is present at this probability and above.


def concept_hits(predicted: ArrayLike, true: ArrayLike) -> np.ndarray:
    """`(samples, concepts)`: 1 where the prediction is right, 0 where wrong, NaN where unknown."""
    scores, truth = concept_pair(predicted, true)
    return np.where(np.isnan(truth), np.nan, (scores >= PRESENT) == truth)


def concept_accuracy(predicted: ArrayLike, true: ArrayLike) -> Mean:
    """The share of all cells that are right. With sparse concepts, "absent" alone scores well."""
    return defined_mean(concept_hits(predicted, true))


def concept_exact_match(predicted: ArrayLike, true: ArrayLike) -> Mean:
    """The share of samples with every known concept right."""
    return defined_mean(np.fmin.reduce(concept_hits(predicted, true), axis=1))


def concept_auc(scores: ArrayLike, true: ArrayLike) -> Mean:
    return defined_mean(roc_auc(scores, true))


def task_accuracy(scores: ArrayLike, labels: ArrayLike) -> float:
    """Top-1 accuracy of `(samples, classes)` scores."""
    scores = finite(scores, "task scores", "samples, classes")
    return float(np.mean(scores.argmax(1) == class_labels(labels, *scores.shape)))


def roc_auc(scores: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """The area under the ROC curve of each column, with ties averaged.

    Args:
      scores: `(samples, columns)` or `(samples,)`; probabilities or logits.
      labels: The same shape: 1, 0, or NaN where unknown.

    Returns:
      One value for each column; NaN for one that lacks positives or negatives.

    >>> roc_auc([[0.1, 0.1], [0.4, 0.2], [0.35, 0.3], [0.8, 0.4]], [[0, 0], [0, 0], [1, 0], [1, 0]])
    array([0.75,  nan])
    """
    if np.ndim(scores) == np.ndim(labels) == 1:
        return roc_auc(np.asarray(scores)[:, None], np.asarray(labels)[:, None])[0]
    values, truth = concept_pair(scores, labels, logits_allowed=True)
    return rowwise_auc(np.ascontiguousarray(values.T), truth.T)


def rowwise_auc(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The AUC along the last axis, unchecked."""
    order = np.argsort(scores, axis=-1)
    scores, truth = (np.take_along_axis(a, order, -1) for a in (scores, truth))
    negative, positive = truth == 0, truth == 1

    # A positive beats the negatives below its run of equal scores, and half of those within it.
    edge = np.ones((*scores.shape[:-1], scores.shape[-1] + 1), bool)
    edge[..., 1:-1] = scores[..., 1:] != scores[..., :-1]
    seen = np.cumsum(negative, axis=-1, dtype=np.int32)
    below = np.maximum.accumulate(np.where(edge[..., :-1], seen - negative, 0), axis=-1)
    ends = np.where(edge[..., 1:], seen, seen[..., -1:])
    through = np.minimum.accumulate(ends[..., ::-1], axis=-1)[..., ::-1]
    wins = np.sum((below + through) * positive, axis=-1, dtype=np.int64) / 2
    return ratio(wins, positive.sum(-1) * negative.sum(-1))
