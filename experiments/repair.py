"""Trains each repair, and judges it on natural images whose combination of concepts is new.

python -m experiments.repair            The class-level cards, judged on unseen hands.
python -m experiments.repair cub:DIR    CUB's photographs, judged on unseen species.

It needs scikit-learn. The table grows with each trial, and if it is stopped, the same command
goes on.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score

import cbm_jax
from cbm_jax import metrics
from cbm_jax.repair import Guide
from cbm_jax.reporting.drawing import colour, grid, save, styled
from cbm_jax.reporting.summary import Spread
from data_pipelines.adapting import aligned
from data_pipelines.dataset import Dataset, Split
from data_pipelines.files import read_json, write_json
from experiments.redraw.tables import write_spreads

RUNS, OUT = Path("runs/repair"), Path("runs/redrawn")
ALL = None  # In place of a number of marked images.


class Trial(NamedTuple):
    repair: str
    marked: int | None
    seeds: int


GUIDES = {f"guide_{weight}": Guide(name=f"guide_{weight}", weight=weight) for weight in (1, 10)}
CARDS = (
    Trial("none", 0, 5),
    Trial("paste", 20, 5),
    *(Trial("paste", marked, 1) for marked in (1, 2, 4, ALL)),
    *(Trial("erase", marked, 1) for marked in (4, 20, ALL)),
    *(Trial(repair, 20, 1) for repair in ("guide", *GUIDES)),
)
BIRDS = (Trial("none", 0, 1), *(Trial(repair, 20, 1) for repair in ("paste", "guide", "erase")))
PANELS = {
    "average_precision.unseen": "Average precision on unseen hands",
    "exact_match.unseen": "Unseen hands with all concepts right",
    "removal_own": "Gone when blacked out",
}
Results = dict[Trial, dict[str, Spread]]
Tried = Iterator[tuple[Trial, dict[str, Spread]]]


def rows_of(split: Split, rows: np.ndarray) -> Split:
    regions = split.regions and dataclasses.replace(split.regions, index=split.regions.index[rows])
    return Split(split.images[rows], split.concepts[rows], split.labels[rows], regions)


def judged(model: Any, own: Split, others: Mapping[str, Split], masked: int) -> dict[str, float]:
    """Regions are blacked out on `masked` of the test images. No other image is edited."""
    few = rows_of(own, np.random.default_rng(0).permutation(len(own))[:masked])
    assert few.regions
    removal = metrics.concept_removal(
        lambda images: model.predict(images).concepts, few.images, few.concepts, few.regions
    )
    found = {"removal_own": removal.own.value, "removal_other": removal.other.value}
    for name, split in {"own": own, **others}.items():
        predicted, truth = model.predict(split.images), split.concepts
        if name == "own":
            found["task_accuracy"] = metrics.task_accuracy(predicted.task, split.labels)
        varies = truth.std(0) > 0
        precision = average_precision_score(truth[:, varies], predicted.concepts[:, varies])
        found[f"average_precision.{name}"] = precision
        found[f"exact_match.{name}"] = metrics.concept_exact_match(predicted.concepts, truth).value
    return {name: float(value) for name, value in found.items()}


def tried(source: str | Dataset, data: Dataset, trials: Sequence[Trial], **judging: Any) -> Tried:
    for trial in trials:
        out = RUNS / f"{data.name}-{trial.repair}-{_marks(trial)}-{trial.seeds}"
        if not (kept := out / "judged.json").exists():
            cbm_jax.train(
                source,
                out=out,
                modes="independent",
                seeds=range(trial.seeds),
                repair=GUIDES.get(trial.repair, trial.repair),
                marked_images=trial.marked or None,
                compilation_cache=RUNS / "compiled",
            )
            models = (cbm_jax.load_model(out, seed=seed) for seed in range(trial.seeds))
            write_json(kept, [judged(model, data.splits["test"], **judging) for model in models])
        seeds = read_json(kept)
        spreads = {name: Spread(np.array([row[name] for row in seeds])) for name in seeds[0]}
        print(trial, *(f"{name}={s.mean:.3f}" for name, s in spreads.items()), flush=True)
        yield trial, spreads


def cards() -> Tried:
    names = ("class_level_cards", "unseen_hands", "random_cards")
    data, unseen, random = map(cbm_jax.load_dataset, names)
    others = {
        "unseen_val": unseen.splits["val"],  # Only this one may guide a choice of settings.
        "unseen": unseen.splits["test"],
        "random_cards": aligned(random, data.concept_names, data.class_names).splits["test"],
    }
    return tried(data.name, data, CARDS, others=others, masked=600)


def birds(source: str) -> Tried:
    """Three species in ten are left out of training. Each is a new combination of attributes."""
    birds = cbm_jax.load_dataset(source, image_size=64)

    def species(split: Split, held_out: bool) -> Split:
        return rows_of(split, np.flatnonzero(np.isin(split.labels % 10, (2, 5, 8)) == held_out))

    data = Dataset(birds.description, {k: species(v, False) for k, v in birds.splits.items()})
    others = {"unseen": species(birds.splits["test"], True)}
    truth = others["unseen"].concepts
    print(f"Chance on the unseen species is {truth.mean(0)[truth.std(0) > 0].mean():.3f}.")
    return tried(data, data, BIRDS, others=others, masked=100)


def plot(results: Results) -> Figure:
    """Each line starts from the unrepaired model. Bands run from the worst seed to the best."""
    counts = sorted({trial.marked for trial in results}, key=lambda n: np.inf if n is None else n)
    repairs = dict.fromkeys(trial.repair for trial in results if trial.marked != 0)
    figure, axes = grid(1, len(PANELS), 3.0, 2.5, sharey=True)
    for ax, (column, title) in zip(axes.flat, PANELS.items(), strict=True):
        for index, repair in enumerate(repairs):
            line = [trial for trial in results if trial.repair in ("none", repair)]
            line.sort(key=lambda trial: counts.index(trial.marked))
            x, seeds = [counts.index(t.marked) for t in line], [results[t][column] for t in line]
            low, high = ([f(s.values) for s in seeds] for f in (np.min, np.max))
            ax.plot(x, [s.mean for s in seeds], "-o", color=colour(index), ms=3.5, label=repair)
            ax.fill_between(x, low, high, color=colour(index), alpha=0.15, lw=0)
        ax.set_xticks(range(len(counts)), ["all" if n is ALL else str(n) for n in counts])
        ax.set(title=title, ylim=(0, 1.03))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.supxlabel("Marked images")
    return figure


def _marks(trial: Trial) -> int | str:
    return "all" if trial.marked is None else trial.marked


def main(cub: str | None = None) -> None:
    results: Results = {}
    table = OUT / ("repair_cub.csv" if cub else "repair.csv")
    for trial, spreads in birds(cub) if cub else cards():
        results[trial] = spreads
        rows = [((t.repair, _marks(t), t.seeds), row.values()) for t, row in results.items()]
        write_spreads(table, ["repair", "marked_images", "seeds"], list(spreads), rows)
        if not cub and len(results) > 1:
            with styled():
                save(plot(results), OUT / "repair.png")
    print(f"Wrote {table}")


if __name__ == "__main__":
    main(*sys.argv[1:])
