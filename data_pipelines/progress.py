"""Progress on standard error: a live bar on a terminal, a line now and then in a log."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

log = logging.getLogger("cbm_jax")


def progress_bar(description: str, total: int, done: int = 0) -> tqdm:
    """A bar that shows only if the work lasts. Raise the `cbm_jax` logger's level to hide it."""
    live = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        delay=1 if live else 10,
        mininterval=0.2 if live else 20,
        maxinterval=60,
        leave=False,
        position=None if live else 0,  # A bar within another would move a cursor that a log lacks.
        disable=log.level > logging.INFO,
        bar_format="{desc} {percentage:3.0f}% |{bar:20}| {elapsed}<{remaining}{postfix}"
        + ("" if live else "\n"),
    )


def in_steps(description: str, total: int, size: int) -> Iterator[slice]:
    """Slices of `size` that cover `total`, under a progress bar."""
    with progress_bar(description, total) as bar:
        for first in range(0, total, size):
            yield slice(first, first + size)
            bar.update(min(size, total - first))
