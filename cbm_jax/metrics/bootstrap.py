"""The bootstrap over test samples, as weights, so that a statistic of every draw is one product."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import finite
from cbm_jax.statistics import Draws, Mean, defined_mean, ratio, share_interval
from data_pipelines.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A value for each concept, with its 95 % interval. What is undefined is NaN.

    Attributes:
      value: `(concepts,)`.
      low: The interval's lower ends.
      high: Its upper ends.
      count: How many samples stand behind each value.
      draws: `(draws, concepts)`: the values in each resampling. Models that were given the same
        weights can be compared or averaged draw by draw.
    """

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    count: np.ndarray
    draws: np.ndarray

    @property
    def mean(self) -> Mean:
        """Over the concepts."""
        return defined_mean(self.value)


def resample_weights(
    samples: int, *, groups: ArrayLike | None = None, draws: int = 1000, seed: int = 0
) -> np.ndarray:
    """`(draws, samples)`: how many times each sample is in each draw with replacement.

    Args:
      samples: How many there are.
      groups: For each sample, a value such as a patient's id. Whole groups are then drawn, since
        the samples of one are not independent.
      draws: How many times to resample.
      seed: Seeds the draws.
    """
    if samples < 1 or draws < 1:
        raise InputError(f"A bootstrap needs samples and draws, got {samples} and {draws}.")
    if groups is not None and np.shape(groups) != (samples,):
        raise InputError(f"There are {samples} samples, but groups has shape {np.shape(groups)}.")
    names = np.arange(samples) if groups is None else np.asarray(groups)
    # Groups are numbered as they first appear, so that what they are called changes nothing.
    _, first, group_of = np.unique(names, return_index=True, return_inverse=True)
    group_of, count = np.argsort(np.argsort(first))[group_of], len(first)
    rng, weights = np.random.default_rng(seed), np.empty((draws, samples), np.int32)
    for row in weights:
        row[:] = np.bincount(rng.integers(count, size=count), minlength=count)[group_of]
    return weights


def as_weights(weights: ArrayLike | None, samples: int) -> np.ndarray:
    """`(1 + draws, samples)`: the samples as they are, and then their resamplings."""
    draws = resample_weights(samples) if weights is None else weights
    draws = finite(draws, "weights", "draws, samples")
    if draws.shape[1] != samples or draws.min() < 0:
        raise InputError(f"weights must be counts of shape (draws, {samples}), got {draws.shape}.")
    return np.concatenate([np.ones((1, samples)), draws])


def estimate(values: np.ndarray, count: np.ndarray) -> Estimate:
    """From `(1 + draws, concepts)` values of a statistic that lies between 0 and 1."""
    value, draws = values[0], values[1:]
    low, high = share_interval(value, Draws(draws, count).error, count)
    return Estimate(value, low, high, count, draws)


def mean_over_samples(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """The means of `(samples, concepts)` values from 0 to 1, or NaN, under `as_weights`."""
    defined = ~np.isnan(values)
    return estimate(ratio(weights @ np.nan_to_num(values), weights @ defined), defined.sum(0))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """For estimates from separate samples. The interval is combined as by Newcombe (1998)."""
    value = first.value - second.value
    return Estimate(
        value,
        low=value - np.hypot(first.value - first.low, second.high - second.value),
        high=value + np.hypot(first.high - first.value, second.value - second.low),
        count=np.minimum(first.count, second.count),
        draws=first.draws - second.draws,
    )
