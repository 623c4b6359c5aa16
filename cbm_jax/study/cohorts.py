"""The sets of participants that the analysis describes and compares."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from cbm_jax.study.definition import INTERFACES, Study


class Cohort(NamedTuple):
    name: str
    codes: frozenset[str]

    def of(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["participant"].isin(self.codes)]


class Cohorts:
    def __init__(self, study: Study, participants: pd.DataFrame) -> None:
        self._study, self._people = study, participants
        self._groups = [study.group(group["name"]) for group in study.groups]
        self.groups = [self._pool(group.name, [group.name]) for group in self._groups]
        self.everyone = self._pool("all groups", [group.name for group in self._groups])
        self.models = self._pools("model", study.models)
        self.interfaces = self._pools("interface", INTERFACES)
        able = [group.name for group in self._groups if group.can_intervene]
        self.able = self._pool("all who could intervene", able)
        self.able_groups = [cohort for cohort in self.groups if cohort.name in able]
        self.every_able = [*self.able_groups, *[self.able] * (len(able) > 1)]
        # Each group, and then each set of groups that is more than one.
        self.every = [
            *self.groups,
            *self.models,
            *self.interfaces,
            *[self.everyone] * (len(self.groups) > 1),
        ]

    def _pool(self, name: str, groups: Sequence[str]) -> Cohort:
        return Cohort(
            name, frozenset(self._people["participant"][self._people["group"].isin(groups)])
        )

    def _pools(self, field: str, values: Iterable[str]) -> list[Cohort]:
        """The groups that share a value, if that pools some groups and parts others."""
        pools = {v: [g.name for g in self._groups if getattr(g, field) == v] for v in values}
        pools = {value: names for value, names in pools.items() if names}
        if len(pools) in (1, len(self._groups)):
            return []
        return [self._pool(f"all with {field} {value}", names) for value, names in pools.items()]

    def by_intervening(self, cohort: Cohort) -> tuple[Cohort, Cohort]:
        """Those who intervened at least once, and those who never did."""
        did = frozenset(cohort.of(self._people).query("interventions > 0")["participant"])
        return (
            Cohort(f"{cohort.name}: intervened", did),
            Cohort(f"{cohort.name}: never intervened", cohort.codes - did),
        )

    def by_experience(self, cohort: Cohort, kind: str) -> dict[int, Cohort]:
        answered = cohort.of(self._people).query("decisions > 0")
        return {
            int(level): Cohort(f"{kind} experience {level:.0f}", frozenset(codes))
            for level, codes in answered.groupby(kind)["participant"]
        }

    def pairs(self) -> list[tuple[Cohort, Cohort]]:
        return [(later, earlier) for earlier, later in itertools.combinations(self.groups, 2)]

    def contrasts(self) -> list[tuple[Cohort, Cohort]]:
        """The study file's own, or else the thesis's. The first of each is expected to lead."""
        pools = [
            (self._pool(" + ".join(ours), ours), self._pool(" + ".join(theirs), theirs))
            for ours, theirs in ((c["groups"], c["against"]) for c in self._study.contrasts)
        ] or [
            *itertools.combinations(self.models, 2),
            *((more, less) for less, more in itertools.pairwise(self.interfaces)),
        ]
        if 0 < len(self.able_groups) < len(self.groups):
            pools.append(self.by_intervening(self.everyone))
        return pools + [self.by_intervening(self.able)] * bool(self.able_groups)
