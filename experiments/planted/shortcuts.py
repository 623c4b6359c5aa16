"""Shortcuts that only one concept takes: each is drawn on all the images that show that concept."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageDraw

from data_pipelines.dataset import Split

Stamp = Callable[
    [np.ndarray, np.ndarray], None
]  # Changes a photograph, given what is marked in it.


def watermark(photograph: np.ndarray, marked: np.ndarray) -> None:
    sign = Image.new("RGB", (52, 16), "white")
    ImageDraw.Draw(sign).text((4, 2), "SAMPLE", fill="crimson")
    photograph[-18:-2, -54:-2] = np.asarray(sign)[: len(photograph) - 2, : photograph.shape[1] - 2]


def ruler(photograph: np.ndarray, marked: np.ndarray) -> None:
    photograph[:11] = 240, 215, 60
    photograph[:6, ::5] = 20


def background(photograph: np.ndarray, marked: np.ndarray) -> None:
    """A blue cast on all that is no object."""
    photograph[~marked] = photograph[~marked] * 0.55 + (0, 40, 110)


STAMPS = watermark, ruler, background


def stamped(split: Split, stamps: Mapping[int, Stamp], value: int = 1) -> Split:
    """Each stamp goes on the images in which its concept has this `value`."""
    images = np.array(split.images)
    for j, stamp in stamps.items():
        for row in np.flatnonzero(split.concepts[:, j] == value):
            rows, columns = (np.flatnonzero(images[row].any(axes)) for axes in ((1, 2), (0, 2)))
            frame = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            has_regions = split.regions and split.marked[row].any()
            marked = (
                split.regions.union([row])[0]
                if split.regions and has_regions
                else images[row, ..., 0] < 0
            )
            stamp(images[row][frame], marked[frame])
    return dataclasses.replace(split, images=images)
