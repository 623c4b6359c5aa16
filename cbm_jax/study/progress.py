"""How far a running study has come, as text for a terminal."""

from __future__ import annotations

import datetime
import sqlite3
import statistics
from collections.abc import Sequence

from cbm_jax.reporting.text import aligned_rows
from cbm_jax.study.database import Database
from cbm_jax.study.recruits import Recruits, path_beside
from data_pipelines.errors import InputError

_QUIET_MINUTES = 10


def _minutes(start: str, end: str) -> float:
    read = datetime.datetime.fromisoformat
    return (read(end) - read(start)).total_seconds() / 60


def _counts(people: Sequence[sqlite3.Row]) -> list[str]:
    now = datetime.datetime.now(datetime.UTC).isoformat()
    lengths = [_minutes(p["first"], p["last"]) for p in people if p["stage"] == "thanks"]
    active = sum(
        p["stage"] != "thanks" and bool(p["last"]) and _minutes(p["last"], now) < _QUIET_MINUTES
        for p in people
    )
    counts = (len(people), len(lengths), active, len(people) - len(lengths) - active)
    return [*map(str, counts), f"{statistics.median(lengths):.1f}" if lengths else "-"]


def by_group(database: Database) -> str:
    people, names = database.participants(), [g["name"] for g in database.fact("study")["groups"]]
    rows = [["group", "joined", "finished", "active", "quiet", "median minutes"]]
    rows += [[name, *_counts([p for p in people if p["group_name"] == name])] for name in names]
    joined = [person for person in people if person["group_name"]]
    rows.append(["all groups", *_counts(joined)])
    return (
        f"{aligned_rows(rows, 1)}\n\n"
        f"Those who are quiet have not finished, and have done nothing for {_QUIET_MINUTES} "
        f"minutes.\nConsented, but not yet in a group: {len(people) - len(joined)}."
    )


def by_recruit(database: Database) -> str:
    """Enough to approve payments, and nothing that leads to a person's answers."""
    if not (recruits := Recruits.beside(database.path)):
        raise InputError(
            f"--ids needs {path_beside(database.path)}, which a study has only if its file sets "
            "recruitment.id_parameter."
        )
    done = {p["token_hash"] for p in database.participants() if p["stage"] == "thanks"}
    rows = [
        [name, "yes" if key in done else "no"] for key, name in recruits.by_token_hash().items()
    ]
    return aligned_rows([["id", "finished"], *rows], 2)
