"""Where a model cannot be run on edited images, its maps are the only check on its regions."""

from __future__ import annotations

from collections.abc import Iterator

from cbm_jax.runs.details import Falls
from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.own_region import WRONG_PIXELS
from cbm_jax.verdict.rule import DISTRUST, Finding, Gauge, Rule

_METRIC = "relevance_share_positive"


def _judge(concept: Concept) -> Iterator[Finding]:
    share, chance = concept.interval(_METRIC, high_is_bad=False), concept.mean(_METRIC, "chance")
    gauge = Gauge("Evidence on its region", share, chance, False)
    if gauge.outcome == DISTRUST and not concept.has(Falls):
        text = f"{share:.0%} of its evidence is on its region, where chance is {chance:.0%}."
        yield Finding(DISTRUST, WRONG_PIXELS, text, gauge)


MAPPED = Rule("mapped", _judge, (_METRIC,))
