"""Which columns of a user's table are concepts, which hold regions, and which are left out."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from data_pipelines.categorical import (
    AUTO,
    Groups,
    check_one_hot,
    columns_by_attribute,
    faulty_rows,
)
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.options import Options
from data_pipelines.readers.region_columns import RegionColumn, split_name
from data_pipelines.readers.region_names import region_owners
from data_pipelines.readers.spelling import canonical, in_order
from data_pipelines.readers.split_tables import SPLIT_WORDS
from data_pipelines.readers.tables import BLANK, Table, key, number, truth
from data_pipelines.schema import MAX_CONCEPTS

MOST_AUTO_VALUES = 20
_UNKNOWN = set(BLANK) - {"none"}  # "None" is an answer to "which colour?".
_PRESENCE = {"present": 1.0, "absent": 0.0}
_TICKS = {"x", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}", "\N{WHITE HEAVY CHECK MARK}"}
_BOOKKEEPING = re.compile(
    r"(^| )(id|uid|uuid|name|file|filename|path|url|mask|date|time|fold|patient|subject|annotator"
    r"|rater|author|licen[cs]e|source|note|comment|remark|description|caption)s?$"
)
# A file's name or an address, a date, a serial number, or a sentence.
_NOT_A_VALUE = re.compile(
    r"\.[a-z]{3,4}$|://|\d+[-/.]\d+[-/.]\d+|^\D{0,12}(0\d+|\d{4,})$|.{41}", re.I
)


class Concepts(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray  # (rows, concepts)
    groups: Groups
    regions: list[RegionColumn]
    notes: list[str]
    numbers: list[int]  # The columns of the continuous ones.


def read_concepts(
    table: Table, taken: Collection[str], labels: Sequence[str], options: Options
) -> Concepts:
    """`taken` holds the keys of the columns that have another use. `labels` may be empty.

    Where a run expects certain concepts, only those are read from words such as `present`.
    """
    categorical, expected = options.categorical, options.concept_names
    columns_of = {i: table.at(i) for i, name in enumerate(table.header) if key(name) not in taken}
    continuous = _continuous(table, taken, options)
    numbers = [
        set(map(number, set(cells))) - {None}
        for i, cells in columns_of.items()
        if i not in continuous
    ]
    signed = {-1, 0, 1} not in numbers and {-1, 0} not in numbers  # Beside 0, -1 means unsure.
    auto, named = AUTO in categorical, _named(table, taken, categorical)
    owners = region_owners([name for name in table.header if name])
    concepts: dict[str, np.ndarray] = {}
    notes: list[str] = []
    others, encoded, offered, numeric = {}, [], [], []
    for index, cells in columns_of.items():
        name = table.header[index]
        if index in continuous:
            concepts[name] = table.number_column(name)
            continue
        meaning = {cell: truth(cell) for cell in set(cells)}
        words = {cell.casefold() for cell in meaning if meaning[cell] is None}
        # Beside other words, as in `absent`, `typical` and `atypical`, it is an attribute's value.
        has_values = words - _PRESENCE.keys() and (
            auto or key(name) in named or _PRESENCE.keys() - words
        )
        if not has_values and name in (expected or [name]):
            meaning = {cell: _PRESENCE.get(cell.casefold(), meaning[cell]) for cell in meaning}
        if key(name) not in named and name in (expected or [name]):
            meaning = _other_notation(set(cells), signed) or meaning
        odd = [row for row, cell in enumerate(cells) if meaning[cell] is None]
        answers = sum(meaning[cell] in (0, 1) for cell in cells)
        # With both a yes and a no in most cells, anything else is more likely a slip than a value.
        slips = answers > len(odd) and not (auto and {0, 1} - set(meaning.values()))
        fits = bool(odd) and not slips and _looks_categorical(name, cells, labels)
        # Where it was asked for, `none` is a value, and not a blank between yes and no.
        has_none = key(name) in named and "none" in map(str.casefold, meaning)
        if not name or (split_name(name)[0] in owners and not answers):
            others[index] = name
        elif answers and not odd and not has_none:
            concepts[name] = np.array([meaning[cell] for cell in cells], np.float32)
        elif key(name) in named or (auto and fits):
            concepts |= _one_hot(table, name, cells, notes, options)
            encoded.append(name)
        elif answers > len(odd):
            raise table.error(
                odd[0],
                f"column {name!r} is mostly yes or no, but holds {cells[odd[0]]!r}. Write 1, 0 or "
                "a blank, name the column in --categorical or --continuous, or leave it out with "
                "--ignore_columns.",
            )
        else:
            others[index] = name
            offered += [name] * fits
            numeric += [name] * _looks_measured(name, cells)

    if len(concepts) > MAX_CONCEPTS:
        raise InputError(
            f"{table.path} has {len(concepts)} concepts; the limit is {MAX_CONCEPTS} concepts."
        )
    attributes, groups = columns_by_attribute(list(concepts)), []
    unknown = np.full(len(table), np.nan, np.float32)
    concepts |= {name: unknown for name in options.to_label if name not in concepts}
    if not concepts:
        raise InputError(
            f"{table.path} has no concept column: one that holds only 0/1, true/false or yes/no. "
            + " ".join(_offers(offered, numeric))
        )
    values = np.stack(list(concepts.values()), axis=1)
    for name, columns in attributes.items():
        exclusive = not len(faulty_rows(values[:, columns]))
        if key(name) in named or (auto and exclusive):
            check_one_hot(name, values[:, columns], table.where)
            groups.append(columns)
        elif exclusive:
            offered.append(name)
        elif auto:
            notes.append(
                f"The columns of {name!r} are not one-hot, so they stay separate concepts."
            )

    owners, regions = region_owners(list(concepts)), []
    for index, name in list(others.items()):
        owner, kind = split_name(name)
        if owner in owners:
            regions.append((owners[owner], kind, index))
            del others[index]
        elif kind:
            notes.append(f"{name!r} is named after no concept. {suggestion(owner, owners)}")
        elif key(name).endswith(" bbox"):
            notes.append(
                f"{name!r} could hold two corners, or a corner and a size. Give the corners, "
                "x0 y0 x1 y1, in a column whose name ends in _box."
            )
    if auto and encoded:
        notes.append(f"Columns read as categorical: {listing(encoded, most=30)}.")
    if left := [name or f"column {i + 1}" for i, name in others.items()]:
        kinds = "yes or no, or categorical" if auto else "yes or no"
        notes.append(f"Columns left out, not being {kinds}: {listing(left, most=30)}.")
    notes += _offers(offered, numeric)
    places = [list(concepts).index(table.header[index]) for index in continuous]
    return Concepts(tuple(concepts), values, tuple(groups), regions, notes, places)


def _continuous(table: Table, taken: Collection[str], options: Options) -> set[int]:
    for name in options.continuous:
        if table.find(name) is None:
            hint = suggestion(name, table.header)
            raise InputError(f"--continuous: {table.path} has no column {name!r}. {hint}")
        if key(name) in (*taken, *map(key, options.categorical)):
            raise InputError(f"--continuous: the column {name!r} is ignored or has another use.")
    return {index for index in map(table.find, options.continuous) if index is not None}


def _looks_measured(name: str, cells: Sequence[str]) -> bool:
    values = {number(cell) for cell in set(cells) if cell.casefold() not in BLANK}
    return len(values) > 2 and None not in values and not _BOOKKEEPING.search(key(name))


def _other_notation(cells: set[str], signed: bool) -> dict[str, float | None] | None:
    """Ticks among blanks; or, if the table is `signed`, 1 for yes and -1 for no."""
    given = {cell for cell in cells if cell.casefold() not in BLANK}
    if "" in cells and given and {cell.casefold() for cell in given} <= _TICKS:
        return {
            cell: float(cell in given) if cell in given or not cell else np.nan for cell in cells
        }
    if signed and set(map(number, given)) == {-1, 1}:
        return {cell: float(number(cell) == 1) if cell in given else np.nan for cell in cells}
    return None


def _named(table: Table, taken: Collection[str], categorical: Sequence[str]) -> set[str]:
    known = [name for name in table.header if name and key(name) not in taken]
    known += columns_by_attribute(known)
    for name in categorical:
        if key(name) in taken:
            raise InputError(f"--categorical: the column {name!r} is ignored or has another use.")
        if name != AUTO and key(name) not in map(key, known):
            raise InputError(
                f"--categorical: {table.path} has no column {name!r}. "
                + suggestion(name, [AUTO, *known])
            )
    return {key(name) for name in categorical if name != AUTO}


def _offers(categorical: Sequence[str], continuous: Sequence[str]) -> list[str]:
    advice = (
        "For concepts that take one of several values, add {} or --categorical=auto.",
        "For concepts that are numbers, add {}.",
    )
    flags = {"categorical": categorical, "continuous": continuous}.items()
    return [
        words.format(shlex.quote(f"--{flag}={','.join(names)}"))
        for words, (flag, names) in zip(advice, flags, strict=True)
        if names
    ]


def _looks_categorical(name: str, cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether a few short words recur in the column, and describe the image rather than file it."""
    known = [" ".join(cell.casefold().split()) for cell in cells if cell.casefold() not in _UNKNOWN]
    values = set(known)
    return (
        2 <= len(values) <= min(MOST_AUTO_VALUES, len(known) / 2)
        and "=" not in name
        and not _BOOKKEEPING.search(key(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
        and not any(_NOT_A_VALUE.search(value) or value.count(" ") > 4 for value in values)
        and sum(number(value) is None for value in known) > len(known) / 2
        and not values <= SPLIT_WORDS.keys()
        and list(map(key, cells)) != list(map(key, labels))
    )


def _one_hot(
    table: Table, name: str, cells: list[str], notes: list[str], options: Options
) -> dict[str, np.ndarray]:
    known = np.array([cell.casefold() not in _UNKNOWN for cell in cells])
    given = [cell for cell, keep in zip(cells, known, strict=True) if keep]
    spelt, merged = canonical(given, options.letter_case, f"{table.path}, {name!r}")
    values = in_order(spelt)
    for value in values:
        parts = {part.strip() for part in re.split("[,+/&]", value)}
        is_list = re.search(r"\S\s*[|;]\s*\S", value) or (len(parts) > 1 and parts <= set(values))
        if is_list and f"{name}={value}" not in options.concept_names:
            raise table.error(
                int(np.flatnonzero(known)[spelt.index(value)]),
                f"{value!r} lists several values of {name!r}, and a categorical concept has one. "
                "Give each a yes-or-no column, as pandas' Series.str.get_dummies does. If it is "
                "one value, join its parts with 'and'.",
            )
    if not 2 <= len(values) <= MAX_CONCEPTS:
        raise InputError(
            f"{table.path}: the categorical column {name!r} needs from 2 to {MAX_CONCEPTS} "
            f"different values, and has {len(values)}."
        )
    if "=" in name or any(other.startswith(f"{name}=") for other in table.header):
        raise InputError(
            f"{table.path}: rename the column {name!r}. Its concepts are named attribute=value, so "
            "its name can neither hold '=' nor begin the name of another column in that way."
        )
    if merged:
        notes.append(f"Values of {name!r} read in another spelling: {listing(merged)}.")
    if lone := [repr(value) for value, count in Counter(spelt).items() if count == 1]:
        notes.append(
            f"Values of {name!r} with one image each, which may be slips: {listing(lone)}."
        )
    place = {value: j for j, value in enumerate(values)}
    columns = np.full((len(values), len(cells)), np.nan, np.float32)
    columns[:, known] = np.arange(len(values))[:, None] == [place[value] for value in spelt]
    return {f"{name}={value}": column for value, column in zip(values, columns, strict=True)}
