"""Tests the thesis's claims about playing cards, each with a 95 % interval.

A claim holds if the whole interval of each of its checks lies on the claim's side of a bound.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbm_jax.reporting.summary import Spread, Summary
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from data_pipelines.files import write_csv
from experiments import signs
from experiments.redraw.tables import rounded, spread, write_spreads

RUNS = ("modes", "joint", "joint_logit", "standard")  # Each has a file in experiments/cards.
RANDOM, POKER, FIXED = SETS = ("random_cards", "poker_cards", "class_level_cards")
VARIED, MODES = (RANDOM, POKER), ("independent", "sequential", "joint")
SHARE, IOU = "relevance_share_positive", "task_relevance_iou.z_plus"
EXCEPTIONS = ("4C", "4S", "5C")
Signs = Mapping[tuple[str, ...], Mapping[str, Spread]]


class Check(NamedTuple):
    what: str
    found: Spread
    side: str  # "above" or "below"
    bound: float

    @property
    def interval(self) -> tuple[float, float]:
        margin = float(np.nan_to_num(self.found.margin))  # There is none if all seeds agree.
        return self.found.mean - margin, self.found.mean + margin

    @property
    def holds(self) -> bool:
        low, high = self.interval
        clear = low > self.bound if self.side == "above" else high < self.bound
        return clear and len(self.found.values) > 1


def minus(first: Spread, second: Spread) -> Spread:
    """Seed by seed. The errors over test images add as independent ones, which errs wide."""
    images = np.hypot(*np.nan_to_num([first.sample_margin, second.sample_margin]))
    return Spread(first.values - second.values, float(images))


class Evidence:
    def __init__(self, summaries: Sequence[Summary]) -> None:
        panels = [panel for summary in summaries for panel in summary.panels]
        self.groups = {(p.title, group.title): group for p in panels for group in p.groups}
        self.cards = {panel.title: panel.data.concept_names for panel in panels}

    def level(self, column: str, data: str, model: str = MODES[0]) -> tuple[str, Spread]:
        return f"{column} of {model} on {data}", spread(self.groups[data, model], column)

    def between_sets(self, column: str, first: str, second: str) -> tuple[str, Spread]:
        found = (self.level(column, data)[1] for data in (first, second))
        return f"{column}, {first} less {second}", minus(*found)

    def between_models(self, column: str, data: str, first: str, second: str) -> tuple[str, Spread]:
        found = (self.level(column, data, model)[1] for model in (first, second))
        return f"{column} on {data}, {first} less {second}", minus(*found)

    def lead_of(self, card: str) -> tuple[str, Spread]:
        """How far its relevance share is above that of the class-level cards that are usual."""
        names = self.cards[FIXED]
        shares = np.transpose(
            [own.values for own in self.groups[FIXED, MODES[0]].by_concept(SHARE)]
        )
        usual = shares[:, ~np.isin(names, EXCEPTIONS)].mean(1)
        return f"{SHARE} of {card} less the usual", Spread(shares[:, names.index(card)] - usual)


def claims(seen: Evidence, signed: Signs) -> Iterator[tuple[str, list[Check]]]:
    def sign(column: str, *key: str) -> tuple[str, Spread]:
        return f"{column} of {' '.join(key)}", signed[key][column]

    yield (
        "Every mode learns accurate concepts and labels",
        [
            Check(*seen.level(column, data, mode), "above", bound)
            for column, bound in (("concept_accuracy", 0.99), ("task_accuracy", 0.95))
            for data, mode in itertools.product(SETS, MODES)
        ],
    )
    yield (
        "The standard network is less accurate",
        [
            Check(*seen.between_models("task_accuracy", POKER, mode, "standard"), "above", 0)
            for mode in MODES
        ],
    )
    yield (
        "Varied hands teach a model to read each card from its own pixels",
        [Check(*seen.level(SHARE, *key), "above", 0.7) for key in itertools.product(VARIED, MODES)],
    )
    yield (
        "Class-level hands do so less",
        [Check(*seen.between_sets(SHARE, data, FIXED), "above", 0) for data in VARIED],
    )
    yield (
        "4C, 4S and 5C are exceptions on class-level cards",
        [Check(*seen.lead_of(card), "above", 0) for card in EXCEPTIONS],
    )
    yield (
        "The standard network's units do not stand for cards",
        [Check(*seen.level(SHARE, POKER, "standard"), "below", 0.5)],
    )
    yield (
        "Removal is near ideal only with varied hands",
        [Check(*seen.level("removal_own_mse", data), "below", 0.05) for data in VARIED]
        + [Check(*seen.level("removal_own_mse", FIXED), "above", 0.05)],
    )
    yield (
        "The mild correlations of Poker cards do no harm to locality",
        [
            Check(*seen.between_sets(column, RANDOM, POKER), "below", 0.02)
            for column in (SHARE, "removal_own")
        ],
    )
    yield (
        "With a sigmoid, task relevance falls on the present concepts",
        [
            Check(*sign("mass_on_absent", data, mode, "sigmoid", rule), "below", 0.05)
            for data, mode, rule in itertools.product(SETS, MODES[:2], signs.RULES)
        ],
    )
    yield (
        "Without one, it matches them less",
        [
            Check(*seen.between_models(IOU, data, mode, f"{mode}, logit"), "above", 0)
            for data, mode in itertools.product(SETS, MODES[1:])
        ],
    )
    for rule, name in (("positive_weights", "positive weights alone"), ("lrp0", "LRP-0")):
        yield (
            f"Without one, the signs flip under {name}",
            [
                Check(*sign(column, POKER, mode, "logit", rule), "above", 0.5)
                for column, mode in itertools.product(signs.COLUMNS[:2], MODES[1:])
            ],
        )
    yield (
        "Independent training aligns task relevance best",
        [
            Check(*seen.between_models(IOU, data, MODES[0], mode), "above", 0)
            for data, mode in itertools.product(SETS, MODES[1:])
        ],
    )
    for claim, column in (
        ("Class-level concepts have the highest OIS", "ois.reference"),
        ("Their purity matrices are the most like the oracle's", "purity_ssim.reference"),
    ):
        yield claim, [Check(*seen.between_sets(column, FIXED, data), "above", 0) for data in VARIED]


def main(runs: Path, out: Path) -> None:
    seen = Evidence([Summary(read_results(RunFolder(runs / name))) for name in RUNS])
    signed = signs.measure(runs / "modes") | signs.measure(runs / "joint_logit")
    table = ((key, columns.values()) for key, columns in signed.items())
    write_spreads(out / "signs.csv", signs.KEYS, signs.COLUMNS, table)
    rows = []
    for claim, checks in claims(seen, signed):
        outcome = "Held" if all(check.holds for check in checks) else "Not held"
        print(f"{outcome}: {claim}")
        for check in checks:
            figures = len(check.found.values), *rounded(check.found.mean, *check.interval)
            needs = f"{check.side} {check.bound}"
            rows.append([claim, outcome, check.what, *figures, needs, check.holds])
    header = ("claim", "outcome", "check", "seeds", "mean", "low", "high", "needs", "holds")
    write_csv(out / "claims.csv", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.claims", description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="Holds " + ", ".join(RUNS))
    parser.add_argument("--out", type=Path, default=Path("runs/redrawn"))
    main(**vars(parser.parse_args()))
