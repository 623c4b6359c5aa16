"""Reads and checks the arrays that a user supplies in place of a model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbm_jax.foreign.labels import as_other_task, as_task, as_words
from cbm_jax.metrics.checks import as_regions, as_schema, attribute_regions, concept_pair, finite
from data_pipelines.arrays import as_concept_names, as_concepts, as_images
from data_pipelines.categorical import AUTO, columns_by_attribute
from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.progress import log
from data_pipelines.readers.predictions import read_predictions
from data_pipelines.readers.tables import key
from data_pipelines.regions import Regions
from data_pipelines.schema import MAX_CONCEPTS, ConceptSchema
from data_pipelines.tasks import CLASS, columns_named, scales_of

Arrays = str | os.PathLike[str] | Mapping[str, object]
_REQUIRED = ("predicted_concepts", "true_concepts", "labels")
_OPTIONAL = (
    "predicted_task",
    "groups",
    "maps",
    "masks",
    "images",
    "task_relevance",
    "concept_names",
    "class_names",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Supplied:
    """One model's predictions of a test set, checked against each other.

    Attributes:
      probabilities: `(samples, concepts)`. A continuous concept has its own units.
      truth: The same shape: 1, 0, or NaN where unknown.
      labels: `(samples,)` indices of the description's class names.
      task: `(samples, classes)` scores of any scale; one-hot if only labels were predicted.
      description: The names, the categorical attributes, and notes of what was assumed.
      groups: `(samples,)`: those with the same value, such as one patient's, are not independent.
      maps: `(samples, concepts, height, width, channels)`. Those that do not count may be NaN.
      regions: Of the same size as the maps. The values of an attribute share theirs.
      images: uint8, `(samples, height, width, 3)`.
      task_relevance: `(samples, concepts)`.
    """

    probabilities: np.ndarray
    truth: np.ndarray
    labels: np.ndarray
    task: np.ndarray | None
    description: Description
    groups: np.ndarray | None = None
    maps: np.ndarray | None = None
    regions: Regions | None = None
    images: np.ndarray | None = None
    task_relevance: np.ndarray | None = None


def read_seeds(
    arrays: Arrays | Sequence[Arrays],
    *,
    logits: bool = False,
    categorical: Sequence[str] = (),
    continuous: Sequence[str] = (),
    task: str = CLASS,
    encoding: str | None = None,
) -> list[Supplied]:
    """One for each file or dictionary. They share one description, and so one order of columns."""
    sources = [arrays] if isinstance(arrays, str | os.PathLike | Mapping) else list(arrays)
    if not sources or not all(isinstance(s, str | os.PathLike | Mapping) for s in sources):
        raise InputError("Give a file or a dictionary of arrays to score, or a list of those.")
    name = "arrays" if sources[1:] or isinstance(sources[0], Mapping) else Path(sources[0]).stem
    seeds: list[Supplied] = []
    notes: list[str] = []
    for number, source in enumerate(sources):
        if isinstance(source, Mapping):
            where, found, said = f"Arrays {number}", source, list[str]()
        else:
            where = os.fspath(source)
            found, said = read_predictions(
                Path(source).expanduser(), categorical, encoding, continuous, task
            )
        try:
            seed = check_arrays(
                found,
                name,
                logits=logits,
                categorical=categorical,
                continuous=continuous,
                kind=task,
            )
            seeds.append(_in_order_of(seeds[0], seed, "concept_names" in found) if seeds else seed)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        for note in (*said, *seed.description.notes):
            if note not in notes:
                log.warning("%s: %s", where, note)
                notes.append(note)
    classes = tuple(dict.fromkeys(name for seed in seeds for name in seed.description.class_names))
    shared = dataclasses.replace(seeds[0].description, class_names=classes, notes=tuple(notes))
    return [_described_by(shared, seed) for seed in seeds]


def check_arrays(
    supplied: Mapping[str, object],
    name: str,
    *,
    logits: bool = False,
    categorical: Sequence[str] = (),
    continuous: Sequence[str] = (),
    kind: str = CLASS,
) -> Supplied:
    """`docs/scoring.md` lists the arrays. `name` is what results call them."""
    arrays = _as_numpy(supplied)
    truth = as_concepts(arrays["true_concepts"], "true concepts", range(MAX_CONCEPTS))
    given = arrays.get("concept_names")
    names = None if given is None else as_words(given, "concept_names").tolist()
    concepts = as_concept_names(names, truth.shape[1])
    columns = columns_named(continuous, concepts)
    numbers = np.isin(np.arange(len(concepts)), columns)
    values, _ = concept_pair(
        arrays["predicted_concepts"], np.where(numbers, np.nan, truth), logits_allowed=True
    )
    exclusive, notes = _attributes(concepts, truth, categorical)
    schema = ConceptSchema(exclusive)
    notes += _doubts(
        values[:, ~numbers], schema.siblings(len(numbers))[~numbers].sum(1) == 0, logits
    )
    of_task = arrays["labels"], arrays.get("predicted_task"), arrays.get("class_names"), len(truth)
    task = as_task(*of_task) if kind == CLASS else as_other_task(*of_task, kind)
    scales, label_scale = scales_of(truth, columns, task.labels, kind, np.array(["test"]))
    if blanks := [
        c for c in task.class_names if c.casefold() in ("nan", "na", "n/a", "#n/a", "null")
    ]:
        notes.append(f"{listing(blanks)} was scored as a class. Leave out rows that have no label.")
    description = Description(
        name,
        concepts,
        task.class_names,
        (0, 0),
        notes=(*notes, *task.notes),
        exclusive_groups=exclusive,
        scales=scales,
        task=kind,
        label_scale=label_scale,
    )
    probabilities = np.where(numbers, values, schema.probabilities(values)) if logits else values
    probabilities = probabilities.astype(np.float64) if scales else probabilities
    return _with_optional(
        Supplied(probabilities, truth, task.labels, task.scores, description), arrays, schema
    )


def _as_numpy(arrays: Mapping[str, object]) -> dict[str, np.ndarray]:
    arrays = {name: value for name, value in arrays.items() if value is not None}
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise InputError(f"There is no {listing(missing)}. The arrays are {listing(arrays)}.")
    plain: dict[str, Any] = {}
    for name, value in arrays.items():
        if name not in (*_REQUIRED, *_OPTIONAL):
            raise InputError(f"The array {name!r} has no use. {suggestion(str(name), _OPTIONAL)}")
        try:
            plain[name] = value if isinstance(value, Regions) else np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} is not an array: {error}") from error
    # Data frames carry their own names, which NumPy drops.
    true, predicted = (list(getattr(arrays[name], "columns", ())) for name in _REQUIRED[1::-1])
    if true != predicted and len(true) == len(predicted) and set(true) == set(predicted):
        order = [predicted.index(column) for column in true]
        plain["predicted_concepts"] = plain["predicted_concepts"][:, order]
    return plain


def _attributes(
    names: Sequence[str], truth: np.ndarray, categorical: Sequence[str]
) -> tuple[tuple[tuple[int, ...], ...], list[str]]:
    """The columns of the attributes that `categorical` picks, and notes on those left as yes/no."""
    named = columns_by_attribute(names)
    automatic, wanted = AUTO in categorical, list(map(key, categorical))
    for given in categorical:
        if given != AUTO and key(given) not in map(key, named):
            raise InputError(
                f"--categorical names {given!r}, but no two concepts are called {given}=VALUE. "
                f"The concepts are {listing(names)}."
            )
    groups, notes = [], []
    for shown, columns in named.items():
        try:
            as_schema([columns], truth)
        except InputError as error:
            if key(shown) in wanted:
                raise InputError(f"--categorical names {shown!r}. {error}") from error
            if automatic:
                notes.append(f"{shown} is not one value a sample, so each is scored as yes or no.")
            continue
        if automatic or key(shown) in wanted:
            groups.append(columns)
        else:
            notes.append(
                f"Each value of {shown} is scored as yes or no. To score it as one concept, add "
                f"it to --categorical."
            )
    return tuple(groups), notes


def _doubts(values: np.ndarray, alone: np.ndarray, logits: bool) -> list[str]:
    """Refuses what cannot be probabilities, and remarks on what is unlikely to be logits."""
    if not values.size:
        return []
    span = f"predicted_concepts runs from {values.min():.3g} to {values.max():.3g}"
    bounded = values.min() >= 0 and values.max() <= 1
    if not logits and not bounded:
        raise InputError(
            f"{span}, so it does not hold probabilities. If it holds logits, pass --logits."
        )
    if logits and bounded:
        return [f"{span}, which looks like probabilities. If so, leave out --logits."]
    lone = values[:, alone]
    if logits and lone.size and (lone.min() >= 0 or lone.max() <= 0):
        return [
            f"{span}, and every yes-or-no concept has the same sign throughout. Percentages and "
            "log-probabilities are not logits."
        ]
    return []


def _with_optional(
    seed: Supplied, arrays: Mapping[str, np.ndarray], schema: ConceptSchema
) -> Supplied:
    shape = seed.truth.shape
    groups = relevance = regions = maps = images = None
    if "groups" in arrays:
        groups = _groups(as_words(arrays["groups"], "groups", shape[0]))
    if "task_relevance" in arrays:
        relevance = finite(arrays["task_relevance"], "task_relevance", "samples, concepts")
        if relevance.shape != shape:
            raise InputError(f"task_relevance must have shape {shape}, got {relevance.shape}.")
    size: tuple[int, ...] = ()
    if "masks" in arrays:
        regions = attribute_regions(as_regions(arrays["masks"], *shape), schema)
        size = regions.size
    if "maps" in arrays:
        maps, wanted = arrays["maps"], (*shape, *size)
        if maps.ndim not in (4, 5) or maps.shape[: len(wanted)] != wanted:
            raise InputError(
                f"maps must have shape ({listing((*shape, *(size or ('height', 'width'))))}), "
                f"with or without channels last, got {maps.shape}."
            )
        if maps.ndim == 5 and not size and maps.shape[2] in (1, 3) and maps.shape[4] > 4:
            raise InputError(f"maps has shape {maps.shape}. Move its channels to the last axis.")
        maps = maps if maps.ndim == 5 else maps[..., None]
    if "images" in arrays:
        images = as_images(arrays["images"])
        if images.shape[: 1 + len(size)] != (shape[0], *size):
            raise InputError(
                f"images has shape {images.shape}, which does not match the "
                f"{shape[0]} samples{f' and masks of {size}' * bool(size)}."
            )
    return dataclasses.replace(
        seed, groups=groups, maps=maps, regions=regions, images=images, task_relevance=relevance
    )


def _groups(words: np.ndarray) -> np.ndarray:
    """Numbers the groups. A sample that names none is a group of its own."""
    numbers = np.unique(words, return_inverse=True)[1]
    alone = np.isin(words, ("", "nan", "None", "<NA>"))
    return np.where(alone, len(words) + np.arange(len(words)), numbers)


def _in_order_of(first: Supplied, seed: Supplied, named: bool) -> Supplied:
    """`seed`, with its concepts in the order of the first's."""
    wanted, own = (list(s.description.concept_names) for s in (first, seed))
    if set(wanted) != set(own) and len(set(map(key, own))) == len(own):
        wanted, own = list(map(key, wanted)), list(map(key, own))
    if sorted(wanted) != sorted(own):
        raise InputError(
            "It has other concepts than the first, so it is not a seed of the same model. They "
            f"differ in {listing(sorted(set(wanted) ^ set(own)))}."
        )
    if not named:  # The truth still shows which column is which, if the samples are the same.
        columns = [[column.tobytes() for column in s.truth.T] for s in (first, seed)]
        if sorted(columns[0]) == sorted(columns[1]) and len(set(columns[1])) == len(own):
            return _reordered(first, seed, [columns[1].index(column) for column in columns[0]])
    return _reordered(first, seed, [own.index(name) for name in wanted])


def _reordered(first: Supplied, seed: Supplied, order: list[int]) -> Supplied:
    groups = {frozenset(map(order.index, group)) for group in seed.description.exclusive_groups}
    if groups != set(map(frozenset, first.description.exclusive_groups)):
        raise InputError(
            "Its categorical concepts are not the first's. Name them in --categorical."
        )
    if order == sorted(order):
        return seed
    changes: dict[str, Any] = {
        name: np.take(array, order, axis=1)
        for name in ("probabilities", "truth", "maps", "task_relevance")
        if (array := getattr(seed, name)) is not None
    }
    if seed.regions is not None:
        changes["regions"] = dataclasses.replace(seed.regions, index=seed.regions.index[:, order])
    return dataclasses.replace(seed, **changes)


def _described_by(shared: Description, seed: Supplied) -> Supplied:
    """`seed`, with its classes numbered as in `shared`, which has those of every seed."""
    if shared.task != CLASS:
        if seed.description.class_names != shared.class_names:
            raise InputError("The seeds must have the same labels, in the same order.")
        return dataclasses.replace(seed, description=shared)
    places = np.array([shared.class_names.index(n) for n in seed.description.class_names], np.int32)
    task = seed.task
    if seed.task is not None:
        task = np.full((len(seed.task), len(shared.class_names)), min(seed.task.min(), 0.0), float)
        task[:, places] = seed.task
    return dataclasses.replace(seed, labels=places[seed.labels], task=task, description=shared)
