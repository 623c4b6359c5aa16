"""Estimates and tests over participants. Whatever the data cannot define is NaN."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import optimize, stats

from cbm_jax.study.records import Row

_TAIL = 0.025  # On each side of a 95 % interval.
_ROUNDING = 1e-12


def participant_means(rows: pd.DataFrame, column: str) -> np.ndarray:
    table = rows.reindex(columns=["participant", column]).astype({column: float})
    return table.groupby("participant", sort=False)[column].mean().dropna().to_numpy()


def estimate(name: str, rows: pd.DataFrame, column: str) -> Row:
    """The mean of the participants' own means, and its standard error."""
    means = participant_means(rows, column)
    return {
        name: float(means.mean()) if len(means) else np.nan,
        f"{name}_se": float(means.std(ddof=1) / len(means) ** 0.5) if len(means) > 1 else np.nan,
    }


def _varies(samples: Sequence[np.ndarray]) -> bool:
    return any(np.ptp(sample) > _ROUNDING for sample in samples)


def welch(first: np.ndarray, second: np.ndarray) -> Row:
    """Welch's test that the first mean is the larger, with two-sided 95 % intervals.

    `g` is Hedges' standardised difference, and its interval is the usual normal approximation.
    """
    n, m = len(first), len(second)
    names = ("difference_low", "difference_high", "g", "g_low", "g_high", "statistic", "df", "p")
    difference = float(first.mean() - second.mean()) if n and m else np.nan
    row = {"n": n, "n_against": m, "difference": difference}
    if min(n, m) < 2 or not _varies([first, second]):
        return row | dict.fromkeys((*names, "p_two_sided"), np.nan)
    with warnings.catch_warnings(action="ignore"):  # One side may be constant.
        test = stats.ttest_ind(first, second, equal_var=False)
    pooled = np.sqrt((n * first.var() + m * second.var()) / (n + m - 2))
    g = difference / pooled * (1 - 3 / (4 * (n + m) - 9))
    margin = stats.norm.isf(_TAIL) * np.sqrt((n + m) / (n * m) + g**2 / (2 * (n + m - 3.94)))
    p = stats.t.sf(test.statistic, test.df)
    values = (*test.confidence_interval(), g, g - margin, g + margin, test.statistic, test.df, p)
    return row | dict(zip(names, map(float, values), strict=True)) | {"p_two_sided": test.pvalue}


def anova(samples: Sequence[np.ndarray]) -> Row:
    """One-way ANOVA. The 95 % interval of eta squared is from the noncentral F distribution."""
    samples = [sample for sample in samples if len(sample)]
    row = {"n": sum(map(len, samples)), "levels": len(samples)}
    names = ("eta_squared", "eta_squared_low", "eta_squared_high", "statistic", "p")
    if len(samples) < 2 or not _varies(samples):
        return row | dict.fromkeys(names, np.nan)
    with warnings.catch_warnings(action="ignore"):
        f, p = stats.f_oneway(*samples)
    between, within = len(samples) - 1, row["n"] - len(samples)

    def bound(below: float) -> float:
        def excess(noncentrality: float) -> float:
            return stats.ncf.cdf(f, between, within, noncentrality) - below

        least, most = 1e-9, 20 * (f * between + 10)
        shift = optimize.brentq(excess, least, most) if excess(least) > 0 else 0
        return shift / (shift + row["n"])

    values = (f * between / (f * between + within), bound(1 - _TAIL), bound(_TAIL), f, p)
    return row | dict(zip(names, map(float, values), strict=True))


def with_holm(rows: Sequence[Row]) -> list[Row]:
    """Adds Holm's correction of each `p`, for the number of these tests that are defined.

    >>> [round(row["p_holm"], 2) for row in with_holm([{"p": p} for p in (0.04, 0.01, 0.03)])]
    [0.06, 0.03, 0.06]
    """
    p = np.array([row["p"] for row in rows], float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return [row | {"p_holm": float(value)} for row, value in zip(rows, p, strict=True)]
