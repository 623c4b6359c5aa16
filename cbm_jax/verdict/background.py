"""Where the whole object is marked, a concept's evidence should favour it over the background."""

from __future__ import annotations

from collections.abc import Iterator

from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.rule import DISTRUST, NOT_JUDGED, UNSETTLED, Finding, Gauge, Reason, Rule

_SHARE_OF_FLAT = 0.5  # The limit, as a share of what a flat map would put there.
_METRIC = "evidence_on_background"
ON_BACKGROUND = Reason("background", "Read partly from the background", 0.87)


def _judge(concept: Concept) -> Iterator[Finding]:
    outside, area = concept.interval(_METRIC, high_is_bad=True), concept.mean(_METRIC, "chance")
    gauge = Gauge("Evidence on the background", outside, _SHARE_OF_FLAT * area, True)
    text = f"{outside:.0%} of its evidence is on the background, which is {area:.0%} of the image."
    if gauge.outcome == DISTRUST:
        yield Finding(DISTRUST, ON_BACKGROUND, text, gauge)
    elif outside.value > gauge.limit:
        remedy = f"Mark the whole object in about {outside.more_needed(gauge.limit)} more images."
        yield Finding(UNSETTLED, NOT_JUDGED, text, gauge, remedy=remedy)


BACKGROUND = Rule("background", _judge, (_METRIC,))
