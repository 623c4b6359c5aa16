"""How near predicted numbers are to true ones. An unknown truth (NaN) counts nowhere."""

from __future__ import annotations

import numpy as np

from cbm_jax.statistics import defined_means, ratio


def number_statistics(
    predicted: np.ndarray, true: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Each is `(draws, columns)`, under `(draws, samples)` weights."""
    known, weights = ~np.isnan(true), np.asarray(weights, np.float64)

    def mean(values: np.ndarray) -> np.ndarray:
        return ratio(weights @ np.where(known, values, 0), weights @ known)

    def variance(values: np.ndarray) -> np.ndarray:
        found = mean(values**2) - mean(values) ** 2
        return np.where(found > 1e-12 * mean(values**2), found, 0)

    x, y = (np.asarray(own, np.float64) for own in (predicted, true))
    errors, x, y = x - y, x - defined_means(x, 0), y - defined_means(y, 0)
    covariance = mean(x * y) - mean(x) * mean(y)
    return {
        "rmse": np.sqrt(mean(errors**2)),
        "mae": mean(np.abs(errors)),
        "r2": 1 - ratio(mean(errors**2), variance(y)),
        # Predictions that never vary follow nothing.
        "correlation": np.nan_to_num(ratio(covariance, np.sqrt(variance(x) * variance(y))))
        + ratio(0, variance(y)),
    }
