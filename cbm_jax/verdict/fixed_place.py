"""Evidence by the edge may be a watermark, a ruler or the background. Only a region can tell."""

from __future__ import annotations

from collections.abc import Iterator

from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.rule import NOT_JUDGED, UNSETTLED, Finding, Gauge, Rule

_SIGNS = (
    ("evidence_fixed", "at one place", 0.35, "always at one place by the edge, like a watermark"),
    ("evidence_at_edge", "by the edge", 7 / 16, "by the edge, more than a flat map has there"),
)


def _judge(concept: Concept) -> Iterator[Finding]:
    for metric, title, limit, where in _SIGNS:
        if (share := concept.interval(metric, high_is_bad=True)).value > limit:
            text, remedy = f"{share:.0%} of its evidence is {where}.", "Mark it in about 10 images."
            gauge = Gauge(f"Evidence {title}", share, limit, True)
            yield Finding(UNSETTLED, NOT_JUDGED, text, gauge, remedy=remedy, wants_marks=True)
            return


FIXED_PLACE = Rule("fixed_place", _judge, ("evidence_fixed",))
