"""What a generator or reader hands over: labels, and a recipe for each picture.

Recipes are small frozen values. They travel to worker processes, and their `repr` keys the cache.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from data_pipelines.description import Description
from data_pipelines.images import Placement, prepare
from data_pipelines.images.decoding import View, read_with_view
from data_pipelines.images.marking import Mark
from data_pipelines.images.placement import side_to_decode
from data_pipelines.regions import Drawn


class Picture(NamedTuple):
    image: np.ndarray  # uint8, (height, width, 3)
    regions: Sequence[Drawn] = ()
    points: np.ndarray | None = None  # (parts, 2) as x, y; NaN where not visible
    view: View | None = None  # Of the file that it came from.


class Recipe(Protocol):
    @property
    def files(self) -> Sequence[Path]:
        """The files that the picture depends on."""

    def draw(self, description: Description) -> Picture:
        """Raises `InputError` if a file is missing or broken."""


class Example(NamedTuple):
    recipe: Recipe
    concepts: np.ndarray
    label: Any  # A class's index, a number, or a list of several labels.
    split: str
    origin: str = ""  # Where to tell the user to look, such as "line 7".
    extras: Mapping[str, ArrayLike] = {}
    vector: np.ndarray | None = None  # The input, if it is not the recipe's picture.


class Source(NamedTuple):
    description: Description
    examples: Sequence[Example]


@dataclasses.dataclass(frozen=True)
class Photo:
    """An image file, with regions and points in its own pixels.

    The regions are drawn and cached apart from the image, so they are not in its `repr`.
    """

    path: Path
    regions: tuple[Mark, ...] = dataclasses.field(default=(), repr=False)
    points: tuple[tuple[float, float], ...] = ()

    @property
    def files(self) -> Sequence[Path]:
        return [self.path]

    @property
    def may_be_deep(self) -> bool:
        """Whether the file has a say in `Description.white_level`."""
        return self.path.suffix.lower() not in (".jpg", ".jpeg")

    def read(self, description: Description) -> tuple[Image.Image, View]:
        least = side_to_decode(description.image_size, description.fit)
        return read_with_view(self.path, description.white_level, least=least)

    def draw(self, description: Description) -> Picture:
        image, view = self.read(description)
        placement = Placement.of(view, description.image_size, description.fit)
        return Picture(
            prepare(image, description.image_size, description.fit, description.equalize, view),
            points=placement.points(np.array(self.points)) if self.points else None,
            view=view,
        )
