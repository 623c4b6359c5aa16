"""What a rule reads: one attribute's scores over the seeds of one kind of model, as intervals."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.runs.details import Falls
from cbm_jax.runs.scores import ByConcept, D, Detail, Scores
from cbm_jax.statistics import Tails, defined_means, mean_interval, ratio, share_interval
from data_pipelines.description import Description

RISK = 0.05  # That any concept of a model is wrongly doubted by a rule, or wrongly cleared by it.
LEAST_IMAGES = 5
Statistic = np.ndarray | Sequence[ArrayLike]  # A value, its standard error and its sample size.


class Interval(NamedTuple):
    """Numbers, or arrays of them. What was not measured is NaN, on neither side of a limit."""

    value: Any = np.nan
    low: Any = np.nan
    high: Any = np.nan
    size: Any = 0

    @classmethod
    def of_mean(cls, statistic: Statistic, tails: Tails) -> Interval:
        value, error, size = statistic
        low, high = mean_interval(value, error, size, tails)
        return cls(value, low, high, size)

    @classmethod
    def of_share(cls, statistic: Statistic, tails: Tails) -> Interval:
        """For one between 0 and 1."""
        value, error, size = statistic
        low, high = share_interval(value, error, size, tails)
        return cls(value, low, high, size)

    @classmethod
    def of_correlation(cls, statistic: Statistic, tails: Tails) -> Interval:
        """On Fisher's scale, and never surer than for normal samples."""
        value, error, size = np.broadcast_arrays(*statistic)
        value = value.clip(-0.999, 0.999)
        error = np.maximum(error / (1 - value**2), 1 / np.sqrt(np.maximum(size - 2, 1)))
        found = cls.of_mean((np.arctanh(value), error, size), tails)
        return cls(value, np.tanh(found.low), np.tanh(found.high), size)

    @classmethod
    def over_seeds(cls, seeds: Sequence[Interval], high_is_bad: bool) -> Interval:
        """Their mean. On the side of a fault it reaches the worst seed, so that none can hide."""
        value, low, high, size = (np.array(part, float) for part in zip(*seeds, strict=True))
        enough = (size >= LEAST_IMAGES) & ~np.isnan(value)
        value, low, high = (np.where(enough, part, np.nan) for part in (value, low, high))
        low = defined_means(low, 0) if high_is_bad else np.fmin.reduce(low)
        high = np.fmax.reduce(high) if high_is_bad else defined_means(high, 0)
        return cls(defined_means(value, 0), low, high, np.nan_to_num(size).max(0))

    def at(self, index: tuple[int, ...]) -> Interval:
        return Interval(*(float(np.asarray(part)[index]) for part in self))

    def more_needed(self, limit: float) -> int:
        """Roughly how many more images would bring the whole interval to one side of `limit`."""
        if np.isnan(self.value):
            return max(1, int(2 * LEAST_IMAGES - self.size))
        reach = self.high - self.value if self.value < limit else self.value - self.low
        times = min((reach / max(abs(limit - self.value), 1e-6)) ** 2, 10)
        return max(LEAST_IMAGES, int(float(f"{self.size * (times - 1):.2g}")))

    def __format__(self, spec: str) -> str:
        spec = f"+z{spec[1:]}" if spec.startswith("+") else f"z{spec}"  # No minus before a zero.
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclasses.dataclass(frozen=True, eq=False)
class Concept:
    """One yes-or-no or continuous concept, or all the values of a categorical attribute.

    Attributes:
      data: The dataset that it was scored on.
      seeds: The scores of each seed.
      place: Its number among the attributes.
      columns: Its columns among the concepts.
      names: Of all the attributes.
    """

    data: Description
    seeds: Sequence[Scores]
    place: int
    columns: tuple[int, ...]
    names: Sequence[str]

    @property
    def name(self) -> str:
        return self.names[self.place]

    @property
    def is_number(self) -> bool:
        return self.columns[0] in (scale.column for scale in self.data.scales)

    def has(self, need: str | type[Detail]) -> bool:
        return bool(self._by_concept(need) if isinstance(need, str) else self.details(need))

    def details(self, kind: type[D]) -> list[D]:
        return [found for seed in self.seeds if (found := seed.detail(kind))]

    def tails(self, high_is_bad: bool, tries: np.ndarray | int = 1) -> Tails:
        """They allow for all the concepts, and on the side that finds a fault for all the tries."""
        clearing = RISK / len(self.names)
        return (clearing / tries, clearing) if high_is_bad else (clearing, clearing / tries)

    def interval(
        self,
        metric: str,
        high_is_bad: bool,
        of: Callable[[Statistic, Tails], Interval] = Interval.of_share,
    ) -> Interval:
        """By default, of a metric from 0 to 1. An attribute's values count by their images."""
        seeds = []
        for found in self._by_concept(metric):
            value, error, size = (
                np.full(len(self.columns), np.nan) if part is None else part[list(self.columns)]
                for part in found[:3]
            )
            size = np.where(np.isnan(value), 0, np.nan_to_num(size))
            shares = ratio(size, size.sum())
            pooled = shares @ np.nan_to_num(value), np.linalg.norm(shares * np.nan_to_num(error))
            seeds.append(of((*pooled, size.sum()), self.tails(high_is_bad)))
        return Interval.over_seeds(seeds, high_is_bad).at(()) if seeds else Interval()

    def mean(self, metric: str, part: str = "value") -> float:
        """Over its values and the seeds. `part` may be any field of `ByConcept`."""
        parts = (getattr(found, part) for found in self._by_concept(metric))
        values = [own[list(self.columns)] for own in parts if own is not None]
        return float(defined_means(np.ravel(values), 0))

    def auditing_for(self, fall: Interval, limit: float) -> str:
        """A sentence to follow a call for marks, if the audit as it was would not use them all."""
        wanted = fall.size + fall.more_needed(limit)
        if all(falls.most is None or wanted <= falls.most for falls in self.details(Falls)):
            return ""
        samples = 100 * math.ceil(wanted * max(1, len(self.names) / Falls.IMAGES_A_SAMPLE) / 100)
        return f" To use that many marks, audit or repair with --audit_samples={samples}."

    def _by_concept(self, metric: str) -> list[ByConcept]:
        return [found for seed in self.seeds if (found := seed.score(metric).concepts)]
