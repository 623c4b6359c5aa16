"""Which concepts decided a label, for one sample and for a whole class (Furby, 2025)."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.bootstrap import as_weights
from cbm_jax.metrics.checks import class_labels, finite
from cbm_jax.statistics import Draws, mean_interval, ratio
from data_pipelines.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Contributions:
    """Signed shares of a decision: positive speaks for the class, and negative against it.

    Attributes:
      by_sample: `(samples, concepts)`. A row's sizes sum to 1; it is NaN if nothing is relevant.
      by_class: `(classes, concepts)`: the mean over a class's samples, or NaN if it has none.
      low: The lower ends of its 95 % intervals. They are NaN for a class with one sample.
      high: The upper ends.
      count: `(classes,)`: the samples behind each row.
    """

    by_sample: np.ndarray
    by_class: np.ndarray
    low: np.ndarray
    high: np.ndarray
    count: np.ndarray


def concept_contributions(
    relevance: ArrayLike,
    classes: ArrayLike,
    *,
    num_classes: int | None = None,
    weights: ArrayLike | None = None,
) -> Contributions:
    """Each concept's share `R / sum(|R|)` of the relevance for a class.

    Args:
      relevance: `(samples, concepts)`, such as the `relevance` of `attribution.task_relevance`. For
        the thesis's effect of each unit of a concept, pass its `contribution` instead. Vectors
        `(samples, concepts, size)` are summed for each concept.
      classes: `(samples,)`: the class that each row explains, which is usually the predicted one.
      num_classes: How many there are, if the last ones may not occur.
      weights: From `resample_weights`. By default the samples are resampled one by one.

    >>> concept_contributions([[3, -1], [1, 1], [0, 2]], [0, 0, 1]).by_class
    array([[0.625, 0.125],
           [0.   , 1.   ]])
    """
    values = np.asarray(relevance)
    if values.dtype.kind not in "biuf":
        raise InputError(f"relevance must be an array of numbers, got {values.dtype}.")
    values = values.sum(-1) if values.ndim == 3 else values
    if values.ndim == 2:  # A row of NaN is how `task_relevance` says that nothing is relevant.
        values = np.where(np.isnan(values).all(1, keepdims=True), 0, values)
    values = finite(values, "relevance", "samples, concepts").astype(np.float64)
    labels, draws = (
        class_labels(classes, len(values), num_classes),
        as_weights(weights, len(values)),
    )
    shares = ratio(values, np.abs(values).sum(1, keepdims=True))
    defined = values.any(1)
    count = np.bincount(labels[defined], minlength=num_classes or labels.max() + 1)
    by_class, low, high = np.full((3, len(count), values.shape[1]), np.nan)
    for label in np.flatnonzero(count):
        rows = defined & (labels == label)
        means = ratio(draws[:, rows] @ shares[rows], draws[:, rows].sum(1, keepdims=True))
        by_class[label] = means[0]
        if count[label] > 1:
            low[label], high[label] = np.clip(
                mean_interval(means[0], Draws(means[1:], count[label]).error, count[label]), -1, 1
            )
    return Contributions(shares, by_class, low, high, count)
