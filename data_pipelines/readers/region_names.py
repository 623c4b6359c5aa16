"""Whose region it is, by its name: a concept's, an attribute's, or the whole object's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_pipelines.images.shapes import Shape
from data_pipelines.readers.tables import key
from data_pipelines.regions import OBJECT
from data_pipelines.schema import attribute_name

Owners = Mapping[str, tuple[int, ...]]


class Named(NamedTuple):
    """A shape as a file of regions has it."""

    image: str
    name: str
    shape: Shape
    where: str  # For a message.


def region_key(name: str) -> str:
    return "=".join(map(key, name.split("=")))


def region_owners(
    concept_names: Sequence[str], concept_groups: Sequence[str] = ()
) -> dict[str, tuple[int, ...]]:
    """The concepts that a region of each name belongs to, by its `region_key`.

    >>> region_owners(["Size=big", "size=small"])
    {'object': (-1,), 'size': (0, 1), 'size=big': (0,), 'size=small': (1,)}
    """
    attributes: dict[str, tuple[int, ...]] = {}
    for j, name in enumerate(concept_names):
        for attribute in {attribute_name(name), *concept_groups[j : j + 1]} - {name, ""}:
            attributes[key(attribute)] = (*attributes.get(key(attribute), ()), j)
    own = {region_key(name): (j,) for j, name in enumerate(concept_names)}
    return {"object": (OBJECT,), **attributes, **own}
