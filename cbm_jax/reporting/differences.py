"""Runs side by side: each kind of model against its like in the first run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.measure import Term
from cbm_jax.config.plan import USUAL
from cbm_jax.reporting.summary import Group, Panel, Spread, Summary, is_share
from cbm_jax.runs.details import ConceptPredictions, Overlaps, TaskPredictions
from cbm_jax.statistics import Draws, mean_interval


class Difference(NamedTuple):
    mean: float
    margin: float  # Half the width of its 95 % interval, or NaN.

    @property
    def is_clear(self) -> bool:
        return abs(self.mean) > self.margin


@dataclasses.dataclass(frozen=True, eq=False)
class Models:
    """One kind of model of one run, scored on one dataset."""

    run: str
    panel: Panel
    group: Group
    test_inputs: str | None  # A digest, if the run recorded one.

    @property
    def title(self) -> str:
        return f"{self.run}: {self.panel.title}, {self.group.title}"

    def part(self, name: str) -> str | None:
        return self.group.cards[0].identity.get(name, USUAL.get(name))

    def has_labels_of(self, other: Models) -> bool:
        """Whether both test sets have the same truth in the same order, and so the same draws."""
        own, theirs = (models.truth for models in (self, other))
        return all(
            np.array_equal(own[n], theirs[n], equal_nan=True) for n in own.keys() & theirs.keys()
        )

    @property
    def truth(self) -> dict[str, np.ndarray | float]:
        found: dict[str, np.ndarray | float] = {}
        for group in self.panel.groups:
            if concepts := group.first(ConceptPredictions):
                found["concepts"] = concepts.true_concepts
            if task := group.first(TaskPredictions):
                found["labels"] = task.labels
            if draws := group.draws("concept_exact_match") or group.draws("concept_rmse"):
                found["groups"] = draws.size
        return found

    def by_seed(self, metric: str) -> dict[int, float]:
        variant = self.group.main_variant(metric)
        values = {c.identity["seed"]: c.scores.value(metric, variant) for c in self.group.cards}
        return {seed: value for seed, value in values.items() if not np.isnan(value)}


@dataclasses.dataclass(frozen=True)
class Pair:
    models: Models
    baseline: Models

    @property
    def is_paired(self) -> bool:
        return self.models.has_labels_of(self.baseline)

    def difference(self, metric: str) -> Difference:
        """Errors over seeds and over test images add as independent ones, as for a single mean.

        Seeds are paired if both sides have the same, and images if both have the same test set.
        """
        sides = self.models, self.baseline
        own, theirs = (side.by_seed(metric) for side in sides)
        spreads = [side.group.headline(metric)[0] for side in sides]
        if not (own and theirs):
            return Difference(np.nan, np.nan)
        if own.keys() == theirs.keys():
            seeds = [Spread(np.array([own[seed] - theirs[seed] for seed in own])).margin]
        elif np.isnan([spread.margin for spread in spreads]).any():  # One side's error is unknown.
            return Difference(spreads[0].mean - spreads[1].mean, np.nan)
        else:
            seeds = [Spread(spread.values).margin for spread in spreads]

        images = [spread.sample_margin for spread in spreads]
        a, b = (side.group.draws(metric, side.group.main_variant(metric)) for side in sides)
        if self.is_paired and a and b:
            paired = Draws(a.values - b.values, count := min(float(a.size), float(b.size)))
            # Where no image differed, the share that do may still be up to three in that many.
            images = [
                np.fmax(
                    mean_interval(0, paired.error, count)[1], min(3 / count, 1) * is_share(metric)
                )
            ]
        margin = float(np.linalg.norm(np.nan_to_num([*seeds, *images]))) or np.nan
        return Difference(spreads[0].mean - spreads[1].mean, margin)

    def cautions(self) -> list[str]:
        a, b = self.models, self.baseline
        both = f"{a.run} ({a.panel.title}) and {b.run} ({b.panel.title})"
        said = []
        if not self.is_paired:
            said.append(
                f"The test sets of {both} differ. A difference may come from the data and not "
                "the model, and its interval is not paired."
            )
        elif a.test_inputs and b.test_inputs and a.test_inputs != b.test_inputs:
            said.append(
                f"The test sets of {both} have the same labels and different inputs, as images "
                "of another size would."
            )
        if len({side.group.main_variant("relevance_share_positive") for side in (a, b)}) > 1 or (
            len(
                {
                    str(own.evidence_method)
                    for side in (a, b)
                    for own in side.group.details(Overlaps)
                }
            )
            > 1
        ):
            said.append(
                f"The maps of {both} come from different methods, which moves their scores."
            )
        return said


class Comparison:
    def __init__(self, runs: Mapping[str, Summary]) -> None:
        first, *others = (
            [
                Models(name, panel, group, summary.tests.get(panel.data.name))
                for panel in summary.panels
                for group in panel.groups
            ]
            for name, summary in runs.items()
        )
        self.runs = list(runs)
        self.pairs = [Pair(models, _likest(models, first)) for run in others for models in run]
        terms = {metric: term for run in runs.values() for metric, term in run.terms.items()}
        self.terms: dict[str, Term] = {
            metric: term
            for metric, term in terms.items()
            if term.headline and any(not np.isnan(p.difference(metric).mean) for p in self.pairs)
        }

    @property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(words for pair in self.pairs for words in pair.cautions()))


def _likest(models: Models, candidates: list[Models]) -> Models:
    """The same test set matters most, then the same training data, and then the same kind."""
    return max(
        candidates,
        key=lambda other: (
            other.has_labels_of(models),
            other.panel.title == models.panel.title,
            other.group.mode == models.group.mode,
            *(other.part(name) == models.part(name) for name in ("bottleneck", *USUAL)),
        ),
    )
