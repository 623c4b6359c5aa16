"""A concept should be told from its absence among images of one class, or it is only the class."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.rule import DISTRUST, NOT_JUDGED, UNSETTLED, Finding, Gauge, Reason, Rule

LIMIT = 0.6
_METRIC = "concept_auc_within_class"
OF_CLASS = Reason("guessed_from_class", "Guessed from the class", 0.85)


def goes_with_class(concept: Concept) -> bool:
    """Whether it hardly varies within any class."""
    return concept.has(_METRIC) and bool(np.isnan(concept.interval(_METRIC, False).value))


def _judge(concept: Concept) -> Iterator[Finding]:
    auc = concept.interval(_METRIC, high_is_bad=False)
    gauge = Gauge("AUC within a class", auc, LIMIT, False)
    text = f"Among images of one class, its AUC is {auc:.2f}."
    if gauge.outcome == DISTRUST:
        yield Finding(DISTRUST, OF_CLASS, text, gauge)
    elif gauge.outcome == UNSETTLED:
        pixels, known = concept.data.has_pixels, not np.isnan(auc.value)
        remedy = (
            f"Add about {auc.more_needed(LIMIT)} test images in which it differs from the rest of "
        )
        remedy += f"its class{', or mark it in about 10' * pixels}."
        text = text if known else "It hardly varies within a class, so the class may stand for it."
        yield Finding(
            UNSETTLED, NOT_JUDGED, text, gauge if known else None, remedy=remedy, wants_marks=pixels
        )


WITHIN_CLASS = Rule("within_class", _judge, (_METRIC,))
