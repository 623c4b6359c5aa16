"""The report's tables, as plain values for its template."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbm_jax.auditing.intervals import DRAWS
from cbm_jax.auditing.measures.accuracy import CHOOSING
from cbm_jax.auditing.scores import dotted
from cbm_jax.metrics.bootstrap import resample_weights
from cbm_jax.metrics.contributions import concept_contributions
from cbm_jax.reporting.grouping import grouped
from cbm_jax.reporting.signals import Signal
from cbm_jax.reporting.summary import Panel, Summary
from cbm_jax.reporting.verdicts import verdicts
from data_pipelines.dataset import SPLITS
from data_pipelines.errors import listing

_MOST_CONTRIBUTORS, _MANY_IMAGES = 5, 500


def measures(summary: Summary, *, headline: bool) -> dict[str, list[dict[str, Any]]]:
    """Rows by section: the main measures, or else all the rest and every variant."""
    found = {
        row[1:3]: None for card in summary.cards for row in card.scores.rows if row.split == "test"
    }
    rows = []
    for metric, term in summary.terms.items():
        for variant in (variant for name, variant in found if name == metric):
            main = variant in (summary.groups[0].main_variant(metric), *term.headline_variants)
            if headline != (term.headline and main):
                continue
            panels = []
            for panel in summary.panels:
                chance = panel.lead.chance(metric, variant)
                panels.append((chance, [group.spread(metric, variant) for group in panel.groups]))
            rows.append({"metric": metric, "variant": variant, "term": term, "panels": panels})
    return grouped(rows, lambda row: row["term"].section)


def concepts(summary: Summary, panel: Panel) -> dict[str, Any]:
    """Each concept's measures, the least trustworthy first. Its doubt is its worst fault."""
    lead, faults = panel.lead, {}
    columns: dict[str, Any] = {"Present in": lead.mean_array("by_concept.prevalence")}
    for metric, term in summary.terms.items():
        values = lead.mean_array(dotted("by_concept", metric, lead.main_variant(metric)))
        if term.by_concept and values is not None:
            columns[term.title] = values
            if term.fault:
                faults[term.title] = np.clip(term.fault(values), 0, 1)
    rows = []
    for j, name in enumerate(panel.data.concept_names if faults else ()):
        defined = {title: values[j] for title, values in faults.items() if not np.isnan(values[j])}
        worst = max(defined, key=lambda title: defined[title], default=None)
        cells = [
            (values[j], title == worst and defined[title] >= 0.1)
            for title, values in columns.items()
        ]
        rows.append({"name": name, "doubt": defined[worst] if worst else np.nan, "cells": cells})
    rows.sort(key=lambda row: -np.nan_to_num(row["doubt"], nan=-1))
    return {"titles": list(columns), "rows": rows}


def contributions(panel: Panel) -> list[dict[str, Any]]:
    """For each class, the concepts that most decided it in the first seed of the leading models."""
    arrays = panel.lead.cards[0].scores.arrays
    if not {"task_relevance", "predicted_task"} <= arrays.keys() or not panel.lead.learned_concepts:
        return []
    classes, names = panel.data.class_names, panel.data.concept_names
    predicted = arrays["predicted_task"].argmax(1)
    weights = resample_weights(len(predicted), groups=arrays.get("groups"), draws=DRAWS)
    found = concept_contributions(
        arrays["task_relevance"], predicted, num_classes=len(classes), weights=weights
    )
    return [
        {
            "name": classes[c],
            "count": found.count[c],
            "concepts": [
                (names[j], Signal(*(x[c, j] for x in (found.by_class, found.low, found.high))))
                for j in np.argsort(-np.abs(found.by_class[c]), kind="stable")[:_MOST_CONTRIBUTORS]
                if abs(found.by_class[c, j]) >= 0.01
            ],
        }
        for c in np.flatnonzero(found.count)
    ]


def repairs(summary: Summary, panel: Panel) -> dict[str, Any] | None:
    """The leading kind of model, without repair and with each."""
    groups = panel.repairs_of(panel.lead)
    if len(groups) < 2:
        return None
    rows = [(summary.terms[m], [g.headline(m)[0] for g in groups]) for m in summary.columns]
    return {
        "names": [f"after {group.repair}" if group.is_repaired else "before" for group in groups],
        "rows": [row for row in rows if any(len(spread.values) for spread in row[1])],
        "doubtful": [sum(v.doubtful for v in verdicts(panel.data, group)) for group in groups],
    }


def _marks(panel: Panel) -> list[str]:
    said = []
    for group in panel.encoders:
        if (images := group.mean_array("marked.images")) is not None:
            counts = (f"{n:.0f} {split}" for split, n in zip(SPLITS, images, strict=True) if n)
            everything = images[:-1].sum() == 0 and images[-1] >= _MANY_IMAGES
            said += [f"Regions were scored on {' and '.join(counts)} images."] * (not everything)
    same = panel.lead.mean_array("marked.same")
    if same is not None and (same > 0).any():
        names = listing(np.array(panel.data.concept_names)[same > 0], most=4)
        said.append(
            f"The regions of {names} are all but the same, so they cannot tell these concepts "
            "apart. Mark each concept's own place, or give that region as the whole object's."
        )
    return [f"{panel.title}: {words}" for words in said]


def choices(summary: Summary) -> list[dict[str, Any]]:
    """Every setting that was tried, with its validation scores and whether it was chosen."""
    return [
        {
            "title": f"{panel.title}: {group.title}",
            "settings": [group.cards[0].identity[name] for name in summary.swept],
            "scores": [group.spread(metric, split="val") for metric in CHOOSING],
            "chosen": group is best,
        }
        for panel in (summary.panels if summary.swept else ())
        if (first := panel.lead.cards[0].identity)["scored_on"] == first["predictor_dataset"]
        for best, tried in zip(panel.groups, panel.candidates, strict=True)
        for group in tried
    ]


def cautions(summary: Summary) -> list[str]:
    """What was skipped, dropped, assumed or stopped."""
    notes = []
    for panel in summary.panels:
        notes += _marks(panel)
        for card in (card for tried in panel.candidates for group in tried for card in group.cards):
            who = card.identity
            notes += [
                f"{panel.title}: {what} skipped: {why.rstrip('.')}."
                for what, why in card.scores.skipped.items()
            ]
            notes += [
                f"{who['dataset']}: member {who['member']} (seed {who['seed']}) of the "
                f"{name.split('.')[1]} stage diverged and was stopped."
                for name, flag in card.scores.arrays.items()
                if name.endswith(".diverged") and flag
            ]
        notes += [f"{panel.data.name}: {note}" for note in panel.data.notes]
        if dropped := len(panel.data.dropped):
            notes.append(
                f"{panel.data.name}: {dropped} unreadable images were skipped; "
                "config.json lists them."
            )
    return list(dict.fromkeys(notes))
