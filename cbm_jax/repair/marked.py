"""The training split as a repair sees it: every label, and only the regions that are allowed."""

from __future__ import annotations

import dataclasses
import functools
import hashlib

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.adapting import as_yes_no
from data_pipelines.dataset import Split
from data_pipelines.description import Description
from data_pipelines.marking import choose_images_to_mark

# A region counts as untouched up to the first share of its pixels, and as covered from the second.
_UNTOUCHED, _COVERED = 0.1, 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class Marked:
    description: Description
    concepts: np.ndarray  # A number is present where it is above its mean.
    index: np.ndarray  # As `Regions.index`, for present concepts on the allowed images alone.
    bits: np.ndarray
    values: np.ndarray | None = None  # As the dataset has them, if some are numbers.

    @classmethod
    def of(cls, description: Description, train: Split, most: int | None = None) -> Marked:
        """Keeps the regions of `most` images, chosen as for `to_mark.csv`, or else of all."""
        train = as_yes_no(train, description.schema)
        usable = train.marked & (train.concepts == 1)
        if most is not None and most < usable.any(1).sum():
            chosen = choose_images_to_mark(usable, train.classes, most)
            usable &= np.isin(np.arange(len(train)), chosen)[:, None]
        index, bits = np.full(usable.shape, -1), np.zeros((0, 0), np.uint8)
        if train.regions:
            index, bits = np.where(usable, train.regions.index, -1), train.regions.bits
        return cls(description, train.concepts, index, bits, train.extras.get("values"))

    @functools.cached_property
    def located(self) -> np.ndarray:
        """`(images, concepts)`: whether that concept is present there, and has a region."""
        return self.index >= 0

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.located.any(1))

    @functools.cached_property
    def lone(self) -> np.ndarray:
        """For each concept, whether it can simply be absent. A categorical one cannot."""
        return self.description.schema.siblings(self.concepts.shape[1]).sum(1) == 0

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        return self.description.schema.numbers(self.concepts.shape[1])

    @functools.cached_property
    def lows(self) -> np.ndarray:
        """What stands for absent. For a number it is the median of those up to its mean."""
        lows = np.zeros(len(self.numbers), np.float32)
        for j in np.flatnonzero(self.numbers & (self.concepts == 0).any(0)):
            assert self.values is not None
            lows[j] = np.median(self.values[self.concepts[:, j] == 0, j])
        return lows

    def in_units(self, images: ArrayLike, labels: np.ndarray) -> np.ndarray:
        """From 1, 0 or NaN for edited copies of these images to the truth that a model learns."""
        if self.values is None:
            return labels
        rows = np.asarray(images)
        numbers = np.where(labels == self.concepts[rows], self.values[rows], self.lows)
        return np.where(self.numbers & ~np.isnan(labels), numbers, labels).astype(np.float32)

    def checksum(self) -> str:
        """It does not depend on where the masks are stored, nor on the other splits' regions."""
        digest = hashlib.sha256(np.argwhere(self.located).tobytes())
        for row in self.index[self.located]:
            digest.update(self.bits[row].tobytes())
        return digest.hexdigest()[:12]

    def pick(
        self, rng: np.random.Generator, count: int, wanted: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The images and concepts of `count` regions. Each wanted concept is as likely as any."""
        images, starts, sizes = self._by_concept
        concepts = rng.choice(np.flatnonzero((sizes > 0) & wanted), count)
        return images[starts[concepts] + rng.integers(sizes[concepts])], concepts

    def masks(self, images: np.ndarray, concepts: np.ndarray) -> np.ndarray:
        return self.bits[self.index[images, concepts]]

    def within(self, images: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """`(images, concepts)`: whether each concept shows inside that image's packed mask.

        It is NaN for a concept that is partly inside, that is present but has no region, or that
        is unknown.
        """
        result = np.where(self.concepts[images] == 0, 0, np.nan).astype(np.float32)
        which, concepts = np.nonzero(self.located[images])
        own = self.masks(images[which], concepts)
        share = np.bitwise_count(own & masks[which]).sum(1) / np.bitwise_count(own).sum(1).clip(1)
        result[which, concepts] = np.select(
            [share <= _UNTOUCHED, share >= _COVERED], [0, 1], np.nan
        )
        return result

    @functools.cached_property
    def _by_concept(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sizes = self.located.sum(0)
        return np.nonzero(self.located.T)[1], np.cumsum(sizes) - sizes, sizes
