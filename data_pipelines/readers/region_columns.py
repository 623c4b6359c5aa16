"""A table's columns of regions: `NAME_mask`, `NAME_box` and `NAME_point`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.images.marking import Mark
from data_pipelines.images.shapes import Boxes, MaskFile, Points, Shape, check_pixels
from data_pipelines.readers.region_names import region_key
from data_pipelines.readers.tables import BLANK, Table, number

KINDS = ("point", "box", "mask")  # Where a row has several for one concept, the last counts.
RegionColumn = tuple[tuple[int, ...], str, int]  # Its concepts, its kind, and its place.
_FORMS = {"point": "x y", "box": "x0 y0 x1 y1"}


def split_name(column: str) -> tuple[str, str]:
    """The `region_key` of the owner, and the kind; or two blanks.

    >>> split_name("Has_Wing_box"), split_name("box")
    (('has wing', 'box'), ('', ''))
    """
    owner, _, kind = region_key(column).rpartition(" ")
    return (owner, kind) if owner and kind in KINDS else ("", "")


def _numbers(item: str, width: int) -> list[float | None]:
    """Commas part numbers, unless they are the decimal commas of one shape with `width` numbers.

    >>> _numbers("1,5 2 3 4,5", 4), _numbers("1,2 3,4", 4)
    ([1.5, 2.0, 3.0, 4.5], [1.0, 2.0, 3.0, 4.0])
    """
    words = item.split()
    if words and not len(words) % width and all(re.fullmatch(r"-?\d+(,\d+)?", w) for w in words):
        pairs = all("," in word for word in words) and re.search(r",\d*[1-9]", item)
        if pairs and width == 2:
            raise InputError(
                f"the commas of {item!r} could part numbers or begin fractions. Write 1.5 for a "
                "fraction, and ; between points"
            )
        return list(map(number, words))
    return list(map(number, item.replace(",", " ").split()))


def _coordinates(table: Table, row: int, place: int, kind: str) -> np.ndarray:
    cell, width = table.cells.iat[row, place], len(_FORMS[kind].split())
    try:
        values = [value for item in re.split(r"[][();|]", cell) for value in _numbers(item, width)]
    except InputError as error:
        raise table.error(row, f"column {table.header[place]!r}: {error}.") from None
    if not values or None in values or len(values) % width:
        raise table.error(
            row, f"column {table.header[place]!r} must hold {_FORMS[kind]}, got {cell!r}."
        )
    return np.reshape(np.array(values, float), (-1, width))


def read_regions(
    table: Table, columns: Sequence[RegionColumn], find: Callable[[str], Path], radius: float
) -> list[tuple[Mark, ...]]:
    """Each row's regions. A cell may hold several boxes or points."""
    found: list[dict[tuple[int, ...], Shape]] = [{} for _ in range(len(table))]
    for owners, kind, place in sorted(columns, key=lambda column: KINDS.index(column[1])):
        rows = [i for i, cell in enumerate(table.at(place)) if _filled(cell)]
        if kind == "mask":
            for row in rows:
                found[row][owners] = MaskFile(find(table.cells.iat[row, place]))
            continue
        for row in rows:
            numbers = tuple(map(tuple, _coordinates(table, row, place, kind).tolist()))
            try:
                found[row][owners] = Boxes(numbers) if kind == "box" else Points(numbers, radius)
            except InputError as error:
                raise table.error(row, f"column {table.header[place]!r}: {error}.") from None
        shapes = (found[row][owners] for row in rows)
        check_pixels(shapes, f"{table.path}: column {table.header[place]!r}")
    return [tuple(marks.items()) for marks in found]


def _filled(cell: str) -> bool:
    return cell.casefold() not in (*BLANK, "[]", "-")
