"""A repair's check: the same held-out images and marks, before and after."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbm_jax.reporting.differences import Difference, Models, Pair
from cbm_jax.reporting.summary import Group, Panel, Spread, Summary
from cbm_jax.verdict import DISTRUST, TRUST, Verdict
from cbm_jax.verdict.rule import OUTCOMES
from data_pipelines.errors import listing

_METRICS = (
    "task_accuracy",
    "task_auc",
    "task_rmse",
    "concept_correlation",
    "concept_average_precision",
    "concept_f1",
    "pointing_hit_rate",
)


class Check(NamedTuple):
    before: Group
    after: Group
    concepts: list[tuple[Verdict, Verdict]]  # Those that were not trusted both times.
    measures: list[tuple[str, Spread, Spread, Difference]]
    words: str


def checks(summary: Summary, panel: Panel) -> list[Check]:
    """Of the leading kind of model, for each repair."""
    before, *others = panel.repairs_of(panel.lead)
    return [_check(summary, panel, before, after) for after in others if before.verdicts]


def _check(summary: Summary, panel: Panel, before: Group, after: Group) -> Check:
    later = {v.place: v for v in after.verdicts}
    pair = Pair(*(Models("", panel, g, None) for g in (after, before)))
    concepts = [
        (v, later[v.place])
        for v in before.verdicts
        if {v.outcome, later[v.place].outcome} != {TRUST}
    ]
    differences = {metric: pair.difference(metric) for metric in _METRICS}
    measures = [
        (summary.terms[metric].title, before.headline(metric)[0], after.headline(metric)[0], found)
        for metric, found in differences.items()
        if not np.isnan(found.mean)
    ]
    steps = {
        old.name: OUTCOMES.index(new.outcome) - OUTCOMES.index(old.outcome) for old, new in concepts
    }
    groups = {
        "Now trusted": [new.name for _, new in concepts if new.outcome == TRUST],
        "No longer distrusted, but not yet cleared": [
            new.name for _, new in concepts if steps[new.name] > 0 and new.outcome != TRUST
        ],
        "Still distrusted": [
            new.name for _, new in concepts if new.outcome == DISTRUST and not steps[new.name]
        ],
        "Worse than before": [name for name, step in steps.items() if step < 0],
    }
    said = [] if max(steps.values(), default=0) > 0 else ["The repair improved no verdict."]
    said += [f"{words}: {listing(names)}." for words, names in groups.items() if names]
    if not np.isnan((paid := differences["task_accuracy"]).mean):
        said.append(
            f"The label's accuracy moved by {100 * paid.mean:+z.1f} "
            f"\N{PLUS-MINUS SIGN} {100 * paid.margin:.1f} points."
        )
    if not np.isnan((paid := differences["task_rmse"]).mean):
        said.append(
            f"The label's RMSE moved by {paid.mean:+z.3g} \N{PLUS-MINUS SIGN} {paid.margin:.2g}."
        )
    return Check(before, after, concepts, measures, " ".join(said))
