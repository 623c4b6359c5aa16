"""Concept removal: black out regions, and see which concepts the model stops reporting."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive, as_regions, as_schema, attribute_regions, concept_pair
from cbm_jax.statistics import Mean, defined_mean, ratio
from data_pipelines.arrays import as_concepts, as_images
from data_pipelines.dataset import Regions
from data_pipelines.errors import InputError
from data_pipelines.progress import in_steps
from data_pipelines.schema import ConceptSchema


@dataclasses.dataclass(frozen=True)
class Removal:
    """Cell `(j, i)` is the share of `i`'s true positives that are lost under `j`'s masking.

    Attributes:
      matrix: `(concepts, concepts)`; NaN where `i` is never a true positive beside `j`'s region.
      own: The mean of the diagonal, with a count of its undefined cells.
      other: The mean of the rest.
      own_mse: The diagonal's mean squared error from the ideal.
      other_mse: The same for the rest.
    """

    matrix: np.ndarray
    own: Mean
    other: Mean
    own_mse: Mean
    other_mse: Mean


def concept_removal(
    predict: Callable[[np.ndarray], ArrayLike],
    images: ArrayLike,
    true: ArrayLike,
    masks: ArrayLike | Regions,
    *,
    isolate: bool = False,
    batch_size: int = 64,
    exclusive: Exclusive = (),
) -> Removal:
    """Furby's concept removal accuracy, for a model of any framework.

    Args:
      predict: From a NumPy batch of uint8 NHWC images to concept probabilities.
      images: uint8, `(samples, height, width, 3)`.
      true: `(samples, concepts)`: 1, 0, or NaN where unknown.
      masks: Boolean, `(samples, concepts, height, width)`, or a split's `regions`.
      isolate: By default `j`'s region is painted black; ideally `own` is 1 and `other` 0. With
        this, every region but `j`'s is; ideally `own` is 0 and `other` 1.
      batch_size: The most images that `predict` gets at a time.
      exclusive: The columns of each categorical attribute. A value is lost when another becomes
        the largest. They share their region, so cells for two of them are NaN and are not "other".
    """
    pixels, truth = as_images(images), as_concepts(true, "true concepts")
    schema = as_schema(exclusive, truth)
    regions = attribute_regions(as_regions(masks, *truth.shape), schema)
    if pixels.shape[:3] != (len(truth), *regions.size):
        raise InputError(
            f"images have shape {pixels.shape}, but there are masks of {regions.size} "
            f"for {len(truth)} samples."
        )

    def present(batch: np.ndarray) -> np.ndarray:
        shaped = np.broadcast_to(truth[0], (len(batch), truth.shape[1]))
        return schema.present(concept_pair(predict(batch), shaped)[0])

    found = np.concatenate([present(pixels[rows]) for rows in _batches(len(truth), batch_size)])
    [trials] = removal_trials(
        lambda batch: present(batch)[None],
        *(pixels, found[None] & (truth == 1), regions, isolate, batch_size),
    )
    return summarised(trials, schema, isolate)


class Trials(NamedTuple):
    """A row for each sample and each concept that has a region in it."""

    samples: np.ndarray
    masked: np.ndarray  # The concept whose region was painted over, or left alone.
    found: np.ndarray  # (trials, concepts): the true positives before the masking
    lost: np.ndarray  # Those of them that are gone after it.


def removal_trials(
    present: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    found: np.ndarray,
    regions: Regions,
    isolate: bool,
    batch_size: int,
) -> list[Trials]:
    """Several models' trials, on the same masked images.

    `present` gives the concepts reported for a batch, and `found` is the true positives. Both have
    the models first.
    """
    # Concepts that share a region share one masked image.
    samples, concepts = np.nonzero(regions.present)
    pairs = np.stack([samples, regions.index[samples, concepts]], 1)
    _, first, shared = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    lost = []
    for batch in in_steps("Isolating" if isolate else "Removing", len(first), batch_size):
        rows = samples[first[batch]]
        black = regions.masks(rows, concepts[first[batch]])
        if isolate:
            black = regions.union(rows) & ~black
        lost.append(found[:, rows] & ~present(images[rows] * ~black[..., None]))
    each = zip(found[:, samples], np.concatenate(lost, axis=1)[:, shared.ravel()], strict=True)
    return [Trials(samples, concepts, *own) for own in each]


def _batches(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))


def summarised(trials: Trials, schema: ConceptSchema, isolate: bool) -> Removal:
    size = trials.found.shape[1]
    lost_counts, counts = np.zeros((2, size, size))
    np.add.at(lost_counts, trials.masked, trials.lost)
    np.add.at(counts, trials.masked, trials.found)
    siblings = schema.siblings(size)
    matrix = np.where(siblings, np.nan, ratio(lost_counts, counts))
    own, other = np.diag(matrix), matrix[~siblings & ~np.eye(size, dtype=bool)]
    return Removal(
        matrix,
        defined_mean(own),
        defined_mean(other),
        defined_mean(np.square(own - (not isolate))),
        defined_mean(np.square(other - isolate)),
    )
