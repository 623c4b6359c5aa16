"""Scorecards, grouped for reading: by dataset, then by mode, with statistics over seeds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from cbm_jax.auditing.audit import glossary
from cbm_jax.auditing.measures.accuracy import CHOOSING
from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.modes import mode_named
from cbm_jax.config.plan import USUAL
from cbm_jax.reporting.glossary import terms
from cbm_jax.runs.details import ConceptPredictions
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.runs.scores import D, Score
from cbm_jax.statistics import Draws, defined_means, margin
from cbm_jax.verdict import DISTRUST, Rule, Verdict, judge
from cbm_jax.verdict.rule import OUTCOMES
from data_pipelines.description import Description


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


def is_share(metric: str) -> bool:
    return metric not in glossary() or glossary()[metric].is_share


def mean_over(seeds: ArrayLike) -> np.ndarray:
    return defined_means(np.array(seeds, float), 0)


@dataclasses.dataclass(eq=False)
class Group:
    """Models that differ only in their seed."""

    title: str
    cards: list[Scorecard]
    data: Description
    rules: Sequence[Rule] = ()

    @property
    def mode(self) -> str:
        return self.cards[0].identity["mode"]

    @property
    def learned_concepts(self) -> bool:
        return mode_named(self.mode).learns_concepts

    @functools.cached_property
    def verdicts(self) -> list[Verdict]:
        """The gravest first, and within an outcome those that the label rests on most."""
        seeds = [card.scores for card in self.cards]
        found = judge(self.data, seeds, self.rules) if self.learned_concepts else []
        return sorted(found, key=lambda v: (OUTCOMES.index(v.outcome), -np.nan_to_num(v.weight)))

    @property
    def is_sound(self) -> bool:
        return not self.having(DISTRUST)

    def having(self, outcome: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.outcome == outcome]

    def scores(self, metric: str, variant: str = "", split: str = "test") -> list[Score]:
        return [card.scores.score(metric, variant, split) for card in self.cards]

    def draws(self, metric: str, variant: str = "") -> Draws | None:
        """Of the mean over seeds. Every model on one test split has the same resamplings."""
        if not (each := [score.draws for score in self.scores(metric, variant) if score.draws]):
            return None
        return Draws(mean_over([own.values for own in each]), min(float(own.size) for own in each))

    def spread(self, metric: str, variant: str = "", split: str = "test") -> Spread:
        values = np.array([score.value for score in self.scores(metric, variant, split)])
        found, draws = Spread(values[~np.isnan(values)]), self.draws(metric, variant)
        if draws is None or split != "test":
            return found
        return found._replace(
            sample_margin=float(margin(found.mean, draws.error, draws.size, is_share(metric)))
        )

    def by_concept(self, metric: str, variant: str = "") -> list[Spread]:
        """Empty if the metric was not measured for each concept."""
        if not (each := [s.concepts for s in self.scores(metric, variant) if s.concepts]):
            return []
        values = np.array([own.value for own in each])
        sure = [
            (own.error, own.size) for own in each if own.error is not None and own.size is not None
        ]
        error, size = mean_over(sure) if sure else (np.nan, np.nan)
        margins = (
            margin(mean_over(values), error, size, is_share(metric)) if sure else np.nan * values[0]
        )
        return [Spread(row[~np.isnan(row)], m) for row, m in zip(values.T, margins, strict=True)]

    def details(self, kind: type[D]) -> list[D]:
        """Of each seed that has one."""
        return [found for card in self.cards if (found := card.scores.detail(kind))]

    def first(self, kind: type[D]) -> D | None:
        return next(iter(self.details(kind)), None)

    def mean(self, kind: type[D], part: Callable[[D], np.ndarray]) -> np.ndarray | None:
        return mean_over(list(map(part, found))) if (found := self.details(kind)) else None

    @property
    def prevalence(self) -> np.ndarray | None:
        numbers = self.data.schema.numbers(len(self.data.concept_names))
        return self.mean(
            ConceptPredictions,
            lambda own: np.where(numbers, np.nan, defined_means(own.true_concepts, 0)),
        )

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
        keys = (key for card in self.cards for key in card.scores.metrics)
        return next((key.variant for key in keys if key.metric == metric), "")

    def headline(self, metric: str) -> tuple[Spread, float]:
        """A measure's default variant, and its chance level or NaN."""
        variant = self.main_variant(metric)
        return self.spread(metric, variant), self.chance(metric, variant)

    def chance(self, metric: str, variant: str = "") -> float:
        level = float(mean_over([score.chance for score in self.scores(metric, variant)]))
        fixed = glossary()[metric].chance if metric in glossary() else None
        return level if fixed is None else fixed

    def validation_rank(self) -> tuple[float, ...]:
        """Orders choices of settings: by seeds that trained, then by validation accuracy alone."""
        spreads = [self.spread(name, split="val") for name in CHOOSING]
        return max(len(spread.values) for spread in spreads), *(
            np.nan_to_num(spread.mean) for spread in spreads
        )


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

        def kind(group: Group) -> list[str | None]:
            who = group.cards[0].identity
            return [who.get(name) for name in ("mode", "bottleneck", "predictor")]

        return [other for other in self.groups if kind(other) == kind(group)]

    @property
    def encoders(self) -> list[Group]:
        """One group for each encoder. Independent and sequential models share theirs."""
        kinds = [
            (bool(mode_named(g.mode).predictor_inputs) or g.title, g.repair) for g in self.groups
        ]
        return [self.groups[kinds.index(kind)] for kind in dict.fromkeys(kinds)]


def _title(card: Scorecard) -> str:
    """The mode, and whatever else about a model is not the default."""
    identity = card.identity
    plain = not mode_named(identity["mode"]).learns_concepts or not identity["bottleneck"]
    usual = {
        "bottleneck": identity["bottleneck"] if plain else TrainSettings.bottleneck[0],
        **USUAL,
    }
    unusual = (identity[n] for n, value in usual.items() if identity.get(n, value) != value)
    return ", ".join((identity["mode"], *unusual))


class Summary:
    def __init__(self, results: Results, rules: Sequence[Rule] = ()) -> None:
        self.swept = list(results.swept)
        self.unusual, self.risks, self.tests = results.unusual, results.risks, results.tests
        self.cards = list(results.cards)
        self.terms = terms(self.cards)
        self.panels: list[Panel] = []
        chosen: dict[tuple[str, str], int] = {}
        table = pd.DataFrame([card.identity for card in self.cards])
        table = table.assign(title=list(map(_title, self.cards)))
        for (dataset, scored_on), panel in table.groupby(["dataset", "scored_on"], sort=False):
            candidates, groups, data = [], [], results.datasets[dataset, scored_on]
            for title, same in panel.groupby("title", sort=False):
                settings = same.groupby(["title", *self.swept], sort=False, dropna=False)
                tried = [
                    Group(title, [self.cards[i] for i in own.index], data, rules)
                    for _, own in settings
                ]
                # A model's own data comes first, and its choice stands for any other.
                ranks = [group.validation_rank() for group in tried]
                groups.append(tried[chosen.setdefault((dataset, title), ranks.index(max(ranks)))])
                candidates.append(tried)
            title = dataset if dataset == scored_on else f"{dataset}, scored on {scored_on}"
            self.panels.append(Panel(title, data, groups, candidates))

    @property
    def groups(self) -> list[Group]:
        return [group for panel in self.panels for group in panel.groups]

    @property
    def choosing(self) -> list[str]:
        """The metrics by which this run's settings are chosen."""
        return [
            m for m in CHOOSING if any(len(g.spread(m, split="val").values) for g in self.groups)
        ]

    @property
    def columns(self) -> list[str]:
        """The few metrics that sum a run up, of those that were measured."""
        two = any(
            len(panel.data.class_names) == 2 and panel.data.has_classes for panel in self.panels
        )
        named = (m for m, term in self.terms.items() if term.column and two >= term.of_two_classes)
        return [m for m in named if any(len(g.headline(m)[0].values) for g in self.groups)]
