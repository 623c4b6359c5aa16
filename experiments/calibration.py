"""How well the verdict without regions agrees with the truth that regions give.

python -m experiments.calibration OUT [cub:DIR]

The thresholds are chosen on some levels of the co-occurrence dial, and checked on other levels with
other seeds. CUB's photographs, if given, are a second check.
"""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import cbm_jax
from cbm_jax.auditing.measures.evidence import STRONGEST
from cbm_jax.auditing.measures.removal import APART
from cbm_jax.metrics.bootstrap import wilson_interval
from cbm_jax.reporting import verdicts
from cbm_jax.reporting.drawing import colour, grid, save, styled
from cbm_jax.reporting.grouping import grouped
from cbm_jax.reporting.signals import Attribute
from cbm_jax.reporting.summary import Group
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import Scorecard, read_results
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.workflows.datasets import reload
from experiments.output import print_and_save

SHARED: dict[str, Any] = {"modes": "independent", "predictor_epochs": 1}
MEASURES = "shortcuts,saliency,removal,evidence"
RUNS: dict[str, dict[str, Any]] = {
    "choice": {"data": "poker_cards", "cooccurrence": "0,0.8,0.97,1", "seeds": "0,1"},
    "check": {
        "data": "poker_cards,class_level_cards",
        "cooccurrence": "0.5,0.9,0.99",
        "seeds": "2,3,4",
    },
}
CUB: dict[str, Any] = {
    "encoder": "resnet18",
    "weights": "timm/resnet18.a1_in1k",
    "freeze_encoder": True,
    "image_size": 96,
    "seeds": 0,
    "audit_samples": 150,
}
TRUTHS = ("borrowed", "in between", "own pixels")
MOST_FALSE_ALARMS = 0.05
_CLEARLY = 0.3
Point = dict[str, Any]


def points(folder: Path) -> Iterator[Point]:
    """One for each concept of each model, if both regions and maps can judge it."""
    results = read_results(RunFolder(folder))
    for card in results.cards:
        name = card.identity["dataset"]
        data, group = results.datasets[name, name], Group("", [card])
        with_regions = verdicts.verdicts(data, group)
        without = verdicts.verdicts(data, Group("", [_without_regions(card)]))
        for j, (truth, guess) in enumerate(zip(with_regions, without, strict=True)):
            concept = Attribute(data, group, (j,))
            signals = {
                kind: concept.signal(f"evidence_{kind}", STRONGEST, verdicts.LEAST_IMAGES).value
                for kind in ("overlap", "borrowed")
            }
            if truth.marked and not np.isnan(signals["overlap"]):
                found = {
                    "dataset": name,
                    "truth": _truth(concept, truth),
                    "doubted": guess.doubtful,
                }
                yield found | signals


def _without_regions(card: Scorecard) -> Scorecard:
    of_regions = ("marked", "removal", "relevance_share")
    arrays = {k: v for k, v in card.scores.arrays.items() if not any(w in k for w in of_regions)}
    return dataclasses.replace(card, scores=dataclasses.replace(card.scores, arrays=arrays))


def _truth(concept: Attribute, verdict: verdicts.Verdict) -> str:
    if any(reason.kind == verdicts.OWN_PIXELS for reason in verdict.reasons):
        return "own pixels"
    variant = APART if concept.group.arrays(f"by_concept.removal_other.{APART}") else ""
    survives = 1 - concept.signal("removal_own").value
    lost = concept.signal("removal_other", variant).value
    return "borrowed" if survives > _CLEARLY or lost > _CLEARLY else "in between"


def flagged(found: list[Point], overlap: float, borrowed: float) -> np.ndarray:
    return np.array([p["overlap"] > overlap or p["borrowed"] > borrowed for p in found])


def choose(found: list[Point]) -> tuple[float, float]:
    """The pair that flags most borrowed concepts, and then fewest others, within the limit.

    Of pairs that tie, it has the highest threshold of overlap, and then the lowest of borrowing.
    """
    by_truth = grouped(found, lambda point: point["truth"])

    def merit(pair: tuple[float, float]) -> tuple[float, ...]:
        hits, false = (flagged(by_truth[t], *pair).mean() for t in ("borrowed", "own pixels"))
        return false <= MOST_FALSE_ALARMS, hits, -false, pair[0], -pair[1]

    return max(itertools.product((np.arange(1, 21) / 20).tolist(), repeat=2), key=merit)


def limits(part: str) -> tuple[float, float]:
    return verdicts.OTHER_LIMITS if part.endswith("occlusion") else verdicts.LRP_LIMITS


def by_occlusion(folder: Path) -> Iterator[Point]:
    """The first seed of each dataset, audited as a model from another framework would be."""
    run = TrainedRun(RunFolder(folder))
    for entry in (entry for entry in run.entries if entry.member == 0):
        data = reload(run.folder, run.config, entry.experiment.dataset)
        out = folder.with_name(f"{folder.name}-occlusion-{entry.index}")
        if not (out / "report.html").exists():
            cbm_jax.audit_model(run.load(entry).predict, data, out=out, measures=MEASURES)
        yield from points(out)


def table(parts: dict[str, list[Point]]) -> Iterator[dict[str, Any]]:
    for (part, found), truth in itertools.product(parts.items(), TRUTHS):
        own = [point for point in found if point["truth"] == truth]
        hits = flagged(own, *limits(part))
        share = float(hits.mean()) if own else np.nan
        low, high = wilson_interval(np.array(share), np.array(len(own))).tolist()
        doubted = float(np.mean([point["doubted"] for point in own])) if own else np.nan
        counts = {"part": part, "truth": truth, "concepts": len(own), "flagged": int(hits.sum())}
        yield counts | {"share": share, "low": low, "high": high, "doubted_for_any_reason": doubted}


def plot(parts: dict[str, list[Point]]) -> Figure:
    figure, [axes] = grid(1, len(parts), 2.3, 2.8, sharey=True)
    for ax, (part, found) in zip(axes, parts.items(), strict=True):
        for index, truth in zip((1, 4, 0), TRUTHS, strict=True):
            x, y = (
                [p[key] for p in found if p["truth"] == truth] for key in ("overlap", "borrowed")
            )
            ax.plot(x, y, "o", ms=3, alpha=0.6, color=colour(index), label=truth)
        corner = limits(part)
        ax.plot([0, corner[0], corner[0]], [corner[1], corner[1], 0], ":", color="black")
        ax.set(title=part, xlabel="overlap of evidence", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    axes[0].set_ylabel("lost with another's evidence")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main(out: str, cub: str | None = None) -> None:
    runs = RUNS | ({"CUB": CUB | {"data": cub}} if cub else {})
    parts = {
        part: list(
            points(cbm_jax.run(out=Path(out, part), measures=MEASURES, **SHARED, **settings))
        )
        for part, settings in runs.items()
    }
    parts |= {f"{part}, occlusion": list(by_occlusion(Path(out, part))) for part in RUNS}
    for part in ("choice", "choice, occlusion"):
        print(f"{part}: the best limits are {choose(parts[part])}; the product has {limits(part)}.")
    print_and_save("calibration", table(parts))
    with styled():
        save(plot(parts), Path("runs/redrawn/calibration.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
