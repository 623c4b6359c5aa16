"""Checks a user's arrays, and brings them to the types that a dataset holds."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError, listing
from data_pipelines.regions import Regions


def in_pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, a few megabytes at a time. Those of a mapped file do not stay in memory."""
    mapping: object = array
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    step = max(1, 2**24 // max(1, array[:1].nbytes))
    for first in range(0, len(array), step):
        yield np.ascontiguousarray(array[first : first + step])
        if isinstance(mapping, mmap.mmap) and not array.flags.writeable:
            mapping.madvise(mmap.MADV_DONTNEED)


def as_images(images: ArrayLike) -> np.ndarray:
    """Returns a batch of uint8 RGB images, or says why `images` is not one."""
    array = np.asarray(images)
    if array.dtype != np.uint8:
        raise InputError(f"images must be uint8, from 0 to 255, got {array.dtype}.")
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim != 4 or array.shape[-1] not in (1, 3):
        raise InputError(
            f"images must be (samples, height, width, 3), got shape {np.shape(images)}."
        )
    return array if array.shape[-1] == 3 else np.repeat(array, 3, axis=-1)


def as_vectors(vectors: ArrayLike, name: str = "The inputs") -> np.ndarray:
    """Returns finite float32 `(samples, features)`, or says why `vectors` is not that."""
    array = np.asarray(vectors)
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"{name} must be (samples, features), got shape {array.shape}.")
    try:
        if array.dtype.kind in "cSU":
            raise TypeError(f"they are {array.dtype}")
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(array, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers: {error}.") from error
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{name} must be finite in float32, got {array[row, column]} in row {row}, "
            f"column {column}."
        )
    return values


def as_patches(array: np.ndarray, name: str) -> np.ndarray:
    """Returns float16 `(samples, rows, columns, width)`. Tokens are a square, after any class's."""
    given, side = array.shape, math.isqrt(array.shape[1]) if array.ndim == 3 else 0
    if side > 1 and given[1] - side**2 <= 1:
        array = array[:, -(side**2) :].reshape(len(array), side, side, -1)
    if array.ndim != 4 or array.shape[2] == array.shape[3] < array.shape[1]:
        raise InputError(
            f"{name} must be (samples, features), or (samples, rows, columns, width) with no other "
            f"tokens, got {given}."
        )
    for row in np.flatnonzero([not np.abs(own).max() < 65504 for own in array])[:1]:
        raise InputError(f"{name} must be finite in half precision, and row {row} is not.")
    return array.astype(np.float16, copy=False)


def as_concepts(
    concepts: ArrayLike, name: str = "concepts", numbers: Sequence[int] = ()
) -> np.ndarray:
    """Returns float32: 1, 0, or NaN where unknown. The columns `numbers` may hold any number."""
    try:
        array = np.asarray(concepts, np.float32)
    except ValueError as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from error
    if array.ndim != 2:
        raise InputError(f"{name} must be (samples, concepts), got shape {array.shape}.")
    free = np.isin(np.arange(array.shape[1]), numbers) & np.isfinite(array)
    bad = np.argwhere((array != 0) & (array != 1) & ~np.isnan(array) & ~free)
    if len(bad):
        row, column = bad[0]
        raise InputError(
            f"{name} must be 0, 1, or NaN for unknown, got {array[row, column]:g} "
            f"in row {row}, column {column}."
        )
    return array


def as_labels(
    labels: ArrayLike, class_names: Sequence[str] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns class indices and class names, given indices or names."""
    array = np.asarray(labels)
    if array.ndim != 1 or not len(array):
        raise InputError(f"labels must hold one class for each sample, got shape {array.shape}.")
    if array.dtype.kind in "OUS":
        _check_filled(np.asarray(labels, object), "labels", "class")
        text = array.astype(str).tolist()
        names = tuple(sorted(set(text)) if class_names is None else map(str, class_names))
        if unknown := sorted(set(text) - set(names)):
            raise InputError(f"labels holds {listing(unknown)}, which class_names lacks.")
        index = {name: i for i, name in enumerate(names)}
        return np.array([index[label] for label in text], np.int32), names
    limit = max(len(array), 1000) if class_names is None else len(class_names)
    bad = array[~((array >= 0) & (array < limit) & (array == np.floor(array.astype(float))))]
    if len(bad):
        raise InputError(f"labels must be whole numbers from 0 to {limit - 1}, got {bad[0]}.")
    every = range(int(array.max()) + 1) if class_names is None else class_names
    return array.astype(np.int32), tuple(map(str, every))


def as_concept_names(names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    found = tuple(f"concept_{i}" for i in range(count)) if names is None else tuple(map(str, names))
    if len(found) != count or len(set(found)) != count:
        raise InputError(f"concept_names must be {count} different names, got {listing(found)}.")
    return found


def as_groups(groups: ArrayLike) -> np.ndarray:
    array = np.asarray(groups)
    if array.ndim != 1:
        raise InputError(f"groups must hold one value for each sample, got shape {array.shape}.")
    _check_filled(np.asarray(groups, object), "groups", "group")
    return array


def _check_filled(array: np.ndarray, name: str, each: str) -> None:
    for row, value in enumerate(array.tolist()):
        # pandas' NA cannot be compared, and prints as <NA>.
        if value is None or (not isinstance(value, str) and str(value) in ("nan", "<NA>", "NaT")):
            raise InputError(f"{name} holds {value} in row {row}. Give every sample a {each}.")


def pack_regions(masks: np.ndarray) -> Regions | None:
    """Packs `(samples, concepts, height, width)` masks; None if all are empty."""
    present = masks.any((2, 3))
    if not present.any():
        return None
    index = np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1).astype(np.int32)
    bits = np.packbits(masks[present].reshape(present.sum(), -1), axis=1)
    return Regions(index, bits, (masks.shape[2], masks.shape[3]))
