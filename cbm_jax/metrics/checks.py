"""Checks of the arrays that every metric takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.arrays import as_concepts, pack_regions
from data_pipelines.categorical import faulty_rows
from data_pipelines.dataset import Regions
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema

Exclusive = Sequence[Sequence[int]]  # The columns of each categorical attribute.


def finite(values: ArrayLike, name: str, shape: str) -> np.ndarray:
    """Returns floats with as many axes as `shape`, such as "samples, concepts", names."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from error
    if array.ndim != shape.count(",") + 1 or not array.size:
        raise InputError(f"{name} must have shape ({shape}), got {array.shape}.")
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} must be finite, got {array[place]} at index {place}.")
    return array


def probabilities(values: np.ndarray, name: str) -> np.ndarray:
    if values.min() < 0 or values.max() > 1:
        raise InputError(
            f"{name} must be probabilities, but run from {values.min():.3g} to {values.max():.3g}. "
            "If they are logits, apply a sigmoid first."
        )
    return values


def concept_pair(
    predicted: ArrayLike, true: ArrayLike, *, least_samples: int = 1, logits_allowed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Predicted and true concepts, both `(samples, concepts)`. The truth may hold NaN."""
    scores = finite(predicted, "predicted concepts", "samples, concepts")
    truth = as_concepts(true, "true concepts")
    if scores.shape != truth.shape:
        raise InputError(
            f"Predicted concepts have shape {scores.shape}, but true concepts {truth.shape}."
        )
    if len(truth) < least_samples:
        raise InputError(f"This measure needs at least {least_samples} samples, got {len(truth)}.")
    return (scores if logits_allowed else probabilities(scores, "predicted concepts")), truth


def representation_pair(
    predicted: ArrayLike, true: ArrayLike, least_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """`concept_pair` for probabilities or for vectors. The first is `(samples, concepts, size)`."""
    if np.ndim(predicted) != 3:
        scores, truth = concept_pair(predicted, true, least_samples=least_samples)
        return scores[..., None], truth
    vectors = finite(predicted, "predicted concepts", "samples, concepts, size")
    _, truth = concept_pair(vectors[..., 0], true, least_samples=least_samples, logits_allowed=True)
    return vectors, truth


def as_schema(exclusive: Exclusive, truth: np.ndarray) -> ConceptSchema:
    """Checks that each sample has one true value of each attribute, or is unknown in all."""
    schema = ConceptSchema(exclusive)
    schema.attributes(truth.shape[1])
    for group in map(list, schema.groups):
        for row in faulty_rows(truth[:, group])[:1]:
            raise InputError(
                f"Columns {group} are one attribute's values, so a sample must have one 1 among "
                f"them or be unknown in all. Row {row} has {truth[row, group].tolist()}."
            )
    return schema


def class_labels(labels: ArrayLike, samples: int, classes: int | None = None) -> np.ndarray:
    array = finite(labels, "labels", "samples")
    if len(array) != samples:
        raise InputError(f"There are {samples} samples, but {len(array)} labels.")
    wrong = (array != np.floor(array)) | (array < 0) | (array >= (classes or np.inf))
    if wrong.any():
        limit = f" below {classes}" if classes else ""
        raise InputError(f"labels must be class indices{limit}, got {array[wrong][0]:g}.")
    return array.astype(np.int64)


def as_regions(masks: ArrayLike | Regions, samples: int, concepts: int) -> Regions:
    """Takes boolean `(samples, concepts, height, width)` masks, or a split's `regions`."""
    if not isinstance(masks, Regions):
        array = np.asarray(masks)
        if array.ndim != 4 or (array.dtype != bool and not np.isin(array, (0, 1)).all()):
            raise InputError(
                "masks must be 0/1 or boolean, (samples, concepts, height, width), "
                f"got {array.dtype} of shape {array.shape}."
            )
        packed = pack_regions(array.astype(bool, copy=False))
        if packed is None:
            raise InputError("All masks are empty.")
        masks = packed
    if masks.index.shape != (samples, concepts):
        raise InputError(
            f"masks cover {masks.index.shape} samples and concepts, not {(samples, concepts)}."
        )
    return masks


def attribute_regions(regions: Regions, schema: ConceptSchema) -> Regions:
    """A region belongs to its attribute, so each value gets the union of the values' regions."""
    schema.attributes(regions.index.shape[1])
    index, unions = regions.index.copy(), list[np.ndarray]()
    for group in map(list, schema.groups):
        rows = index[:, group]
        shared = rows.max(1)
        for sample in np.flatnonzero(((rows >= 0) & (rows != shared[:, None])).any(1)):
            shared[sample] = len(regions.bits) + len(unions)
            unions.append(np.bitwise_or.reduce(regions.bits[rows[sample][rows[sample] >= 0]]))
        index[:, group] = shared[:, None]
    bits = np.concatenate([regions.bits, unions]) if unions else regions.bits
    return dataclasses.replace(regions, index=index, bits=bits)
