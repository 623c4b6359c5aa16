"""Whether a concept's logit follows another concept, judged from labels and logits alone.

Each statistic has its value, its standard error and its sample size on the first axis. Errors come
from each sample's influence, as DeLong et al. (1988) have it for an AUC, summed within a group.
"""

from __future__ import annotations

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
    summing = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    found = np.empty((3, 3, *others.shape), np.float32)
    for j, (columns, flipped) in enumerate(zip(others, opposed, strict=True)):
        beside = np.where(flipped, 1 - truth[:, columns], truth[:, columns])
        both, alone, other, neither = (
            (truth[:, [j]] == own) & (beside == theirs) for own in (1, 0) for theirs in (1, 0)
        )
        theirs = np.where(flipped, -1, 1) * logits[:, columns]
        found[:, :, j] = (
            _auc(logits[:, j], both, neither, summing),
            _auc(logits[:, j], alone, other, summing),
            _agreement(logits[:, [j]], theirs, (both, alone, other), summing),
        )
    return found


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
    own: np.ndarray, theirs: np.ndarray, cells: tuple[np.ndarray, ...], summing: sparse.csr_array
) -> np.ndarray:
    """The correlation of two logits about the means of their `cells`, each of one truth."""

    def residuals(x: np.ndarray) -> np.ndarray:
        left = sum(cell * (x - (x * cell).sum(0) / cell.sum(0).clip(min=1)) for cell in cells)
        length = np.linalg.norm(left, axis=0)
        return ratio(left, np.where(length > 1e-6, length, 0))

    x, y = residuals(own), residuals(theirs)
    value = (x * y).sum(0)
    size = sum((_units(cell, summing) - 1).clip(min=0) for cell in cells)
    return np.array([value, _error(x * y - value * (x**2 + y**2) / 2, summing), size])


def _units(mask: np.ndarray, summing: sparse.csr_array) -> np.ndarray:
    return (summing @ mask > 0).sum(0)


def _error(influence: np.ndarray, summing: sparse.csr_array) -> np.ndarray:
    return np.linalg.norm(summing @ influence, axis=0)
