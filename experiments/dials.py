"""Plots accuracy, locality and leakage against the two dials of the card generator.

python -m experiments.dials OUT RUN ...
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cbm_jax import metrics
from cbm_jax.reporting.drawing import colour, grid, save, styled
from cbm_jax.reporting.summary import Spread
from cbm_jax.runs.datasets import load_beside
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.statistics import defined_mean
from data_pipelines.generators.hands import CLASS_LEVEL_HANDS
from experiments.redraw.tables import write_spreads

FIXED_CARDS = np.unique(CLASS_LEVEL_HANDS)
ACCURACIES = ("task_accuracy", "concept_exact_match")
OTHERS = ("relevance_share_positive", "removal_own", "removal_other", "ois", "nis", "ctl", "icl")
# Each measure as the audit gives it, and a second way: on varied hands, or for the fixed cards.
SECOND = dict.fromkeys(ACCURACIES, "on_plain_poker") | dict.fromkeys(OTHERS, "fixed_cards")
COLUMNS = [name for metric, second in SECOND.items() for name in (metric, f"{metric}.{second}")]
DIALS = {
    "cooccurrence": "share of hands that are fixed",
    "missing_cards": "share of cards not drawn",
}
Settings = dict[tuple[float, float], dict[str, Spread]]


def gather(folders: Sequence[Path]) -> Settings:
    """The independent models' measures, for each setting of the dials."""
    found: dict[tuple[float, float], list[list[float]]] = {}
    for folder in folders:
        run = TrainedRun(RunFolder(folder))
        # A run's datasets differ only in their dials, which this sets to zero.
        plain = load_beside("poker_cards", run.config.datasets[0]).dataset.splits["test"]
        for card in read_results(run.folder).cards:
            name, scores = card.identity["dataset"], card.scores
            if (card.identity["mode"], card.identity["scored_on"]) != ("independent", name):
                continue
            record = run.config.dataset(name)
            entry = run.pick({k: card.identity[k] for k in ("dataset", "mode", "member")})
            prediction = run.load(entry).predict(plain.images)
            second = [
                metrics.task_accuracy(prediction.task, plain.labels),
                metrics.concept_exact_match(prediction.concepts, plain.concepts).value,
                *(
                    defined_mean(own.value[FIXED_CARDS]).value if own else np.nan
                    for own in (scores.score(m).concepts for m in OTHERS)
                ),
            ]
            pairs = zip(map(scores.value, SECOND), second, strict=True)
            dials = record.options.cooccurrence, record.options.missing_cards
            found.setdefault(dials, []).append([value for pair in pairs for value in pair])
    return {
        dials: dict(zip(COLUMNS, map(Spread, np.transpose(seeds)), strict=True))
        for dials, seeds in sorted(found.items())
    }


def plot(settings: Settings, dial: int) -> Figure:
    """A colour for each level of the other dial at which this one was swept from zero."""
    names, levels = list(DIALS), dict.fromkeys(dials[1 - dial] for dials in settings)
    sweeps = {level: [d for d in settings if d[1 - dial] == level] for level in levels}
    longest = max(map(len, sweeps.values()))
    sweeps = {level: sweep for level, sweep in sweeps.items() if len(sweep) == longest}
    figure, axes = grid(3, 3, 2.9, 2.1, sharex=True)
    for ax, (metric, second) in zip(axes.flat, SECOND.items(), strict=True):
        for index, (level, sweep) in enumerate(sweeps.items()):
            x, held = [dials[dial] for dials in sweep], f"{names[1 - dial]}={level:g}"
            for column, style, label in (
                (metric, "-o", f"{held}: as audited"),
                (f"{metric}.{second}", "--.", f"{held}: on plain Poker, or the 11 fixed cards"),
            ):
                seeds = [settings[dials][column].values for dials in sweep]
                mean, low, high = ([f(v) for v in seeds] for f in (np.mean, np.min, np.max))
                ax.plot(x, mean, style, color=colour(index), ms=3.5, label=label)
                ax.fill_between(x, low, high, color=colour(index), alpha=0.15, lw=0)
        ax.set_title(metric)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel(f"--{names[dial]}: {DIALS[names[dial]]}")
    return figure


def main(out: Path, *folders: Path) -> None:
    settings = gather(folders)
    rows = [(dials, spreads.values()) for dials, spreads in settings.items()]
    write_spreads(out / "dials.csv", list(DIALS), COLUMNS, rows)
    with styled():
        for dial, name in enumerate(DIALS):
            if len({dials[dial] for dials in settings}) > 1:
                save(plot(settings, dial), out / f"{name}.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
