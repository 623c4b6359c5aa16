"""The report's opening words, which count the outcomes."""

from __future__ import annotations

import numpy as np

from cbm_jax.reporting.summary import Group, Panel, Summary
from cbm_jax.verdict import DISTRUST, TRUST, UNSETTLED

_EQUAL_WITHIN = 0.02  # of label accuracy
_MOST_PANELS = 3


def counted(group: Group) -> str:
    """Such as `9 to trust, 2 to distrust and 1 unsettled`."""
    trust, distrust, unsettled = (len(group.having(o)) for o in (TRUST, DISTRUST, UNSETTLED))
    return f"{trust} to trust, {distrust} to distrust and {unsettled} unsettled"


def headline(summary: Summary) -> str:
    panels = [panel for panel in summary.panels if panel.lead.learned_concepts]
    if not panels:
        return "Only the control was trained, so there are no concepts to judge."
    accuracies = [panel.lead.spread("task_accuracy").mean for panel in panels]
    differ = len({bool(panel.lead.having(DISTRUST)) for panel in panels}) > 1
    equal = differ and np.ptp(accuracies) <= _EQUAL_WITHIN
    said = ["The models are equally accurate, but not equally sound."] * bool(equal)
    return " ".join([*said, *map(_of_panel, panels[:_MOST_PANELS])])


def _of_panel(panel: Panel) -> str:
    count = len(panel.lead.verdicts)
    words = f"{panel.title} has {count} concept{'s' * (count > 1)}: {counted(panel.lead)}."
    repaired = [group for group in panel.repairs_of(panel.lead) if group is not panel.lead]
    return " ".join(
        [words, *(f"After the repair ({g.repair}): {counted(g)}." for g in repaired[:1])]
    )
