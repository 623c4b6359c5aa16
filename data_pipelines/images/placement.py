"""Bringing an image, its masks and its points to a model's size."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from data_pipelines.images.decoding import View, read_with_view

_PAD = "pad"


def on_patches(patch: int) -> str:
    """The `fit` that pads with whole squares of this side, so that a model can leave them out."""
    return f"{_PAD}{patch}"


def patch_of(fit: str) -> int:
    """The inverse of `on_patches`, or 0 for any other fit."""
    return int(fit.removeprefix(_PAD) or 0) if fit.startswith(_PAD) else 0


class Placement(NamedTuple):
    """How an image goes onto the model's canvas. Its masks and points go the same way."""

    source: tuple[float, float, float, float]  # left, top, right, bottom in the original
    target: tuple[int, int, int, int]  # the same on the canvas
    size: tuple[int, int]  # the canvas's height and width

    @classmethod
    def of(cls, image: Image.Image | View, size: tuple[int, int], fit: str) -> Placement:
        """`fit` is `pad` (all of it, on black), `on_patches`, `crop` (its centre) or `stretch`."""
        (height, width), sides = size, (image.width, image.height)
        source, target = (0.0, 0.0, float(image.width), float(image.height)), (0, 0, width, height)
        if fit.startswith(_PAD):
            step = patch_of(fit) or 1
            columns, rows = max(1, width // step), max(1, height // step)
            scale = min(columns / image.width, rows / image.height)
            w, h = (max(1, round(side * scale)) for side in sides)
            left, top = (columns - w) // 2, (rows - h) // 2
            target = (step * left, step * top, step * (left + w), step * (top + h))
        elif fit == "crop":
            scale = max(width / image.width, height / image.height)
            x = max(0.0, (image.width - width / scale) / 2)
            y = max(0.0, (image.height - height / scale) / 2)
            source = (x, y, image.width - x, image.height - y)
        return cls(source, target, size)

    def image(self, image: Image.Image, original: View | None = None) -> np.ndarray:
        """`image` may be a smaller copy of the `original` that was placed."""
        (left, top, right, bottom), whole = self.target, original or image
        scales = np.divide(image.size * 2, (whole.width, whole.height) * 2)
        source: tuple[float, float, float, float]
        source = tuple(np.minimum(self.source * scales, image.size * 2).tolist())
        canvas = Image.new(image.mode, self.size[::-1])
        resized = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, source)
        canvas.paste(resized, (left, top))
        return np.asarray(canvas)

    def mask(self, mask: Image.Image, original: View | None = None) -> np.ndarray:
        """The pixels that the region half covers; or, if it is too thin for any, the best ones."""
        cover = self.image(mask.convert("F"), original)
        return cover > min(255, cover.max()) / 2

    def points(self, points: np.ndarray) -> np.ndarray:
        """Moves `(count, 2)` points given as x, y. One that is cropped away becomes NaN."""
        source, target = np.reshape(self.source, (2, 2)), np.reshape(self.target, (2, 2))
        share = (points - source[0]) / (source[1] - source[0])
        inside = ((share >= 0) & (share <= 1)).all(1, keepdims=True)
        return np.where(inside, target[0] + share * (target[1] - target[0]), np.nan).astype("f")


def prepare(
    image: Image.Image, size: tuple[int, int], fit: str, equalize: bool, view: View | None = None
) -> np.ndarray:
    """What a model sees of an RGB image, before normalising. `view` is its file's full size."""
    placement = Placement.of(view or image, size, fit)
    return placement.image(ImageOps.equalize(image) if equalize else image, view)


def side_to_decode(size: tuple[int, int], fit: str) -> int:
    """The least that a JPEG's longer side may be reduced to as it is decoded; 0 for not at all.

    Runs with the other fits are known by a hash of pixels that were decoded in full.
    """
    return 2 * max(size) if patch_of(fit) else 0


def prepare_file(
    path: Path, size: tuple[int, int], fit: str, equalize: bool, white_level: int
) -> np.ndarray:
    """As `prepare`, with just the pixels that a dataset has for this file."""
    image, view = read_with_view(path, white_level, least=side_to_decode(size, fit))
    return prepare(image, size, fit, equalize, view)
