"""Reading files of whitespace-separated fields, and finding a dataset's files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from data_pipelines.errors import InputError
from data_pipelines.readers.text import read_text

T = TypeVar("T")


def lines_of(path: Path, parse: Callable[..., T], encoding: str | None = None) -> list[T]:
    """Calls `parse` with the fields of each line that has any."""
    lines = read_text(path, encoding).splitlines()
    parsed = []
    for number, line in enumerate(lines, 1):
        try:
            if fields := line.split():
                parsed.append(parse(*fields))
        except (TypeError, ValueError, IndexError, KeyError) as error:
            raise InputError(
                f"{path}, line {number}: cannot make sense of {line[:80]!r}."
            ) from error
    if not parsed:
        raise InputError(f"{path} is empty.")
    return parsed


def nearby(root: Path, *names: str) -> Path | None:
    """The first of these that lies in `root`, or one or two folders below it."""
    inner = sorted(p for p in root.iterdir() if p.is_dir())
    # Folders of images are not worth listing.
    deeper = (
        p
        for folder in inner
        if folder.name not in ("train", "images")
        for p in sorted(folder.glob("*/"))
    )
    for folders in ([root], inner, deeper):
        for folder in folders:
            if found := next((folder / name for name in names if (folder / name).exists()), None):
                return found
    return None
