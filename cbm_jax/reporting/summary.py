"""Scorecards, grouped for reading: by dataset, then by mode, with statistics over seeds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cbm_jax.auditing.audit import glossary
from cbm_jax.auditing.intervals import Draws
from cbm_jax.auditing.measures.accuracy import CHOOSING
from cbm_jax.auditing.scores import dotted
from cbm_jax.metrics.checks import defined_means
from cbm_jax.reporting.glossary import terms
from cbm_jax.reporting.grouping import grouped
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.settings.groups import TrainSettings
from cbm_jax.settings.modes import mode_named
from cbm_jax.settings.plan import USUAL
from data_pipelines.dataset import Description


class Spread(NamedTuple):
    """A measure's defined values, one for each seed."""

    values: np.ndarray
    sample_margin: float = np.nan  # What the bootstrap over test images gives, if it was run.

    @property
    def mean(self) -> float:
        return float(self.values.mean()) if len(self.values) else np.nan

    @property
    def std(self) -> float:
        return float(self.values.std(ddof=1)) if len(self.values) > 1 else np.nan

    @property
    def margin(self) -> float:
        """Half the width of the mean's 95 % interval, or NaN if nothing shows how it varies.

        Student's interval over seeds and the bootstrap's over images add as independent errors.
        """
        count = len(self.values)
        of_seeds = special.stdtrit(count - 1, 0.975) * self.std / count**0.5 if count else np.nan
        return float(np.hypot(*np.nan_to_num([of_seeds, self.sample_margin]))) or np.nan


@dataclasses.dataclass(eq=False)
class Group:
    """Models that differ only in their seed."""

    title: str
    cards: list[Scorecard]

    @property
    def mode(self) -> str:
        return self.cards[0].identity["mode"]

    @property
    def learned_concepts(self) -> bool:
        return mode_named(self.mode).learns_concepts

    @property
    def has_regions(self) -> bool:
        return bool(
            self.arrays("removal")
            or self.arrays("pointing_distance")
            or self.arrays("marked.count")
        )

    def spread(self, metric: str, variant: str = "", split: str = "test") -> Spread:
        values = np.array([card.scores.value(metric, variant, split) for card in self.cards])
        draws, margin = self.mean_array(dotted("draws", metric, variant)), np.nan
        if draws is not None and split == "test":
            count = min(map(float, self.arrays(dotted("count", metric, variant))))
            margin = float(Draws(draws, count).margin())
        return Spread(values[~np.isnan(values)], margin)

    def by_concept(self, metric: str, variant: str = "") -> list[Spread]:
        """Empty if the metric was not measured for each concept."""
        values = np.transpose(self.arrays(dotted("by_concept", metric, variant)))
        margins = self.mean_array(dotted("margin", metric, variant))
        return [
            Spread(row[~np.isnan(row)], np.nan if margins is None else margins[j])
            for j, row in enumerate(values)
        ]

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
    def repair(self) -> str:
        return self.cards[0].identity.get("repair", USUAL["repair"])

    @property
    def is_repaired(self) -> bool:
        return self.repair != USUAL["repair"]

    def main_variant(self, metric: str) -> str:
        """For a metric of maps, the first attribution method that was scored."""
        if metric not in glossary() or not glossary()[metric].of_maps:
            return ""
        rows = (row for card in self.cards for row in card.scores.rows)
        return next((row.variant for row in rows if row.metric == metric), "")

    def headline(self, metric: str) -> tuple[Spread, float]:
        """A measure's default variant, and its chance level or NaN."""
        variant = self.main_variant(metric)
        return self.spread(metric, variant), self.chance(metric, variant)

    def chance(self, metric: str, variant: str = "") -> float:
        level = self.mean_array(dotted("chance", metric, variant))
        fixed = glossary()[metric].chance if metric in glossary() else None
        return (np.nan if fixed is None else fixed) if level is None else float(level)

    def validation_rank(self) -> tuple[float, ...]:
        """Orders choices of settings: by seeds that trained, then by validation accuracy alone."""
        spreads = [self.spread(name, split="val") for name in CHOOSING]
        return len(spreads[0].values), *(np.nan_to_num(spread.mean) for spread in spreads)


@dataclasses.dataclass
class Panel:
    """The models of one dataset, scored on one dataset."""

    title: str
    data: Description
    groups: list[Group]  # For each mode and bottleneck, the settings that validated best.
    candidates: list[list[Group]]  # For each of those, all the settings that were tried.

    @property
    def heading(self) -> str:
        """Its title, with the dataset's folder and the encoder."""
        who = self.lead.cards[0].identity
        folder, encoder = who.get("folder", ""), who.get("encoder", "")
        place = f" (in {folder})" * (folder.casefold() not in ("", self.data.name.casefold()))
        return f"{self.title}{place}{f': {encoder}' * bool(encoder)}"

    @property
    def lead(self) -> Group:
        """The group that speaks for the panel: the first that learned concepts."""
        return next((group for group in self.groups if group.learned_concepts), self.groups[0])

    def repairs_of(self, group: Group) -> list[Group]:
        """The same kind of model, without repair and with each that was trained."""

        def kind(group: Group) -> list[Any]:
            who = group.cards[0].identity
            return [who.get(name) for name in ("mode", "bottleneck", "predictor")]

        return [other for other in self.groups if kind(other) == kind(group)]

    @property
    def encoders(self) -> list[Group]:
        """One group for each encoder. Independent and sequential models share theirs."""
        kinds = grouped(
            self.groups, lambda g: (bool(mode_named(g.mode).predictor_inputs) or g.title, g.repair)
        )
        return [groups[0] for groups in kinds.values()]


def _title(identity: dict[str, Any]) -> str:
    """The mode, and whatever else about a model is not the default."""
    plain = not mode_named(identity["mode"]).learns_concepts or not identity["bottleneck"]
    usual = {
        "bottleneck": identity["bottleneck"] if plain else TrainSettings.bottleneck[0],
        **USUAL,
    }
    unusual = (identity[n] for n, value in usual.items() if identity.get(n, value) != value)
    return ", ".join((identity["mode"], *unusual))


class Summary:
    def __init__(self, results: Results) -> None:
        self.swept = list(results.swept)
        self.unusual, self.risks, self.tests = results.unusual, results.risks, results.tests
        self.cards = list(results.cards)
        self.terms = terms(self.cards)
        self.panels: list[Panel] = []
        chosen: dict[tuple[str, str], int] = {}

        def by(*names: str) -> Callable[[Scorecard], Hashable]:
            return lambda card: tuple(card.identity[name] for name in names)

        for (dataset, scored_on), cards in grouped(self.cards, by("dataset", "scored_on")).items():
            candidates, groups = [], []
            for title, same in grouped(cards, lambda card: _title(card.identity)).items():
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

    @property
    def columns(self) -> list[str]:
        """The few metrics that sum a run up, of those that were measured."""
        two = any(len(panel.data.class_names) == 2 for panel in self.panels)
        named = (m for m, term in self.terms.items() if term.column and two >= term.of_two_classes)
        return [m for m in named if any(len(g.headline(m)[0].values) for g in self.groups)]
