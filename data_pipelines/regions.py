"""Where in each image each concept is."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.categorical import Groups, shared_regions

OBJECT = -1  # In place of a concept's index: the whole object.
Drawn = tuple[Sequence[int], np.ndarray]  # Concepts, and their mask at the model's size.


@dataclasses.dataclass(frozen=True, eq=False)
class Regions:
    """Where in each image each concept is. Masks are bit-packed, and concepts may share one."""

    index: np.ndarray  # (images, concepts): a row of `bits`, or -1 for no region
    bits: np.ndarray  # (masks, bytes)
    size: tuple[int, int]

    @property
    def present(self) -> np.ndarray:
        """`(images, concepts)`: whether that concept has a region there."""
        return self.index >= 0

    def only(self, kept: np.ndarray) -> Regions:
        """Without the regions where `kept`, which broadcasts against `index`, is false."""
        return dataclasses.replace(self, index=np.where(kept, self.index, -1))

    def masks(self, images: ArrayLike, concepts: ArrayLike) -> np.ndarray:
        """`(pairs, height, width)` masks for pairs of indices; empty where there is no region."""
        rows = self.index[np.asarray(images), np.asarray(concepts)]
        return self._unpack(np.where(rows[:, None] >= 0, self.bits[rows], 0))

    def union(self, images: ArrayLike) -> np.ndarray:
        """`(images, height, width)`: the pixels that belong to any concept."""
        rows = self.index[np.asarray(images)]
        return self._unpack(
            np.stack([np.bitwise_or.reduce(self.bits[np.unique(r[r >= 0])], axis=0) for r in rows])
        )

    def each_mask(self) -> Iterator[np.ndarray]:
        """The mask of each row of `bits`."""
        return (self._unpack(row[None])[0] for row in self.bits)

    def _unpack(self, bits: np.ndarray) -> np.ndarray:
        pixels = np.unpackbits(bits, axis=1, count=self.size[0] * self.size[1])
        return pixels.reshape(-1, *self.size).view(bool)


def index_regions(
    drawn: Iterable[Iterable[Drawn]], count: int, groups: Groups, masks: BinaryIO, objects: BinaryIO
) -> tuple[np.ndarray, np.ndarray]:
    """Packs each image's regions into two files. Returns the `Regions.index` of each file."""
    index, written = [], [0, 0]
    for regions in drawn:
        index.append(np.full(count + 1, -1, np.int32))
        # The narrowest come last, so that a value's own region replaces its attribute's.
        for concepts, mask in sorted(regions, key=lambda pair: -len(pair[0])):
            if mask.any():
                is_object = OBJECT in concepts
                (objects if is_object else masks).write(np.packbits(mask).tobytes())
                index[-1][list(concepts)] = written[is_object]
                written[is_object] += 1
    both = np.array(index, np.int32).reshape(-1, count + 1)
    return shared_regions(both[:, :OBJECT], groups), both[:, OBJECT:].copy()
