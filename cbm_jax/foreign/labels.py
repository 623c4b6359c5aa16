"""Brings a user's labels and predicted labels to one numbering, or says why they do not agree."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import finite, probabilities
from data_pipelines.errors import InputError, listing
from data_pipelines.tasks import MULTILABEL, checked_labels

_REMEDY = "Write both in the same way, or list the classes in the model's order in class_names."


class Task(NamedTuple):
    labels: np.ndarray  # (samples,) indices of `class_names`
    scores: np.ndarray | None  # (samples, classes); one-hot, if only labels were predicted
    class_names: tuple[str, ...]
    notes: list[str]


class _Column(NamedTuple):
    """A class for each sample. Numbers are spelt out, so that 1.0 and "1" are alike."""

    name: str
    words: np.ndarray
    is_text: bool


def as_words(values: ArrayLike, name: str, length: int | None = None) -> np.ndarray:
    """A one-dimensional array as text."""
    array = np.asarray(values)
    if length is not None and array.shape != (length,):
        raise InputError(f"There are {length} samples, but {name} has shape {array.shape}.")
    if array.ndim != 1:
        raise InputError(f"{name} must be a list of names, got shape {array.shape}.")
    try:
        return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str)
    except ValueError as error:
        raise InputError(f"{name} is not text: {error}.") from error


def as_task(
    labels: ArrayLike, predicted: ArrayLike | None, class_names: ArrayLike | None, samples: int
) -> Task:
    """`predicted` holds a label for each sample, or a score for each sample and class."""
    true, scores, guesses = _column(labels, "labels", samples), None, None
    if predicted is not None and np.ndim(predicted) == 2:
        scores = finite(predicted, "predicted_task", "samples, classes")
        if len(scores) != samples or scores.shape[1] < 2:
            raise InputError(
                f"There are {samples} samples, but predicted_task has shape {scores.shape}. It "
                "needs a column for every class, so two for a yes-or-no task."
            )
    elif predicted is not None:
        guesses = _column(predicted, "predicted_task", samples)

    if class_names is not None:
        names = tuple(as_words(class_names, "class_names").tolist())
        if len(set(names)) < len(names):
            raise InputError(f"class_names lists a name twice: {listing(names)}.")
        if scores is not None and scores.shape[1] != len(names):
            raise InputError(
                f"predicted_task has {scores.shape[1]} columns, for {len(names)} classes."
            )
        return _with_names(true, guesses, scores, names)
    return _from_labels(true, guesses) if scores is None else _from_scores(true, scores)


def as_other_task(
    labels: ArrayLike,
    predicted: ArrayLike | None,
    class_names: ArrayLike | None,
    samples: int,
    kind: str,
) -> Task:
    """For a regression, or for several labels and their probabilities."""
    given = None if class_names is None else as_words(class_names, "class_names").tolist()
    values, names = checked_labels(labels, given, kind)
    scores = (
        None if predicted is None else finite(np.c_[predicted], "predicted_task", "samples, labels")
    )
    for name, array in (("labels", np.c_[values]), ("predicted_task", scores)):
        if array is not None and array.shape != (samples, len(names)):
            raise InputError(f"{name} must have shape {(samples, len(names))}, got {array.shape}.")
    if scores is not None and kind == MULTILABEL:
        probabilities(scores, "predicted_task")
    return Task(values, scores, names, [])


def _column(values: ArrayLike, name: str, samples: int) -> _Column:
    array, words = np.asarray(values), as_words(values, name, samples)
    if array.dtype.kind in "US" or (array.dtype.kind == "O" and all(map(_is_text, array))):
        if (words == "").any():
            raise InputError(f"{name} is blank at index {np.argmax(words == '')}.")
        return _Column(name, np.array([re.sub(r"^(\d+)\.0$", r"\1", w) for w in words]), True)
    numbers = finite(array, name, "samples")
    if (bad := (numbers != np.floor(numbers)) | (numbers < 0) | (numbers >= 2**53)).any():
        raise InputError(
            f"{name} must hold names, or whole numbers from 0, got {numbers[bad][0]:g} at index "
            f"{bad.argmax()}." + " Scores need a column for every class." * (name != "labels")
        )
    return _Column(name, numbers.astype(np.int64).astype(str), False)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _places(column: _Column, names: tuple[str, ...]) -> np.ndarray | None:
    """Each word's place among `names`, or None if one is not there."""
    place = {re.sub(r"^(\d+)\.0$", r"\1", name): i for i, name in enumerate(names)}
    if not set(column.words) <= set(place):
        return None
    return np.array([place[word] for word in column.words], np.int32)


def _counting(count: int, first: int = 0) -> tuple[str, ...]:
    return tuple(map(str, range(first, first + count)))


def _sorted(*columns: _Column) -> tuple[str, ...]:
    words = sorted({word for column in columns for word in column.words.tolist()})
    return tuple(sorted(words, key=int) if all(map(str.isdecimal, words)) else words)


def _readings(column: _Column, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """What a column can mean, the likelier first: numbers are indices, and text is names."""
    by_name, by_index = _places(column, names), _places(column, _counting(len(names)))
    if by_name is not None and (column.is_text or by_index is None):
        return {"names": by_name}
    if by_index is None:
        raise InputError(
            f"{column.name} holds {listing(_sorted(column))}, which are neither all in class_names "
            f"({listing(names)}) nor all indices from 0 to {len(names) - 1}."
        )
    if by_name is None or (by_name == by_index).all():
        return {"indices": by_index}
    return {"indices": by_index, "names": by_name}


def _with_names(
    true: _Column, guesses: _Column | None, scores: np.ndarray | None, names: tuple[str, ...]
) -> Task:
    readings = _readings(true, names)
    notes = ["labels was read as indices of class_names. Give it as text if it holds the names."]
    if guesses is not None:
        predicted = _readings(guesses, names)
        if len(predicted) > 1 and "indices" not in readings:
            raise InputError(
                "predicted_task could hold indices of class_names, or the names themselves. Give "
                "it as text, or as scores."
            )
        scores = np.eye(len(names), dtype=np.float32)[next(iter(predicted.values()))]
    return Task(next(iter(readings.values())), scores, names, notes * (len(readings) > 1))


def _from_scores(true: _Column, scores: np.ndarray) -> Task:
    count, found, guesses = scores.shape[1], _sorted(true), scores.argmax(1)
    if not all(map(str.isdecimal, found)):
        raise InputError("With labels as text, class_names must name predicted_task's columns.")
    if (labels := _places(true, _counting(count))) is not None:
        from_one = labels.min() > 0 and (guesses == labels - 1).sum() > (guesses == labels).sum()
        note = "labels was read as indices from 0, but fits predicted_task better counted from 1."
        return Task(labels, scores, _counting(count), [f"{note} {_REMEDY}"] * bool(from_one))
    if len(found) != count:
        raise InputError(
            f"labels holds {listing(found)}, which are not indices of predicted_task's {count} "
            "columns. Name those columns in class_names."
        )
    note = f"predicted_task's columns were taken to be the classes {listing(found)}, in that order."
    return _with_names(true._replace(is_text=True), None, scores, found)._replace(notes=[note])


def _from_labels(true: _Column, guesses: _Column | None) -> Task:
    """With no list of classes, they are the values that occur."""
    own, notes = _sorted(true), []
    if guesses is not None:
        said, agreed = _sorted(guesses), np.sum(guesses.words == true.words)
        strange = [name for name in said if name not in own]
        both = f"The labels are {listing(own)}, and the predicted labels are {listing(said)}."
        # They may be places among the sorted labels, counted from 0 or from 1.
        places = (_places(guesses, _counting(len(own), first)) for first in (0, 1))
        shifted = any(p is not None and sum(np.take(own, p) == true.words) > agreed for p in places)
        if strange and (shifted or len(strange) == len(said)):
            raise InputError(f"{both} They do not seem to name the classes alike. {_REMEDY}")
        if shifted:
            notes.append(f"{both} They would agree better if the predictions were indices.")
        elif strange:
            notes.append(f"The model predicts {listing(strange)}, which no label is.")
        guesses = guesses._replace(is_text=True)
    names = own if guesses is None else _sorted(true, guesses)
    return _with_names(true._replace(is_text=True), guesses, None, names)._replace(notes=notes)
