"""Scorecards, grouped for reading: by dataset, then by mode, with statistics over seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import special

from cbm_jax.metrics.checks import defined_means
from cbm_jax.runs.results import Results, Scorecard
from data_pipelines.dataset import Description

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Spread(NamedTuple):
    """A measure's defined values, one for each seed."""

    values: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self.values) else np.nan

    @property
    def deviation(self) -> float:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def margin(self) -> float:
        """Half the width of Student's 95 % interval for the mean."""
        count = len(self.values)
        return (
            special.stdtrit(count - 1, 0.975) * self.deviation / count**0.5 if count > 1 else np.nan
        )


@dataclasses.dataclass
class Group:
    """Models that differ only in their seed."""

    title: str
    cards: list[Scorecard]

    @property
    def mode(self) -> str:
        return self.cards[0].identity["mode"]

    def spread(self, metric: str, variant: str = "", split: str = "test") -> Spread:
        values = np.array([card.scores.value(metric, variant, split) for card in self.cards])
        return Spread(values[~np.isnan(values)])

    def arrays(self, name: str) -> list[np.ndarray]:
        return [card.scores.arrays[name] for card in self.cards if name in card.scores.arrays]

    def mean_array(self, name: str) -> np.ndarray | None:
        arrays = self.arrays(name)
        return defined_means(np.array(arrays, float), 0) if arrays else None

    def first_with(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays under `prefix`, from the first seed that has any."""
        for card in self.cards:
            arrays = card.scores.arrays
            if found := {
                k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)
            }:
                return found
        return {}

    @property
    def share_variant(self) -> str:
        """The variant of the first attribution method that was scored."""
        rows = (row for card in self.cards for row in card.scores.rows)
        return next((row.variant for row in rows if row.metric == "relevance_share_positive"), "")

    def headline(self, metric: str) -> tuple[Spread, float]:
        """A measure's default variant, and its chance level or NaN."""
        variant = self.share_variant if metric.startswith(("relevance_share", "pointing")) else ""
        return self.spread(metric, variant), self.chance(metric, variant)

    def chance(self, metric: str, variant: str = "") -> float:
        level = self.mean_array(".".join(filter(None, ("chance", metric, variant))))
        return np.nan if level is None else float(level)

    def validation_rank(self) -> tuple[float, ...]:
        """Orders choices of settings: by seeds that trained, then by validation accuracy alone."""
        spreads = [
            self.spread(name, split="val") for name in ("task_accuracy", "concept_exact_match")
        ]
        return len(spreads[0].values), *(np.nan_to_num(spread.mean) for spread in spreads)


@dataclasses.dataclass
class Panel:
    """The models of one dataset, scored on one dataset."""

    title: str
    data: Description
    groups: list[Group]  # For each mode and bottleneck, the settings that validated best.
    candidates: list[list[Group]]  # For each of those, all the settings that were tried.

    @property
    def lead(self) -> Group:
        """The group that speaks for the panel: the first that learned concepts."""
        return next((group for group in self.groups if group.mode != "standard"), self.groups[0])

    @property
    def encoders(self) -> list[Group]:
        """One group for each encoder. Independent and sequential models share theirs."""
        shared = ("independent", "sequential")
        kinds = grouped(self.groups, lambda g: g.mode in shared or g.title)
        return [groups[0] for groups in kinds.values()]


class Summary:
    def __init__(self, results: Results) -> None:
        self.swept = list(results.swept)
        self.cards = list(results.cards)
        self.panels: list[Panel] = []
        chosen: dict[tuple[str, str], int] = {}

        def by(*names: str) -> Callable[[Scorecard], Hashable]:
            return lambda card: tuple(card.identity[name] for name in names)

        for (dataset, scored_on), cards in grouped(self.cards, by("dataset", "scored_on")).items():
            candidates, groups = [], []
            for (mode, bottleneck), same in grouped(cards, by("mode", "bottleneck")).items():
                plain = bottleneck in ("sigmoid", "") or mode == "standard"
                title = mode if plain else f"{mode}, {bottleneck}"
                tried = [Group(title, seeds) for seeds in grouped(same, by(*self.swept)).values()]
                # A model's own data comes first, and its choice stands for any other.
                ranks = [group.validation_rank() for group in tried]
                groups.append(tried[chosen.setdefault((dataset, title), ranks.index(max(ranks)))])
                candidates.append(tried)
            title = dataset if dataset == scored_on else f"{dataset}, scored on {scored_on}"
            self.panels.append(
                Panel(title, results.datasets[dataset, scored_on], groups, candidates)
            )

    @property
    def groups(self) -> list[Group]:
        return [group for panel in self.panels for group in panel.groups]
