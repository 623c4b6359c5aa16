"""A comparison's page, its figure, and its tables."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cbm_jax.auditing.measure import Term
from cbm_jax.reporting import latex
from cbm_jax.reporting.differences import Comparison, Difference
from cbm_jax.reporting.drawing import colour, data_url, grid, save, short, styled, wrapped
from cbm_jax.reporting.summary import Spread
from cbm_jax.reporting.templating import template
from cbm_jax.reporting.text import csv_numbers
from data_pipelines.files import write_csv, write_text

PAGE = "comparison.html"
_COLUMNS = (
    *("run", "dataset", "model", "baseline_run", "baseline_dataset", "baseline_model", "metric"),
    *("mean", "baseline_mean", "difference", "margin", "paired"),
)


def write_comparison(comparison: Comparison, folder: Path) -> None:
    tables: list[dict[str, object]] = []
    rows, blocks = [], []
    for pair in comparison.pairs:
        sides = pair.models, pair.baseline
        who = [word for side in sides for word in (side.run, side.panel.title, side.group.title)]
        shown: list[tuple[Term, Spread, Spread, Difference]] = []
        tables.append({"pair": pair, "rows": shown})
        blocks.append([latex.heading(f"{sides[0].title}, against {sides[1].title}", 4)])
        for metric, term in comparison.terms.items():
            own, theirs = (side.group.headline(metric)[0] for side in sides)
            if np.isnan((found := pair.difference(metric)).mean):
                continue
            shown.append((term, theirs, own, found))
            numbers = csv_numbers(own.mean, theirs.mean, *found)
            rows.append([*who, metric, *numbers, pair.is_paired])
            if term.column:
                cells = [latex.interval(spread.mean, spread.margin) for spread in (theirs, own)]
                blocks[-1].append([latex.escaped(term.title), *cells, latex.interval(*found, "+")])
    write_csv(folder / "comparison.csv", _COLUMNS, rows)
    header = ["measure", "baseline", "model", "difference"]
    comment = "Test means over seeds, and their differences, with 95% intervals."
    write_text(folder / "comparison.tex", latex.tabular(comment, header, blocks))
    with styled():
        picture = data_url(save(_figure(comparison), folder / "comparison.png", for_print=True))
    page = template(PAGE).render(comparison=comparison, tables=tables, picture=picture)
    write_text(folder / PAGE, page)


def _figure(comparison: Comparison) -> Figure:
    metrics = [m for m, term in comparison.terms.items() if term.column] or list(comparison.terms)
    pairs = comparison.pairs
    figure, [axes] = grid(1, len(metrics), 1.35, 0.75 + 0.3 * len(pairs), sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 2.5)
    for ax, metric in zip(axes, metrics, strict=True):
        ax.axvline(0, color="black", lw=0.8, ls=":")
        for y, pair in enumerate(pairs):
            mean, margin = pair.difference(metric)
            shade = colour(comparison.runs.index(pair.models.run) - 1)
            ax.errorbar(mean, y, xerr=np.nan_to_num(margin), fmt="o", ms=4, color=shade)
        ax.set_title(wrapped(comparison.terms[metric].title, 17))
        ax.locator_params(axis="x", nbins=2)
        ax.tick_params(axis="x", labelrotation=30)
    axes[0].set_yticks(range(len(pairs)), [short(pair.models.title) for pair in pairs])
    axes[0].set_ylim(len(pairs) - 0.5, -0.5)
    figure.supxlabel(f"Difference from {short(comparison.runs[0])}", size=9)
    return figure
