"""Whether saliency maps fall on their own concept's region: shares and pointing games."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive, as_regions, attribute_regions, concept_pair, finite
from cbm_jax.statistics import Mean, defined_mean, ratio
from data_pipelines.arrays import as_concepts
from data_pipelines.dataset import Regions
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema


@dataclasses.dataclass(frozen=True)
class Locality:
    """Each array has one value for each concept, and NaN where no map defines it.

    Attributes:
      positive: Positive relevance inside the concept's region, over that inside all regions.
      negative: The same for negative relevance.
      positive_of_image: As `positive`, but over the whole image.
      negative_of_image: As `negative`, but over the whole image.
      chance: What `positive` would be for a uniform map.
      chance_of_image: What `positive_of_image` and `hit_rate` would be by chance.
      hit_rate: How often the map's maximum lies in the region.
      distance: The mean distance in pixels from the maximum to the concept's point: one value for
        each part if parts were given, and otherwise for each concept, to its region's centre.
      shortest_distance: The mean of the shortest tenth of those distances.
    """

    positive: np.ndarray
    negative: np.ndarray
    positive_of_image: np.ndarray
    negative_of_image: np.ndarray
    chance: np.ndarray
    chance_of_image: np.ndarray
    hit_rate: np.ndarray
    distance: np.ndarray
    shortest_distance: np.ndarray


class Areas(NamedTuple):
    """What a batch of maps is scored against, whichever model made them."""

    weights: np.ndarray  # (pairs, pixels, 2): 1 in the concept's own region, and in any region
    sizes: np.ndarray  # (pairs, 3): their pixels, and the image's
    centres: np.ndarray  # (pairs, 2): x and y of the own region

    @classmethod
    def of(cls, regions: Regions, samples: np.ndarray, concepts: np.ndarray) -> Areas:
        own = regions.masks(samples, concepts)
        both = np.stack([own, regions.union(samples)], 1).reshape(len(own), 2, -1)
        sizes = np.c_[np.count_nonzero(both, axis=2), np.full(len(own), both.shape[2])]
        moments = [own.sum(1 + axis) @ np.arange(own.shape[2 - axis]) for axis in (0, 1)]
        centres = ratio(np.transpose(moments), sizes[:, :1]) + 0.5
        return cls(both.astype(np.float32).swapaxes(1, 2), sizes, centres)


class LocalityTally:
    """Adds up maps a batch at a time, so that they need never all be in memory."""

    def __init__(
        self,
        regions: Regions,
        points: np.ndarray | None = None,
        concept_parts: Sequence[Sequence[int]] = (),
    ) -> None:
        """`points` is `(samples, parts, 2)` as x, y; `concept_parts` lists each concept's parts."""
        self._regions, self._points, self._concept_parts = regions, points, concept_parts
        concepts = regions.index.shape[1]
        # For positive relevance, negative relevance and area: own region, all regions, whole image.
        self._totals = np.zeros((concepts, 3, 3))
        self._hits = np.zeros((concepts, 2))
        # For each batch, one entry a map: its sample, its concept, its totals, and whether it hit.
        self.records: list[tuple[np.ndarray, ...]] = []
        places = concepts if points is None else points.shape[1]
        self._distances: list[list[float]] = [[] for _ in range(places)]

    def add(
        self,
        samples: np.ndarray,
        concepts: np.ndarray,
        maps: np.ndarray,
        counted: np.ndarray | bool = True,
        areas: Areas | None = None,
    ) -> None:
        """`maps` is `(pairs, height, width, channels)`. Only the `counted` pairs are added."""
        count, _, width, channels = maps.shape
        weights, sizes, centres = areas or Areas.of(self._regions, samples, concepts)
        pixels, ones = maps.reshape(-1, channels), np.ones(channels, maps.dtype)
        net = (pixels @ ones).reshape(count, -1)
        totals = np.empty((count, 3, 3))
        for kind, signed in enumerate((np.maximum(pixels, 0), np.minimum(pixels, 0))):
            amounts = (signed @ ones).reshape(count, 1, -1)
            totals[:, kind] = np.abs(np.c_[(amounts @ weights)[:, 0], amounts.sum(2)])
        totals[:, 2] = sizes

        counted, peaks = np.broadcast_to(counted, count), net.argmax(1)
        points = counted & (net.min(1) < net.max(1))  # A flat map points nowhere.
        hits = np.c_[weights[np.arange(count), peaks, 0] * points, points].astype(float)
        if counted.any():
            self.records.append(tuple(a[counted] for a in (samples, concepts, totals, hits)))
        np.add.at(self._totals, concepts[counted], totals[counted])
        np.add.at(self._hits, concepts, hits)

        where = np.c_[peaks % width, peaks // width] + 0.5
        for i in np.flatnonzero(points):
            if self._points is None:
                self._distances[concepts[i]].append(math.dist(centres[i], where[i]))
                continue
            places = list(self._concept_parts[concepts[i]])
            lengths = np.hypot(*(self._points[samples[i], places] - where[i]).T)
            if not np.isnan(lengths).all():
                self._distances[places[np.nanargmin(lengths)]].append(np.nanmin(lengths))

    def result(self) -> Locality:
        own, regions, image = np.moveaxis(self._totals, 2, 0)
        share, of_image = ratio(own, regions).T, ratio(own, image).T
        tenths = [sorted(lengths)[: -(-len(lengths) // 10)] for lengths in self._distances]
        return Locality(
            *(share[0], share[1], of_image[0], of_image[1], share[2], of_image[2]),
            hit_rate=ratio(*self._hits.T),
            distance=np.array([defined_mean(lengths).value for lengths in self._distances]),
            shortest_distance=np.array([defined_mean(lengths).value for lengths in tenths]),
        )


def locality(
    maps: ArrayLike, masks: ArrayLike | Regions, counted: ArrayLike, *, exclusive: Exclusive = ()
) -> Locality:
    """Relevance shares and pointing games.

    Args:
      maps: `(samples, concepts, height, width)`, with or without channels last.
      masks: Boolean, `(samples, concepts, height, width)`, or a split's `regions`.
      counted: `(samples, concepts)`: the maps to count, which are usually the true positives.
      exclusive: The columns of each categorical attribute. Its values share their regions.

    >>> locality([[[[3, -2, 1]]]], [[[[1, 0, 0]]]], [[True]]).positive_of_image
    array([0.75])
    """
    array = np.asarray(maps)
    chosen = as_concepts(counted, "counted") == 1
    regions = attribute_regions(as_regions(masks, *chosen.shape), ConceptSchema(exclusive))
    if array.ndim not in (4, 5) or array.shape[:4] != (*chosen.shape, *regions.size):
        raise InputError(
            f"maps must have shape {(*chosen.shape, *regions.size)}, with or without channels "
            f"last, got {array.shape}."
        )
    tally = LocalityTally(regions)
    for sample, row in enumerate(chosen & regions.present):
        if row.any():
            picked = array[sample, row].reshape(row.sum(), *regions.size, -1)
            name = f"maps of sample {sample}"
            picked = finite(picked, name, "concepts, height, width, channels").astype(np.float64)
            tally.add(np.full(row.sum(), sample), np.flatnonzero(row), picked)
    return tally.result()


def task_relevance_iou(relevance: ArrayLike, true: ArrayLike) -> Mean:
    """The IoU of the true concepts with those that have a tenth of a sample's top relevance."""
    values, truth = concept_pair(relevance, true, logits_allowed=True)
    top = values.max(1, keepdims=True)
    used, present = (values >= top / 10) & (top > 0) & ~np.isnan(truth), truth == 1
    return defined_mean(ratio((used & present).sum(1), (used | present).sum(1)))
