"""The kinds of label, as a dataset holds them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.arrays import as_concepts, as_labels
from data_pipelines.errors import InputError, suggestion
from data_pipelines.schema import Scale, mean_and_std
from data_pipelines.splitting import rarest_concepts

CLASS, REGRESSION, MULTILABEL = TASKS = ("class", "regression", "multilabel")
_BANDS = 5  # A split keeps this many bands of a number's range in step.


def checked_labels(
    labels: ArrayLike, names: Sequence[str] | None, task: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A user's array as `Split.labels`, and the names of the classes or of the labels."""
    if task not in TASKS:
        raise InputError(f"task cannot be {task!r}. {suggestion(str(task), TASKS)}")
    if task == CLASS:
        indices, classes = as_labels(labels, names)
        used, places = np.unique(indices, return_inverse=True)
        named = tuple(classes[i] for i in used)
        return (places.astype(np.int32), named) if names is None else (indices, classes)
    if task == MULTILABEL:
        values = as_concepts(labels, "labels")
        usual = [f"label_{i}" for i in range(values.shape[1])]
    else:
        column = np.reshape(labels, (len(np.atleast_1d(labels)), -1))
        values, usual = as_concepts(column, "labels", [0]), ["label"]
        if values.shape[1] != 1 or np.isnan(values).any():
            raise InputError("For a regression, labels must hold one number for each sample.")
        values = values[:, 0]
    if names is not None and len(set(names)) != len(usual):
        raise InputError(f"class_names must name {len(usual)} labels, got {list(names)}.")
    return values, tuple(map(str, usual if names is None else names))


def strata_of(labels: np.ndarray, task: str) -> np.ndarray:
    """What a split keeps in step."""
    if task == REGRESSION:
        return np.searchsorted(np.quantile(labels, np.arange(1, _BANDS) / _BANDS), labels)
    return rarest_concepts(labels) if task == MULTILABEL else labels


def scales_of(
    concepts: np.ndarray, numbers: Sequence[int], labels: np.ndarray, task: str, splits: np.ndarray
) -> tuple[tuple[Scale, ...], tuple[float, float]]:
    """`Description.scales` and `label_scale`, from the training rows if there are any."""
    rows = splits == "train" if "train" in splits else slice(None)
    scales = tuple(Scale(j, *mean_and_std(concepts[rows, j])) for j in sorted(numbers))
    return scales, mean_and_std(labels[rows]) if task == REGRESSION else (0.0, 1.0)


def columns_named(wanted: str | Sequence[str], names: Sequence[str]) -> list[int]:
    """Those of the concepts that `continuous` names."""
    listed = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in set(listed) - set(names):
        raise InputError(f"continuous: there is no concept {name!r}. {suggestion(name, names)}")
    return list(map(names.index, listed))
