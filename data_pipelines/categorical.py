"""Categorical attributes, held as one column for each value, named `attribute=value`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from data_pipelines.errors import InputError, listing
from data_pipelines.schema import attribute_name

AUTO = "auto"
Groups = tuple[tuple[int, ...], ...]


def columns_by_attribute(concept_names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """The attributes that have two or more columns, each in its first spelling.

    >>> columns_by_attribute(["size=big", "wing", "Size=small", "legs=2"])
    {'size': (0, 2)}
    """
    found: dict[str, list[int]] = {}
    spelling: dict[str, str] = {}
    for column, name in enumerate(concept_names):
        if (attribute := attribute_name(name)) not in ("", name):
            first = spelling.setdefault(attribute.strip().casefold(), attribute)
            found.setdefault(first, []).append(column)
    return {name: tuple(columns) for name, columns in found.items() if len(columns) > 1}


def faulty_rows(values: np.ndarray) -> np.ndarray:
    """The rows of an attribute's columns that are neither one-hot nor all unknown."""
    return np.flatnonzero((values.sum(1) != 1) & ~np.isnan(values).all(1))


def check_one_hot(
    attribute: str, values: np.ndarray, where: Callable[[int], str] = "Row {}".format
) -> None:
    for row in faulty_rows(values)[:1].tolist():
        raise InputError(
            f"{where(row)}: the columns of {attribute!r} hold "
            f"{listing(f'{value:g}' for value in values[row])}. A categorical concept needs "
            "exactly one 1, or all of its columns unknown."
        )


def exclusive_groups(
    concept_names: Sequence[str], concepts: np.ndarray, attributes: str | Sequence[str]
) -> Groups:
    """The columns of the named attributes, or of all for `auto`, checked to be one-hot."""
    found = columns_by_attribute(concept_names)
    wanted = [attributes] if isinstance(attributes, str) else list(attributes)
    for name in wanted:
        if name not in found and not (name == AUTO and found):
            raise InputError(
                f"categorical={name!r} needs two or more concept_names such as "
                f"'{'colour' if name == AUTO else name}=value'. They are {listing(concept_names)}."
            )
    chosen = {name: found[name] for name in found if name in wanted or AUTO in wanted}
    for name, columns in chosen.items():
        check_one_hot(name, concepts[:, columns])
    return tuple(chosen.values())


def shared_regions(index: np.ndarray, groups: Groups) -> np.ndarray:
    """`Regions.index`, where a value with no region of its own has its attribute's."""
    index = index.copy()
    for group in groups:
        rows = index[:, group]
        index[:, group] = np.where(rows >= 0, rows, rows.max(1, keepdims=True))
    return index
