"""A made-up log that fills every table, from which a table with no rows takes its columns."""

from __future__ import annotations

import dataclasses

from cbm_jax.study.analysis import Analysis
from cbm_jax.study.definition import GroupTable, Study
from cbm_jax.study.records import Row, tidy
from cbm_jax.study.setup import Materials


def usual_columns(study: Study, materials: Materials) -> dict[str, list[str]]:
    model, label = study.groups[0]["model"], materials["classes"][0]
    groups = [GroupTable(name=name, model=model, interface="maps") for name in "ab"]
    study = dataclasses.replace(study, groups=groups, contrasts=[])
    sample, ratings = materials["rounds"][0]["rows"][0], {n: [1] * 10 for n in study.questionnaires}
    details: dict[str, Row] = {
        "demographics": {"age": 18, "gender": "", "domain": 1, "computing": 1},
        "shown": {"round": 1, "move": 0, "sample": sample, "suggestion": label},
        "intervention": {
            "concept": 0,
            "before": 0,
            "after": 1,
            "reset": False,
            "suggestion": label,
        },
        "answer": {"answer": label, "influence": "suggestion"},
        "survey": ratings | {"comment": ""},
    }
    people = [{"participant": name, "group": name, "stage": "thanks"} for name in "ab"]
    events = [
        {"participant": name, "time": "2000-01-01", "step": 0, "kind": kind} | own
        for name in "ab"
        for kind, own in details.items()
    ]
    records = tidy(study, materials, people, events, 0)
    tables = {"events": events, **records._asdict(), **Analysis(study, records).tables()}
    return {name: columns_of(rows) for name, rows in tables.items()}


def columns_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))
