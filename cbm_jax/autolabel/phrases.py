"""Concepts that are described in words."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_pipelines.categorical import columns_by_attribute
from data_pipelines.errors import InputError
from data_pipelines.readers.text import read_text
from data_pipelines.schema import MAX_CONCEPTS, ConceptSchema

Lines = str | os.PathLike[str] | Sequence[str]
_LONE_COLON = re.compile("(?<!:):(?!:)")  # CUB's names hold two, as in has_wing_color::black.


class Phrases(NamedTuple):
    names: tuple[str, ...]
    texts: tuple[tuple[str, ...], ...]  # One or more for each concept.
    schema: ConceptSchema


def read_phrases(source: Lines, encoding: str | None = None) -> Phrases:
    """Reads a file, or a list of its lines. Each is a phrase, or `name: phrase`.

    Names such as `colour=red` make an exclusive group, and a name may be given several phrases.

    >>> read_phrases(["a beak", "size=big: a large bird", "size=small: a tiny bird"]).schema.groups
    ((1, 2),)
    """
    where, lines = "phrases", source
    if isinstance(lines, str | os.PathLike):
        path = Path(lines).expanduser()
        where, lines = str(path), read_text(path, encoding).splitlines()
    concepts: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise InputError(f"Each of the phrases must be a string, and one is {line!r}.")
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        parts = [" ".join(part.split()) for part in _LONE_COLON.split(line, 1)]
        text, sides = parts[-1], [side.strip() for side in parts[0].split("=", 1)]
        if not all(sides) or not any(map(str.isalnum, text)):
            raise InputError(f"{where}, line {number}: write a phrase, or name: phrase.")
        name = "=".join(sides)
        if (owner := owners.setdefault(text.casefold(), name)) != name:
            raise InputError(f"{where}, line {number}: {name!r} has the same phrase as {owner!r}.")
        concepts.setdefault(name, []).append(text)
    if not 1 <= len(concepts) <= MAX_CONCEPTS:
        raise InputError(f"{where} has {len(concepts)} concepts, and needs 1 to {MAX_CONCEPTS}.")
    groups = columns_by_attribute(list(concepts))
    for column, name in enumerate(concepts):
        if "=" in name and not any(column in group for group in groups.values()):
            raise InputError(f"{where}: {name!r} is the only value of its attribute. Add another.")
    texts = tuple(map(tuple, concepts.values()))
    return Phrases(tuple(concepts), texts, ConceptSchema(tuple(groups.values())))
