"""A pandas `DataFrame` or a Hugging Face `Dataset`, written out as a table like any other."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from data_pipelines.errors import InputError
from data_pipelines.files import write_csv
from data_pipelines.readers.embedded import extracted
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.region_columns import split_name
from data_pipelines.readers.tables import arrow_cells, key

if TYPE_CHECKING:
    import datasets

    Frame: TypeAlias = pd.DataFrame | datasets.Dataset | datasets.DatasetDict

TABLES = "tables"
WRITTEN = re.compile(rf"{TABLES}/[0-9a-f]{{20}}/[^/]+\.csv$")


def is_frame(value: object) -> bool:
    hub = sys.modules.get("datasets")
    kinds = [getattr(hub, name) for name in ("Dataset", "DatasetDict") if hasattr(hub, name)]
    return isinstance(value, (pd.DataFrame, *kinds))


def write_frame(
    frame: Frame, folder: Path, image_column: str = "", root: str | None = None
) -> Path:
    """Returns the table, which lies under `folder` with any images that the frame held.

    If an `image_column` is named, paths in it and in columns of masks start at `root` or here.
    """
    images, find = folder / TABLES / "images", FileFinder(Path(root or ".").expanduser())
    cells = _cells(frame, images)

    def text(cell: object, is_path: bool) -> str:
        if isinstance(cell, Path) and cell.is_relative_to(images):
            return str(cell if root else ".." / cell.relative_to(images.parent))
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return ""
        words = str(cell.tolist() if getattr(cell, "ndim", 0) and hasattr(cell, "tolist") else cell)
        return os.fspath(find(words)) if is_path and words else words

    columns = []
    for name, column in cells.items():
        is_path = key(str(name)) == key(image_column) or split_name(str(name))[1] == "mask"
        columns.append([text(cell, bool(image_column) and is_path) for cell in column])
    header, rows = list(map(str, cells.columns)), list(zip(*columns, strict=True))
    digest = hashlib.sha256(repr((header, rows)).encode()).hexdigest()[:20]
    name = re.sub(r"\W+", "_", str(getattr(frame, "attrs", {}).get("name", "frame")))
    if not (path := folder / TABLES / digest / f"{name}.csv").exists():
        write_csv(path, header, rows)
    return path


def _cells(frame: Frame, images: Path) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        if frame.empty:
            raise InputError("The DataFrame is empty.")
        named = [name for name in frame.index.names if name is not None and name not in frame]
        plain = frame.reset_index(named) if named else frame
        return plain.astype(object).map(lambda cell: extracted(cell, images))
    if isinstance(frame, Mapping):
        return pd.concat([_cells(own, images).assign(split=str(n)) for n, own in frame.items()])
    table = frame.with_format("arrow")[:].cast(frame.features.arrow_schema)
    return pd.DataFrame(
        dict(zip(table.column_names, arrow_cells(table, images), strict=True)), dtype=object
    )
