"""Numbers and users' names, as text for a terminal, a table or a page."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cbm_jax.statistics import rounded


def printable(text: str) -> str:
    """Keeps a name from a user's file from steering the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def aligned_rows(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if i < text_columns else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
    return printable("\n".join(lines))


def shown_margin(margin: float) -> str:
    """Rounded up, so that an interval is never shown narrower than it is, or as nothing."""
    return f"{math.ceil(round(1000 * margin, 6)) / 1000:.3f}"


def csv_numbers(*values: float) -> list[float | str]:
    return ["" if math.isnan(value) else rounded(value) for value in values]
