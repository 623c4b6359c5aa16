"""Bringing an image's regions to the model's size. The image itself is not needed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from data_pipelines.errors import InputError
from data_pipelines.images.decoding import View
from data_pipelines.images.placement import Placement
from data_pipelines.images.shapes import Shape, Shares, same_shape
from data_pipelines.regions import Drawn

Mark = tuple[tuple[int, ...], Shape]  # Concepts, and a place where they are.
_TURN = Image.Transpose
_UPRIGHT = {5: _TURN.TRANSPOSE, 6: _TURN.ROTATE_270, 7: _TURN.TRANSVERSE, 8: _TURN.ROTATE_90}


def draw_marks(
    marks: Sequence[Mark], view: View, size: tuple[int, int], fit: str
) -> tuple[list[Drawn], list[str]]:
    """Joins the shapes of the same concepts. Also returns what is wrong with any others."""
    joined: dict[tuple[int, ...], np.ndarray] = {}
    problems, placement = [], Placement.of(view, size, fit)
    for owners, shape in marks:
        try:
            mask = _over_image(shape, view, 2 * max(size))
        except InputError as error:
            problems.append(str(error))
        else:
            joined[owners] = placement.mask(mask, view) | joined.get(owners, False)
    return list(joined.items()), problems


def _over_image(shape: Shape, view: View, enough: int) -> Image.Image:
    """A mask with the shape of a sideways image's stored pixels is turned as they are.

    A shape that can be drawn at any size gets `enough` pixels a side, however large the image.
    """
    size = view.width, view.height
    if isinstance(shape, Shares):
        return shape.mask((enough, enough))
    mask = shape.mask(size)
    if not same_shape(mask.size, size):
        if view.orientation not in _UPRIGHT or not same_shape(mask.size[::-1], size):
            raise InputError(
                f"{shape}: a {mask.width}x{mask.height} mask for a {size[0]}x{size[1]} image"
            )
        mask = mask.transpose(_UPRIGHT[view.orientation])
    return mask.resize(size, Image.Resampling.BILINEAR)
