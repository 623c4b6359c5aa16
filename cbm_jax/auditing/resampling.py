"""How much a score would move with another sample of test images.

Every model that is scored on one test split gets the same draws, so that seeds can be averaged,
and models compared, draw by draw.
"""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy import sparse

from cbm_jax.metrics.bootstrap import Estimate, resample_weights
from cbm_jax.runs.scores import Score
from cbm_jax.statistics import Draws, ratio

DRAWS = 200


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    weights: np.ndarray  # (draws, samples)
    units: np.ndarray  # For each sample, the number of the group that is drawn with it.

    @classmethod
    def over(cls, samples: int, groups: np.ndarray | None) -> Bootstrap:
        weights = resample_weights(samples, groups=groups, draws=DRAWS).astype(np.float32)
        units = np.arange(samples) if groups is None else np.unique(groups, return_inverse=True)[1]
        return cls(weights, units)

    def count(self, samples: np.ndarray | slice = slice(None)) -> int:
        return len(np.unique(self.units[samples]))

    def mean(self, values: np.ndarray) -> Draws:
        """Of one value for each sample, where NaN is undefined."""
        known = ~np.isnan(values)
        means = ratio(self.weights @ np.where(known, values, 0), self.weights @ known)
        return Draws(means, self.count(known))

    def ratios(
        self, samples: np.ndarray, cells: np.ndarray, top: np.ndarray, bottom: np.ndarray, size: int
    ) -> Draws:
        """From a list of terms: in each of `size` cells, the sum of `top` over that of `bottom`."""
        shape = (size, self.weights.shape[1])
        tops, bottoms = (
            sparse.csr_array((np.asarray(terms, np.float64), (cells, samples)), shape)
            @ self.weights.T
            for terms in (top, bottom)
        )
        pairs = np.unique(np.stack([cells, self.units[samples]])[:, bottom != 0], axis=1)
        return Draws(
            ratio(tops, bottoms).T, np.bincount(pairs[0], minlength=size), len(set(pairs[1]))
        )


def score_of(
    found: Estimate, total: int, chance: np.ndarray | None = None, partner: np.ndarray | None = None
) -> Score:
    """`total` is the most independent samples that can stand behind the mean over concepts."""
    draws = Draws(found.draws, np.minimum(found.count, total), total)
    return Score.of_concepts(found.value, draws, chance, partner)
