"""Giving one name to a class, value or group that was typed in several ways."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from data_pipelines.errors import InputError
from data_pipelines.readers.tables import number, truth


def tidy(cell: str) -> str:
    """The name as typed, but for doubled spaces and the `.0` that programs add to a number."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", " ".join(cell.split()))


def _identity(name: str) -> str:
    """Case does not count, nor the full and half widths of East Asian keyboards."""
    return re.sub(
        "[\uff01-\uffee]+", lambda m: unicodedata.normalize("NFKC", m[0]), name
    ).casefold()


def _case_may_count(name: str) -> bool:
    """In a code of a letter or two, or one of pairs of letters, as in `AaBb`."""
    is_word = truth(name) is not None or name.lower() == "ok"
    is_short = sum(map(str.isalpha, name)) <= 2
    paired = re.fullmatch(r"(([a-z])\2)+", name.lower())
    return not is_word and (is_short or bool(paired))


def canonical(
    cells: list[str], letter_case: str | None = "ignore", where: str = ""
) -> tuple[list[str], list[str]]:
    """Gives cells that differ only in case, spacing or a trailing `.0` their commonest spelling.

    Also returns the spellings that were replaced. `letter_case` may be `keep`. With None, names
    whose case may be their meaning, such as the genotypes `Bb` and `bb`, are refused.

    >>> canonical(["㎡", "Sea  gull", "sea gull", "sea gull"])
    (['㎡', 'sea gull', 'sea gull', 'sea gull'], ["'Sea  gull' as 'sea gull'"])
    """
    commonest: dict[str, str] = {}
    spelling = {
        cell: commonest.setdefault(
            tidy(cell) if letter_case == "keep" else _identity(tidy(cell)), tidy(cell)
        )
        for cell, _ in Counter(cells).most_common()
    }
    for cell, to in spelling.items() if letter_case is None else ():
        if tidy(cell) != to and tidy(cell).lower() == to.lower() and _case_may_count(to):
            raise InputError(
                f"{where} holds both {to!r} and {cell!r}. Pass --letter_case=keep if they are "
                "different, and --letter_case=ignore if they are the same."
            )
    merged = [f"{cell!r} as {to!r}" for cell, to in spelling.items() if cell != to]
    return [spelling[cell] for cell in cells], merged


def in_order(names: Iterable[str]) -> list[str]:
    """The different names, by value if all are numbers, and otherwise alphabetically."""
    distinct = set(names)
    if all(number(name) is not None for name in distinct):
        return sorted(distinct, key=lambda name: (number(name), name))
    return sorted(distinct, key=lambda name: (name.casefold(), name))
