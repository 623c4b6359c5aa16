"""Evidence that is always at one place by the edge may be a watermark. Only a region can tell."""

from __future__ import annotations

from collections.abc import Iterator

from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.rule import NOT_JUDGED, UNSETTLED, Finding, Gauge, Rule

LIMIT = 0.35


def _judge(concept: Concept) -> Iterator[Finding]:
    fixed = concept.interval("evidence_fixed", high_is_bad=True)
    if fixed.value > LIMIT:
        text = f"{fixed:.0%} of its evidence is always at one place by the edge, like a watermark."
        gauge, remedy = (
            Gauge("Evidence at one place", fixed, LIMIT, True),
            "Mark it in about 10 images.",
        )
        yield Finding(UNSETTLED, NOT_JUDGED, text, gauge, remedy=remedy, wants_marks=True)


FIXED_PLACE = Rule("fixed_place", _judge, ("evidence_fixed",))
