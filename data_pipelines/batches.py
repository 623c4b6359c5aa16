"""Which samples a training step sees: a function of the seed and the step alone."""

from __future__ import annotations

import functools

import numpy as np


class Batches:
    """One member's. Each epoch is shuffled anew, and drops its last partial batch."""

    def __init__(self, seed: int, count: int, batch_size: int) -> None:
        self._batch_size, self._per_epoch = batch_size, count // batch_size
        # Threads that read ahead may be in the next epoch.
        self._order = functools.lru_cache(2)(functools.partial(_epoch_order, seed, count))

    def rows(self, first: int, steps: int) -> np.ndarray:
        """`(steps, batch)`: the rows of some steps of one epoch, from the run's step `first`."""
        (epoch, batch), size = divmod(first, self._per_epoch), self._batch_size
        return self._order(epoch)[batch * size : (batch + steps) * size].reshape(steps, size)


def _epoch_order(seed: int, count: int, epoch: int) -> np.ndarray:
    # Seeding with the pair keeps one seed's second epoch from being the next seed's first.
    return np.random.default_rng([seed, epoch]).permutation(count).astype(np.int32)
