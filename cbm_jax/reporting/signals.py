"""A group's per-concept scores, pooled over the values of each attribute."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.scores import dotted
from cbm_jax.metrics.checks import defined_means, ratio
from cbm_jax.reporting.summary import Group, Spread
from data_pipelines.dataset import Description


class Signal(NamedTuple):
    """A mean over seeds, its 95 % interval, and the images behind it. Undefined, it is all NaN."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    size: float = np.nan

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclasses.dataclass(frozen=True)
class Attribute:
    """One yes/no concept, or all the values of a categorical one, in one kind of model."""

    data: Description
    group: Group
    columns: tuple[int, ...]

    def signal(
        self, metric: str, variant: str | None = None, least: int = 0, but_lowest: bool = False
    ) -> Signal:
        """Values count by their images. With fewer than `least` images in all, it is undefined.

        With `but_lowest`, each seed leaves out the value of the attribute that it scores lowest.
        """
        name = dotted(metric, self.group.main_variant(metric) if variant is None else variant)
        if not self.group.arrays(f"by_concept.{name}"):
            return Signal()
        values, margins, sizes = (
            self._stack(f"{k}.{name}") for k in ("by_concept", "margin", "size")
        )
        if but_lowest:
            lowest = np.arange(len(values)), np.nan_to_num(values, nan=np.inf).argmin(1)
            values[lowest], sizes[lowest] = np.nan, 0
        size = float(defined_means(sizes.sum(1), 0))
        defined = ~np.isnan(values).all(1)  # Not so for a seed that diverged, or never finds it.
        if size < least or not defined.any():
            return Signal(size=size)
        values, margins, sizes = values[defined], margins[defined], sizes[defined]
        weights = np.where(np.isnan(values), 0, np.nan_to_num(sizes, nan=1))
        shares = ratio(weights, weights.sum(1, keepdims=True))
        means = (shares * np.nan_to_num(values)).sum(1)
        # The values of an attribute that share one number also share its error.
        order = 1 if (values == values[:, :1]).all() else 2
        of_images = np.linalg.norm(np.where(weights > 0, shares * margins, 0), order, axis=1)
        spread = Spread(means[~np.isnan(means)], float(defined_means(of_images, 0)))
        low, high = np.clip(spread.mean + np.array([-1, 1]) * spread.margin, 0, 1)
        return Signal(spread.mean, low, high, size)

    def mean(self, name: str) -> float:
        """Of any array that has a number for each concept."""
        return float(defined_means(self._stack(name).ravel(), 0))

    def partner(self, kind: str) -> str:
        """The attribute that most of its values, over most seeds, name as their partner."""
        named = self._stack(f"partner.{kind}")
        sizes = np.nan_to_num(self._stack(f"size.{kind}"), nan=1)[named >= 0]
        if not len(sizes):
            return ""
        names, schema = self.data.concept_names, self.data.schema
        votes = np.bincount(schema.attribute_of(len(names))[named[named >= 0].astype(int)], sizes)
        return schema.attribute_names(names)[votes.argmax()]

    def values(self) -> list[Attribute]:
        return [dataclasses.replace(self, columns=(column,)) for column in self.columns]

    def _stack(self, name: str) -> np.ndarray:
        """`(seeds, columns)`, with NaN for what a seed lacks."""
        missing = np.full(len(self.data.concept_names), np.nan)
        rows = [card.scores.arrays.get(name, missing) for card in self.group.cards]
        return np.array([row[list(self.columns)] for row in rows], float)
