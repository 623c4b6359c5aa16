"""Regions from a table with a row for each box or point, in pixels."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from data_pipelines.errors import InputError, listing
from data_pipelines.images.shapes import Boxes, Framed, Points
from data_pipelines.readers.region_names import Named
from data_pipelines.readers.tables import Table, read_table

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_IMAGE = ("image", "filename", "file name", "file", "path")
_NAME = ("name", "concept", "class", "label", "category")
_CORNERS = (
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x min", "y min", "x max", "y max"),
    ("x1", "y1", "x2", "y2"),
)
_SIZED = (("x", "y", "width", "height"), ("x", "y", "w", "h"))


def shapes(path: Path, radius: float) -> Iterator[Named]:
    table = read_table(path, [])
    [image], [name] = (_columns(table, [(n,) for n in names]) for names in (_IMAGE, _NAME))
    names = _columns(table, [*_CORNERS, *_SIZED, ("x", "y")])
    numbers = (table.number_column(column, blanks=False).tolist() for column in names)
    rows = zip(table.filled_column(image), table.filled_column(name), *numbers, strict=True)
    for row, (file, concept, x, y, *rest) in enumerate(rows):
        far = (x + rest[0], y + rest[1]) if names in _SIZED else rest
        try:
            shape = Boxes(((x, y, *far),)) if rest else Points(((x, y),), radius)
        except InputError as error:
            raise table.error(row, f"{error}.") from None
        yield Named(file, concept, Framed(shape, None, table.where(row)), table.where(row))


def _columns(table: Table, choices: list[tuple[str, ...]]) -> tuple[str, ...]:
    for names in choices:
        if all(table.find(name) is not None for name in names):
            return names
    raise InputError(
        f"{table.path} needs the columns image, name, x, y, width and height, with x and y at the "
        f"top left corner; or x0, y0, x1 and y1 for the last four. It has {listing(table.header)}."
    )
