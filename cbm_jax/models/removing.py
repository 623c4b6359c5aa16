"""Taking a region out of an image without painting it, since paint is a signal of its own.

Rong et al. (2022) showed that. A frozen transformer is simply not shown those patches. For any
other model the region is filled from its surroundings.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage, special

from cbm_jax.models.assembly import entry_of
from cbm_jax.models.feature_store import StoredFeatures
from cbm_jax.models.frozen import backbone_of
from cbm_jax.models.model import Model, decoder_of, heads_of, scores_patches

_COVERED = 0.15  # A patch goes with a region that covers this much of it.
_REACH = 0.02  # A region is widened by this share of the side, so that its edge goes too.
_SCALES = {0.02: 1, 0.08: 1e-2, 0.4: 1e-4}  # Of the blurs that fill, and their weights.


@dataclasses.dataclass
class Remover:
    """`predict` gives each model's concept probabilities for some images."""

    models: Sequence[Model]
    predict: Callable[[np.ndarray], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.patch = 0
        if self.models and (plan := self.models[0].blueprint.architecture).frozen:
            entry = entry_of(plan)
            self.patch = entry.patch * (entry.one_by_one or entry.given)

    def widened(self, mask: np.ndarray) -> np.ndarray:
        """All that must go with a region, in the units that `without` takes: patches, or pixels."""
        if not self.patch:
            return ndimage.maximum_filter(mask, 1 + 2 * round(_REACH * max(mask.shape)))
        rows, columns = (side // self.patch for side in mask.shape)
        cells = mask[: rows * self.patch, : columns * self.patch]
        cover = cells.reshape(rows, self.patch, columns, self.patch).mean((1, 3))
        return (cover > 0) & (cover >= min(_COVERED, cover.max()))

    def without(self, images: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """`(members, images, concepts)` probabilities."""
        if not self.patch:
            assert self.predict
            return self.predict(filled(images, masks))
        outputs = zip(self.models, heads_of(self.models)(images, masks), strict=True)
        return np.stack([decoder_of(model).probabilities(x) for model, x in outputs])

    def weight_on(self, images: np.ndarray, masks: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`(members, images)`: the share of a concept's pooling that is on each mask, or NaN."""
        if not (self.patch and scores_patches(self.models[0])):
            return np.full((max(1, len(self.models)), len(images)), np.nan)
        scores = np.moveaxis(heads_of(self.models, "patch_scores")(images), -1, 2)
        weights = special.softmax(scores[:, np.arange(len(images)), columns], (2, 3))
        return (weights * masks).sum((2, 3))

    def features(self, images: np.ndarray, masks: np.ndarray) -> StoredFeatures:
        """What the frozen backbone makes of the images without those regions."""
        backbone = backbone_of(self.models[0].blueprint.architecture, self.models[0].variables)
        shown, hidden = (images, masks) if self.patch else (filled(images, masks), None)
        return backbone.features(shown, hidden, "Removing regions")

    def pixels(self, mask: np.ndarray) -> np.ndarray:
        """A widened mask, at the image's size."""
        if not self.patch:
            return mask
        size = self.models[0].blueprint.architecture.image_size
        mask = mask.repeat(self.patch, 0).repeat(self.patch, 1)
        return np.pad(mask, [(0, n - m) for n, m in zip(size, mask.shape, strict=True)])

    def shown(self, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """What the model was given, for a person to look at. Patches that it lacked are grey."""
        if not self.patch:
            return filled(image[None], mask[None])[0]
        lacking = self.pixels(mask)[..., None] & image.any(-1, keepdims=True)
        return np.where(lacking, 200, image).astype(np.uint8)


def filled(images: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Each masked pixel becomes a mean of those that are left, in which the nearest count most."""
    left = ~masks[:, None]
    planes = np.concatenate([np.moveaxis(images, 3, 1) * left, left], 1, dtype=np.float32)
    rows, columns = (_blurs(side, max(masks.shape[1:])) for side in masks.shape[1:])
    sums = sum(
        w * (r @ planes @ c) for w, r, c in zip(_SCALES.values(), rows, columns, strict=True)
    )
    means = np.moveaxis(sums[:, :3] / np.maximum(sums[:, 3:], 1e-30), 1, 3)  # type: ignore[index]
    return np.where(masks[..., None], np.rint(means), images).astype(np.uint8)


@functools.cache
def _blurs(pixels: int, longest: int) -> list[np.ndarray]:
    distances = (np.arange(pixels)[:, None] - np.arange(pixels)) / longest
    blurs = (np.exp(-0.5 * np.square(distances / scale).clip(max=60)) / scale for scale in _SCALES)
    return [blur.astype(np.float32) for blur in blurs]


def like_region(shape: np.ndarray, free: np.ndarray) -> np.ndarray:
    """`shape` moved to where most of it is `free`, and cut to that."""
    fits = np.fft.irfft2(np.fft.rfft2(free) * np.fft.rfft2(shape).conj(), free.shape)
    shift = np.unravel_index(np.rint(fits).argmax(), fits.shape)
    return np.roll(shape, shift, (0, 1)) & free
