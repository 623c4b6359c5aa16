"""Runs, repairs from a few marked images, and judges on images that part what training joined.

python -m experiments.repair cards             Class-level cards, judged on unseen hands.
python -m experiments.repair pair YAML A B     Two concepts that go together by nature.
python -m experiments.repair planted YAML A B  Two that are made to, with a fine-tuned ResNet-18.
python -m experiments.repair birds cub:DIR     CUB, judged on unseen species.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import cbm_jax
from cbm_jax import metrics
from cbm_jax.models.model import Model, decoder_of, encoders_of
from data_pipelines.dataset import Dataset, Split
from experiments.planted.design import Case, Design, apart_auc, only_marks, subset

RUNS = Path("runs/repair")
# The weights and the rate were chosen on validation.
TUNED = {
    "encoder": "resnet18",
    "weights": "timm/resnet18.tv_in1k",
    "head": "patches",
    "learning_rate": 1e-3,
    "epochs": 10,
}
Judge = Callable[[Model], dict[str, float]]


class Trial(NamedTuple):
    data: Any
    judge: Judge
    repairs: tuple[str, ...]
    marked: int = 20
    settings: Mapping[str, Any] = {}


def _concepts(model: Model, split: Split) -> np.ndarray:
    return decoder_of(model).concepts(encoders_of([model])(split.images)[0])


def _on_unseen(own: Split, unseen: Split) -> Judge:
    def judge(model: Model) -> dict[str, float]:
        labels = decoder_of(model).classes(encoders_of([model])(own.images)[0])
        precision = metrics.average_precision(_concepts(model, unseen), unseen.concepts)
        return {
            "unseen_average_precision": float(np.nanmean(precision[unseen.concepts.std(0) > 0])),
            "task_accuracy": metrics.task_accuracy(labels, own.labels),
        }

    return judge


def _on_apart(test: Split, a: int, b: int) -> Judge:
    def judge(model: Model) -> dict[str, float]:
        found = _concepts(model, test)
        each = [apart_auc(found[:, j], test.concepts, j, other) for j, other in ((a, b), (b, a))]
        precision = np.nanmean(metrics.average_precision(found, test.concepts))
        return {"apart_auc": float(np.mean(each)), "average_precision": float(precision)}

    return judge


def _marking(data: Dataset, columns: tuple[int, int]) -> Dataset:
    """As after `mark`: the pair's regions, on twenty images of each split."""
    return Dataset(
        data.description, {n: only_marks(s, columns, 20) for n, s in data.splits.items()}
    )


def cards() -> Trial:
    own, unseen = (
        cbm_jax.load_dataset(name).splits["test"] for name in ("class_level_cards", "unseen_hands")
    )
    return Trial("class_level_cards", _on_unseen(own, unseen), ("auto", "guide", "reweight"), 4)


def pair(source: str, *names: str) -> Trial:
    data = cbm_jax.load_dataset(source)
    a, b = map(data.concept_names.index, names)
    return Trial(_marking(data, (a, b)), _on_apart(data.splits["test"], a, b), ("auto", "reweight"))


def planted(source: str, *names: str) -> Trial:
    design = Design(cbm_jax.load_dataset(source, image_size=128))
    a, b = map(design.data.concept_names.index, names)
    data = _marking(design.dataset(Case((a, b), 0), natural_audit=False, pixels=True), (a, b))
    judge = _on_apart(design.parts["truth"], a, b)
    return Trial(data, judge, ("auto", "refit", "paste", "guide"), settings=TUNED)


def birds(source: str) -> Trial:
    """Three species in ten are left out of training. Each is a new combination of attributes."""
    whole = cbm_jax.load_dataset(source)

    def species(split: Split, held_out: bool) -> Split:
        return subset(split, np.flatnonzero(np.isin(split.labels % 10, (2, 5, 8)) == held_out))

    data = Dataset(whole.description, {k: species(v, False) for k, v in whole.splits.items()})
    judge = _on_unseen(data.splits["test"], species(whole.splits["test"], True))
    return Trial(data, judge, ("auto",))


def main(name: str, *arguments: str) -> None:
    trial = {"cards": cards, "pair": pair, "planted": planted, "birds": birds}[name](*arguments)  # type: ignore[operator]
    rows, out = [], RUNS / name
    small: dict[str, Any] = {"modes": "independent", "seeds": 0, "measures": "accuracy,shortcuts"}
    for repair in ("none", *trial.repairs):
        began = time.monotonic()
        if repair == "none":
            cbm_jax.run(trial.data, out=out, **small, **trial.settings)
        else:
            most = None if repair == "reweight" else trial.marked
            cbm_jax.repair_run(out, repair=repair, marked_images=most)
        row = {"trial": name, "repair": repair, "seconds": round(time.monotonic() - began)}
        rows.append(row | trial.judge(cbm_jax.load_model(out, repair=repair)))
        print(rows[-1], flush=True)
    pd.DataFrame(rows).round(3).to_csv(RUNS / f"{name}.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
