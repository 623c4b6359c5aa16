"""How far a running study has come, as text for a terminal."""

from __future__ import annotations

import pandas as pd

from cbm_jax.reporting.text import aligned_rows
from cbm_jax.study.database import Database
from cbm_jax.study.recruits import Recruits, path_beside
from data_pipelines.errors import InputError

_QUIET_MINUTES = 10


def _counts(people: pd.DataFrame) -> list[str]:
    first, last = (pd.to_datetime(people[n], utc=True, format="ISO8601") for n in ("first", "last"))
    done, minute = people["stage"] == "thanks", pd.Timedelta(minutes=1)
    active = ~done & (pd.Timestamp.now("UTC") - last < _QUIET_MINUTES * minute)
    counts = (len(people), done.sum(), active.sum(), (~done & ~active).sum())
    median = ((last - first)[done] / minute).median()
    return [*map(str, counts), f"{median:.1f}" if done.any() else "-"]


def by_group(database: Database) -> str:
    columns = ["group_name", "stage", "first", "last"]
    people = pd.DataFrame(list(map(dict, database.participants())), columns=columns)
    names = [g["name"] for g in database.fact("study")["groups"]]
    joined = people.dropna(subset="group_name")
    rows = [["group", "joined", "finished", "active", "quiet", "median minutes"]]
    rows += [[name, *_counts(joined[joined["group_name"] == name])] for name in names]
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
