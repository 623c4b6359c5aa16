"""How often the verdict is right, and how well a repair works, where the truth is known.

python -m experiments.planted DIR

DIR holds a YOLO dataset, such as HomeObjects-3K. Limits were chosen on that, with --pairs=choosing
and the cuts 0 to 4.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cbm_jax
from cbm_jax.models.model import encoders_of
from cbm_jax.statistics import share_interval
from cbm_jax.verdict.rule import OUTCOMES
from data_pipelines.dataset import Dataset
from experiments.planted import others, repairs, shortcuts
from experiments.planted.auditing import Make, ours, verdicts
from experiments.planted.design import LEVELS, NATURAL, Case, Design, apart_auc, standing, subset
from experiments.planted.heads import Heads

Row = dict[str, Any]
_OTHER_PAIRS, _SHORTCUT_TRIALS = 6, 60


class Benchmark:
    def __init__(self, design: Design, pairs: str, out: Path) -> None:
        self.design, self.out = design, out / f"cut{design.cut}"
        cases = [Case(pair, level) for pair in design.pairs(pairs) for level in LEVELS]
        self.heads = Heads(design, cases, self.out / f"heads_{pairs}")

    def of_heads(self, pairs: list[tuple[int, int]]) -> Iterator[Row]:
        for pair in pairs:
            for case in (Case(pair, level) for level in LEVELS):
                natural, logits = (
                    self.heads.on_truth(Case(pair, NATURAL)),
                    self.heads.on_truth(case),
                )
                yield from self._rows(
                    "patch head", case, natural, logits, ours(self.heads.model(case))
                )

    def of_others(self, pairs: list[tuple[int, int]]) -> Iterator[Row]:
        truth, train = self.design.parts["truth"].images, self.design.parts["train"]
        sound = self.heads.model(Case(pairs[0], NATURAL))
        usual = others.ridge(sound, train, Case(pairs[0], NATURAL))(truth)
        for pair in pairs[:: max(1, len(pairs) // _OTHER_PAIRS)][:_OTHER_PAIRS]:
            whole = Case(pair, NATURAL)
            logits = others.mixed(sound, pair, 0.5)
            yield from self._rows(
                "mixed logits",
                whole,
                self.heads.on_truth(whole),
                logits(truth),
                others.foreign(logits),
            )
            for case in (Case(pair, level) for level in (LEVELS[1], NATURAL)):
                logits = others.ridge(sound, train, case)
                yield from self._rows(
                    "class token", case, usual, logits(truth), others.foreign(logits)
                )

    def _rows(
        self, family: str, case: Case, natural: np.ndarray, logits: np.ndarray, make: Make
    ) -> Iterator[Row]:
        names, truth = self.design.data.concept_names, self.design.parts["truth"].concepts
        falls = {
            j: apart_auc(natural[:, j], truth, j, other) - apart_auc(logits[:, j], truth, j, other)
            for j, other in (case.pair, case.pair[::-1])
        }
        stem = self.out / "scores" / f"{family}-{case.pair[0]}-{case.pair[1]}-{case.level}"
        dataset = functools.cache(functools.partial(self.design.dataset, case))
        for form, found in verdicts(make, dataset, case.pair, stem):
            for j, other in (case.pair, case.pair[::-1]):
                who = {
                    "family": family,
                    "concept": names[j],
                    "planted": names[other],
                    "level": case.level,
                }
                yield who | _judged(form, falls[j], found[j])

    def of_shortcuts(self) -> Iterator[Row]:
        """On the rarest concepts that have a pair, so that the fewest images need another pass."""
        parts, data = self.design.parts, self.design.data
        usable = np.unique(self.design.pairs("all"))
        rarest = usable[np.argsort(parts["train"].concepts[:, usable].sum(0))]
        stamps = dict(zip(rarest.tolist(), shortcuts.STAMPS, strict=False))
        names = {"train": "train", "val": "val", "test": "audit"}
        planted = Dataset(
            data.description, {n: shortcuts.stamped(parts[p], stamps) for n, p in names.items()}
        )
        model = cbm_jax.load_model(cbm_jax.train(planted, out=self.out / "shortcuts", seeds=0))
        natural = self.heads.model(Case((0, 0), NATURAL))
        for j, stamp in stamps.items():
            truth = parts["truth"]
            rows = np.concatenate(
                [np.flatnonzero(truth.concepts[:, j] == v)[:_SHORTCUT_TRIALS] for v in (0, 1)]
            )
            swapped = shortcuts.stamped(subset(truth, rows), {j: stamp}, value=0)
            aucs = [
                cbm_jax.metrics.roc_auc(
                    encoders_of([m])(swapped.images)[0, :, j], swapped.concepts[:, j]
                )
                for m in (natural, model)
            ]
            who = {
                "family": "shortcut",
                "concept": data.concept_names[j],
                "planted": stamp.__name__,
                "level": 0.0,
            }
            each = verdicts(
                ours(model), lambda _: planted, (j,), self.out / "scores" / stamp.__name__
            )
            for form, found in list(each)[1:]:
                yield who | _judged(form, float(aucs[0] - aucs[1]), found[j])


def _judged(form: str, fall: float, verdict: cbm_jax.verdict.Verdict) -> Row:
    told = {"outcome": verdict.outcome, "verdict": verdict.reason, "partner": verdict.partner}
    return {"form": form, "fall": round(fall, 3), "truth": standing(fall), **told}


def rates(cases: pd.DataFrame) -> pd.DataFrame:
    """Each outcome's share, with a 95 % interval that takes the cases for independent ones."""
    table = pd.crosstab([cases.family, cases.form, cases.truth], cases.outcome).reindex(
        columns=OUTCOMES, fill_value=0
    )
    found = pd.DataFrame({"cases": table.sum(axis=1)})
    for outcome in OUTCOMES:
        share = table[outcome] / found.cases
        low, high = share_interval(share.to_numpy(), 0, found.cases.to_numpy())
        found = found.assign(**{outcome: share, f"{outcome}_low": low, f"{outcome}_high": high})
    return found.round(3)


def _cases(benchmark: Benchmark, pairs: str, family: str) -> pd.DataFrame:
    chosen = benchmark.design.pairs(pairs)
    each = {
        "heads": benchmark.of_heads(chosen),
        "others": benchmark.of_others(chosen),
        "shortcuts": benchmark.of_shortcuts(),
        "repairs": repairs.repairs(benchmark.design, benchmark.heads, chosen),
    }
    return pd.DataFrame(each[family]).assign(cut=benchmark.design.cut)


def main(source: Path, pairs: str, cuts: list[int], out: Path, families: list[str]) -> None:
    data = cbm_jax.load_dataset(source if source.is_file() else next(source.glob("*.yaml")))
    out /= data.name
    benchmarks = (Benchmark(Design(data, cut), pairs, out) for cut in cuts)
    found = [[_cases(own, pairs, family) for family in families] for own in benchmarks]
    for family, cases in zip(families, map(pd.concat, zip(*found, strict=True)), strict=True):
        cases.to_csv(out / f"{family}_{pairs}_cases.csv", index=False)
        table = repairs.recovery(cases) if family == "repairs" else rates(cases.reset_index())
        if family == "repairs":
            repairs.plot(cases, out / "repair.png")
        table.to_csv(out / f"{family}_{pairs}.csv")
        print(table.filter(regex="(?<!_low)(?<!_high)$").to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.planted", description=__doc__)
    parser.add_argument("source", type=Path, metavar="DIR")
    parser.add_argument("--pairs", choices=("checking", "choosing", "all"), default="checking")
    parser.add_argument("--cuts", nargs="+", type=int, default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/planted"))
    kinds = ["heads", "others", "shortcuts", "repairs"]
    parser.add_argument("--families", nargs="+", choices=kinds, default=kinds)
    main(**vars(parser.parse_args()))
