"""From SigLIP's scores to labels, with no true label to go by.

SigLIP's own probability is that a phrase is an image's whole caption. It can be near 0 for a whole
dataset, or near 1, and each phrase has a level of its own. So a score is judged against the same
phrase's scores on the other images.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.autolabel.phrases import Lines, Phrases, read_phrases
from cbm_jax.encoders.siglip import SIGLIP_BASE
from cbm_jax.encoders.siglip_text import Siglip
from data_pipelines.arrays import as_images
from data_pipelines.errors import InputError

FEWEST_IMAGES = 10


class ModelLabels(NamedTuple):
    """Model-labelled concepts.

    Attributes:
      names: One for each column.
      labels: float32, `(images, concepts)` of 1 and 0.
      margins: How far each score is above its threshold or, in an exclusive group, above the best
        other value's. A label is 1 where this is positive.
      exclusive: The columns of each exclusive group.
    """

    names: tuple[str, ...]
    labels: np.ndarray
    margins: np.ndarray
    exclusive: tuple[tuple[int, ...], ...]


class Labeller:
    def __init__(self, phrases: Phrases, model: str | os.PathLike[str] | None = None) -> None:
        self.phrases, self.source = phrases, os.fspath(model or str(SIGLIP_BASE.weights))
        self.model = Siglip.load(self.source)
        vectors = self.model.embed_texts([text for texts in phrases.texts for text in texts])
        starts = np.cumsum([0, *map(len, phrases.texts[:-1])])
        sums = np.add.reduceat(vectors, starts)
        self._concepts = sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def scores(self, images: np.ndarray, title: str = "Labelling") -> np.ndarray:
        """SigLIP's logit for each image and concept."""
        cosines = self.model.embed_images(images, title) @ self._concepts.T
        return self.model.scale * cosines.astype(float) + self.model.bias


def otsu_threshold(scores: np.ndarray) -> float:
    """The cut that leaves the least variance within its two sides (Otsu, 1979).

    >>> otsu_threshold(np.array([0.0, 1, 2, 1, 8, 9]))
    5.0
    """
    ordered, below = np.sort(scores), np.arange(1, len(scores))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax() :][:2].mean())


def decide(phrases: Phrases, scores: np.ndarray, reference: np.ndarray) -> ModelLabels:
    """Labels `scores`. Thresholds and levels come from `reference`, the training images' scores."""
    schema = phrases.schema
    margins = scores - [otsu_threshold(column) for column in reference.T]
    labels = (margins > 0).astype(np.float32)
    for group in map(list, schema.groups):
        centred = scores[:, group] - reference[:, group].mean(0)
        winners = np.eye(len(group), dtype=bool)[centred.argmax(1)]
        second, best = np.split(np.sort(centred)[:, -2:], 2, axis=1)
        labels[:, group], margins[:, group] = winners, centred - np.where(winners, second, best)
    return ModelLabels(phrases.names, labels, margins, tuple(map(tuple, schema.groups)))


def check_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise InputError(
            f"Labels come from comparing images, which needs at least {FEWEST_IMAGES} training "
            f"images. There are {count}."
        )


def label_images(
    images: ArrayLike,
    phrases: Lines,
    *,
    train: ArrayLike | None = None,
    model: str | os.PathLike[str] | None = None,
) -> ModelLabels:
    """Has SigLIP say which concepts each image shows. It needs the `text` extra.

    Args:
      images: uint8, `(samples, height, width)` or with 1 or 3 channels last.
      phrases: A file, or a list of its lines. Each is a phrase, or `name: phrase`. Names such as
        `colour=red` and `colour=blue` make an exclusive group.
      train: A mask or the indices of the images that set the thresholds. The default is all.
      model: A SigLIP's name on Hugging Face, or its folder. The default is the base model.
    """
    pixels, concepts = as_images(images), read_phrases(phrases)
    try:
        rows = np.arange(len(pixels))[slice(None) if train is None else np.asarray(train)]
    except IndexError as error:
        raise InputError(f"train must pick some of the {len(pixels)} images: {error}.") from error
    check_enough(rows.size)
    scores = Labeller(concepts, model).scores(pixels)
    return decide(concepts, scores, scores[rows.ravel()])
