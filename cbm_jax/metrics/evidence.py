"""A concept's *evidence*: the positive part of its saliency map.

Most functions here take a flat batch of maps, so that a caller can make maps a batch at a time and
keep only what these return.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cbm_jax.metrics.bootstrap import Estimate, as_weights, difference, mean_over_samples
from cbm_jax.metrics.checks import finite
from cbm_jax.statistics import ratio
from data_pipelines.arrays import as_concepts
from data_pipelines.errors import InputError

SMOOTHING = 0.03  # The standard deviation of the blur, as a share of the image's longer side.
HIDDEN_SHARE = 0.7
_GRID = 32
_PIXELS_AT_ONCE = 2**22


def map_batches(
    maps: ArrayLike, counted: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Samples, concepts and their maps, for the true cells of `(samples, concepts)` `counted`."""
    array = np.asarray(maps)
    if array.ndim not in (4, 5) or array.shape[:2] != counted.shape or not array.size:
        raise InputError(
            f"maps must have shape ({len(counted)}, {counted.shape[1]}, height, width), with or "
            f"without channels last, got {array.shape}."
        )
    pairs, size = np.argwhere(counted), max(1, _PIXELS_AT_ONCE // array[0, 0].size)
    for batch in np.split(pairs, range(size, len(pairs), size)):
        samples, concepts = batch.T
        yield samples, concepts, array[samples, concepts]


def positive_part(maps: ArrayLike) -> np.ndarray:
    """`(maps, height, width)`: clipped in each channel, if there are any, and scaled to sum to 1.

    A map with nothing positive stays zero.
    """
    return _summing_to_one(_clipped(maps))


def _clipped(maps: ArrayLike) -> np.ndarray:
    array = np.asarray(maps)
    array = array[..., None] if array.ndim == 3 else array
    if not len(array):
        return np.zeros(array.shape[:3], np.float32)
    array = finite(array, "The maps that count", "maps, height, width, channels")
    array = np.maximum(array, 0, dtype=np.result_type(array, np.float32))
    return array[..., 0] if array.shape[-1] == 1 else array @ np.ones(array.shape[-1], array.dtype)


def _summing_to_one(positive: np.ndarray) -> np.ndarray:
    total = positive.sum((1, 2), keepdims=True)
    return (positive / np.where(total > 0, total, 1)).astype(np.float32, copy=False)


def smoothed(maps: ArrayLike, smoothing: float = SMOOTHING) -> np.ndarray:
    """`positive_part`, blurred, and summed into at most 32 x 32 equal cells."""
    if not 0 <= smoothing <= 1:
        raise InputError(f"smoothing is a share of the image's side, from 0 to 1, got {smoothing}.")
    positive = _clipped(maps)
    rows, columns = (_blur(n, smoothing * max(positive.shape[1:])) for n in positive.shape[1:])
    return _summing_to_one(rows @ positive @ columns.T)


@functools.lru_cache(8)
def _blur(pixels: int, std: float) -> np.ndarray:
    """`(cells, pixels)`: the share of each pixel's evidence that ends in each cell."""
    cells = _binning(np.linspace(0, pixels, min(pixels, _GRID) + 1), pixels)
    return ndimage.gaussian_filter(cells, (0, std)).astype(np.float32)


def _binning(edges: np.ndarray, count: int) -> np.ndarray:
    """`(bins, count)`: the share of each unit step that lies between two neighbouring `edges`."""
    return np.diff((edges[:, None] - np.arange(count)).clip(0, 1), axis=0)


def hiding_masks(
    evidence: np.ndarray, size: tuple[int, int], share: float = HIDDEN_SHARE
) -> np.ndarray:
    """`(maps, *size)`: the strongest cells of `smoothed` evidence that together hold `share` of it.

    Cells that tie are hidden together. Nothing is hidden where there is no evidence.
    """
    if not 0 < share < 1:
        raise InputError(f"The share of evidence to hide must lie between 0 and 1, got {share}.")
    count, height, width = evidence.shape
    falling = -np.sort(-evidence.reshape(count, height * width), axis=1)
    last = np.argmax(falling.cumsum(1, np.float64) >= share - 1e-6, axis=1)
    cells = (evidence >= falling[np.arange(count), last, None, None]) & (evidence > 0)
    rows, columns = (
        (2 * np.arange(pixels) + 1) * side // (2 * pixels)
        for pixels, side in zip(size, (height, width), strict=True)
    )
    return cells[:, :, columns][:, rows]


def unpadded_evidence(evidence: np.ndarray, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Stretches each `smoothed` map so that its photograph, a row of `images`, fills it."""
    found = evidence.copy()
    lit = functools.cache(lambda row: (images[row].max((1, 2)) > 0, images[row].max(0).any(1)))
    for own, (down, across) in zip(found, map(lit, rows.tolist()), strict=True):
        for cells, along, other in ((own, down, across), (own.T, across, down)):
            if other[[0, -1]].all():  # Padding is on two opposite sides.
                ends = np.array([along.argmax(), len(along) - along[::-1].argmax()]) / len(along)
                inner = np.linspace(ends[0], ends[1], len(cells) + 1)[1:-1]
                cells[:] = _binning(np.r_[0, inner, 1] * len(cells), len(cells)) @ cells
    return found


def rim_of(evidence: np.ndarray, counted: np.ndarray, weights: ArrayLike | None) -> Estimate:
    """The share of each concept's `smoothed` evidence within an eighth of an edge."""
    shares = np.full(counted.shape, np.nan)
    down, across = (
        (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)) - n / 8).clip(0, 1)
        for n in evidence.shape[1:]
    )
    shares[counted] = (evidence * (1 - np.outer(down, across))).sum((1, 2)).clip(max=1)
    return mean_over_samples(shares, as_weights(weights, len(counted)))


def fixed_of(evidence: np.ndarray, counted: np.ndarray, weights: ArrayLike | None) -> Estimate:
    """The share of each concept's `smoothed` evidence in its usual tenth of the frame.

    That tenth lies within a quarter of an edge. It is found from every second image, and
    tried on the rest.
    """
    shares, (samples, concepts) = np.full(counted.shape, np.nan), np.nonzero(counted)
    down, across = (np.abs((np.arange(n) + 0.5) / n - 0.5) > 0.25 for n in evidence.shape[1:])
    flat = (evidence * (down[:, None] | across)).reshape(len(evidence), -1)
    for j in np.flatnonzero(counted.sum(0) > 1):
        own = np.flatnonzero(concepts == j)
        for tried, rest in ((own[::2], own[1::2]), (own[1::2], own[::2])):
            place = np.argsort(-flat[rest].sum(0))[: max(1, flat.shape[1] // 10)]
            shares[samples[tried], j] = flat[tried][:, place].sum(1).clip(max=1)
    return mean_over_samples(shares, as_weights(weights, len(counted)))


@dataclasses.dataclass(frozen=True, eq=False)
class Outside:
    """Attributes:

    share: The share of each concept's evidence that lies outside the object.
    area: The share of the same images that lies outside it, which is what a flat map would score.
    excess: `share` minus `area`. From zero up, the model does not favour the object at all.
    """

    share: Estimate
    area: np.ndarray
    excess: Estimate


def shares_outside(maps: ArrayLike, objects: np.ndarray) -> np.ndarray:
    """`(2, maps)`: the share of each map's evidence outside its object's mask, and of the area.

    Both are NaN if there is no evidence, or if the mask is empty or covers the whole image.
    """
    positive = positive_part(maps)
    if objects.shape != positive.shape:
        raise InputError(f"The maps are {positive.shape[1:]}, and the masks {objects.shape[1:]}.")
    share = ratio((positive * ~objects).sum((1, 2)), positive.sum((1, 2)))
    area = 1 - objects.mean((1, 2))
    return np.where((area > 0) & (area < 1) & ~np.isnan(share), [share, area], np.nan)


def outside_of(shares: np.ndarray, weights: ArrayLike | None = None) -> Outside:
    """From `(2, samples, concepts)` results of `shares_outside`, with NaN where there is no map."""
    draws = as_weights(weights, shares.shape[1])
    share, area = (mean_over_samples(values, draws) for values in shares)
    exact = dataclasses.replace(area, low=area.value, high=area.value)
    return Outside(share, area.value, difference(share, exact))


def evidence_outside(
    maps: ArrayLike, objects: ArrayLike, counted: ArrayLike, *, weights: ArrayLike | None = None
) -> Outside:
    """How much of each concept's evidence lies on the background.

    Args:
      maps: `(samples, concepts, height, width)`, with or without channels last.
      objects: Boolean `(samples, height, width)`, or one `(height, width)` for all: the whole
        object. A sample whose mask is empty, or covers the image, is left out.
      counted: `(samples, concepts)`: the maps to count, which are usually the true positives.
      weights: From `resample_weights`. By default the samples are resampled one by one.

    >>> evidence_outside([[[[3, -2, 1]]]], [[1, 0, 0]], [[True]]).share.value
    array([0.25])
    """
    chosen, inside = as_concepts(counted, "counted") == 1, np.asarray(objects)
    if inside.ndim < 2 or inside.shape[:-2] not in ((), (len(chosen),)):
        raise InputError(
            f"objects must have shape ({len(chosen)}, height, width) or (height, width), "
            f"got {inside.shape}."
        )
    if inside.dtype != bool and not np.isin(inside, (0, 1)).all():
        raise InputError("objects must be boolean, or 0 and 1.")
    inside = np.broadcast_to(inside.astype(bool, copy=False), (len(chosen), *inside.shape[-2:]))
    shares = np.full((2, *chosen.shape), np.nan)
    for samples, concepts, batch in map_batches(maps, chosen):
        shares[:, samples, concepts] = shares_outside(batch, inside[samples])
    return outside_of(shares, weights)
