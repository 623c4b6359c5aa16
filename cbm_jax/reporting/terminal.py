"""What a run prints: its accuracy as soon as it is known, and at the end its verdict."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cbm_jax.auditing.measure import RIGHT
from cbm_jax.reporting.check import checks
from cbm_jax.reporting.diagnostics import diagnostics
from cbm_jax.reporting.headline import counted, headline
from cbm_jax.reporting.next_steps import next_step
from cbm_jax.reporting.summary import Panel, Summary
from cbm_jax.reporting.tables import collapsed_seeds
from cbm_jax.reporting.text import aligned_rows, printable
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.verdict import DISTRUST, UNSETTLED, Rule
from data_pipelines.errors import listing

_MOST_VALUES = 12


def accuracy_tables(summary: Summary) -> str:
    """All that is known before any map is made."""
    metrics = [metric for metric in summary.columns if summary.terms[metric].section == RIGHT]
    parts = ((_table(summary, p, metrics), *_confusion(p), *_values(p)) for p in summary.panels)
    return "\n\n".join(part for own in parts for part in own)


def closing_words(out: Path, rules: Sequence[Rule] = ()) -> str:
    folder = RunFolder(out)
    summary, config = Summary(read_results(folder), rules), folder.read_config()
    steps = [step for panel in summary.panels if (step := next_step(folder, config, panel))]
    parts = [
        *(_table(summary, panel, summary.columns) for panel in summary.panels),
        *(_filled(words, "") for panel in summary.panels for words in collapsed_seeds(panel)),
        _filled(headline(summary), ""),
        *(_outcomes(panel) for panel in summary.panels if panel.lead.learned_concepts),
        *(_filled(check.words, "") for panel in summary.panels for check in checks(summary, panel)),
        *(f"{_filled(step.text, '')}\n  {step.command}".rstrip() for step in steps[:1]),
        f"Report: {folder.shown / folder.report.name}",
    ]
    return printable("\n\n".join(parts))


def _filled(text: str, indent: str) -> str:
    return textwrap.fill(printable(text), 100, initial_indent=indent, subsequent_indent=indent)


def _table(summary: Summary, panel: Panel, metrics: list[str]) -> str:
    rows = [["", "chance", *(group.title for group in panel.groups)]]
    for metric in metrics:
        means = [group.headline(metric)[0].mean for group in panel.groups]
        if not np.isnan(means).all():
            form = ".4g" if metric.endswith("rmse") else "z.3f"
            cells = (
                "-" if np.isnan(x) else f"{x:{form}}"
                for x in (panel.lead.headline(metric)[1], *means)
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
    for metric, title in (("value_f1", "F1"), ("concept_correlation", "Correlation")):
        named = zip(panel.lead.by_concept(metric), panel.data.concept_names, strict=False)
        if ordered := sorted((spread.mean, name) for spread, name in named if len(spread.values)):
            words = listing((f"{name} {value:.2f}" for value, name in ordered), most=_MOST_VALUES)
            yield _filled(f"{title}, lowest first: {words}.", "  ")


def _outcomes(panel: Panel) -> str:
    lines = [f"{panel.title}:"]
    for group in (group for group in panel.groups if group.learned_concepts):
        lines.append(f"  {group.title}: {counted(group)}")
        named = {
            DISTRUST: [
                f"{v.name} ({v.words[0].lower()}{v.words[1:]})" for v in group.having(DISTRUST)
            ],
            UNSETTLED: [verdict.name for verdict in group.having(UNSETTLED)],
        }
        for outcome, names in named.items() if group in panel.repairs_of(panel.lead) else ():
            if names:
                lines.append(_filled(f"{outcome.capitalize()}: {listing(names, most=12)}.", "    "))
    return "\n".join(lines)
