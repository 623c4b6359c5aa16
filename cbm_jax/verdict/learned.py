"""A concept must be learned before it matters where it is read from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cbm_jax.verdict.evidence import LEAST_IMAGES, Concept, Interval
from cbm_jax.verdict.rule import (
    DISTRUST,
    NO_FAULT,
    NOT_JUDGED,
    TRUST,
    UNSETTLED,
    Finding,
    Gauge,
    Reason,
    Rule,
)

LIMIT, LIMIT_OF_NUMBERS = 0.7, 0.35  # An AUC, and the correlation that amounts to the same.
NOT_LEARNED = Reason("not_learned", "Not learned", 0.7)


def _judge(concept: Concept) -> Iterator[Finding]:
    if not (concept.has("concept_auc") or concept.has("concept_correlation")):
        text = "Training diverged, so there is nothing to measure."
        yield Finding(UNSETTLED, NOT_JUDGED, text, remedy="Lower --learning_rate.", final=True)
        return
    if concept.is_number:
        found = concept.interval("concept_correlation", False, Interval.of_correlation)
        gauge, wanted = Gauge("Correlation", found, LIMIT_OF_NUMBERS, False), "over its whole range"
        text = f"It correlates with its truth at {found:.2f}."
    else:
        found = concept.interval("concept_auc", high_is_bad=False)
        gauge, wanted = Gauge("AUC", found, LIMIT, False), "of the rarer kind, with it or without"
        text = f"Its AUC is {found:.2f}, where guessing gives 0.5."
    remedy = f"Add about {found.more_needed(gauge.limit)} test images {wanted}."
    if np.isnan(found.value):
        text = f"Fewer than {LEAST_IMAGES} independent test images show it, or lack it."
        yield Finding(UNSETTLED, NOT_JUDGED, text, remedy=remedy, final=True)
    elif gauge.outcome == DISTRUST:
        remedy = "Check its labels, and add images of it or give the model larger ones."
        yield Finding(DISTRUST, NOT_LEARNED, text, gauge, remedy=remedy, final=True)
    elif gauge.outcome == UNSETTLED:
        yield Finding(UNSETTLED, NOT_JUDGED, text, gauge, remedy=remedy)
    else:
        yield Finding(TRUST, NO_FAULT._replace(weight=0), text, gauge)


LEARNED = Rule("learned", _judge)
