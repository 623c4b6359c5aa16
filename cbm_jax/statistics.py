"""Means that leave out what is undefined, and the one system of intervals. It needs no JAX."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Tails = tuple[float, float]  # How often the truth may lie below an interval, and above it.
USUAL: Tails = (0.025, 0.025)
_MOST_GAIN = 3  # A mean of graded values counts for at most this many yes-or-no samples each.


class Mean(NamedTuple):
    """A mean over the values that are defined, and a count of those that are not."""

    value: float
    n_undefined: int = 0


def defined_mean(values: ArrayLike) -> Mean:
    """Leaves NaNs out.

    >>> defined_mean([0.75, float("nan")])
    Mean(value=0.75, n_undefined=1)
    """
    array = np.asarray(values, float).ravel()
    defined = array[~np.isnan(array)]
    return Mean(float(defined.mean()) if len(defined) else np.nan, len(array) - len(defined))


def rounded(value: float) -> float:
    """To six decimals, or to three digits where a user's own units make a number smaller."""
    return float(f"{value:.3g}") if 1e-12 < abs(value) < 1e-4 else round(value, 6)


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """`top / bottom`, and NaN where `bottom` is zero."""
    return np.asarray(top) / np.where(np.asarray(bottom) == 0, np.nan, bottom)


def defined_means(values: np.ndarray, axis: int) -> np.ndarray:
    """Means along an axis, leaving NaNs out."""
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis))


def mean_interval(
    value: ArrayLike, error: ArrayLike, size: ArrayLike, tails: Tails = USUAL
) -> np.ndarray:
    """Student's interval from a standard error and the independent samples, on a new first axis.

    >>> mean_interval(0, 1, 3).round(2)
    array([-4.3,  4.3])
    """
    freedom = np.where(np.asarray(size) > 1, size, np.nan) - 1
    return np.array([value + special.stdtrit(freedom, p) * error for p in (tails[0], 1 - tails[1])])


def share_interval(
    value: ArrayLike, error: ArrayLike, size: ArrayLike, tails: Tails = USUAL
) -> np.ndarray:
    """The same for a statistic between 0 and 1, after Korn and Graubard (1998).

    It is the interval of Clopper and Pearson, at the number of samples that would give this error.
    So it stays wide where the samples are few, or all agree.

    >>> share_interval(1, 0, 5).round(2)
    array([0.48, 1.  ])
    """
    value, error, size = np.broadcast_arrays(np.clip(value, 0, 1), np.nan_to_num(error), size)
    wider = special.stdtrit(np.maximum(size - 1, 1), 0.975) / special.ndtri(0.975)
    like = ratio(value * (1 - value), np.square(np.where(error > 1e-9, error, 0) * wider))
    count = np.where(like > 0, np.minimum(like, _MOST_GAIN * size), size)
    hits, misses = value * count, (1 - value) * count
    low = np.where(hits > 0, special.betaincinv(hits + (hits == 0), misses + 1, tails[0]), 0)
    high = np.where(
        misses > 0, special.betaincinv(hits + 1, misses + (misses == 0), 1 - tails[1]), 1
    )
    return np.where(np.isnan(value) | ~(size > 0), np.nan, [low, high])


def margin(
    value: ArrayLike, error: ArrayLike, size: ArrayLike, is_share: bool = True
) -> np.ndarray:
    """The longer side of a statistic's 95 % interval."""
    inside = is_share & (np.asarray(value) >= 0) & (np.asarray(value) <= 1)
    low, high = np.where(
        inside, share_interval(value, error, size), mean_interval(value, error, size)
    )
    return np.maximum(value - low, high - value)


class Draws(NamedTuple):
    """A statistic in each resampling, `(draws, ...)`, and the independent samples behind it."""

    values: np.ndarray
    size: np.ndarray | float
    total: float = np.nan  # With a size for each cell: how many samples there are in any.

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(defined_means(np.square(self.values - defined_means(self.values, 0)), 0))
