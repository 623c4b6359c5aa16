"""A table's labels: one column of classes or of numbers, or several of yes and no."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from data_pipelines.errors import InputError, listing
from data_pipelines.options import Options
from data_pipelines.readers.spelling import canonical, in_order
from data_pipelines.readers.tables import Table, number, truth
from data_pipelines.tasks import CLASS, MULTILABEL, REGRESSION

_NO_VALUE = re.compile(r"nan|inf|n/a|null|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
_MOST_FRACTIONS = 20  # With more different ones, and most of them rare, they are no classes.


class Labels(NamedTuple):
    values: np.ndarray
    names: tuple[str, ...]
    notes: list[str]


def label_columns(options: Options) -> list[str]:
    """Those that the user named, or that the task needs."""
    if options.task == MULTILABEL:
        return [name.strip() for name in options.label_column.split(",") if name.strip()]
    named = options.label_column != Options.label_column or options.task != CLASS
    return [options.label_column] * named


def read_labels(table: Table, columns: list[str], options: Options) -> Labels:
    if not columns:
        note = (
            "There is no label column, so only the concepts are learned. If a column holds the "
            "classes, name it with --label_column."
        )
        return Labels(np.zeros(len(table), int), (), [note])
    names = tuple(table.header[table.find(name) or 0] for name in columns)
    if options.task == MULTILABEL:
        each = [table.parsed_column(name, truth, "1, 0 or a blank") for name in names]
        return Labels(np.stack(each, 1).astype(np.float32), names, [])
    if options.task == REGRESSION:
        for row in np.flatnonzero(np.isnan(values := table.number_column(names[0])))[:1]:
            raise table.error(row, f"column {names[0]!r} holds no number. Remove the row.")
        return Labels(values, names, [])
    return _classes(table, columns[0], options)


def _classes(table: Table, column: str, options: Options) -> Labels:
    cells, merged = canonical(
        table.filled_column(column), options.letter_case, f"{table.path}, {column!r}"
    )
    if len(set(cells)) == 1:
        raise InputError(
            f"{table.path} needs at least two classes, and has only {cells[0]!r}. To learn the "
            f"concepts alone, pass --ignore_columns={column}."
        )
    fractions = {value for value in map(number, set(cells)) if value and value % 1}
    if len(fractions) > max(_MOST_FRACTIONS, len(cells) / 5) and not options.class_names:
        raise InputError(
            f"{table.path}: column {column!r} holds measurements and not classes. To predict "
            "them, pass --task=regression."
        )
    for name in dict.fromkeys(cells):
        if _NO_VALUE.fullmatch(name):
            raise table.error(cells.index(name), f"the label {name!r} is not a class.")
    index = {name: i for i, name in enumerate(in_order(cells))}
    notes = [f"Labels read in another spelling: {listing(merged)}."] if merged else []
    for name in (name for name in index if name in ("NA", "?", "-")):
        notes.append(f"The label {name!r} is read as a class. Remove its rows if it means unknown.")
    if lone := [repr(name) for name, count in Counter(cells).items() if count == 1]:
        notes.append(f"Classes with one image each, which may be slips: {listing(lone)}.")
    return Labels(np.array([index[cell] for cell in cells]), tuple(index), notes)
