"""The report's numbers and verdicts as tables: means over seeds, with their intervals."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cbm_jax.reporting import diagnostics
from cbm_jax.reporting.latex import concept_table, confusion_tables, summary_table
from cbm_jax.reporting.summary import Group, Panel, Spread, Summary
from cbm_jax.reporting.text import csv_numbers
from cbm_jax.runs.results import ORIGIN
from data_pipelines.files import write_csv, write_text

_KIND = ("dataset", "scored_on", "mode", "bottleneck")
_VERDICT = (
    "concept",
    "verdict",
    "words",
    "evidence",
    "outcome",
    "partner",
    "remedy",
    "label_share",
)
_STATISTICS = ("mean", "std", "margin", "seeds")


def write_tables(summary: Summary, folder: Path) -> None:
    """Where settings were swept, they hold the choice that did best on the validation split."""
    kind = (*_KIND, *summary.unusual, *summary.swept)
    overall, by_concept, judged = [], [], []
    of_label: dict[str, list[list[object]]] = {name: [] for name in diagnostics.COLUMNS}
    for panel in summary.panels:
        for group in panel.groups:
            who = [group.cards[0].identity[name] for name in kind]
            origin = [group.cards[0].identity.get(name, "") for name in ORIGIN]
            if found := diagnostics.diagnostics(group):
                for name, own in diagnostics.rows(found, panel.data.class_names).items():
                    of_label[name] += ([*who, *row, *origin] for row in own)
            for verdict in group.verdicts:
                evidence = " ".join(finding.text for finding in verdict.deciding)
                told = (
                    verdict.outcome,
                    verdict.partner,
                    verdict.remedy,
                    *csv_numbers(verdict.weight),
                )
                judged.append([*who, verdict.name, verdict.reason, verdict.words, evidence, *told])
            keys = dict.fromkeys(key for card in group.cards for key in card.scores.metrics)
            for metric, variant, _ in (key for key in keys if key.split == "test"):
                cells = (
                    *_cells(group.spread(metric, variant)),
                    *csv_numbers(group.chance(metric, variant)),
                )
                overall.append([*who, metric, variant, *cells, *origin])
                for name, spread in _concepts(summary, panel, group, metric, variant):
                    by_concept.append([*who, name, metric, variant, *_cells(spread), *origin])
    write_csv(
        folder / "summary.csv",
        [*kind, "metric", "variant", *_STATISTICS, "chance", *ORIGIN],
        overall,
    )
    write_text(folder / "summary.tex", summary_table(summary))
    header = [*kind, "concept", "metric", "variant", *_STATISTICS, *ORIGIN]
    write_csv(folder / "concepts.csv", header, by_concept)
    write_text(folder / "concepts.tex", concept_table(summary))
    if of_label["roc"]:
        write_text(folder / "confusion.tex", confusion_tables(summary))
        for name, columns in diagnostics.COLUMNS.items():
            write_csv(folder / f"{name}.csv", [*kind, *columns, *ORIGIN], of_label[name])
    write_csv(folder / "verdicts.csv", [*kind, *_VERDICT], judged)


def _concepts(
    summary: Summary, panel: Panel, group: Group, metric: str, variant: str
) -> Iterator[tuple[str, Spread]]:
    names, schema = panel.data.concept_names, panel.data.schema
    spreads = group.by_concept(metric, variant)
    if spreads and summary.terms[metric].of_attributes:
        firsts = (spreads[columns[0]] for columns in schema.attributes(len(names)))
        return zip(schema.attribute_names(names), firsts, strict=True)
    return zip(names, spreads, strict=False)


def _cells(spread: Spread) -> list[object]:
    numbers = (spread.mean, spread.std, spread.margin if len(spread.values) else np.nan)
    return [*csv_numbers(*numbers), len(spread.values)]
