"""Mutual information, in nats.

An integer array is a discrete variable, and information between two of those is counted exactly. A
float array, `(samples,)` or `(samples, size)`, is continuous, and must be free of ties. Its
information is estimated from three nearest neighbours: by Kraskov et al. (2004) with another
continuous variable, and by Ross (2014) with a discrete one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import joblib
import numpy as np
from scipy import spatial, special

from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.statistics import ratio

NEIGHBOURS = 3
_DISTANCES_AT_ONCE = 2**21


def entropy(x: np.ndarray) -> float:
    """A variable's information about itself, which the estimator caps for a continuous one."""
    if len(x) <= NEIGHBOURS:
        return 0.0
    if x.dtype.kind == "f":
        return special.digamma(len(x)) - special.digamma(NEIGHBOURS + 1)
    return special.entr(np.bincount(x) / len(x)).sum()


def mutual_information(a: np.ndarray, b: np.ndarray) -> float:
    """Of two variables, of which at most one has vectors, and then the other is discrete."""
    if len(a) <= NEIGHBOURS:
        return np.nan
    if a.dtype.kind != "f":
        a, b = b, a
    if a.dtype.kind != "f":
        return max(0.0, entropy(a) + entropy(b) - entropy(a * (b.max() + 1) + b))
    if b.dtype.kind != "f":
        return _with_classes(a, b)
    points = np.stack([a, b], axis=1)
    tree = spatial.KDTree(points)
    points = points[tree.indices]  # Neighbouring queries then walk the same branches.
    radius = tree.query(points, [NEIGHBOURS + 1], p=np.inf)[0][:, 0]
    crowding = sum(_digammas(len(a))[_closer(x, radius)].mean() for x in points.T)
    return max(0.0, special.digamma(len(a)) + special.digamma(NEIGHBOURS) - crowding)


def shared_information(variables: Sequence[np.ndarray], known: np.ndarray) -> np.ndarray:
    """Each pair's information over the geometric mean of its entropies. The diagonal is NaN.

    A pair uses the samples where `(samples, variables)` `known` is true of both. Discrete
    variables are 0 or 1.
    """
    matrix = np.full((len(variables),) * 2, np.nan)
    left = np.ones(matrix.shape, bool)
    for at_once, chosen in (
        (_between_bits, [i for i, x in enumerate(variables) if x.dtype.kind != "f"]),
        (_between_vectors, [i for i, x in enumerate(variables) if x.ndim == 2]),
    ):
        if chosen:
            block = np.ix_(chosen, chosen)
            matrix[block] = at_once(np.stack([variables[i] for i in chosen]), known.T[chosen])
            left[block] = False

    def row(i: int) -> None:
        for j in (i + 1 + np.flatnonzero(left[i, i + 1 :])).tolist():
            rows = known[:, i] & known[:, j]
            a, b = variables[i][rows], variables[j][rows]
            scale = np.sqrt(entropy(a) * entropy(b))
            matrix[i, j] = matrix[j, i] = mutual_information(a, b) / scale if scale else np.nan

    in_threads(_threads(), row, range(len(variables)))
    np.fill_diagonal(matrix, np.nan)
    return matrix


def _threads() -> int:
    """SciPy's trees and NumPy's loops free the GIL."""
    return min(joblib.cpu_count(), 4)


def _between_bits(bits: np.ndarray, known: np.ndarray) -> np.ndarray:
    sides = np.stack([known & (bits == 0), known & (bits == 1)]).astype(np.float64)
    counts = sides[:, None] @ sides.swapaxes(1, 2)  # (first's value, second's, first, second)
    samples = counts.sum((0, 1))
    first, second, both = (
        special.entr(ratio(part, np.where(samples > NEIGHBOURS, samples, 0))).sum(0)
        for part in (counts.sum(1), counts.sum(0), counts.reshape(4, *samples.shape))
    )
    return ratio(np.maximum(first + second - both, 0), np.sqrt(first * second))


def _between_vectors(vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """In many dimensions a tree saves nothing, so each variable's distances serve all its pairs."""
    count, samples = known.shape
    sizes = known.astype(float) @ known.T
    digamma = _digammas(samples)

    def crowding(rows: slice) -> np.ndarray:
        stopping_point()
        distances = [spatial.distance.cdist(x[rows], x, "chebyshev") for x in vectors]
        for own, usable in zip(distances, known, strict=True):
            own[:, ~usable] = np.inf
        totals = np.zeros((count, count))
        for i, j in itertools.combinations(range(count), 2):
            joint, both = np.maximum(distances[i], distances[j]), known[i] & known[j]
            for _ in range(NEIGHBOURS):  # Many times faster than partitioning each row.
                joint[np.arange(len(joint)), joint.argmin(1)] = np.inf
            radius = joint.min(1, keepdims=True)
            for own in (distances[i], distances[j]):
                closer = np.packbits(own < radius, axis=1) & np.packbits(both)
                totals[i, j] += digamma[np.bitwise_count(closer).sum(1)][both[rows]].sum()
        return totals + totals.T

    step = max(1, _DISTANCES_AT_ONCE // (count * samples))
    shares = np.array_split(np.arange(0, samples, step), _threads())
    totals = sum(
        in_threads(_threads(), lambda own: sum(crowding(slice(i, i + step)) for i in own), shares)
    )
    sizes = np.where(sizes > NEIGHBOURS + 1, sizes, np.nan)
    information = special.digamma(sizes) + special.digamma(NEIGHBOURS) - totals / sizes
    return np.maximum(information, 0) / (special.digamma(sizes) - special.digamma(NEIGHBOURS + 1))


@functools.lru_cache(4)
def _digammas(most: int) -> np.ndarray:
    return special.digamma(np.arange(most + 1).clip(1))


def _closer(x: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """How many values, its own included, lie strictly within each value's radius. In any order."""
    if x.ndim == 2:
        return spatial.KDTree(x).query_ball_point(x, radius * (1 - 1e-12), return_length=True)
    order = np.argsort(x)
    x, radius = x[order], radius[order]
    reach = np.maximum(radius - 2 * np.spacing(np.abs(x) + radius), 0)
    return np.searchsorted(x, x + reach, "right") - np.searchsorted(x, x - reach, "left")


def _with_classes(x: np.ndarray, classes: np.ndarray) -> float:
    sizes = np.bincount(classes)[classes]
    x, classes, sizes = (array[sizes > 1] for array in (x, classes, sizes))
    if not len(x):
        return np.nan
    neighbours, radius = np.minimum(NEIGHBOURS, sizes - 1), np.empty(len(x))
    for label in np.unique(classes):
        rows = classes == label
        points = x[rows].reshape(rows.sum(), -1)
        radius[rows] = spatial.KDTree(points).query(points, [neighbours[rows][0] + 1])[0][:, 0]
    terms = special.digamma([neighbours, sizes, _closer(x, radius)]).mean(1)
    return max(0.0, special.digamma(len(x)) + terms[0] - terms[1] - terms[2])
