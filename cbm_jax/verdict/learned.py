"""A concept must be learned before it matters where it is read from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cbm_jax.verdict.evidence import LEAST_IMAGES, Concept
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

LIMIT = 0.7
NOT_LEARNED = Reason("not_learned", "Not learned", 0.7)


def _judge(concept: Concept) -> Iterator[Finding]:
    if not concept.has("concept_auc"):
        text = "Training diverged, so there is nothing to measure."
        yield Finding(UNSETTLED, NOT_JUDGED, text, remedy="Lower --learning_rate.", final=True)
        return
    auc = concept.interval("concept_auc", high_is_bad=False)
    gauge, text = (
        Gauge("AUC", auc, LIMIT, False),
        f"Its AUC is {auc:.2f}, where guessing gives 0.5.",
    )
    remedy = (
        f"Add about {auc.more_needed(LIMIT)} test images of the rarer kind, with it or without."
    )
    if np.isnan(auc.value):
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
