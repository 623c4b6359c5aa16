"""What a rule of the verdict is, and what it may say."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cbm_jax.runs.scores import Detail
from cbm_jax.verdict.evidence import Concept, Interval

DISTRUST, UNSETTLED, TRUST = OUTCOMES = ("distrust", "unsettled", "trust")


class Reason(NamedTuple):
    """Attributes:
    name: Its value of `verdict` in `verdicts.csv`.
    words: What a report calls it. `{}` stands for the partner.
    weight: Of several reasons for one outcome, the weightiest is the verdict.
    """

    name: str
    words: str
    weight: float = 0.5


NOT_JUDGED = Reason("not_judged", "Not settled")
NO_FAULT = Reason("no_sharing_found", "No fault found")


class Gauge(NamedTuple):
    """An interval and the limit that it is held to, for a report to draw."""

    title: str
    interval: Interval
    limit: float
    high_is_bad: bool

    @property
    def outcome(self) -> str:
        """Only a whole interval settles anything."""
        above, below = self.interval.low > self.limit, self.interval.high < self.limit
        if not (above or below):
            return UNSETTLED
        return DISTRUST if above == self.high_is_bad else TRUST


class Finding(NamedTuple):
    """Attributes:
    outcome: `TRUST`, `DISTRUST` or `UNSETTLED`.
    reason: Why, in a few words.
    text: The evidence, as a sentence.
    gauge: The figure behind it.
    partner: The attribute that the concept leans on, or may.
    remedy: What would settle it.
    wants_marks: Whether regions would.
    excuses: The names of rules whose findings this one answers.
    final: Whether nothing more can be said after it.
    """

    outcome: str
    reason: Reason
    text: str
    gauge: Gauge | None = None
    partner: str = ""
    remedy: str = ""
    wants_marks: bool = False
    excuses: tuple[str, ...] = ()
    final: bool = False


@dataclasses.dataclass(frozen=True)
class Rule:
    """Attributes:
    name: What other rules call it.
    judge: From a concept to any findings. It is called only if the needs are met.
    needs: The metrics, and the kinds of `Detail`, that it reads.
    measure: If given, no concept is trusted without this rule, and this measure supplies its needs.
    """

    name: str
    judge: Callable[[Concept], Iterable[Finding]]
    needs: tuple[str | type[Detail], ...] = ()
    measure: str = ""
