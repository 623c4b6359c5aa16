"""What a measure is: how it is computed, what that needs, and what its numbers mean."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cbm_jax.auditing.subject import Subject
from cbm_jax.runs.scores import Score, Scores
from data_pipelines.errors import InputError

RIGHT, WHERE, LEAKS, FIX, OWN = SECTIONS = (
    "Is it right?",
    "Where does it look?",
    "Do concepts leak?",
    "Can it be corrected?",
    "Your own measures",
)


class Term(NamedTuple):
    """One metric, in words for someone who has not read the thesis.

    Attributes:
      section: One of `SECTIONS`.
      title: What tables and figures call it.
      meaning: Its line in the glossary.
      ideal: What a perfect model scores.
      chance: What guessing scores, where that does not depend on the data.
      headline: Whether the report's first table has it.
      headline_variants: Those that stand beside it there.
      column: Its heading in the table that a run ends with, if it is there.
      of_two_classes: Whether it has that column only where the label has two classes.
      of_maps: Whether its variants are attribution methods.
      of_attributes: Whether the values of a categorical attribute share one number.
      by_concept: Whether the report's table of concepts has it.
      is_share: Whether it lies between 0 and 1, whatever the data's units.
    """

    section: str
    title: str
    meaning: str
    ideal: str = ""
    chance: float | None = None
    headline: bool = True
    column: str = ""
    of_maps: bool = False
    of_attributes: bool = False
    by_concept: bool = False
    headline_variants: tuple[str, ...] = ()
    of_two_classes: bool = False
    is_share: bool = True


class Step(NamedTuple):
    """A part of a measure that is computed, or skipped, as one.

    Attributes:
      title: What the report says was skipped. With none, it says nothing.
      compute: Called only if the needs are met.
      needs: Keys of `subject.NEEDS`.
      of_encoder: Whether it depends on the concepts alone. Models that share an encoder share it.
      of_cohort: Whether `compute` takes a cohort, and gives a list. Otherwise it takes one subject.
    """

    title: str
    compute: Callable[[Any], Any]
    needs: tuple[str, ...] = ()
    of_encoder: bool = True
    of_cohort: bool = False

    @property
    def may_read_regions(self) -> bool:
        return not {"pixels", "places"}.isdisjoint(self.needs)


@dataclasses.dataclass(frozen=True)
class Measure:
    steps: tuple[Step, ...]
    terms: Mapping[str, Term]


def own_scores(name: str, function: Callable[[Subject], Any], subject: Subject) -> Scores:
    """From a user's function, which gives a number, one for each concept, or a dictionary."""
    found, scores = function(subject), Scores()
    count = len(subject.description.concept_names)
    for metric, value in (found if isinstance(found, Mapping) else {name: found}).items():
        is_mean = isinstance(value, tuple) and hasattr(value, "n_undefined")
        array = np.asarray(value[0] if is_mean else value)
        if array.dtype.kind not in "biuf" or array.shape not in ((), (count,)):
            raise InputError(
                f"The measure {name} must give a number, or one for each of {count} concepts, or a "
                f"dictionary of those. It gave {value!r:.60}."
            )
        if array.shape:
            score = Score.of_concepts(array.astype(np.float64))
        else:
            score = Score.of(value if is_mean else float(array))
        meaning = (inspect.getdoc(function) or "").partition("\n\n")[0]
        scores.add(str(metric), dataclasses.replace(score, meaning=meaning))
    return scores
