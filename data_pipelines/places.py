"""The user's list of concepts that rightly share a place, such as a wing's colour and pattern."""

from __future__ import annotations

import csv
import os
from pathlib import Path

from data_pipelines.description import Description
from data_pipelines.errors import InputError, suggestion
from data_pipelines.readers.tables import cleaned, key
from data_pipelines.readers.text import read_text


def shared_columns(given: object, data: Description) -> tuple[tuple[int, ...], ...]:
    """From a file's path, or lists of names. An attribute's name stands for all its values."""
    lists = given if isinstance(given, list | tuple) else ()
    places = {f"shared_places[{i}]": names for i, names in enumerate(lists)}
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        text = read_text(path)
        rows = csv.reader(
            text.splitlines(), delimiter=max(",;\t", key=text.count), skipinitialspace=True
        )
        lines = ((rows.line_num, list(filter(None, cleaned(row)))) for row in rows)
        places = {f"{path}, line {n}": row for n, row in lines if row and row[0][0] != "#"}

    names, schema = data.concept_names, data.schema
    known = dict(zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True))
    known |= {name: (column,) for column, name in enumerate(names)}
    loosely = {key(name): columns for name, columns in known.items()}
    for where, place in places.items():
        if isinstance(place, str) or len(place) < 2:
            raise InputError(
                f"{where} must list two or more concepts, with commas between. It has {place!r}."
            )
        for name in place:
            if key(str(name)) not in loosely:
                hint = suggestion(str(name), known)
                raise InputError(f"{where}: {data.name} has no concept {name!r}. {hint}")
    return tuple(
        tuple(j for name in place for j in known.get(name, loosely[key(name)]))
        for place in places.values()
    )
