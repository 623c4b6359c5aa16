"""Makes a `Subject` of plain callables, from any framework, and checks all that they return."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np
from PIL import Image
from scipy import special

from cbm_jax.attribution.occluding import occlusion_maps
from cbm_jax.auditing.evidence import Explain
from cbm_jax.auditing.marked import with_marked
from cbm_jax.auditing.subject import Brief, Predicted, Subject
from cbm_jax.auditing.subjects import GIVEN
from cbm_jax.metrics.checks import finite, probabilities
from data_pipelines.dataset import Dataset
from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.tasks import REGRESSION

Predict = Callable[[np.ndarray], object]
MapsOf = Callable[[np.ndarray, int], object]
_MAPS_AT_ONCE = 128
_MOST_ROUNDING = 0.03  # Half precision can move a probability this far with the batch's size.


@dataclasses.dataclass(frozen=True)
class Foreign:
    """`cbm_jax.audit_model` describes the three functions."""

    predict: Predict
    explain: MapsOf | None
    predict_from_concepts: Predict | None
    data: Description
    batch_size: int

    def subject(self, data: Dataset, brief: Brief) -> Subject:
        splits = {name: split for name, split in data.splits.items() if len(split)}
        predicted = {n: self._predicted(splits[n].images) for n in splits if n != "train"}
        concepts = predicted["test"].concepts
        values = self.data.schema.as_values(concepts)
        self._check_steady(splits["test"].images, concepts)
        if self.explain:  # A fault here must stop the audit. Later, it would only skip the maps.
            self._own_maps(data.splits["test"].images, np.zeros(1, int), np.zeros(1, int))

        def classes(corrections: np.ndarray) -> np.ndarray:
            return self._classes(self.data.schema.corrected(values, corrections))

        subject = Subject(
            data.description,
            splits,
            predicted,
            brief,
            predict=self._concepts,
            classes=classes if self.predict_from_concepts else None,
            explainers=self._explainers(data.splits["test"].images),
            batch_size=_MAPS_AT_ONCE,
            usual_method=GIVEN,
        )
        return with_marked(subject, self._explainers)

    def _check_steady(self, images: np.ndarray, concepts: np.ndarray) -> None:
        """Predicts a few images again, each in a batch of its own copies."""
        for row in range(min(2, len(images))):
            again = self._concepts(images[[row] * min(4, self.batch_size)])
            if (gap := np.abs(again - concepts[row]).max()) > _MOST_ROUNDING:
                raise InputError(
                    f"predict's answers for one image differ by {gap:.2f} from batch to batch. If "
                    "the model is in training mode, call model.eval() or pass training=False. It "
                    "must not augment images, or normalise them by their batch."
                )

    def _outputs(self, images: np.ndarray) -> Predicted:
        concepts, tasks = [], []
        for first in range(0, len(images), self.batch_size):
            batch = np.array(images[first : first + self.batch_size])  # Theirs to change.
            found = self.predict(batch)
            if hasattr(found, "concepts") and hasattr(found, "task"):
                found = found.concepts, found.task
            if _is_one_for_each(found, len(batch), self.data):
                found = np.stack([_array(own)[:, 1] for own in found], 1)
            own, task = found, None
            if isinstance(found, tuple | list) and len(found) == 2 and _array(found[0]).ndim == 2:
                own, task = found
            names, schema = self.data.concept_names, self.data.schema
            own = _table(own, "predict's concepts", len(batch), names, schema.numbers(len(names)))
            concepts.append(schema.as_probabilities(own))
            if task is not None and self.data.class_names:
                tasks.append(self._task(task, "predict's classes", len(batch)))
        return Predicted(np.concatenate(concepts), np.concatenate(tasks) if tasks else None)

    def _concepts(self, images: np.ndarray) -> np.ndarray:
        return self._outputs(images).concepts

    def _predicted(self, images: np.ndarray) -> Predicted:
        concepts, task = self._outputs(images)
        if task is None and self.predict_from_concepts:
            task = self._classes(self.data.schema.as_values(concepts))
        return Predicted(concepts, task)

    def _classes(self, concepts: np.ndarray) -> np.ndarray:
        assert self.predict_from_concepts
        found = self.predict_from_concepts(concepts.astype(np.float32))
        return self._task(found, "predict_from_concepts' classes", len(concepts))

    def _task(self, value: object, name: str, rows: int) -> np.ndarray:
        if self.data.task == REGRESSION:
            return _table(np.c_[_array(value)], name, rows, self.data.class_names, True)
        return _table(value, name, rows, self.data.class_names)

    def _explainers(self, images: np.ndarray) -> dict[str, Explain]:
        name, maps = (GIVEN, self._own_maps) if self.explain else ("occlusion", self._occlusion)
        return {name: lambda rows, concepts: maps(images, rows, concepts)}

    def _occlusion(self, images: np.ndarray, rows: np.ndarray, concepts: np.ndarray) -> np.ndarray:
        def logits(batch: np.ndarray) -> np.ndarray:  # A sure model's probabilities hardly move.
            return special.logit(self._concepts(batch).clip(1e-7, 1 - 1e-7))

        maps = np.empty((len(rows), *images.shape[1:3], 1), np.float32)
        for row in np.unique(rows):
            targets = concepts[rows == row][None]
            found = occlusion_maps(logits, images[[row]], targets, batch_size=self.batch_size)
            maps[rows == row] = found[0, ..., None]
        return maps

    def _own_maps(self, images: np.ndarray, rows: np.ndarray, concepts: np.ndarray) -> np.ndarray:
        assert self.explain
        maps: dict[int, np.ndarray] = {}
        for concept in np.unique(concepts).tolist():
            places = np.flatnonzero(concepts == concept)
            for part in np.split(places, range(self.batch_size, len(places), self.batch_size)):
                batch = images[rows[part]]
                found = _as_maps(self.explain(batch, concept), batch.shape)
                maps.update(zip(part.tolist(), found, strict=True))
        return np.stack([maps[place] for place in range(len(rows))])


def _is_one_for_each(found: object, rows: int, data: Description) -> TypeGuard[Sequence[object]]:
    """Whether it is scikit-learn's list, with the probabilities of no and yes for each concept."""
    if not isinstance(found, tuple | list) or len(found) != len(data.concept_names):
        return False
    if any(own.shape != (rows, 2) or not np.allclose(own.sum(1), 1) for own in map(_array, found)):
        return False
    return not data.exclusive_groups  # Those add up to 1 as well.


def _array(value: object) -> np.ndarray:
    return np.array(value.detach().cpu().float().numpy() if hasattr(value, "detach") else value)


def _table(
    value: object,
    name: str,
    rows: int,
    columns: tuple[str, ...],
    numbers: np.ndarray | bool = False,
) -> np.ndarray:
    array = _array(value)
    if array.shape != (rows, len(columns)):
        raise InputError(
            f"{name} must have shape {(rows, len(columns))}, with a column for each of the "
            f"dataset's, from {columns[0]!r} to {columns[-1]!r}. They have {array.shape}."
        )
    probabilities(np.where(numbers, 0.5, array := finite(array, name, "samples, columns")), name)
    return array.astype(np.float64)


def _as_maps(value: object, shape: tuple[int, ...]) -> np.ndarray:
    """`(images, height, width, channels)`, from channels first, last or absent, at any size."""
    maps = _array(value)
    if maps.ndim == 4 and maps.shape[1] in (1, 3) and maps.shape[1:3] != shape[1:3]:
        maps = maps.transpose(0, 2, 3, 1)
    maps = maps[..., None] if maps.ndim == 3 else maps
    if maps.ndim != 4 or len(maps) != shape[0] or maps.shape[3] not in (1, 3):
        raise InputError(
            f"explain must return a map for each image, such as {shape[:3]}. It gave {maps.shape}."
        )
    maps = finite(maps, "explain's maps", "images, height, width, channels").astype(np.float32)
    if maps.shape[1:3] == shape[1:3]:
        return maps
    size, smoothly = (shape[2], shape[1]), Image.Resampling.BILINEAR
    resized = [np.asarray(Image.fromarray(one.sum(-1)).resize(size, smoothly)) for one in maps]
    return np.stack(resized)[..., None]
