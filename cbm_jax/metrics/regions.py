"""Whether a dataset's regions can tell its concepts apart at all."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive, as_regions, attribute_regions
from cbm_jax.statistics import defined_means, ratio
from data_pipelines.arrays import as_concepts
from data_pipelines.regions import Regions
from data_pipelines.schema import ConceptSchema

_SAME = 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class RegionContrast:
    """Attributes:

    count: `(concepts,)`: the samples in which each concept counts and has a region.
    coverage: The mean share that its region has of all the regions in those samples. At 1, every
      map has a relevance share of 100 %, wherever the model looks.
    iou: `(concepts, concepts)`: the mean intersection over union of two concepts' regions, where
      both count and have one.
    """

    count: np.ndarray
    coverage: np.ndarray
    iou: np.ndarray

    @property
    def tells_apart(self) -> np.ndarray:
        """`(concepts,)`: whether the other regions leave room for a map to be wrong."""
        return self.coverage < _SAME

    @property
    def same_place(self) -> np.ndarray:
        """`(concepts, concepts)`: pairs of different concepts whose regions all but coincide."""
        return (self.iou >= _SAME) & ~np.eye(len(self.iou), dtype=bool)


def region_contrast(
    masks: ArrayLike | Regions, counted: ArrayLike, *, exclusive: Exclusive = ()
) -> RegionContrast:
    """Takes the `masks` and `exclusive` of `locality`. `counted` is usually the true concepts."""
    chosen = as_concepts(counted, "counted") == 1
    regions = attribute_regions(as_regions(masks, *chosen.shape), ConceptSchema(exclusive))
    chosen &= regions.present
    coverage = np.full(chosen.shape, np.nan)
    totals, counts = np.zeros((2, chosen.shape[1], chosen.shape[1]))
    for sample in np.flatnonzero(chosen.any(1)):
        index, concepts = regions.index[sample], np.flatnonzero(chosen[sample])
        union = np.bitwise_or.reduce(regions.bits[np.unique(index[index >= 0])])
        rows, row_of = np.unique(index[concepts], return_inverse=True)
        bits = regions.bits[rows]
        common = np.array([_area(one & bits) for one in bits], float)
        areas = np.diag(common)
        coverage[sample, concepts] = ratio(areas, _area(union))[row_of]
        iou = ratio(common, areas[:, None] + areas - common)[np.ix_(row_of, row_of)]
        totals[np.ix_(concepts, concepts)] += np.nan_to_num(iou)
        counts[np.ix_(concepts, concepts)] += ~np.isnan(iou)
    return RegionContrast(chosen.sum(0), defined_means(coverage, 0), ratio(totals, counts))


def _area(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(-1)
