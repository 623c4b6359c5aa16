"""Whether each concept can be trusted: scores in, outcomes out. It needs no JAX, HTML or files."""

from cbm_jax.verdict.decision import Verdict, judge
from cbm_jax.verdict.evidence import Concept, Interval
from cbm_jax.verdict.rule import DISTRUST, TRUST, UNSETTLED, Finding, Gauge, Reason, Rule

__all__ = [
    "DISTRUST",
    "TRUST",
    "UNSETTLED",
    "Concept",
    "Finding",
    "Gauge",
    "Interval",
    "Reason",
    "Rule",
    "Verdict",
    "judge",
]
