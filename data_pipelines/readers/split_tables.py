"""A folder with one table for each split, read as a single table."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from pathlib import Path

import pandas as pd

from data_pipelines.errors import InputError, listing
from data_pipelines.readers.tables import Table, key
from data_pipelines.splitting import SPLITS

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SUFFIXES = (".csv", ".tsv", ".parquet")
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")  # As Hugging Face names a split's parts.


def split_named(name: str) -> str | None:
    """By the last word of a name. `latest` and `train_val` are no split's."""
    words = re.split(r"[^a-zA-Z]|(?<=[a-z])(?=[A-Z])", _SHARD.sub("", name))
    *_, before, last = (SPLIT_WORDS.get(word.lower()) for word in ("", *words))
    return last if before in (None, last) else None


def tables_in(folder: Path) -> dict[Path, str | None]:
    """Each table, with the split that its name gives. Hidden files and Excel's locks are none."""
    return {
        file: split_named(file.stem)
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith((".", "~$"))
    }


def read_folder(
    folder: Path, read: Callable[[Path], Table], ignored: Collection[str]
) -> tuple[Table, list[str]]:
    """All rows under the training table's columns, and each row's split."""
    files, tables = tables_in(folder), list[tuple[str, Table]]()
    for split in SPLITS:
        own = [file for file in files if files[file] == split]
        if len({_SHARD.sub("", file.stem) + file.suffix for file in own}) > 1:
            raise InputError(
                f"{folder} has several {split} tables: {listing(f.name for f in own)}. Keep one."
            )
        tables += [(split, read(file)) for file in own]

    names = {key(name): name for _, table in reversed(tables) for name in table.header}
    parts = []
    for _, table in tables:
        if lacking := [names[n] for n in names if n and n not in ignored and table.find(n) is None]:
            raise InputError(
                f"{table.path} lacks {listing(lacking)}, which another split's table has. Add "
                f"what is missing, or pass --ignore_columns={','.join(lacking)}."
            )
        named = table.cells.loc[:, [bool(key(name)) for name in table.header]]
        named = named.rename(columns=lambda name: names[key(name)])
        parts.append(named.add_prefix(f"{table.path.name}, ", axis=0))
    others = [file.name for file, split in files.items() if split is None]
    notes = [f"Tables left out, not being named for a split: {listing(others)}."] * bool(others)
    splits = [split for split, table in tables for _ in range(len(table))]
    return Table(folder, pd.concat(parts).fillna(""), notes), splits
