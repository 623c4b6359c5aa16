"""Writes a study's analysis: CSV files, and one page with every table and curve."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cbm_jax.reporting.drawing import colour, grid, save, short, styled
from cbm_jax.reporting.page import data_url, template
from cbm_jax.study.analysis import Analysis
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.records import Row, tidy
from data_pipelines.files import write_csv, write_text

# For each figure: its table, the column across, and each panel's column and title.
_CURVES = {
    "over_time": (
        "round",
        {
            "used_suggestion": "Said the suggestion influenced",
            "used_concepts": "Said the concepts influenced",
            "interventions": "Interventions per sample",
        },
    ),
    "model_after_interventions": (
        "interventions",
        {
            "model_correct": "Task accuracy (dotted: untouched)",
            "model_precision": "Concept precision",
            "model_recall": "Concept recall",
        },
    ),
    "participants": (
        "concepts_seen",
        {"interventions": "Interventions against concepts seen, by participant"},
    ),
}


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    return (
        None
        if isinstance(value, float) and math.isnan(value)
        else int(value)
        if isinstance(value, bool)
        else value
    )


def _export(path: Path, rows: Sequence[Row]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, columns, ([_cell(row.get(name)) for name in columns] for row in rows))


def _figure(name: str, rows: Sequence[Row], groups: Sequence[str]) -> Figure:
    across, panels = _CURVES[name]
    figure, [axes] = grid(1, len(panels), 3.2 if len(panels) > 1 else 7, 3.2)
    for ax, (column, title) in zip(axes, panels.items(), strict=True):
        for index, group in enumerate(groups):
            own = [row for row in rows if row["group"] == group]
            x, y, error, untouched = (
                np.array([row.get(key) for row in own], float)
                for key in (across, column, f"{column}_se", column.replace("model_", "untouched_"))
            )
            style = "os^D"[index % 4] + "-" * (name != "participants")
            ax.plot(x, y, style, color=colour(index), ms=4, lw=1, label=f" {short(group, 32)}")
            ax.fill_between(x, y - error, y + error, color=colour(index), alpha=0.15, lw=0)
            if column.startswith("model_"):
                ax.plot(x, untouched, ":_", color=colour(index))
        ax.set(title=title, xlabel=across.replace("_", " "))
        if column != "interventions":
            ax.set_ylim(-0.03, 1.03)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8
    )
    return figure


def write_analysis(database: Database, out: Path, tolerance: float) -> Path:
    study, (people, events) = Study(**database.fact("study")), database.log()
    records = tidy(study, database.fact("materials"), people, events, tolerance)
    groups = [group["name"] for group in study.groups]
    tables = Analysis(records, groups).tables()
    every = {
        "events": events,
        **records._asdict(),
        **{name: table.rows for name, table in tables.items()},
    }
    for name, rows in every.items():
        _export(out / f"{name}.csv", rows)
    with styled():
        figures = {
            name: data_url(save(_figure(name, every[name], groups), out / f"{name}.png"))
            for name in _CURVES
        }
    page = template("study.html").render(
        study=study,
        records=records,
        tables=tables,
        figures=figures,
        tolerance=tolerance,
        paraphrased=[name.upper() for name in study.questionnaires if name not in study.items],
    )
    write_text(out / "report.html", page)
    return out / "report.html"
