"""Applies the table of measures to a cohort of models."""

from __future__ import annotations

import functools
from collections.abc import Callable

from cbm_jax.auditing.cohort import Cohort
from cbm_jax.auditing.measure import Measure, Step, Term, own_scores
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import NEEDS
from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.registry import MEASURES
from data_pipelines.errors import InputError, listing

Shared = dict[tuple[str, int], list[Scores]]


@functools.cache
def glossary() -> dict[str, Term]:
    """Every built-in metric, in the order of the table."""
    return {name: term for measure in MEASURES.values() for name, term in measure.terms.items()}


def audit_cohort(
    cohort: Cohort,
    shared: Shared | None = None,
    threads: int = 1,
    advance: Callable[[float], None] = lambda share: None,
) -> tuple[list[Scores], Shared]:
    """Returns each member's scores, and what a cohort with the same encoders can pass as `shared`.

    With more `threads`, the NumPy of one measure overlaps the device's work for another. `advance`
    is told the share of the work that each step was.
    """
    wanted = MEASURES.named(cohort[0].brief.measure.measures)
    first = next(iter(MEASURES))  # Always measured, since settings are chosen by it.
    ordered = {name: MEASURES[name] for name in MEASURES if name in (first, *wanted)} | wanted
    steps = {
        (name, place): step
        for name, measure in ordered.items()
        if isinstance(measure, Measure)
        for place, step in enumerate(measure.steps)
    }
    found = dict(shared or {})

    def take(keys: list[tuple[str, int]]) -> None:
        for key in keys:
            stopping_point()
            found[key] = _taken(steps[key], cohort)
            advance(1 / len(left))

    left = [key for key in steps if key not in found]
    of_maps = [key for key in left if "maps" in steps[key].needs]  # Each keeps maps for the next.
    in_threads(threads, take, [of_maps, *([key] for key in left if key not in of_maps)])

    cards = [Scores() for _ in cohort]
    for member, (subject, scores) in enumerate(zip(cohort, cards, strict=True)):
        for key in steps:
            scores.update(found[key][member])
        for name, function in ordered.items():
            if not isinstance(function, Measure):
                _add_own(scores, name, own_scores(name, function, subject))
    return cards, {key: found[key] for key, step in steps.items() if step.of_encoder}


def _taken(step: Step, cohort: Cohort) -> list[Scores]:
    seen = [s.marked if s.marked and "regions" in step.needs else s for s in cohort]
    if lacking := [NEEDS[need] for need in step.needs if not NEEDS[need].is_met(seen[0])]:
        title = lacking[0].title or step.title
        return [Scores(skipped={title: lacking[0].lack} if title else {}) for _ in seen]
    return step.compute(seen) if step.of_cohort else list(map(step.compute, seen))


def _add_own(scores: Scores, name: str, own: Scores) -> None:
    taken = glossary().keys() | {row.metric for row in scores.rows}
    if clash := [row.metric for row in own.rows if row.metric in taken]:
        raise InputError(f"The measure {name} gives {listing(clash)}, a name that is taken.")
    scores.update(own)
