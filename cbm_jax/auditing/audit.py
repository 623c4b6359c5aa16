"""Applies the table of measures to a cohort of models."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from cbm_jax.auditing.cohort import Cohort
from cbm_jax.auditing.measure import Measure, Step, Term, own_scores
from cbm_jax.auditing.subject import NEEDS
from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.registry import MEASURES
from cbm_jax.runs.scores import Scores
from data_pipelines.errors import InputError, listing
from data_pipelines.splitting import SPLITS

Taken = dict[str, list[Scores]]  # By a step's name, such as `saliency.1`: each member's scores.


@functools.cache
def glossary() -> dict[str, Term]:
    """Every built-in metric, in the order of the table."""
    return {name: term for measure in MEASURES.values() for name, term in measure.terms.items()}


def steps_of(measures: Iterable[str | Measure]) -> dict[str, Step]:
    """In the table's order. Accuracy is always among them, since settings are chosen by it."""
    wanted = MEASURES.named(measures)
    ordered = {name: MEASURES[name] for name in MEASURES if name in ("accuracy", *wanted)} | wanted
    return {
        f"{name}.{place}": step
        for name, measure in ordered.items()
        if isinstance(measure, Measure)
        for place, step in enumerate(measure.steps)
    }


def take_steps(
    cohort: Cohort,
    steps: Mapping[str, Step],
    keep: Callable[[str, list[Scores]], None],
    threads: int = 1,
) -> None:
    """With more `threads`, the NumPy of one measure overlaps the device's work for another."""

    def take(names: list[str]) -> None:
        for name in names:
            stopping_point()
            keep(name, _taken(steps[name], cohort))

    of_maps = [
        name for name in steps if "maps" in steps[name].needs
    ]  # Each leaves maps for the next.
    in_threads(threads, take, [of_maps, *([name] for name in steps if name not in of_maps)])


def audit_cohort(cohort: Cohort, taken: Taken | None = None) -> list[Scores]:
    """Each member's scores. Steps that are `taken` already are not taken again."""
    measures, found = cohort[0].brief.measure.measures, dict(taken or {})
    steps = steps_of(measures)
    take_steps(cohort, {n: step for n, step in steps.items() if n not in found}, found.__setitem__)
    cards = [Scores.joined(found[name][member] for name in steps) for member in range(len(cohort))]
    for subject, scores in zip(cohort, cards, strict=True):
        for name, function in MEASURES.named(measures).items():
            if not isinstance(function, Measure):
                _add_own(scores, name, own_scores(name, function, subject))
    return cards


def _taken(step: Step, cohort: Cohort) -> list[Scores]:
    seen = [s.marked if s.marked and "regions" in step.needs else s for s in cohort]
    if lacking := [NEEDS[need] for need in step.needs if not NEEDS[need].is_met(seen[0])]:
        title = lacking[0].title or step.title
        return [Scores(skipped={title: lacking[0].lack} if title else {}) for _ in seen]
    found = step.compute(seen) if step.of_cohort else list(map(step.compute, seen))
    if seen[0].whole:
        origin = "+".join(SPLITS[i] for i in np.unique(seen[0].test.extras["split"]))
        for scores in found:
            scores.metrics = {
                k: dataclasses.replace(s, origin=origin) for k, s in scores.metrics.items()
            }
    return found


def _add_own(scores: Scores, name: str, own: Scores) -> None:
    taken = glossary().keys() | {key.metric for key in scores.metrics}
    if clash := [key.metric for key in own.metrics if key.metric in taken]:
        raise InputError(f"The measure {name} gives {listing(clash)}, a name that is taken.")
    scores.update(own)
