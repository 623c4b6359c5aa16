"""What a few marks teach a head on a frozen backbone: labels for patches, and for edited images."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from cbm_jax.repair.marked import Marked
from cbm_jax.statistics import defined_means, ratio

_MOSTLY = 0.5
_GONE = 0.1  # The most of a region that may be left, for its concept to count as removed.


@dataclasses.dataclass(frozen=True, eq=False)
class Lessons:
    marked: Marked
    targets: np.ndarray  # Whether each concept is to be repaired.

    @functools.cached_property
    def truth(self) -> np.ndarray:
        return np.where(self.targets, self.marked.concepts, np.nan).astype(np.float32)

    def patches(self, row: int, grid: tuple[int, int]) -> np.ndarray:
        """`(4, rows, columns, concepts)`: a marked image's patches of each kind.

        Those that show the concept; that lie outside its region; that lie outside it and in another
        concept's; and that show another value of its attribute.
        """
        located = self.marked.located[row]
        cover = np.zeros((*grid, len(located)), np.float32)
        for j in np.flatnonzero(located).tolist():
            cover[..., j] = _shrunk(self.mask(row, j), grid)
        taken = (cover > _MOSTLY).any(-1, keepdims=True)
        siblings = self._siblings | np.eye(len(located), dtype=bool)
        cover, asked = cover @ siblings, (located @ siblings) & self.targets
        inside = (cover > 0) & (cover >= np.minimum(_MOSTLY, cover.max((0, 1))))
        outside = (cover == 0) & self.marked.description.placed
        return np.stack([inside & located, outside, outside & taken, inside & ~located]) & asked

    def to_remove(self, each: int, most: int) -> list[tuple[int, int]]:
        """Images and concepts. The concepts take turns, and images with more regions come first."""
        located, chosen = self.marked.located, dict[int, tuple[int, int]]()
        order = np.argsort(-(located & self.targets).sum(1), kind="stable")
        rows = {j: order[located[order, j]][:each] for j in np.flatnonzero(self.targets).tolist()}
        for turn in range(each):
            for j, own in rows.items():
                for row in own[turn : turn + 1]:
                    chosen.setdefault(self.marked.index[row, j], (row, j))
        return list(chosen.values())[:most]

    def without(self, row: int, concept: int, removed: np.ndarray) -> np.ndarray:
        """The labels of an image that lacks the pixels `removed`, which are `concept`'s."""
        left = np.full(len(self.targets), np.nan)
        for j in np.flatnonzero(self.marked.located[row]).tolist():
            own = self.mask(row, j)
            left[j] = ratio((own & ~removed).sum(), own.sum())
        left[concept] = 0
        gone, kept = ((x | (x @ self._siblings)) for x in (left <= _GONE, left > _MOSTLY))
        kept |= self.marked.lone & (self.truth[row] == 0)
        return np.select([gone & self.targets, kept], [self._blank, self.truth[row]], np.nan)

    def mask(self, row: int, concept: int) -> np.ndarray:
        size = self.marked.description.image_size
        bits = self.marked.bits[self.marked.index[row, concept]]
        return np.unpackbits(bits, count=size[0] * size[1]).reshape(size).astype(bool)

    @functools.cached_property
    def _siblings(self) -> np.ndarray:
        return self.marked.description.schema.siblings(len(self.targets))

    @functools.cached_property
    def _blank(self) -> np.ndarray:
        """With nothing to see: absent, or a value such as `none`, or the values' usual shares."""
        placeless = ~self.marked.description.placed
        shares = np.nan_to_num(defined_means(self.marked.concepts, 0))
        shares = np.where(placeless @ self._siblings & ~placeless, 0, shares)
        return np.where(self.marked.lone, 0, ratio(shares, shares + shares @ self._siblings))


def _shrunk(mask: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """The share of each cell that the mask covers."""
    rows, columns = (
        np.arange(pixels) * cells // pixels == np.arange(cells)[:, None]
        for pixels, cells in zip(mask.shape, grid, strict=True)
    )
    return rows.astype(np.float32) @ mask @ columns.T / np.outer(rows.sum(1), columns.sum(1))
