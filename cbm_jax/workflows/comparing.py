"""`compare`: audited runs side by side. It needs no data and no device."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from cbm_jax.reporting.comparison import PAGE, write_comparison
from cbm_jax.reporting.differences import Comparison
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.text import printable
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.settings.commands import CompareSettings
from data_pipelines.buckets import locate, resolve
from data_pipelines.errors import InputError
from data_pipelines.progress import log


def compare(
    runs: Sequence[str | os.PathLike[str]], *, out: str | os.PathLike[str] = CompareSettings.out
) -> Path:
    """Sets runs against the first of them, with paired differences and their intervals.

    Args:
      runs: Two or more folders from `run`, `audit_model` or `score`.
      out: The folder for `comparison.html`, and for the same as CSV, LaTeX, PNG and PDF.

    Returns:
      The page's path.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if len({folder.path for folder in folders}) < max(2, len(folders)):
        raise InputError("compare needs two or more different runs. The first is the baseline.")
    names = [folder.path.name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder.shown) for folder in folders]
    summaries = (Summary(read_results(folder)) for folder in folders)
    comparison = Comparison(dict(zip(names, summaries, strict=True)))
    if not comparison.terms:
        raise InputError("These runs have no measure in common.")
    for words in comparison.cautions:
        log.warning("%s", printable(words))
    write_comparison(comparison, resolve(out))
    return locate(out) / PAGE
