"""Writing a run's report from what its audit stored. It needs no data and no device."""

from __future__ import annotations

import os
from pathlib import Path

from cbm_jax.reporting.page import write_report
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.terminal import short_table
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.settings.commands import DEFAULT_OUT


def report(out: str | os.PathLike[str] = DEFAULT_OUT) -> Path:
    """Writes `report.html` and its figures for an audited run, and returns the page's path."""
    folder = RunFolder(out)
    folder.read_stored()
    with folder.locked():
        write_report(folder)
    return folder.shown / folder.report.name


def closing_words(out: str | os.PathLike[str]) -> str:
    """What the terminal ends with: a short table, and where the report is."""
    folder = RunFolder(out)
    table = short_table(Summary(read_results(folder)))
    return f"{table}\n\nReport: {folder.shown / folder.report.name}"
