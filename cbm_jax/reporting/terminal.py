"""The table that a run ends with."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from cbm_jax.auditing.measure import RIGHT
from cbm_jax.reporting.diagnostics import diagnostics
from cbm_jax.reporting.finding import find
from cbm_jax.reporting.grouping import grouped
from cbm_jax.reporting.summary import Panel, Summary
from cbm_jax.reporting.text import aligned_rows, printable
from cbm_jax.reporting.verdicts import verdicts
from data_pipelines.errors import listing

_MOST_VALUES = 12


def accuracy_tables(summary: Summary) -> str:
    """All that is known before any map is made."""
    metrics = [metric for metric in summary.columns if summary.terms[metric].section == RIGHT]
    parts = ((_table(summary, p, metrics), *_confusion(p), *_values(p)) for p in summary.panels)
    return "\n\n".join(part for own in parts for part in own)


def short_table(summary: Summary) -> str:
    headline = textwrap.fill(printable(find(summary).headline), 100)
    tables = (_table(summary, panel, summary.columns) for panel in summary.panels)
    return "\n\n".join([headline, *_doubts(summary), *tables])


def _table(summary: Summary, panel: Panel, metrics: list[str]) -> str:
    rows = [["", "chance", *(group.title for group in panel.groups)]]
    for metric in metrics:
        means = [group.headline(metric)[0].mean for group in panel.groups]
        if not np.isnan(means).all():
            cells = (
                "-" if np.isnan(x) else f"{x:.3f}" for x in (panel.lead.headline(metric)[1], *means)
            )
            rows.append([f"  {summary.terms[metric].title}", *cells])
    seeds = len(panel.lead.cards)
    caption = f"{panel.heading}. Test split, mean of {seeds} seed{'s' * (seeds > 1)}:"
    return f"{printable(caption)}\n{aligned_rows(rows, 1)}"


def _confusion(panel: Panel) -> Iterator[str]:
    names = panel.data.class_names
    if (found := diagnostics(panel.lead)) and sum(len(name) + 2 for name in names) < 80:
        rows = [["  true \\ predicted", *names]]
        for c, name in enumerate(names):
            counts = (f"{count:.0f}" for count in found.confusion[c])
            rows.append([f"  {name}{' (positive)' * (c == found.positive)}", *counts])
        yield aligned_rows(rows, 1)


def _values(panel: Panel) -> Iterator[str]:
    named = zip(panel.lead.by_concept("value_f1"), panel.data.concept_names, strict=False)
    ordered = sorted((spread.mean, name) for spread, name in named if len(spread.values))
    if ordered:
        words = listing((f"{name} {f1:.2f}" for f1, name in ordered), most=_MOST_VALUES)
        indents: Any = {"initial_indent": "  ", "subsequent_indent": "  "}
        yield printable(textwrap.fill(f"F1, lowest first: {words}.", 100, **indents))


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
