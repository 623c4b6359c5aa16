"""How much of the apart AUC a repair wins back, from marks of several kinds."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from cbm_jax.core.training import merge
from cbm_jax.models.model import encoders_of
from cbm_jax.repair.marked import Marked
from cbm_jax.repair.refit import REFIT
from cbm_jax.reporting.drawing import colour, grid, save, styled
from data_pipelines.dataset import Split
from data_pipelines.options import POINT_RADIUS
from data_pipelines.regions import Regions
from experiments.planted.design import NATURAL, Case, Design, apart_auc, only_marks
from experiments.planted.heads import Heads

Redraw = Callable[[np.ndarray, np.random.Generator], np.ndarray]
_SLIP = 0.15


def _boxes(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Each part's top and left, then its bottom and right."""
    for rows, columns in ndimage.find_objects(ndimage.label(mask)[0]):
        yield np.array([[rows.start, columns.start], [rows.stop, columns.stop]])


def sloppy(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each edge moves in or out by 15 % of the box's side."""
    drawn = np.zeros_like(mask)
    for box in _boxes(mask):
        moved = box + rng.choice([-_SLIP, _SLIP], (2, 2)) * (box[1] - box[0])
        (top, left), (bottom, right) = np.rint(moved).astype(int).clip(0)
        drawn[top:bottom, left:right] = True
    return drawn


def points(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = np.moveaxis(np.indices(mask.shape), 0, -1) + 0.5
    distances = [np.linalg.norm(places - box.mean(0), axis=-1) for box in _boxes(mask)]
    return np.min(distances, 0) <= POINT_RADIUS * min(mask.shape)


# The level that is planted, the number of marked images, and how each region is drawn.
TRIALS: dict[str, tuple[float, int, Redraw | None]] = {
    "20 images": (0, 20, None),
    "5 images": (0, 5, None),
    "20 images, sloppy boxes": (0, 20, sloppy),
    "20 images, points": (0, 20, points),
    "20 images, natural data": (NATURAL, 20, None),
}


def repairs(design: Design, heads: Heads, pairs: Sequence[tuple[int, int]]) -> Iterator[Any]:
    """The last trial repairs a model that needs no repair, to show what that costs."""
    truth, names = design.parts["truth"], design.data.concept_names
    for pair in pairs:
        trains = functools.cache(lambda case: design.dataset(case, False, True).splits["train"])
        for trial, (level, count, redraw) in TRIALS.items():
            model, train = heads.model(case := Case(pair, level)), trains(case)
            train = _redrawn(only_marks(train, pair, count), redraw)
            marked = Marked.of(design.data.description, train)
            [head] = REFIT.heads([model], train, marked, np.isin(range(len(names)), pair))
            repaired = dataclasses.replace(model, variables=merge(model.variables, head))
            logits = {
                "natural": heads.on_truth(Case(pair, NATURAL)),
                "before": heads.on_truth(case),
                "after": encoders_of([repaired])(truth.images)[0],
            }
            others = np.delete(logits["after"] - logits["before"], pair, 1)
            for j, other in (pair, pair[::-1]):
                aucs = {n: apart_auc(x[:, j], truth.concepts, j, other) for n, x in logits.items()}
                who = {"trial": trial, "concept": names[j], "planted": names[other]}
                yield who | aucs | {"others_moved": float(np.abs(others).max())}


def recovery(cases: pd.DataFrame) -> pd.DataFrame:
    found = cases.groupby("trial", sort=False)[["before", "after", "natural"]].mean()
    way = (found.natural - found.before).replace(0, np.nan)
    return found.assign(recovered=(found.after - found.before) / way).round(3)


def plot(cases: pd.DataFrame, file: Path) -> None:
    """A line for each concept, and their mean."""
    aucs = cases.pivot_table(["before", "after", "natural"], ["concept", "planted"], "trial")
    steps = {
        "Never apart\nin training": ("before", "20 images"),
        "Repaired from\n5 images": ("after", "5 images"),
        "Repaired from\n20 images": ("after", "20 images"),
        "Trained on\nnatural data": ("natural", "20 images"),
    }
    lines = aucs[list(steps.values())].to_numpy()
    with styled():
        figure, axes = grid(1, 1, 6.4, 3.2)
        ax = axes[0, 0]
        ax.plot(list(steps), lines.T, color="grey", alpha=0.25, lw=0.8)
        ax.plot(list(steps), lines.mean(0), "-o", color=colour(0), lw=2.5, label="mean")
        ax.set(ylabel="AUC where the two are apart", ylim=(0, 1.02))
        ax.legend(loc="lower right")
        save(figure, file)


def _redrawn(split: Split, redraw: Redraw | None) -> Split:
    assert split.regions
    if redraw is None:
        return split
    cells, rng = np.nonzero(split.regions.present), np.random.default_rng(0)
    bits = np.array([np.packbits(redraw(mask, rng)) for mask in split.regions.masks(*cells)])
    index = np.full(split.concepts.shape, -1, np.int32)
    index[cells] = range(len(bits))
    return dataclasses.replace(split, regions=Regions(index, bits, split.images.shape[1:3]))
