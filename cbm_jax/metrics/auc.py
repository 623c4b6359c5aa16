"""The area under the ROC curve. An unknown label (NaN) counts nowhere."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cbm_jax.metrics.checks import concept_pair
from cbm_jax.statistics import ratio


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


def weighted_auc(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(draws, columns)`: each column's AUC under each row of `(draws, samples)` weights."""
    weights = np.asarray(weights, np.float64)
    pairs = (weights @ (truth == 1)) * (weights @ (truth == 0))
    return ratio(weighted_wins(scores, truth, weights), pairs)


def weighted_wins(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(draws, columns)`: the pairs in which the positive outscores the negative. Ties are half."""
    by_sample = np.ascontiguousarray(weights.T, np.float64)
    wins = np.zeros((scores.shape[1], len(weights)))
    for j, (column, labels) in enumerate(zip(scores.T.astype(np.float64), truth.T, strict=True)):
        high, low = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
        if not len(high) or not len(low):
            continue
        if len(high) > len(low):  # The work grows with `high`, and the AUC is symmetric.
            high, low, column = low, high, -column
        # Samples of `high` that beat, and tie with, the same samples of `low` share a level.
        low, high = (rows[np.argsort(column[rows])] for rows in (low, high))
        ends = [np.searchsorted(column[low], column[high], side) for side in ("left", "right")]
        edges, level = np.unique(np.concatenate(ends), return_inverse=True)
        between = np.searchsorted(edges, np.arange(len(low)), "right")
        beaten = _sums(between, low, len(edges) + 1, by_sample)[:-1].cumsum(0)
        winners = _sums(level, np.tile(high, 2), len(edges), by_sample)
        wins[j] = np.einsum("ld,ld->d", winners, beaten) / 2
    return wins.T


def _sums(bins: np.ndarray, rows: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """Adds each of these rows of `values` into its bin."""
    return sparse.csr_array((np.ones(len(rows)), (bins, rows)), (count, len(values))) @ values


def average_precision(scores: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Each column's precision, averaged over its positives. The arguments are `roc_auc`'s.

    >>> average_precision([[0.1], [0.4], [0.35], [0.8]], [[0], [0], [1], [1]]).round(3)
    array([0.833])
    """
    values, truth = concept_pair(scores, labels, logits_allowed=True)
    return weighted_precision(values, truth, np.ones((1, len(truth))))[0]


def weighted_precision(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(draws, columns)`: each column's average precision under each row of weights."""
    by_sample = np.ascontiguousarray(weights.T, np.float64)
    found = np.full((scores.shape[1], len(weights)), np.nan)
    for j, (column, labels) in enumerate(zip(scores.T, truth.T, strict=True)):
        positives, known = np.flatnonzero(labels == 1), np.flatnonzero(~np.isnan(labels))
        if len(thresholds := np.unique(-column[positives])):
            level, count = np.searchsorted(thresholds, -column), len(thresholds) + 1
            hits, said = (_sums(level[r], r, count, by_sample)[:-1] for r in (positives, known))
            precision = np.nan_to_num(ratio(hits.cumsum(0), said.cumsum(0)))
            found[j] = ratio((hits * precision).sum(0), hits.sum(0))
    return found.T
