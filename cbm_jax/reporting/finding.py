"""The report's opening words, computed from the numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.measures.removal import APART
from cbm_jax.metrics.checks import defined_mean
from cbm_jax.reporting.summary import Group, Panel, Summary
from cbm_jax.reporting.verdicts import (
    LEAST_AUC,
    LEAST_REMOVED,
    MOST_LOST,
    NO_SHARING,
    OWN_PIXELS,
    sharing_limits,
    verdicts,
)
from data_pipelines.errors import listing

EQUAL_WITHIN = 0.02
_NO_ROOM = 0.9  # At a chance level like this, regions cannot tell concepts apart.


def rule(summary: Summary) -> str:
    overlap, borrowed = sharing_limits(summary.panels[0].lead)
    return (
        f"With regions, a concept counts as read from its own pixels if painting its region black "
        f"removes it at least {LEAST_REMOVED:.0%} of the time, painting another's black loses it "
        f"in at most {MOST_LOST:.0%} of the images, and its evidence on its region is at least "
        "halfway from chance to 100%. "
        "Without regions, it shares evidence if its maps overlap another's "
        f"by more than {overlap:.0%}, or if hiding another's evidence loses it more than "
        f"{borrowed:.0%} of the time. Below an AUC of {LEAST_AUC} it is not learned. “Equally "
        f"accurate” is within {100 * EQUAL_WITHIN:.0f} points."
    )


class Finding(NamedTuple):
    headline: str
    details: list[tuple[str, str, str]]  # For each panel: its title, its verdict, and the evidence.


def verdict(panel: Panel) -> str:
    """A key of `_VERDICTS`. Without regions that tell concepts apart, it is never `local`."""
    lead = panel.lead
    if not lead.learned_concepts:
        return "control"
    if not lead.spread("concept_auc").mean >= LEAST_AUC:
        return "unlearned"
    found = verdicts(panel.data, lead)
    if (lead.arrays("marked.count") and not any(v.marked for v in found)) or not _by_regions(lead):
        if any(v.doubtful for v in found):
            return "doubtful"
        return "unshared" if any(v.kind == NO_SHARING for v in found) else "unknown"
    doubtful, failing = any(v.doubtful for v in found), min(_by_regions(lead)) < 0
    if not lead.arrays("marked.count"):  # Version 1 of the results holds only the means.
        return "elsewhere" if failing else "doubtful" if doubtful else "local"
    if not doubtful:
        return "local" if all(v.kind == OWN_PIXELS for v in found) else "partly"
    # Means over all columns mislead where concepts are categorical, or where few are marked.
    typical = not panel.data.exclusive_groups and sum(v.marked for v in found) >= len(found) / 2
    return "elsewhere" if failing and typical else "doubtful"


def _by_regions(lead: Group) -> list[float]:
    """How far each mean that was measured is on the right side of its limit."""
    share, chance = lead.headline("relevance_share_positive")
    apart = lead.spread("removal_other", APART)
    margins = [
        lead.spread("removal_own").mean - LEAST_REMOVED,
        MOST_LOST - (apart if len(apart.values) else lead.spread("removal_other")).mean,
        share.mean - (1 + chance) / 2 if chance < _NO_ROOM else np.nan,
    ]
    return [margin for margin in margins if not np.isnan(margin)]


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
    if (same := lead.mean_array("marked.same")) is not None and defined_mean(same).value > 0.5:
        own = other = np.nan
    f1, lookup = (lead.spread(name).mean for name in ("concept_f1", "class_lookup_f1"))
    sentences = [
        (task, f"The {lead.title} models get {task:.1%} of the labels right."),
        (exact, f"Every concept is right in {exact:.1%} of the images."),
        (own, f"Black out a concept's region, and they stop reporting it {own:.0%} of the time."),
        (other, f"They then lose a concept that is still in view {other:.0%} of the time."),
        (
            share.mean if chance < _NO_ROOM else np.nan,
            f"{share.mean:.0%} of their evidence lies on the right region; chance is {chance:.0%}.",
        ),
    ]
    if np.isnan([value for value, _ in sentences[2:]]).all():
        sentences += [
            (lookup, f"Their concept F1 is {f1:.2f}; guessing from the class gives {lookup:.2f}."),
            (corrected, f"With every concept corrected, {corrected:.1%} of the labels are right."),
            (ois, f"Oracle impurity is {ois:.2f}, where 0 is pure."),
        ]
    said = [text for value, text in sentences if not np.isnan(value)]
    return " ".join(said) or "Training diverged, so there is nothing to measure."


_VERDICTS = {
    "local": "reads each concept from its own pixels",
    "partly": "has no doubtful concept, though not all could be cleared",
    "elsewhere": "does not reliably read concepts from their own pixels",
    "unlearned": "has not learned the concepts well enough to judge",
    "control": "has only the control, which was not taught concepts",
    "doubtful": "has doubtful concepts",
    "unshared": "shows no fault, though only regions can clear a concept",
    "unknown": "where it looks was not measured",
}


def find(summary: Summary) -> Finding:
    panels = summary.panels
    kinds = [verdict(panel) for panel in panels]
    names = {
        kind: _joined([p.title for p, v in zip(panels, kinds, strict=True) if v == kind])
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
    elif names["doubtful"]:
        panel = panels[kinds.index("doubtful")]
        found = sorted(verdicts(panel.data, panel.lead), key=lambda v: -v.kind.doubt)
        doubtful = [v.name for v in found if v.doubtful]
        headline = (
            f"On {panel.title}, {len(doubtful)} of {len(found)} concepts "
            f"{'are' if doubtful[1:] else 'is'} doubtful: {listing(doubtful, most=3)}."
        )
    elif names["local"]:
        headline = f"The models trained on {names['local']} read each concept from its own pixels."
    elif names["elsewhere"]:
        headline = (
            f"The models trained on {names['elsewhere']} do not reliably read concepts from "
            "their own pixels."
        )
    elif names["partly"]:
        panel = panels[kinds.index("partly")]
        sound = [v.kind == OWN_PIXELS for v in verdicts(panel.data, panel.lead)]
        headline = (
            f"On {panel.title}, {_sound(sum(sound), len(sound))}. The rest could not be "
            "cleared, and their rows say why."
        )
    elif names["unshared"]:
        headline = (
            f"On {names['unshared']}, no concept was found to share its evidence. Only regions "
            "can show that each is read from its own pixels."
        )
    elif names["unknown"]:
        exact = panels[kinds.index("unknown")].lead.spread("concept_exact_match").mean
        headline = (
            f"On {panels[kinds.index('unknown')].title}, every concept is right in "
            f"{exact:.1%} of the test images. Whether they are read from the right pixels was "
            "not measured."
        )
    elif names["unlearned"]:
        headline = "These models have not learned their concepts, so do not rely on them."
    else:
        headline = "Only the control was trained, so there are no concepts to judge."
    details = [(p.title, _VERDICTS[v], _evidence(p)) for p, v in zip(panels, kinds, strict=True)]
    return Finding(headline + _after_repair(panels[0]), details)


def _after_repair(panel: Panel) -> str:
    """A sentence on the repair that leaves most concepts sound, if the run tried any."""
    tried = {
        group.repair: verdicts(panel.data, group)
        for group in panel.repairs_of(panel.lead)
        if group.is_repaired and not panel.lead.is_repaired
    }
    sound = {name: sum(v.kind == OWN_PIXELS for v in found) for name, found in tried.items()}
    if not any(v.marked for found in tried.values() for v in found):
        return ""
    best = max(sound, key=lambda name: sound[name])
    return f" After the {best} repair, {_sound(sound[best], len(tried[best]))}."


def _sound(count: int, total: int) -> str:
    verb = "is read from its" if count == 1 else "are read from their"
    return f"{count} of {total} concepts {verb} own pixels"


def _joined(titles: list[str]) -> str:
    return " and ".join(titles) if len(titles) == 2 else listing(titles, most=3)
