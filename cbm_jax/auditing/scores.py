"""What measuring one model yields."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cbm_jax.auditing.intervals import Draws
from cbm_jax.metrics.bootstrap import Estimate
from cbm_jax.metrics.checks import Mean, defined_mean, defined_means


class Row(NamedTuple):
    split: str
    metric: str
    variant: str
    value: float
    n_undefined: int


@dataclasses.dataclass
class Scores:
    """Rows for `results.csv`, arrays for the report, and why any measure was skipped."""

    rows: list[Row] = dataclasses.field(default_factory=list)
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, metric: str, mean: Mean | float, variant: str = "", split: str = "test") -> None:
        value, n_undefined = mean if isinstance(mean, tuple) else defined_mean([mean])
        self.rows.append(Row(split, metric, variant, round(float(value), 6), int(n_undefined)))

    def add_by_concept(self, metric: str, values: np.ndarray, variant: str = "") -> None:
        """Adds the mean over concepts, and keeps each concept's value."""
        self.add(metric, defined_mean(values), variant)
        self.arrays[dotted("by_concept", metric, variant)] = values

    def add_draws(self, metric: str, draws: Draws, variant: str = "") -> None:
        """Keeps a test score's bootstrap draws, for its interval."""
        self.arrays[dotted("draws", metric, variant)] = draws.values.astype(np.float32)
        self.arrays[dotted("count", metric, variant)] = np.array(draws.size)

    def add_concept_draws(
        self, metric: str, draws: Draws, variant: str = "", columns: Any = slice(None)
    ) -> None:
        """From `(draws, concepts)`, or with `columns` from attributes: margins, and their mean."""
        margins = draws.margin()
        self.arrays[dotted("margin", metric, variant)] = margins[columns]
        sizes = np.broadcast_to(draws.size, margins.shape)
        self.arrays[dotted("size", metric, variant)] = sizes[columns]
        total = draws.total if np.ndim(draws.size) else draws.size
        self.add_draws(metric, Draws(defined_means(draws.values, 1), total), variant)

    def add_estimate(self, metric: str, found: Estimate, total: int, variant: str = "") -> None:
        """`total` is the most independent samples that can stand behind the mean."""
        self.add_by_concept(metric, found.value, variant)
        draws = Draws(found.draws, found.count, min(total, found.count.sum()))
        self.add_concept_draws(metric, draws, variant)
        wider_side = np.maximum(found.high - found.value, found.value - found.low)
        self.arrays[dotted("margin", metric, variant)] = wider_side
        self.widen(metric, total, variant)

    def widen(self, metric: str, samples: Any, variant: str = "") -> None:
        """Gives each concept at least the margin that so few independent samples must have."""
        name = dotted("margin", metric, variant)
        self.arrays[name] = np.maximum(self.arrays[name], 3 / np.maximum(samples, 3))

    @classmethod
    def joined(cls, parts: Iterable[Scores]) -> Scores:
        whole = cls()
        for part in parts:
            whole.update(part)
        return whole

    def update(self, other: Scores) -> None:
        self.rows += other.rows
        self.arrays |= other.arrays
        self.skipped |= other.skipped

    def value(self, metric: str, variant: str = "", split: str = "test") -> float:
        """NaN if it was not measured."""
        return next((r.value for r in self.rows if r[:3] == (split, metric, variant)), np.nan)


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
