"""The thesis's figures that the report lacks. Each returns None if the runs hold nothing for it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cbm_jax.reporting import figures as report_figures
from cbm_jax.reporting.drawing import colour, grid, short
from cbm_jax.reporting.summary import Panel
from cbm_jax.runs.details import (
    Blackouts,
    ConceptPredictions,
    Relevance,
)
from cbm_jax.runs.scores import dotted
from experiments.redraw import tables


def _bars(panels: Sequence[Panel], wanted: Sequence[str]) -> Figure | None:
    """A bar for each encoder, with a dot for each seed."""
    rows = [(i, panel, group) for i, panel in enumerate(panels) for group in panel.encoders]
    if not (columns := tables.measured([group for *_, group in rows], wanted)):
        return None
    figure, [axes] = grid(
        1, len(columns), 2.2 + 3 / len(columns), 0.25 * len(rows) + 0.5, sharey=True
    )
    for ax, column in zip(axes, columns, strict=True):
        for y, (index, _, group) in enumerate(rows):
            spread = tables.spread(group, column)
            ax.barh(y, np.nan_to_num(spread.mean), color=colour(index), alpha=0.35)
            ax.plot(spread.values, [y] * len(spread.values), "o", color=colour(index), ms=3)
        ax.set_title(column)
    axes[0].set_yticks(range(len(rows)), [f"{short(p.title, 40)}: {g.title}" for _, p, g in rows])
    axes[0].invert_yaxis()
    return figure


def pointing(panels: Sequence[Panel]) -> Figure | None:
    """For each attribution method that the audit scored."""
    cards = (card for panel in panels for group in panel.encoders for card in group.cards)
    names = (dotted(*key[:2]) for card in cards for key in card.scores.metrics)
    wanted = (n for n in names if n.startswith("pointing_distance") and "randomised" not in n)
    return _bars(panels, list(dict.fromkeys(wanted)))


def similarity(panels: Sequence[Panel]) -> Figure | None:
    return _bars(panels, ("purity_ssim", "purity_ssim.reference", "correlation_ssim"))


def removal_error(panels: Sequence[Panel]) -> Figure | None:
    kinds = ("removal_own", "removal_other", "isolation_own", "isolation_other")
    return _bars(panels, [f"{kind}_mse" for kind in kinds])


def isolation(panel: Panel) -> Figure | None:
    found = {
        group.title: group.mean(Blackouts, lambda own: own.isolation) for group in panel.encoders
    }
    labels = "region left visible", "concept watched", "share lost"
    return report_figures.matrices(panel, found, (0, 1), "Reds", *labels)


def relevance_shares(panels: Sequence[Panel]) -> Figure | None:
    """A dot for each concept, and a plot for each kind of encoder."""
    plots: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = {}
    for index, panel in enumerate(panels):
        for group in panel.encoders:
            negative, positive = (
                np.array([own.mean for own in group.by_concept(metric, group.main_variant(metric))])
                for metric in ("relevance_share_negative", "relevance_share_positive")
            )
            if len(negative) and len(positive):
                plots.setdefault(group.title, []).append((index, negative, positive))
    if not plots:
        return None
    figure, [axes] = grid(1, len(plots), 2.6, 3.1, sharex=True, sharey=True)
    handles = {}
    for ax, (title, series) in zip(axes, plots.items(), strict=True):
        for index, *shares in series:
            [handles[index]] = ax.plot(*shares, "o", color=colour(index), ms=4, alpha=0.6)
        ax.set(title=title, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel="negative share")
    axes[0].set_ylabel("positive share")
    titles = [short(panels[index].title, 40) for index in handles]
    figure.legend(handles.values(), titles, loc="outside lower center", ncols=len(plots))
    return figure


def task_relevance(panels: Sequence[Panel]) -> Figure | None:
    """One sample's concepts under LRP-0, for each model's first seed. Dots mark the true ones."""
    shown = [(p, [g for g in p.groups if g.first(Relevance)]) for p in panels]
    if not (shown := [(panel, groups) for panel, groups in shown if groups]):
        return None
    figure, axes = grid(len(shown), 1, 9, 0.6 + 0.22 * max(len(groups) for _, groups in shown))
    for [ax], (panel, groups) in zip(axes, shown, strict=True):
        strips = np.array([group.details(Relevance)[0].task_relevance[""][0] for group in groups])
        strips /= np.maximum(np.abs(strips).max(1, keepdims=True), 1e-12)
        ax.imshow(strips, "bwr", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
        present = np.flatnonzero(groups[0].details(ConceptPredictions)[0].true_concepts[0] == 1)
        ax.plot(*np.meshgrid(present, range(len(groups))), ".", color="black", ms=3)
        ax.set_xticks(present, [short(panel.data.concept_names[i], 12) for i in present])
        ax.set_yticks(range(len(groups)), [group.title for group in groups])
        ax.set_title(panel.title)
    return figure
