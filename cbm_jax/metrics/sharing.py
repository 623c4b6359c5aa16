"""Whether two concepts are read from the same pixels, judged with no regions.

Neither measure can tell which of the two owns the pixels, and neither sees a shortcut that only one
concept uses. So they can show that a concept shares evidence, but never that it is local.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.bootstrap import Estimate, as_weights, mean_over_samples
from cbm_jax.metrics.checks import Exclusive, as_schema, concept_pair
from cbm_jax.metrics.evidence import (
    HIDDEN_SHARE,
    SMOOTHING,
    hiding_masks,
    map_batches,
    smoothed,
)
from cbm_jax.statistics import defined_means, ratio, share_interval
from data_pipelines.arrays import as_concepts, as_images
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema

Places = Sequence[Sequence[int]]  # Each lists the columns of concepts that rightly share a place.


@dataclasses.dataclass(frozen=True, eq=False)
class Sharing:
    """How much concepts that are present together share their evidence, from 0 to 1.

    Attributes:
      pairs: `(concepts, concepts)`: row `i` holds concept `i`'s mean value with each other concept.
        It is NaN for pairs that never meet, or that rightly share a place.
      pair_counts: The samples behind each of those.
      partner: `(concepts,)`: the concept with which each most surely shares, or -1 if with none. A
        pair that meets often counts for more than one with the same value that met once.
      average: For each concept, the mean over its samples of the mean over the others there.
      strongest: The same with the largest value there, which unrelated concepts do not dilute.
      own: The same for the concept with itself. For `evidence_borrowed` it is how often a concept
        is lost with its own evidence, and where that is low the maps say little of the model.
    """

    pairs: np.ndarray
    pair_counts: np.ndarray
    partner: np.ndarray
    average: Estimate
    strongest: Estimate
    own: Estimate


def compared_pairs(size: int, exclusive: Exclusive = (), shared_places: Places = ()) -> np.ndarray:
    """`(size, size)`: whether two concepts ought to have different places.

    A place belongs to an attribute, so to name one of its values is to name them all.
    """
    attribute = ConceptSchema(exclusive).attribute_of(size)
    apart = attribute[:, None] != attribute
    for place in shared_places:
        columns = np.asarray(place)
        if (
            columns.ndim != 1
            or columns.dtype.kind not in "iu"
            or not np.isin(place, range(size)).all()
        ):
            raise InputError(
                f"Each of shared_places must list columns from 0 to {size - 1}, got {place!r}."
            )
        inside = np.isin(attribute, attribute[columns])
        apart &= ~np.outer(inside, inside)
    return apart


def evidence_overlap(
    maps: ArrayLike,
    counted: ArrayLike,
    *,
    exclusive: Exclusive = (),
    shared_places: Places = (),
    smoothing: float = SMOOTHING,
    weights: ArrayLike | None = None,
) -> Sharing:
    """How far the maps of concepts that are present together lie on the same pixels.

    Each map's positive part is smoothed and scaled to sum to 1. The overlap of two is the sum of
    their minimum: 0 if they are apart, and 1 if they are the same.

    Args:
      maps: `(samples, concepts, height, width)`, with or without channels last.
      counted: `(samples, concepts)`: the maps to count, which are usually the true positives.
      exclusive: The columns of each categorical attribute.
      shared_places: Lists of columns that rightly share a place, such as a wing's colour and its
        pattern. Their pairs are left out.
      smoothing: The standard deviation of the blur, as a share of the image's longer side.
      weights: From `resample_weights`. By default the samples are resampled one by one.

    >>> evidence_overlap([[[[1, 1, 0]], [[0, 3, 1]]]], [[1, 1]], smoothing=0).pairs
    array([[nan, 0.5],
           [0.5, nan]])
    """
    chosen = as_concepts(counted, "counted") == 1
    apart = compared_pairs(chosen.shape[1], exclusive, shared_places)
    evidence = [smoothed(batch, smoothing) for *_, batch in map_batches(maps, chosen)]
    return overlap_of(np.concatenate(evidence), chosen, apart, weights)


def evidence_borrowed(
    predict: Callable[[np.ndarray], ArrayLike],
    images: ArrayLike,
    true: ArrayLike,
    maps: ArrayLike,
    *,
    exclusive: Exclusive = (),
    shared_places: Places = (),
    share: float = HIDDEN_SHARE,
    smoothing: float = SMOOTHING,
    fill: ArrayLike = 0,
    batch_size: int = 64,
    weights: ArrayLike | None = None,
) -> Sharing:
    """How often a concept that was rightly found is lost when another's evidence is hidden.

    Cell `(i, j)` of the result's `pairs` is how often `i` is lost with the evidence for `j`. See
    `evidence_overlap` for the arguments that are not listed here.

    Args:
      predict: From a NumPy batch of uint8 NHWC images to concept probabilities.
      images: uint8, `(samples, height, width, 3)`.
      true: `(samples, concepts)`: 1, 0, or NaN where unknown.
      maps: `(samples, concepts, height, width)`. Only those of true positives are read. They may be
        coarser than the images.
      share: How much of a concept's evidence to hide, from the strongest down.
      fill: The grey level, or the red, green and blue, from 0 to 255, that hides it.
      batch_size: The most images that `predict` gets at a time.
    """
    pixels, truth = as_images(images), as_concepts(true, "true concepts")
    schema, apart = (
        as_schema(exclusive, truth),
        compared_pairs(truth.shape[1], exclusive, shared_places),
    )
    if len(pixels) != len(truth):
        raise InputError(f"There are {len(pixels)} images, and concepts for {len(truth)}.")
    if np.shape(fill) not in ((), (3,)) or not np.isin(fill, range(256)).all() or batch_size < 1:
        raise InputError(
            f"Need a fill from 0 to 255 and a batch_size above 0: {fill!r}, {batch_size}."
        )

    def present(samples: np.ndarray, evidence: np.ndarray | None = None) -> np.ndarray:
        found = np.empty((len(samples), truth.shape[1]), bool)
        for first in range(0, len(samples), batch_size):
            part = slice(first, first + batch_size)
            batch = pixels[samples[part]]
            if evidence is not None:
                batch[hiding_masks(evidence[part], batch.shape[1:3], share)] = fill
            found[part] = schema.present(concept_pair(predict(batch), truth[samples[part]])[0])
        return found

    found = present(np.arange(len(truth))) & (truth == 1)
    evidence = np.concatenate(
        [smoothed(batch, smoothing) for *_, batch in map_batches(maps, found)]
    )
    hidden = found.copy()
    hidden[found] = has_evidence = evidence.any((1, 2))
    after = present(np.nonzero(hidden)[0], evidence[has_evidence])
    return borrowed_of(after, hidden, found, apart, weights)


def overlap_of(
    evidence: np.ndarray, counted: np.ndarray, apart: np.ndarray, weights: ArrayLike | None = None
) -> Sharing:
    """`evidence` holds the `smoothed` map of each cell of `np.nonzero(counted)`, in that order."""

    def blocks() -> Iterator[_Block]:
        for sample, concepts, maps in _by_sample(evidence, counted):
            maps = maps.reshape(len(maps), -1)
            concepts, maps = concepts[maps.any(1)], maps[maps.any(1)]
            overlap = np.zeros((len(maps), len(maps)))
            for i, one in enumerate(maps):
                overlap[i, i:] = overlap[i:, i] = np.minimum(one, maps[i:]).sum(1)
            yield sample, concepts, concepts, overlap.clip(max=1)

    return _sharing(blocks(), len(counted), apart, weights)


def borrowed_of(
    after: np.ndarray,
    hidden: np.ndarray,
    found: np.ndarray,
    apart: np.ndarray,
    weights: ArrayLike | None = None,
) -> Sharing:
    """Turns predictions on images with some evidence hidden into rates.

    Args:
      after: `(images, concepts)`, boolean: what is predicted present in the image made for each
        cell of `np.nonzero(hidden)`, in that order.
      hidden: `(samples, concepts)`: whose evidence was hidden. Leave out those that have none.
      found: The same shape: the true positives before hiding.
      apart: From `compared_pairs`.
      weights: From `resample_weights`.
    """
    if after.dtype != bool:
        raise InputError(f"Need which concepts are present after hiding, got {after.dtype}.")
    blocks = (
        (sample, np.flatnonzero(found[sample]), concepts, ~present[:, found[sample]].T)
        for sample, concepts, present in _by_sample(after, hidden)
    )
    return _sharing(blocks, len(found), apart, weights)


_Block = tuple[int, np.ndarray, np.ndarray, np.ndarray]  # A sample, rows, columns and their values.


def _by_sample(
    values: np.ndarray, cells: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    if len(values) != cells.sum():
        raise InputError(f"Need a row for each of {cells.sum()} cells, got {len(values)}.")
    for sample, own in enumerate(np.split(values, cells.sum(1).cumsum()[:-1])):
        if len(own):
            yield sample, np.flatnonzero(cells[sample]), own


def _sharing(
    blocks: Iterable[_Block], samples: int, apart: np.ndarray, weights: ArrayLike | None
) -> Sharing:
    totals, counts = np.zeros(apart.shape), np.zeros(apart.shape, int)
    by_sample = np.full((3, samples, len(apart)), np.nan)
    for sample, rows, columns, values in blocks:
        cells = np.ix_(rows, columns)
        totals[cells] += values * apart[cells]
        counts[cells] += apart[cells]
        others = np.where(apart[cells], values, np.nan)
        by_sample[:, sample, rows] = (
            defined_means(others, 1),
            np.fmax.reduce(others, axis=1, initial=np.nan),
            defined_means(np.where(rows[:, None] == columns, values, np.nan), 1),
        )
    pairs, draws = ratio(totals, counts), as_weights(weights, samples)
    surely = np.where(pairs > 0, share_interval(pairs, 0, counts)[0], -1)
    partner = np.where((pairs > 0).any(1), surely.argmax(1), -1)
    average, strongest, own = (mean_over_samples(values, draws) for values in by_sample)
    return Sharing(pairs, counts, partner, average, strongest, own)
