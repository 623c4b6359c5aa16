"""Giving one name to a class, value or group that was typed in several ways."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from data_pipelines.readers.tables import number


def tidy(cell: str) -> str:
    """The name as typed, but for doubled spaces and the `.0` that programs add to a number."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))


def _identity(name: str) -> str:
    """Case does not count, nor the full and half widths of East Asian keyboards."""
    return re.sub(
        "[\uff01-\uffee]+", lambda m: unicodedata.normalize("NFKC", m[0]), name
    ).casefold()


def canonical(cells: list[str]) -> tuple[list[str], list[str]]:
    """Gives cells that differ only in case, spacing or a trailing `.0` their commonest spelling.

    Also returns the spellings that were replaced.

    >>> canonical(["㎡", "Sea  gull", "sea gull", "sea gull"])
    (['㎡', 'sea gull', 'sea gull', 'sea gull'], ["'Sea  gull' as 'sea gull'"])
    """
    commonest: dict[str, str] = {}
    spelling = {
        cell: commonest.setdefault(_identity(tidy(cell)), tidy(cell))
        for cell, _ in Counter(cells).most_common()
    }
    merged = [f"{cell!r} as {to!r}" for cell, to in spelling.items() if cell != to]
    return [spelling[cell] for cell in cells], merged


def in_order(names: Iterable[str]) -> list[str]:
    """The different names, by value if all are numbers, and otherwise alphabetically."""
    distinct = set(names)
    if all(number(name) is not None for name in distinct):
        return sorted(distinct, key=lambda name: (number(name), name))
    return sorted(distinct, key=str.casefold)
