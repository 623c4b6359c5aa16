"""Whether a concept's logit follows another concept, judged from labels and logits alone.

Each statistic has its value, its standard error and its sample size on the first axis. Errors come
from each sample's influence, as DeLong et al. (1988) have it for an AUC, summed within a group.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cbm_jax.statistics import ratio


def pair_statistics(
    logits: np.ndarray,
    truth: np.ndarray,
    units: np.ndarray,
    others: np.ndarray,
    opposed: np.ndarray,
) -> np.ndarray:
    """The AUC together, the AUC apart (Plumb et al., 2022) and the agreement of each pair.

    Args:
      logits: `(samples, concepts)`.
      truth: The same shape: 1, 0, or NaN where unknown.
      units: For each sample, the number of its group.
      others: `(concepts, others)`: the columns that each concept is paired with.
      opposed: The same shape: where the other's absence is to stand for its presence.
    """
    summing, found = _summing(units), np.empty((3, 3, *others.shape), np.float32)
    for j, (columns, flipped) in enumerate(zip(others, opposed, strict=True)):
        both, alone, other, neither = _cells(truth, j, columns, flipped)
        theirs = np.where(flipped, -1, 1) * logits[:, columns]
        found[:, :, j] = (
            _auc(logits[:, j], both, neither, summing),
            _auc(logits[:, j], alone, other, summing),
            _agreement(logits[:, [j]], theirs, (both, alone, other), summing),
        )
    return found


def number_pair_statistics(
    logits: np.ndarray,
    truth: np.ndarray,
    units: np.ndarray,
    others: np.ndarray,
    opposed: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """For truths that may be any `values`: how far a logit follows the other's, and the agreement.

    Both are of ranks, so that a model is not blamed for a response that bends.
    """
    summing, found = _summing(units), np.empty((2, 3, *others.shape), np.float32)
    from scipy import stats  # It is slow to import.

    said, true = (stats.rankdata(x, axis=0, nan_policy="omit") for x in (logits, values))
    for j, (columns, flipped) in enumerate(zip(others, opposed, strict=True)):
        sign = np.where(flipped, -1, 1)
        truths, cells = (true[:, [j]], sign * true[:, columns]), _cells(truth, j, columns, flipped)
        found[:, :, j] = (
            _following(said[:, [j]], *truths, summing),
            _agreement(said[:, [j]], sign * said[:, columns], cells[:3], summing, truths),
        )
    return found


def _cells(truth: np.ndarray, j: int, columns: np.ndarray, flipped: np.ndarray) -> list[np.ndarray]:
    """The samples that show both, only `j`, only the other, and neither."""
    beside = np.where(flipped, 1 - truth[:, columns], truth[:, columns])
    return [(truth[:, [j]] == own) & (beside == theirs) for own in (1, 0) for theirs in (1, 0)]


def _following(
    said: np.ndarray, own: np.ndarray, theirs: np.ndarray, summing: sparse.csr_array
) -> np.ndarray:
    """The second slope's share of the two, where `said` is fitted to both standardised truths."""
    known = ~np.isnan(own + theirs)
    y, a, b = (_unit(_centred(x, [known])) for x in (said, own, theirs))
    alike = (a * b).sum(0)
    # What is left of each truth without the other: its product with `y` is its slope.
    duals = [
        ratio(x - alike * z, np.where(abs(alike) < 0.9999, 1 - alike**2, 0))
        for x, z in ((a, b), (b, a))
    ]
    first, second = ((dual * y).sum(0) for dual in duals)
    total, left = (first + second).clip(min=0), y - first * a - second * b
    influence = ratio((first * duals[1] - second * duals[0]) * left, total**2)
    return np.array([ratio(second, total), _error(influence, summing), _units(known, summing)])


def _centred(x: np.ndarray, cells: Sequence[np.ndarray]) -> np.ndarray:
    """About the mean of each cell, and 0 outside them."""
    x = np.nan_to_num(x)
    return np.sum([c * (x - (x * c).sum(0) / c.sum(0).clip(min=1)) for c in cells], 0)


def _unit(x: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(x, axis=0)
    return ratio(x, np.where(length > 1e-6, length, 0))


def _auc(
    scores: np.ndarray, high: np.ndarray, low: np.ndarray, summing: sparse.csr_array
) -> np.ndarray:
    """For each column of the masks: how often a sample of `high` outscores one of `low`."""
    order = np.argsort(scores)
    ends = [np.searchsorted(scores[order], scores, side) for side in ("left", "right")]

    def share_below(mask: np.ndarray) -> np.ndarray:
        counts = np.pad(mask[order].cumsum(0), ((1, 0), (0, 0)))
        return ratio(counts[ends[0]] + counts[ends[1]], 2 * counts[-1])

    wins, losses = share_below(low), 1 - share_below(high)
    value = ratio((wins * high).sum(0), high.sum(0))
    influence = ratio((wins - value) * high, high.sum(0)) + ratio(
        (losses - value) * low, low.sum(0)
    )
    size = np.minimum(_units(high, summing), _units(low, summing))
    return np.array([value, _error(influence, summing), size])


def _agreement(
    own: np.ndarray,
    theirs: np.ndarray,
    cells: Sequence[np.ndarray],
    summing: sparse.csr_array,
    truths: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """The correlation of two logits within `cells`, each of one truth, and beyond any `truths`."""
    left = [_centred(x, cells) for x in (own, theirs, *truths)]
    for _ in truths:
        along = np.nan_to_num(_unit(left.pop()))
        left = [x - along * (x * along).sum(0) for x in left]
    x, y = map(_unit, left)
    value = (x * y).sum(0)
    size = sum((_units(cell, summing) - 1).clip(min=0) for cell in cells)
    return np.array([value, _error(x * y - value * (x**2 + y**2) / 2, summing), size])


def _summing(units: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))


def _units(mask: np.ndarray, summing: sparse.csr_array) -> np.ndarray:
    return (summing @ mask > 0).sum(0)


def _error(influence: np.ndarray, summing: sparse.csr_array) -> np.ndarray:
    return np.linalg.norm(summing @ influence, axis=0)
