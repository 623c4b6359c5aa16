"""The report's opening words, computed from the numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbm_jax.reporting.summary import Panel, Summary
from data_pipelines.errors import listing

LEAST_AUC, LEAST_REMOVED, MOST_LOST, EQUAL_WITHIN = 0.7, 0.9, 0.1, 0.02
RULE = (
    f"Models count as reading concepts from their own pixels if blacking out a region removes its "
    f"concept at least {LEAST_REMOVED:.0%} of the time and any other at most {MOST_LOST:.0%}, and "
    f"their evidence on it is at least halfway from chance to 100%, where each was measured. Below "
    f"a concept AUC of {LEAST_AUC} no verdict is given. “Equally accurate” is within "
    f"{100 * EQUAL_WITHIN:.0f} points."
)


class Finding(NamedTuple):
    headline: str
    details: list[tuple[str, str, str]]  # For each panel: its title, its verdict, and the evidence.


def verdict(panel: Panel) -> str:
    """`local`, `elsewhere`, `unlearned`, `control`, or `unknown` where there are no regions."""
    lead = panel.lead
    if lead.mode == "standard":
        return "control"
    if not lead.spread("concept_auc").mean >= LEAST_AUC:
        return "unlearned"
    share, chance = lead.headline("relevance_share_positive")
    margins = np.array(
        [
            lead.spread("removal_own").mean - LEAST_REMOVED,
            MOST_LOST - lead.spread("removal_other").mean,
            share.mean - (1 + chance) / 2 if chance < 0.99 else np.nan,
        ]
    )
    if np.isnan(margins).all():
        return "unknown"
    return "elsewhere" if (margins < 0).any() else "local"


def _evidence(panel: Panel) -> str:
    lead = panel.lead
    share, chance = lead.headline("relevance_share_positive")
    task, exact, own, other, ois, corrected = (
        lead.spread(name).mean
        for name in (
            *("task_accuracy", "concept_exact_match", "removal_own", "removal_other", "ois"),
            "task_accuracy_intervened",
        )
    )
    sentences = [
        (task, f"The {lead.title} models get {task:.1%} of the labels right."),
        (exact, f"Every concept is right in {exact:.1%} of the images."),
        (own, f"Black out a concept's region, and they stop reporting it {own:.0%} of the time."),
        (other, f"They then lose a concept that is still in view {other:.0%} of the time."),
        (
            share.mean,
            f"{share.mean:.0%} of their evidence lies on the right region; chance is {chance:.0%}.",
        ),
    ]
    if np.isnan([own, share.mean]).all():
        sentences += [
            (corrected, f"With every concept corrected, {corrected:.1%} of the labels are right."),
            (ois, f"Oracle impurity is {ois:.2f}, where 0 is pure."),
        ]
    said = [text for value, text in sentences if not np.isnan(value)]
    return " ".join(said) or "Training diverged, so there is nothing to measure."


_VERDICTS = {
    "local": "reads each concept from its own pixels",
    "elsewhere": "does not reliably read concepts from their own pixels",
    "unlearned": "has not learned the concepts well enough to judge",
    "control": "has only the control, which was not taught concepts",
    "unknown": "where it looks was not measured",
}


def find(summary: Summary) -> Finding:
    panels = summary.panels
    verdicts = [verdict(panel) for panel in panels]
    names = {
        kind: listing((p.title for p, v in zip(panels, verdicts, strict=True) if v == kind), most=3)
        for kind in _VERDICTS
    }
    accuracies = np.array([panel.lead.spread("task_accuracy").mean for panel in panels])
    if names["local"] and names["elsewhere"]:
        opening = (
            "The models are equally accurate, yet only"
            if np.ptp(accuracies) <= EQUAL_WITHIN
            else "Only"
        )
        headline = (
            f"{opening} those trained on {names['local']} read each concept from its own pixels."
        )
    elif names["local"]:
        headline = f"The models trained on {names['local']} read each concept from its own pixels."
    elif names["elsewhere"]:
        headline = (
            f"The models trained on {names['elsewhere']} do not reliably read concepts from "
            "their own pixels."
        )
    elif names["unknown"]:
        exact = panels[verdicts.index("unknown")].lead.spread("concept_exact_match").mean
        headline = (
            f"On {panels[verdicts.index('unknown')].title}, every concept is right in "
            f"{exact:.1%} of the test images. Whether they are read from the right pixels was "
            "not measured."
        )
    elif names["unlearned"]:
        headline = "These models have not learned their concepts, so do not rely on them."
    else:
        headline = "Only the control was trained, so there are no concepts to judge."
    details = [(p.title, _VERDICTS[v], _evidence(p)) for p, v in zip(panels, verdicts, strict=True)]
    return Finding(headline, details)
