"""Samples rare combinations of concepts more often, as section 4.8.1 of Furby's thesis suggests."""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy import optimize

from cbm_jax.repair.base import Repair, Sampler
from cbm_jax.repair.marked import Marked
from data_pipelines.errors import InputError, listing

_LEAST_EFFECT = 0.05  # The share of draws that must go to other images, to be worth a run.


@dataclasses.dataclass(frozen=True)
class Reweight(Repair):
    """Every combination of present concepts is drawn equally often. It needs no regions.

    Attributes:
      most_repeats: How often one image may be expected in an epoch. Without a limit, one wrong
        label would be a combination of its own, and could fill much of each batch.
    """

    name: str = "reweight"
    most_repeats: float = 10.0

    def __post_init__(self) -> None:
        if not self.most_repeats > 1:
            raise InputError(f"most_repeats must be above 1, got {self.most_repeats}.")

    def chances(self, concepts: np.ndarray) -> np.ndarray:
        """How likely each image is to be drawn. One with an unknown concept keeps its chance."""
        weights, whole = np.ones(len(concepts)), _whole(concepts)
        if whole.any():
            weights[whole] = self._repeats(np.packbits(concepts[whole] == 1, axis=1))
        return weights / weights.sum()

    def _repeats(self, patterns: np.ndarray) -> np.ndarray:
        _, kinds, sizes = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)

        def repeats(each: float) -> np.ndarray:
            return np.minimum(each / sizes, self.most_repeats)

        count = len(patterns)
        each = optimize.brentq(lambda each: repeats(each) @ sizes - count, 0, 2 * count)
        return repeats(each)[kinds.ravel()]

    def sampler(self, marked: Marked) -> Sampler:
        ends = np.cumsum(self.chances(marked.concepts))[:-1]
        return lambda rng, usual: (np.searchsorted(ends, rng.random(len(usual)), "right"), None)

    def remarks(self, marked: Marked) -> list[str]:
        concepts, names, found = marked.concepts, marked.description.concept_names, []
        present, absent = ((concepts == value).astype(np.float32) for value in (1, 0))
        bound = (present.T @ present > 0) & (present.T @ absent == 0) & absent.any(0)
        np.fill_diagonal(bound, False)
        both = [f"{names[j]} and {names[k]}" for j, k in np.argwhere(np.triu(bound & bound.T))]
        one = [f"{names[j]} without {names[k]}" for j, k in np.argwhere(bound & ~bound.T)]
        if both:
            found.append(f"It cannot part concepts that always occur together: {listing(both)}.")
        if one:
            found.append(f"It cannot draw what no training image shows: {listing(one)}.")
        if unknown := int((~_whole(concepts)).sum()):
            found.append(f"It draws as usual the {unknown:,} images that have an unknown concept.")
        if np.abs(self.chances(concepts) - 1 / len(concepts)).sum() / 2 < _LEAST_EFFECT:
            found.append("It will change little, since all combinations are about equally common.")
        return found


def _whole(concepts: np.ndarray) -> np.ndarray:
    """The images whose combination is known, of the concepts that are known anywhere."""
    unknown = np.isnan(concepts)
    return ~unknown[:, ~unknown.all(0)].any(1)


REWEIGHT = Reweight()
