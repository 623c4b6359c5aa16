"""Writes a study's analysis: CSV files, and one page with every table and figure."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

from cbm_jax.reporting.drawing import data_url, save, styled
from cbm_jax.reporting.templating import template
from cbm_jax.study.analysis import Analysis
from cbm_jax.study.captions import CAPTIONS, OF_BLACKJACK
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.figures import FIGURES
from cbm_jax.study.records import Row, tidy
from cbm_jax.study.specimen import columns_of, usual_columns
from data_pipelines.files import write_csv, write_text

_COMPANIONS = ("_se", "_low", "_high")  # The page shows these in the cell of their figure.


def _is_undefined(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, bool):
        return int(value)
    return None if _is_undefined(value) else value


def _shown_columns(rows: Sequence[Row]) -> list[str]:
    """Those with something to show: a labelling study has no score, for one."""
    return [
        name
        for name in (rows[0] if rows else ())
        if not name.endswith(_COMPANIONS) and not all(_is_undefined(row[name]) for row in rows)
    ]


def write_analysis(database: Database, study: Study, out: Path, tolerance: float) -> Path:
    people, events = database.log()
    records = tidy(study, database.fact("materials"), people, events, tolerance)
    groups, tables = [group["name"] for group in study.groups], Analysis(study, records).tables()
    every = {"events": events, **records._asdict(), **tables}
    usual = usual_columns(study, database.fact("materials"))
    for name, rows in every.items():
        columns = columns_of(rows) or usual[name]
        write_csv(out / f"{name}.csv", columns, ([_cell(r.get(n)) for n in columns] for r in rows))
    with styled():
        figures = {
            name: data_url(save(draw(every[name], groups), out / f"{name}.png"))
            for name, draw in FIGURES.items()
        }
    page = template("study.html").render(
        study=study,
        records=records,
        tables=tables,
        columns={name: _shown_columns(rows) for name, rows in tables.items()},
        captions=CAPTIONS | (OF_BLACKJACK if study.design == "blackjack" else {}),
        figures=figures,
        tolerance=tolerance,
        paraphrased=[name.upper() for name in study.questionnaires if name not in study.items],
        reworded=[name.upper() for name in database.fact("reworded") or ()],
    )
    write_text(out / "report.html", page)
    return out / "report.html"
