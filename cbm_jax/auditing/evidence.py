"""The main method's maps, reduced as they are made, so that none is made twice or kept whole."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from cbm_jax.metrics.evidence import shares_outside, smoothed
from data_pipelines.errors import InputError
from data_pipelines.regions import Regions

# From rows of the test split, and a concept for each, to `(pairs, height, width, channels)`.
Explain = Callable[[np.ndarray, np.ndarray], np.ndarray]
CohortExplain = Explain  # Its maps have one more axis in front, for the members.


@dataclasses.dataclass
class Evidence:
    objects: Regions | None
    object_crop: float | None
    fault: str = ""  # Why some map could not be used, if one could not.
    _seen: set[tuple[int, ...]] = dataclasses.field(default_factory=set)
    _kept: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = dataclasses.field(
        default_factory=dict
    )

    def keep(
        self, rows: np.ndarray, concepts: np.ndarray, maps: np.ndarray, counted: np.ndarray
    ) -> None:
        """Keeps those maps of a batch that are `counted`."""
        self._seen.update(zip(rows.tolist(), concepts.tolist(), strict=True))
        if not counted.any():
            return
        if not counted.all():
            rows, concepts, maps = rows[counted], concepts[counted], maps[counted]
        try:
            cells, shares = smoothed(maps), np.full((2, len(rows)), np.nan)
            if self.objects or self.object_crop:
                shares = shares_outside(maps, self._object_masks(rows, maps.shape[1:3]))
        except InputError as error:
            self.fault = str(error)
            return
        pairs = zip(rows.tolist(), concepts.tolist(), strict=True)
        self._kept.update(zip(pairs, zip(cells, shares.T, strict=True), strict=True))

    def lacking(self, wanted: np.ndarray) -> np.ndarray:
        """`(pairs, 2)`: the row and the concept of each true cell whose map has not been seen."""
        pairs = map(tuple, np.argwhere(wanted).tolist())
        return np.array([pair for pair in pairs if pair not in self._seen], int).reshape(-1, 2)

    def of(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each true cell, in order: its `smoothed` map, and its `shares_outside` the object."""
        kept = (self._kept[tuple(pair)] for pair in np.argwhere(counted).tolist())
        maps, shares = zip(*kept, strict=True)
        return np.array(maps), np.transpose(shares)

    def _object_masks(self, rows: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        masks = np.zeros((len(rows), *size), bool)
        if self.objects:
            masks = self.objects.masks(rows, np.zeros_like(rows))
        if self.object_crop:
            y, x = (np.abs((np.arange(n) + 0.5) / n - 0.5) <= self.object_crop / 2 for n in size)
            masks[~masks.any((1, 2))] = y[:, None] & x
        return masks


def consensus(members: Sequence[Evidence], cells: np.ndarray) -> np.ndarray:
    """For each true cell, in order: the mean `smoothed` map of the members that kept one."""
    pairs = map(tuple, np.argwhere(cells).tolist())
    return np.array([np.mean([m._kept[p][0] for m in members if p in m._kept], 0) for p in pairs])
