"""Where the small experiments put their tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from data_pipelines.files import write_csv


def print_and_save(name: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Prints each row as it comes, and writes them all to `runs/redrawn/NAME.csv`."""
    table = []
    for row in rows:
        table.append({key: round(v, 3) if isinstance(v, float) else v for key, v in row.items()})
        print(*(f"{key}={value}" for key, value in table[-1].items()), flush=True)
    path = Path("runs/redrawn") / f"{name}.csv"
    write_csv(path, list(table[0]), [list(row.values()) for row in table])
    print(f"Wrote {path}")
