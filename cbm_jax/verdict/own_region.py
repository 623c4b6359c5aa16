"""A concept should go when its own region does. This finds a shortcut that it alone takes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cbm_jax.runs.details import Falls, Marks
from cbm_jax.verdict.evidence import Concept, Interval
from cbm_jax.verdict.rule import (
    DISTRUST,
    NOT_JUDGED,
    TRUST,
    UNSETTLED,
    Finding,
    Gauge,
    Reason,
    Rule,
)
from cbm_jax.verdict.within_class import goes_with_class

LIMIT = 0.15
LIMIT_OF_CLASS = 0.5  # Where the class could stand for it, most of it must go.
WRONG_PIXELS = Reason("wrong_pixels", "Read from the wrong pixels", 1)
OWN_PIXELS = Reason("own_pixels", "Read from its own pixels", 1)


def _judge(concept: Concept) -> Iterator[Finding]:
    seeds = (falls.own[:, concept.place] for falls in concept.details(Falls))
    each = [Interval.of_mean(own, concept.tails(False)) for own in seeds]
    fall = Interval.over_seeds(each, high_is_bad=False).at(())
    if np.isnan(fall.value):
        return
    limit = LIMIT_OF_CLASS if goes_with_class(concept) else LIMIT
    gauge = Gauge("Lost with its own region", fall, limit, False)
    text = f"Without its own region it loses {fall:.0%} of what tells it from absent."
    alike = any(marks.same[list(concept.columns)].max() > 0.5 for marks in concept.details(Marks))
    if gauge.outcome == DISTRUST:
        yield Finding(DISTRUST, WRONG_PIXELS, text, gauge)
    elif gauge.outcome == UNSETTLED:
        remedy = f"Mark it in about {fall.more_needed(limit)} more images."
        remedy += concept.auditing_for(fall, limit)
        yield Finding(UNSETTLED, NOT_JUDGED, text, gauge, remedy=remedy, wants_marks=True)
    elif not alike:  # One box for all concepts says nothing of which pixels are its own.
        excuses = ("within_class", "background", "fixed_place")
        yield Finding(TRUST, OWN_PIXELS, text, gauge, excuses=excuses)


OWN_REGION = Rule("own_region", _judge, (Falls,))
