"""Regions that a user hands over from Python: masks, boxes, points, or a COCO file."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from data_pipelines.categorical import Groups
from data_pipelines.errors import InputError, suggestion
from data_pipelines.images.decoding import View
from data_pipelines.images.marking import Mark, draw_marks
from data_pipelines.images.masks import marked_in
from data_pipelines.images.shapes import Boxes, Points, Shape, check_pixels
from data_pipelines.readers.region_files import read_regions_file
from data_pipelines.readers.region_names import region_key, region_owners
from data_pipelines.regions import Drawn, Regions, index_regions

_ByRow = np.ndarray | Sequence[ArrayLike | None] | Mapping[int, ArrayLike | None]
Given = ArrayLike | Mapping[str, _ByRow] | None


@dataclasses.dataclass(frozen=True)
class _Pixels:
    inside: np.ndarray

    def mask(self, size: tuple[int, int]) -> Image.Image:
        return Image.fromarray(self.inside * np.uint8(255))


class Marks:
    """Gathers the regions of `count` images. For the same concepts, the later kind counts."""

    def __init__(
        self, count: int, size: tuple[int, int], names: Sequence[str], radius: float
    ) -> None:
        self._size, self._names, self._radius = size, names, radius
        self._owners = region_owners(names)
        self._rows: list[dict[tuple[int, ...], list[Shape]]] = [{} for _ in range(count)]

    def add(self, kind: str, given: Given) -> None:
        """`kind` is `points`, `boxes` or `masks`."""
        shape = {"points": (2,), "boxes": (4,), "masks": self._size}[kind]
        added = []
        for owners, row, value in self._each(kind, given, shape):
            try:
                if (made := self._shape(kind, np.asarray(value), shape)) is not None:
                    self._rows[row][owners] = [made]
                    added.append(made)
            except (TypeError, ValueError) as error:
                raise InputError(f"{kind}, row {row}: {error}.") from error
        check_pixels(added, kind)

    def add_file(self, path: str | os.PathLike[str], files: Sequence[str]) -> list[str]:
        if not files:
            raise InputError("regions needs files: each image's name, as the COCO file has it.")
        found, notes = read_regions_file(Path(path), files, self._owners, self._radius)
        for row, file in zip(self._rows, files, strict=True):
            marks = found.get(file, ())
            row |= {who: [shape for o, shape in marks if o == who] for who, _ in marks}
        return notes

    def packed(self, rows: np.ndarray, groups: Groups) -> tuple[Regions | None, Regions | None]:
        """The concepts' regions and the objects', for some of the images."""
        if not any(self._rows):
            return None, None
        files, width = (io.BytesIO(), io.BytesIO()), -(-self._size[0] * self._size[1] // 8)
        indices = index_regions(map(self._drawn, rows.tolist()), len(self._names), groups, *files)
        regions, objects = (
            Regions(index, np.frombuffer(file.getvalue(), np.uint8).reshape(-1, width), self._size)
            if file.tell()
            else None
            for index, file in zip(indices, files, strict=True)
        )
        return regions, objects

    def _each(
        self, kind: str, given: Given, shape: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], int, ArrayLike]]:
        count = len(self._rows)
        if isinstance(given, Mapping):
            for name, values in given.items():
                if (owners := self._owners.get(region_key(str(name)))) is None:
                    advice = suggestion(str(name), self._owners)
                    raise InputError(f"{kind} has {name!r}, which is no concept. {advice}")
                if not isinstance(values, Mapping) and len(values) != count:
                    raise InputError(f"{kind}[{name!r}] has {len(values)} rows, of {count}.")
                for row, value in (
                    values.items() if isinstance(values, Mapping) else enumerate(values)
                ):
                    if row not in range(count):
                        raise InputError(f"{kind}[{name!r}] has the row {row!r}, of {count}.")
                    if value is not None:
                        yield owners, int(row), value
        elif given is not None:
            array, wanted = np.asarray(given), (count, len(self._names), *shape)
            if array.shape != wanted:
                raise InputError(f"{kind} must have shape {wanted}, got {array.shape}.")
            for row, j in np.ndindex(wanted[:2]):
                yield (j,), row, array[row, j]

    def _shape(self, kind: str, value: np.ndarray, shape: tuple[int, ...]) -> Shape | None:
        if value.shape[-len(shape) :] != shape or value.ndim > 2:
            raise InputError(f"each must have shape {shape}, got {value.shape}")
        if kind == "masks":
            inside = marked_in(value)
            return _Pixels(inside) if inside.any() else None
        array = value.astype(float).reshape(-1, *shape)
        numbers = tuple(map(tuple, array[~np.isnan(array).all(1)].tolist()))
        if not numbers:
            return None
        return Boxes(numbers) if kind == "boxes" else Points(numbers, self._radius)

    def _drawn(self, row: int) -> list[Drawn]:
        ready: list[Drawn] = []
        marks: list[Mark] = []
        for owners, shapes in self._rows[row].items():
            if isinstance(shapes[0], _Pixels):
                ready.append((owners, shapes[0].inside))
            else:
                marks += [(owners, shape) for shape in shapes]
        drawn, problems = draw_marks(marks, View(*self._size[::-1]), self._size, "stretch")
        if problems:
            raise InputError(f"Row {row}: {problems[0]}.")
        return ready + drawn
