"""Correlation matrices, and how alike two matrices are."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive
from cbm_jax.statistics import Mean, ratio
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema

SSIM_WINDOW = 7


def pearson(first: ArrayLike, second: ArrayLike | None = None) -> np.ndarray:
    """Correlates each column of `first` with each of `second`, or of itself.

    Each pair uses the rows where both are known. A constant column gives NaN.
    """
    a, b = np.asarray(first, float), np.asarray(first if second is None else second, float)
    if a.ndim != 2 or b.ndim != 2 or len(a) != len(b):
        raise InputError(f"Need two arrays of (samples, columns), got {a.shape} and {b.shape}.")
    in_a, in_b = (~np.isnan(a)).astype(float), (~np.isnan(b)).astype(float)
    # Measuring from each column's least value makes a constant column exactly zero.
    a, b = (np.nan_to_num(x - np.fmin.reduce(x, axis=0)) for x in (a, b))
    count, sum_a, sum_b = in_a.T @ in_b, a.T @ in_b, in_a.T @ b
    spreads = (count * ((a * a).T @ in_b) - sum_a**2) * (count * (in_a.T @ (b * b)) - sum_b**2)
    return np.clip(ratio(count * (a.T @ b) - sum_a * sum_b, np.sqrt(spreads.clip(0))), -1, 1)


def matrix_ssim(
    first: ArrayLike, second: ArrayLike, *, data_range: float, exclusive: Exclusive = ()
) -> Mean:
    """The structural similarity (Wang et al., 2004) of two concept matrices.

    It has scikit-image's defaults, so it is undefined for fewer than seven concepts. Concepts with
    undefined entries are left out and counted. `exclusive` lists the columns of each categorical
    attribute: entries for two values of one are left out of every window, and are not counted.
    """
    a, b = np.asarray(first, float), np.asarray(second, float)
    if a.ndim != 2 or a.shape != b.shape or a.shape[0] != a.shape[1]:
        raise InputError(f"Need two square matrices of one size, got {a.shape} and {b.shape}.")
    compared = ~ConceptSchema(exclusive).siblings(len(a))
    gaps, kept = np.isnan(a + b) & compared, np.ones(len(a), bool)
    while gaps.any():
        worst = np.argmax(gaps.sum(0) + gaps.sum(1))
        gaps[worst], gaps[:, worst], kept[worst] = False, False, False
    if kept.sum() < SSIM_WINDOW:
        return Mean(np.nan, len(a))
    a, b, compared = (x[np.ix_(kept, kept)] for x in (a, b, compared))

    def total(x: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(np.where(compared, x, 0), (SSIM_WINDOW,) * 2)
        return windows.sum((2, 3))

    sizes = total(compared)
    filled = sizes > 1  # A window may lie inside one large attribute.

    def local(x: np.ndarray) -> np.ndarray:
        return total(x)[filled] / sizes[filled]

    mean_a, mean_b, unbiased = local(a), local(b), sizes[filled] / (sizes[filled] - 1)
    variances = unbiased * (local(a * a + b * b) - mean_a**2 - mean_b**2)
    covariance = unbiased * (local(a * b) - mean_a * mean_b)
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    brightness = (2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)
    similarity = brightness * (2 * covariance + c2) / (variances + c2)
    return Mean(float(similarity.mean()), int((~kept).sum()))
