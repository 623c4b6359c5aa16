"""What is the same for all participants of a study."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.study import wording
from cbm_jax.study.adviser import Adviser, StoredAdviser
from cbm_jax.study.definition import Study
from cbm_jax.study.rules import open_move
from data_pipelines.errors import InputError, suggestion
from data_pipelines.generators.blackjack_rules import BUST
from data_pipelines.schema import ConceptSchema, value_name


class Round(TypedDict):
    """Its samples, and for a game, the cards."""

    rows: Sequence[int | str]
    player: NotRequired[list[int]]
    dealer: NotRequired[list[int]]


class Materials(TypedDict):
    """What a study's database holds of its data and its models."""

    concepts: Sequence[str]
    classes: Sequence[str]
    concept_groups: Sequence[str]
    exclusive_groups: NotRequired[Sequence[Sequence[int]]]
    bare_maps: NotRequired[bool]
    rounds: Sequence[Round]
    truths: dict[str, tuple[int, list[float]]]  # By sample: its label, and concepts or -1.
    advisers: dict[str, StoredAdviser]


class Attribute(NamedTuple):
    """One control of the task page: a slider for one column, or a choice among several."""

    name: str
    columns: tuple[int, ...]

    @property
    def categorical(self) -> bool:
        return len(self.columns) > 1

    def top(self, values: Sequence[float]) -> int:
        """The column with the largest value."""
        return max(self.columns, key=values.__getitem__)


def schema_of(materials: Materials) -> ConceptSchema:
    return ConceptSchema(materials.get("exclusive_groups", ()))


def attributes_of(schema: ConceptSchema, concept_names: Sequence[str]) -> list[Attribute]:
    names, columns = schema.attribute_names(concept_names), schema.attributes(len(concept_names))
    return [Attribute(*pair) for pair in zip(names, columns, strict=True)]


def check_names(
    study: Study, concepts: Sequence[str], classes: Sequence[str], schema: ConceptSchema
) -> None:
    """A study file may reword only what its models have."""
    concepts = list(dict.fromkeys([*schema.attribute_names(concepts), *concepts]))
    tables = {"class_names": classes, "concept_names": concepts, "concept_descriptions": concepts}
    for table, known in tables.items():
        for name in getattr(study, table):
            if name not in known:
                raise InputError(f"{table} has the unknown {name!r}. {suggestion(name, known)}")


class Setup:
    def __init__(self, study: Study, materials: Materials) -> None:
        self.study, self.materials, self.schema = study, materials, schema_of(materials)
        self.concepts, self.classes = materials["concepts"], materials["classes"]
        self.attributes = attributes_of(self.schema, self.concepts)
        self.attribute_of = {j: one for one in self.attributes for j in one.columns}
        self.blackjack = study.design == "blackjack"
        self.choices = [name for name in self.classes if not (self.blackjack and name == BUST)]
        names, descriptions = wording.for_concepts(self.concepts)
        self._names = names | study.concept_names
        self.descriptions = descriptions | study.concept_descriptions

    @functools.cached_property
    def advisers(self) -> dict[str, Adviser]:
        return {name: Adviser(stored) for name, stored in self.materials["advisers"].items()}

    def found(self, model: str, sample: int | str) -> list[float]:
        """The model's own concepts."""
        return self.materials["advisers"][model]["concepts"][str(sample)]

    def suggestion(
        self, model: str, sample: int | str, edits: Mapping[str, float], move: int
    ) -> str:
        corrections = np.array([edits.get(str(j), np.nan) for j in range(len(self.concepts))])
        label = self.classes[int(self.advisers[model].logits(sample, corrections).argmax())]
        return open_move(label, move) if self.blackjack else label

    def edited(
        self, own: ArrayLike, values: ArrayLike, concept: int, value: float | None
    ) -> np.ndarray:
        """`values` after one intervention. None puts back the model's `own`."""
        own, columns = np.array(own), list(self.attribute_of[concept].columns)
        result, corrections = np.array(values), np.full(len(own), np.nan)
        corrections[concept] = value
        result[columns] = self.schema.corrected(own, corrections)[columns]
        return result

    def class_name(self, name: str) -> str:
        default = name.replace("_", " ") if name in self.choices else wording.NO_MOVE
        return self.study.class_names.get(name, default)

    def concept_name(self, name: str) -> str:
        return self._names.get(name, name.replace("_", " "))

    def value_name(self, column: int) -> str:
        """`colour=dark_red` is "dark red"."""
        name = self.concepts[column]
        return self._names.get(name, value_name(name).replace("_", " "))
