"""A table whose images come with a grid of patch features each."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_pipelines.description import Description
from data_pipelines.examples import Picture, Source

_SIDE = 224  # The longer side at which the images are kept, for maps and marks.


@dataclasses.dataclass(frozen=True)
class FalseColour:
    """Three random mixtures of a grid's features, to show in place of an image."""

    pixels: bytes
    files: Sequence[Path] = ()

    def draw(self, description: Description) -> Picture:
        cells = np.frombuffer(self.pixels, np.uint8).reshape(*description.patches[:2], 3)
        patch = description.image_size[0] // len(cells)
        return Picture(cells.repeat(patch, 0).repeat(patch, 1))


def with_patches(source: Source, grids: np.ndarray, has_images: bool) -> Source:
    """A grid covers the whole of its upright image, whatever the image's shape."""
    rows, columns, width = grids.shape[1:]
    patch, examples = max(1, _SIDE // max(rows, columns)), list(source.examples)
    if not has_images:
        mixtures = np.random.default_rng(0).standard_normal((width, 3), np.float32)
        mixed = np.stack([grid @ mixtures for grid in grids])
        colours = 128 + 127 * np.tanh((mixed - mixed.mean((0, 1, 2))) / (2 * mixed.std() + 1e-9))
        examples = [
            e._replace(recipe=FalseColour(own.tobytes()))
            for e, own in zip(examples, colours.astype(np.uint8), strict=True)
        ]
    note = "No image was found, so the pictures show the patch features in false colour."
    description = dataclasses.replace(
        source.description,
        image_size=(rows * patch, columns * patch),
        fit="stretch",
        features=0,
        patches=(rows, columns, width, zlib.crc32(np.ascontiguousarray(grids).data)),
        notes=(*source.description.notes, *[note] * (not has_images)),
    )
    return Source(description, examples)
