"""Which samples a training step sees: a function of the seed and the step alone."""

from __future__ import annotations

import functools

import numpy as np


@functools.lru_cache(maxsize=64)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    # Seeding with the pair keeps one seed's second epoch from being the next seed's first.
    return np.random.default_rng([seed, epoch]).permutation(count).astype(np.int32)


def batch_indices(seed: int, step: int, count: int, batch_size: int) -> np.ndarray:
    """The rows of a step's batch. Each epoch is shuffled anew, and drops its last partial batch."""
    epoch, batch = divmod(step, count // batch_size)
    return _epoch_order(seed, epoch, count)[batch * batch_size : (batch + 1) * batch_size]
