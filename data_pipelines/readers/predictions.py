"""Reading another framework's saved predictions, from an npz or a table."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_pipelines.categorical import AUTO
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.readers.array_files import read_arrays
from data_pipelines.readers.spelling import canonical
from data_pipelines.readers.tables import Table, key, number, read_table, truth
from data_pipelines.tasks import CLASS, MULTILABEL

_PREDICTED = " predicted"
_ARRAY_SUFFIXES = (".npy", ".pt", ".pth", ".pkl", ".mat", ".h5", ".safetensors")
Column = tuple[str, np.ndarray, np.ndarray]  # A concept's name, truth and predictions.


def read_predictions(
    path: Path,
    categorical: Sequence[str] = (),
    encoding: str | None = None,
    continuous: Sequence[str] = (),
    task: str = CLASS,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns arrays under the names that `cbm_jax.score` takes, and notes for the user."""
    if path.suffix.lower() in _ARRAY_SUFFIXES:
        raise InputError(f"{path} is not an npz file or a table. Save the arrays with np.savez.")
    if path.suffix.lower() == ".npz":
        return read_arrays(path), []
    if task == MULTILABEL:
        raise InputError(f"{path} is a table. Give several labels as arrays, in an npz file.")
    return _from_table(
        read_table(path, ["label"], encoding=encoding), categorical, continuous, task
    )


def _from_table(
    table: Table, categorical: Sequence[str], continuous: Sequence[str], task: str
) -> tuple[dict[str, np.ndarray], list[str]]:
    concepts: list[Column] = []
    used = {"label", f"label{_PREDICTED}", ""}
    for column in table.header:
        if key(column).endswith(_PREDICTED) and key(column) not in used:
            partner = _partner(table, column)
            if partner in continuous:
                concepts.append(
                    (partner, table.number_column(partner), table.number_column(column))
                )
            else:
                concepts += _concepts(table, partner, column, categorical)
            used |= {key(partner), key(column)}
    group = next((c for c in table.header if key(c) in {"group", "groups"} - used), None)
    unused = [column for column in table.header if key(column) not in used and column != group]
    _refuse_misspellings(table, unused)
    if not concepts:
        raise InputError(
            f"{table.path} needs, for each concept, two columns such as wing and wing_predicted."
        )

    names, true, predicted = zip(*concepts, strict=True)
    arrays = {
        "concept_names": np.array(names),
        "true_concepts": np.stack(true, 1),
        "predicted_concepts": np.stack(predicted, 1),
    }
    columns = [name for name in ("label", "label_predicted") if table.find(name) is not None]
    cells, _ = canonical([cell for name in columns for cell in table.filled_column(name)])
    labels = np.reshape(cells, (len(columns), -1))
    if task != CLASS:
        labels = np.stack(list(map(table.number_column, columns)))
    arrays |= dict(zip(("labels", "predicted_task"), labels, strict=False))
    if group:
        arrays["groups"] = np.array(canonical(table.column(group))[0])
    left_out = f"These columns have no _predicted column, and are not scored: {listing(unused)}."
    return arrays, [*table.notes, *[left_out] * bool(unused)]


def _partner(table: Table, column: str) -> str:
    """The column of truth. That of `colour=red_predicted` may be `colour=red`, or `colour`."""
    name = key(column).removesuffix(_PREDICTED)
    for candidate in (name, name.partition("=")[0]):
        if (index := table.find(candidate)) is not None:
            return table.header[index]
    others = [other for other in table.header if not key(other).endswith(_PREDICTED)]
    raise InputError(
        f"{table.path} has {column!r}, but no column of that concept's truth. "
        f"{suggestion(name, others)}"
    )


def _concepts(table: Table, true: str, predicted: str, categorical: Sequence[str]) -> list[Column]:
    """One concept; or, where both columns name an attribute's value, one for each value."""
    chosen = key(true) in map(key, categorical) and "=" not in true
    # One odd cell does not make a yes-or-no column text, if its predictions are numbers.
    is_text = any(truth(cell) is None for cell in set(table.column(true))) and any(
        number(cell) is None for cell in set(table.column(predicted))
    )
    one_value = key(predicted) != key(true) + _PREDICTED
    if not (one_value or chosen or (is_text and AUTO in categorical)):
        wanted = "1, 0 or a blank (or be named in --categorical or --continuous)"
        truths = table.parsed_column(true, truth, wanted)
        return [(true, truths, table.parsed_column(predicted, number, "a number"))]

    cells = table.column(true)
    if one_value:
        values = {
            column: column.partition("=")[2][: -len(_PREDICTED)].strip(" _-")
            for column in table.header
            if key(column).endswith(_PREDICTED) and key(column.partition("=")[0]) == key(true)
        }
        cells = canonical([*values.values(), *cells])[0]
        spelt, cells = dict(zip(values, cells, strict=False)), cells[len(values) :]
        cells = [next((v for v in spelt.values() if key(v) == key(cell)), cell) for cell in cells]
        for row, cell in enumerate(cells):
            if cell not in spelt.values() and not _is_unknown(cell):
                raise table.error(row, f"there is no column '{true}={cell}_predicted'.")
        known = np.isin(cells, list(spelt.values()))
        truths = np.where(known, np.array(cells) == spelt[predicted], np.nan)
        scores = table.parsed_column(predicted, number, "a number")
        return [(f"{true}={values[predicted]}", truths, scores)]

    actual, said = np.reshape(canonical([*cells, *table.filled_column(predicted)])[0], (2, -1))
    known = np.array([not _is_unknown(cell) or cell in said for cell in actual])
    if known.any() and not set(actual) & set(said):
        raise InputError(
            f"{table.path}: {predicted!r} holds none of the values of {true!r}. Give the predicted "
            "value, or a probability for each in columns such as "
            f"{true}={actual[known][0]}_predicted."
        )
    if odd := sorted(repr(str(value)) for value in set(actual[known]) ^ set(said)):
        table.notes.append(
            f"Only one of {true!r} and {predicted!r} holds {listing(odd)}. Check the spelling."
        )
    return [
        (f"{true}={value}", np.where(known, actual == value, np.nan), (said == value) * 1.0)
        for value in sorted({*actual[known], *said})
    ]


def _is_unknown(cell: str) -> bool:
    """Whether it is a blank. "none" is taken to be a value, as of a granule's type."""
    return bool(np.isnan(truth(cell) or 0)) and cell.casefold() != "none"


def _refuse_misspellings(table: Table, unused: Sequence[str]) -> None:
    """Finds a column such as `wing_predcted` or `pred_wing` beside a `wing` with no partner."""
    alone = [*unused, *["label"] * (table.find("label_predicted") is None)]
    for true, column in itertools.product(alone, unused):
        name, other = key(true), key(column)
        rest = other.replace(name, "", 1).strip(" .")
        alike = rest.startswith("pred") or difflib.get_close_matches(rest, ["predicted"])
        if name in other and alike:
            raise InputError(
                f"{table.path} has no column '{true}_predicted'. If {column!r} is that, rename it."
            )
