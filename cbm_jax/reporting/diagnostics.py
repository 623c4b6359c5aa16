"""The label's ROC curve, confusion matrix and calibration, as tables and as one figure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cbm_jax.metrics import task
from cbm_jax.reporting.drawing import colour, grid, short
from cbm_jax.reporting.summary import Group, Panel
from cbm_jax.runs.details import TaskPredictions
from cbm_jax.statistics import defined_means, ratio
from data_pipelines.tasks import REGRESSION

MOST_NAMED = 10  # With more classes, a confusion matrix shows no names or counts.
_RATES = np.linspace(0, 1, 201)


class Diagnostics(NamedTuple):
    """Of one kind of model. Curves and counts are means over its seeds."""

    positive: int
    true_positive_rates: np.ndarray  # At `_RATES`. With many classes, it is their mean.
    confusion: np.ndarray
    calibration: task.Calibration


def diagnostics(group: Group) -> Diagnostics | None:
    if not (group.data.has_classes and (found := group.details(TaskPredictions))):
        return None
    seeds = [own.predicted_task for own in found]
    labels, positive = found[0].labels, int(found[0].positive_class)
    classes = np.unique(labels) if positive < 0 else [positive]
    curves = [
        np.interp(_RATES, *task.roc_curve(p[:, c], labels == c)) for p in seeds for c in classes
    ]
    pooled = task.calibration(np.concatenate(seeds), np.tile(labels, len(seeds)), positive)
    return Diagnostics(
        positive,
        defined_means(np.array(curves), 0),
        np.mean([task.confusion_matrix(p, labels) for p in seeds], 0),
        pooled._replace(samples=pooled.samples / len(seeds)),
    )


COLUMNS = {
    "roc": ("false_positive_rate", "true_positive_rate"),
    "confusion": ("true", "predicted", "samples"),
    "calibration": ("probability", "observed", "samples"),
}


def rows(
    found: Diagnostics, names: tuple[str, ...]
) -> dict[str, Iterator[tuple[str | float, ...]]]:
    """For the tables of `COLUMNS`."""
    cells = np.ndenumerate(found.confusion.round(3))
    return {
        "roc": zip(_RATES.round(3), found.true_positive_rates.round(6), strict=True),
        "confusion": ((names[true], names[said], count) for (true, said), count in cells),
        "calibration": (row for row in map(tuple, np.round(found.calibration, 6).T) if row[2]),
    }


def figure(panel: Panel) -> Figure | None:
    found = {g.title: each for g in panel.groups if (each := diagnostics(g))}
    if not found:
        return _without_classes(panel)
    drawn, [[roc, calibrated, confused]] = grid(1, 3, 3.2, 3.3)
    for index, (title, own) in enumerate(found.items()):
        roc.plot([0, *_RATES], [0, *own.true_positive_rates], color=colour(index), label=title)
        claimed, observed, samples = (x[own.calibration.samples > 0] for x in own.calibration)
        calibrated.plot(claimed, observed, color=colour(index), lw=1)
        sizes = 6 + 90 * samples / samples.sum()
        calibrated.scatter(claimed, observed, sizes, color=colour(index), clip_on=False)
    title = panel.lead.title if panel.lead.title in found else next(iter(found))
    names = panel.data.class_names
    about = short(names[own.positive], 24) if own.positive >= 0 else None
    roc.set(title=f"ROC curve, {about or 'mean over classes'}")
    roc.set(xlabel="1 - specificity", ylabel="sensitivity")
    roc.legend(fontsize=8, loc="lower right")
    calibrated.set(title="Calibration", ylabel="share that is so")
    calibrated.set(xlabel=f"probability of {about or 'the predicted class'}")
    for axes in (roc, calibrated):
        axes.plot([0, 1], [0, 1], ":", color="black", lw=1)
        axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    _draw_confusion(confused, found[title].confusion, names)
    confused.set(title=f"Confusion, {short(title, 24)}", xlabel="predicted", ylabel="true")
    return drawn


def _without_classes(panel: Panel) -> Figure | None:
    """Of the first seed: a number against its truth, or the ROC curve of each label."""
    if not (found := panel.lead.first(TaskPredictions)):
        return None
    (drawn, [[axes]]), names = grid(1, 1, 4.2, 4), panel.data.class_names
    if panel.data.task == REGRESSION:
        axes.scatter(found.labels, found.predicted_task[:, 0], 9, colour(0), alpha=0.5, lw=0)
        axes.set(xlabel=f"true {short(names[0], 24)}", ylabel="predicted")
    else:
        for j, name in enumerate(names[:MOST_NAMED]):
            known = ~np.isnan(found.labels[:, j])
            curve = (
                task.roc_curve(found.predicted_task[known, j], found.labels[known, j] == 1)
                if known.any()
                else ([], [])
            )
            axes.plot(*curve, color=colour(j), label=short(name, 24))
        axes.set(xlabel="1 - specificity", ylabel="sensitivity")
        axes.legend(fontsize=8, loc="lower right")
    axes.axline(
        (middle := float(np.nanmean(found.labels)), middle), slope=1, ls=":", color="black", lw=1
    )
    axes.set_title(short(panel.lead.title, 40))
    return drawn


def _draw_confusion(axes: Axes, counts: np.ndarray, names: tuple[str, ...]) -> None:
    shares = ratio(counts, counts.sum(1, keepdims=True))
    axes.imshow(np.nan_to_num(shares), "Blues", vmin=0, vmax=1, interpolation="nearest")
    if len(names) <= MOST_NAMED:
        ticks = range(len(names)), [short(name, 16) for name in names]
        axes.set_xticks(*ticks, rotation=40, ha="right", rotation_mode="anchor", size=8)
        axes.set_yticks(*ticks, size=8)
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=ink, size=7.5)
