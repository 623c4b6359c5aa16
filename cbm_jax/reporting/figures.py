"""The report's figures. Each returns None if the audit holds nothing for it."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cbm_jax.auditing.measure import LEAKS
from cbm_jax.reporting.drawing import colour, grid, short, show_image, show_map, text_width, wrapped
from cbm_jax.reporting.glossary import method_title
from cbm_jax.reporting.matrices import matrix_figure
from cbm_jax.reporting.summary import Group, Panel, Summary
from cbm_jax.runs.details import (
    Blackouts,
    Correlations,
    Examples,
    Interventions,
    Overlaps,
    Purity,
    Training,
)
from cbm_jax.runs.scores import Arrays
from data_pipelines.tasks import REGRESSION

_NOT_IN_OVERVIEW = (
    "task_calibration_error",
    "concept_average_precision",
    "pointing_hit_rate",
    "task_rmse",
    "concept_rmse",
)
_CURVES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_concept_exact_match": "All concepts correct (validation)",
    "val_task_accuracy": "Label correct (validation)",
}


def overview(summary: Summary) -> Figure | None:
    metrics = [
        m
        for m in summary.columns
        if summary.terms[m].section != LEAKS and m not in _NOT_IN_OVERVIEW
    ]
    terms = summary.terms
    if not metrics:
        return None
    rows = len(summary.groups) + len(summary.panels)
    titles = [short(panel.title, 44) for panel in summary.panels] + [
        g.title for g in summary.groups
    ]
    left, top, bottom = 0.085 * max(map(text_width, titles)) + 0.2, 0.75, 0.3  # inches
    width, height = left + 1.4 * len(metrics), top + 0.27 * rows + bottom
    margins = {"left": left / width, "right": 1 - 0.15 / width, "wspace": 0.2}
    margins |= {"top": 1 - top / height, "bottom": bottom / height}
    figure = Figure(figsize=(width, height))
    [axes] = figure.subplots(1, len(metrics), sharey=True, squeeze=False, gridspec_kw=margins)
    labels: list[str] = []
    headings = []
    for index, panel in enumerate(summary.panels):
        headings.append(len(labels))
        labels.append(short(panel.title, 44))
        for group in panel.groups:
            for ax, metric in zip(axes, metrics, strict=True):
                (spread, chance), y = group.headline(metric), len(labels)
                ax.barh(y, np.nan_to_num(spread.mean), 0.7, color=colour(index), alpha=0.35)
                ax.plot(
                    spread.values,
                    [y] * len(spread.values),
                    "o",
                    color=colour(index),
                    ms=3.5,
                    clip_on=False,
                )
                ax.plot([chance] * 2, [y - 0.5, y + 0.5], ":", color="black", lw=1)
            labels.append(group.title)
    for ax, metric in zip(axes, metrics, strict=True):
        ax.set(
            xlim=(0, 1), title=f"{wrapped(terms[metric].title, 17)}\nideal {terms[metric].ideal}"
        )
        ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        ax.tick_params(axis="y", length=0)
    ticks = axes[0].set_yticks(range(rows), labels)
    for index, row in enumerate(headings):
        ticks[row].label1.set(fontweight="bold", color=colour(index))
    axes[0].set_ylim(rows - 0.4, -0.5)
    return figure


Block = tuple[Examples, dict[str, np.ndarray]]  # Examples, and their rows of maps.


def _map_rows(panel: Panel, blocks: list[Block]) -> Figure:
    heights = [len(rows) + (examples.images is not None) for examples, rows in blocks]
    figure, axes = grid(sum(heights), max(len(e.concepts) for e, _ in blocks), 1.5, 1.45)
    figure.set_figheight(figure.get_figheight() + 0.3 * len(blocks))
    for block, own in zip(blocks, np.split(axes, np.cumsum(heights)[:-1]), strict=True):
        _draw_block(panel, block, own)
    return figure


def _draw_block(panel: Panel, block: Block, axes: np.ndarray) -> None:
    examples, rows = block
    concepts, images, masks = examples.concepts, examples.images, examples.masks
    first = images is not None
    for column, concept in enumerate(concepts):
        image, mask = (None if a is None else a[column] for a in (images, masks))
        axes[0, column].set_title(wrapped(panel.data.concept_names[concept], 19), size=8.5)
        if image is not None:
            show_image(axes[0, column], image, mask)
        for row, maps in enumerate(rows.values(), first):
            show_map(axes[row, column], maps[column], image, mask)
    for ax, title in zip(axes[:, 0], ["image"] * first + list(rows), strict=True):
        ax.set_ylabel(wrapped(title, 18), fontsize=8.5)
    for ax in axes[:, len(concepts) :].flat:
        ax.set_axis_off()


def saliency(panel: Panel) -> Figure | None:
    """The main method, for each encoder. A repaired one may have been shown other images."""
    blocks: dict[tuple[bytes, ...], Block] = {}
    for group in panel.encoders:
        if (examples := group.first(Examples)) and examples.maps:
            shown = examples.concepts.tobytes(), np.asarray(examples.images).tobytes()
            rows = blocks.setdefault(shown, (examples, {}))[1]
            rows[group.title] = next(iter(examples.maps.values()))
    return _map_rows(panel, list(blocks.values())) if blocks else None


def methods(panel: Panel) -> Figure | None:
    for examples in filter(None, (group.first(Examples) for group in panel.groups)):
        if len(examples.maps) > 1:
            rows = {method_title(name, examples.titles): m for name, m in examples.maps.items()}
            return _map_rows(panel, [(examples, rows)])
    return None


def matrices(
    panel: Panel,
    found: dict[str, np.ndarray | None],
    limits: tuple[float, float],
    palette: str,
    *labels: str,
) -> Figure | None:
    shown = {title: matrix for title, matrix in found.items() if matrix is not None}
    names = panel.data.concept_names
    return matrix_figure(shown, names, limits, palette, *labels) if shown else None


def overlap(panel: Panel) -> Figure | None:
    """Only where there are no regions. With them, removal tells more."""
    if panel.lead.first(Blackouts):
        return None
    found = {
        group.title: group.mean(Overlaps, lambda own: own.evidence_overlap)
        for group in panel.encoders
    }
    return matrices(panel, found, (0, 1), "Reds", "", "", "overlap")


def removal(panel: Panel) -> Figure | None:
    found = {
        group.title: group.mean(Blackouts, lambda own: own.removal) for group in panel.encoders
    }
    return matrices(
        panel, found, (0, 1), "Reds", "region blacked out", "concept watched", "share lost"
    )


def purity(panel: Panel) -> Figure | None:
    def first(by_variant: Arrays) -> np.ndarray:
        return by_variant.get("", next(iter(by_variant.values())))

    found = {"true concepts (oracle)": panel.lead.mean(Purity, lambda own: first(own.oracle))}
    found |= {g.title: g.mean(Purity, lambda own: first(own.purity)) for g in panel.encoders}
    return matrices(panel, found, (0, 1), "PuOr_r", "read from", "true concept", "AUC")


def correlation(panel: Panel) -> Figure | None:
    found = {"true concepts": panel.lead.mean(Correlations, lambda own: own.true_correlation)}
    found |= {
        g.title: g.mean(Correlations, lambda own: own.predicted_correlation) for g in panel.encoders
    }
    return matrices(panel, found, (-1, 1), "RdBu_r", "", "", "Pearson's r")


def interventions(panel: Panel) -> Figure | None:
    if not (groups := [group for group in panel.groups if group.first(Interventions)]):
        return None
    kinds = list(groups[0].details(Interventions)[0].interventions)
    by_group, kinds = "groups" in kinds, [name for name in kinds if name != "groups"]
    figure, [axes] = grid(1, 2 + by_group, 3.2 if by_group else 4.4, 3 + 0.08 * max(len(groups), 5))

    def draw(ax: int, group: Group, kind: str, label: str, index: int) -> None:
        seeds = (own.interventions for own in group.details(Interventions))
        if curves := [own[kind] for own in seeds if kind in own]:
            steps = np.arange(len(curves[0]))
            axes[ax].plot(steps, np.mean(curves, 0), color=colour(index), label=label)
            axes[ax].fill_between(
                steps, np.min(curves, 0), np.max(curves, 0), color=colour(index), alpha=0.15, lw=0
            )

    for index, group in enumerate(groups):
        draw(0, group, "random", group.title, index)
        draw(2, group, "groups", group.title, index)
    for index, kind in enumerate(kinds):
        draw(1, groups[0], kind, kind.replace("_", " "), index)
    titles = (
        "In random order",
        wrapped(f"By order and expert ({groups[0].title})", 36),
        "Whole groups, at random",
    )
    for ax, title, unit in zip(axes, titles, ("concepts", "concepts", "groups"), strict=False):
        low, high = ax.get_ylim()
        ax.set(title=title, xlabel=f"{unit} corrected", ylabel="label correct")
        if panel.data.task == REGRESSION:
            ax.set_ylabel("label RMSE")
        else:
            ax.set_ylim(min(low, min(high, 1) - 0.02), min(high, 1) + 0.002)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2)
    return figure


def training(panel: Panel) -> Figure | None:
    stages: dict[str, Group] = {}
    for group in panel.groups:
        for name in (name for own in group.details(Training) for name in own.stages):
            stages.setdefault(name, group)
    if not stages:
        return None
    figure, [axes] = grid(1, len(_CURVES), 2.4, 2.5)
    for index, (stage, group) in enumerate(stages.items()):
        axes[0].plot([], [], color=colour(index), label=stage.replace("_", ", "))
        for ax, name in zip(axes, _CURVES, strict=True):
            for seed in group.details(Training):
                curve, epoch = (seed.stages[stage][key] for key in (name, "best_epoch"))
                marks = [int(epoch)] if epoch >= 0 else []
                epochs = np.arange(1, len(curve) + 1)
                ax.plot(
                    epochs, curve, "-o", color=colour(index), lw=1, ms=3, markevery=marks, alpha=0.8
                )
    for ax, (name, title) in zip(axes, _CURVES.items(), strict=True):
        ax.set(title=title, xlabel="epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if name.endswith("loss") and ax.dataLim.y1 > 0:
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("")
    if panel.data.task == REGRESSION:
        axes[-1].set_title("Label R\N{SUPERSCRIPT TWO} (validation)")
    figure.legend(loc="outside lower center", ncols=min(len(stages), 5))
    return figure
