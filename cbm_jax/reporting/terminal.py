"""The table that a run ends with."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

import numpy as np

from cbm_jax.reporting.finding import find
from cbm_jax.reporting.grouping import grouped
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.text import aligned_rows, printable
from cbm_jax.reporting.verdicts import verdicts
from data_pipelines.errors import listing


def short_table(summary: Summary) -> str:
    shown = summary.columns
    rows = [["dataset", "mode", *(summary.terms[metric].column for metric in shown)]]
    for panel in summary.panels:
        for group in panel.groups:
            means = (group.headline(metric)[0].mean for metric in shown)
            rows.append(
                [panel.title, group.title, *("-" if np.isnan(m) else f"{m:.3f}" for m in means)]
            )
    seeds = len(summary.groups[0].cards)
    caption = f"Test split, mean of {seeds} seed{'s' * (seeds > 1)}:"
    headline = textwrap.fill(printable(find(summary).headline), 100)
    return "\n\n".join([headline, *_doubts(summary), f"{caption}\n{aligned_rows(rows, 2)}"])


def _doubts(summary: Summary) -> Iterator[str]:
    for panel in summary.panels:
        found = sorted(verdicts(panel.data, panel.lead), key=lambda verdict: -verdict.kind.doubt)
        doubtful = grouped((v for v in found if v.doubtful), lambda verdict: verdict.kind.words)
        lines = (
            f"{words}: {listing((v.name for v in own), most=12)}."
            for words, own in doubtful.items()
        )
        indents = {"initial_indent": "  ", "subsequent_indent": "    "}
        if doubtful:
            text = "\n".join(textwrap.fill(line, 100, **indents) for line in lines)  # type: ignore[arg-type]
            yield printable(f"{panel.title}, {panel.lead.title}:\n{text}")
