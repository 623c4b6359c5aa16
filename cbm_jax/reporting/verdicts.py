"""A verdict for each concept, and its reasons. `docs/verdict.md` gives the rules."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.measures.evidence import STRONGEST
from cbm_jax.auditing.measures.removal import APART
from cbm_jax.auditing.scores import dotted
from cbm_jax.reporting.signals import Attribute
from cbm_jax.reporting.summary import Group
from data_pipelines.dataset import Description

LEAST_AUC, LEAST_REMOVED, MOST_LOST = 0.7, 0.9, 0.1
# The most overlap and borrowing that count as no sharing, as experiments/calibration.py chose them.
# Blurrier maps overlap more, so every method but the default LRP gets the limits of occlusion.
LRP_LIMITS, OTHER_LIMITS = (0.15, 0.3), (0.45, 0.4)
_MOST_ON_BACKGROUND, _MOST_BELOW_LOOKUP, _MOST_RECALL_LOST = 0.5, 0.02, 0.25
LEAST_IMAGES, _LEAST_WITHIN_CLASS = 5, 10


class Kind(NamedTuple):
    name: str
    words: str
    doubt: float  # From 0 to 1. It orders the report, and weighs the choice of images to mark.


UNLEARNED = Kind("not_learned", "Not learned", 0.7)
ELSEWHERE = Kind("wrong_pixels", "Read from the wrong pixels", 1)
OF_CLASS = Kind("guessed_from_class", "Guessed from the class", 0.95)
BACKGROUND = Kind("background", "Read partly from the background", 0.9)
LEANS = Kind("leans_on_partner", "Leans on another concept", 0.85)
SHARES = Kind("shares_evidence", "Shares evidence with another concept", 0.8)
UNKNOWN = Kind("not_judged", "Not judged", 0.4)
NO_SHARING = Kind("no_sharing_found", "No sharing found", 0.2)
OWN_PIXELS = Kind("own_pixels", "Read from its own pixels", 0)


class Reason(NamedTuple):
    kind: Kind
    text: str
    partner: str = ""


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The gravest reason comes first, and is the verdict."""

    name: str
    reasons: list[Reason]
    categorical: bool
    marked: bool  # Whether regions were scored.

    @property
    def kind(self) -> Kind:
        return self.reasons[0].kind

    @property
    def words(self) -> str:
        partner = self.reasons[0].partner
        return self.kind.words.replace("another concept", partner or "another concept")

    @property
    def doubtful(self) -> bool:
        return self.kind.doubt > UNKNOWN.doubt


_GIVEN = weakref.WeakKeyDictionary[Group, list[Verdict]]()


def verdicts(data: Description, group: Group) -> list[Verdict]:
    """One for each attribute, in their order. Many parts of a report ask, so they are kept."""
    if group not in _GIVEN:
        names, schema = data.concept_names, data.schema
        attributes = zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True)
        _GIVEN[group] = [_verdict(name, Attribute(data, group, own)) for name, own in attributes]
    return list(_GIVEN[group])


def _verdict(name: str, concept: Attribute) -> Verdict:
    auc, marked = concept.signal("concept_auc"), False
    if not concept.group.learned_concepts:
        reasons = [Reason(UNKNOWN, "This is the control, which was taught no concepts.")]
    elif not concept.group.arrays("by_concept.concept_auc"):
        reasons = [Reason(UNKNOWN, "Training diverged, so there is nothing to measure.")]
    elif np.isnan(auc.value):
        reasons = [Reason(UNKNOWN, "The test images do not show it both present and absent.")]
    elif auc.value < LEAST_AUC and _rarer_side(concept) < LEAST_IMAGES:
        text = f"Fewer than {LEAST_IMAGES} independent test images show it, or lack it."
        reasons = [Reason(UNKNOWN, text)]
    elif auc.value < LEAST_AUC:
        reasons = [Reason(UNLEARNED, f"Its AUC is {auc:.2f}, where guessing gives 0.5.")]
    else:
        reasons = list(_by_regions(concept))
        marked = any(reason.kind != UNKNOWN for reason in reasons)
        reasons += [*_shortcuts(concept), *([] if marked else sharing(concept))]
        # What could not be judged is only a remark, if anything could.
        reasons.sort(key=lambda reason: (reason.kind == UNKNOWN, -reason.kind.doubt))
        reasons = reasons or [Reason(UNKNOWN, "Where it is read from was not measured.")]
    return Verdict(name, reasons, len(concept.columns) > 1, marked)


def _rarer_side(concept: Attribute) -> float:
    """How many test images its AUC rests on."""
    return concept.mean("rarer.concept_auc") * len(concept.columns)


def _by_regions(concept: Attribute) -> Iterator[Reason]:
    group = concept.group
    if concept.mean("marked.same") > 0.5:
        yield Reason(UNKNOWN, "Its region is that of the others, and so cannot tell them apart.")
        return
    # An attribute always has a value, so one of them is what a black patch is taken for.
    gone = concept.signal("removal_own", least=LEAST_IMAGES, but_lowest=len(concept.columns) > 1)
    stored = (v for v in (STRONGEST, APART) if group.arrays(f"by_concept.removal_other.{v}"))
    variant = next(stored, "")
    lost = concept.signal("removal_other", variant, LEAST_IMAGES)
    share = concept.signal("relevance_share_positive", least=LEAST_IMAGES)
    variant = group.main_variant("relevance_share_positive")
    chance = concept.mean(dotted("chance_by_concept.relevance_share_positive", variant))

    checks = [
        (
            gone,
            gone.value < LEAST_REMOVED,
            "Painting its region black removes it {:.0%} of the time.",
        ),
        (lost, lost.value > MOST_LOST, "Painting another's black loses it {:.0%} of the time."),
    ]
    if not concept.mean("marked.alone") > 0.5:
        words = "Of its evidence on any region, {:.0%} is on its own."
        checks.append((share, share.value < (1 + chance) / 2, words))
    checks = [check for check in checks if not np.isnan(check[0].value)]
    # Any concept can be lost with another's region. That says nothing unless its own is known.
    if all(check[0] is lost for check in checks):
        if 0 < (count := concept.mean("marked.count") * len(concept.columns)) < LEAST_IMAGES:
            yield Reason(
                UNKNOWN, f"Only {count:.0f} scored images mark it, and {LEAST_IMAGES} must."
            )
        elif count and not np.isnan(concept.signal("removal_own").value):
            yield Reason(UNKNOWN, "A black patch may pass for one value, so mark others too.")
        if lost.value > MOST_LOST:
            text = f"Painting another's region black loses it {lost:.0%} of the time."
            yield Reason(UNKNOWN, f"{text} Mark its own, to see whether it lies there.")
        return
    failed = [check for check in checks if check[1]]
    text = " ".join(words.format(signal) for signal, _, words in failed or checks)
    yield Reason(ELSEWHERE if failed else OWN_PIXELS, text)
    if not failed and all(check[0] is gone for check in checks):
        yield Reason(UNKNOWN, "No other region is marked beside its own, and it may need one too.")
        yield from (reason for reason in sharing(concept) if reason.kind == SHARES)


def _shortcuts(concept: Attribute) -> Iterator[Reason]:
    f1, lookup = concept.signal("concept_f1"), concept.signal("class_lookup_f1")
    if lookup.value - _MOST_BELOW_LOOKUP > f1.value and lookup.value > f1.high:
        text = f"Its F1 is {f1:.2f}, and guessing from the class alone gives {lookup.value:.2f}."
        yield Reason(OF_CLASS._replace(words="Worse than guessing from the class"), text)

    names, values = concept.data.concept_names, concept.values()
    metric = "concept_auc_within_class"
    within = [(value.signal(metric, least=_LEAST_WITHIN_CLASS), value) for value in values]
    if weak := [pair for pair in within if pair[0].high < LEAST_AUC]:
        signal, value = min(weak, key=lambda pair: pair[0].value)
        subject = f"The AUC of {names[value.columns[0]]}" if values[1:] else "Its AUC"
        overall = value.signal("concept_auc").value
        yield Reason(
            OF_CLASS, f"{subject} falls from {overall:.2f} to {signal:.2f} within a class."
        )

    outside = concept.signal("evidence_on_background", least=LEAST_IMAGES)
    area = concept.mean("chance_by_concept.evidence_on_background")
    if outside.value > _MOST_ON_BACKGROUND * area:
        text = (
            f"{outside:.0%} of its evidence is on the background, which is {area:.0%} of the image."
        )
        yield Reason(BACKGROUND, text)

    gaps = []
    for value in values:
        together, alone = (
            value.signal(f"recall_{word}_partner", least=LEAST_IMAGES)
            for word in ("with", "without")
        )
        if together.value - alone.value > _MOST_RECALL_LOST and together.low > alone.high:
            gaps.append((together.value - alone.value, together, alone, value))
    if gaps:
        _, together, alone, value = max(gaps, key=lambda gap: gap[0])
        subject = names[value.columns[0]] if values[1:] else "It"
        partner = names[round(value.mean("partner.usual"))]
        text = f"{subject} is found {together:.0%} of the time with {partner}"
        text += f", and {alone:.0%} without it."
        yield Reason(LEANS, text, value.partner("usual"))


def sharing_limits(group: Group) -> tuple[float, float]:
    methods = set(map(str, group.arrays("evidence_method")))
    return LRP_LIMITS if methods <= {"thesis"} else OTHER_LIMITS


def sharing(concept: Attribute) -> Iterator[Reason]:
    """What the maps alone say. They can find a fault, and can never clear a concept."""
    most_overlap, most_borrowed = sharing_limits(concept.group)
    found = {
        metric: (concept.signal(metric, STRONGEST, LEAST_IMAGES), most, words)
        for metric, most, words in (
            (
                "evidence_overlap",
                most_overlap,
                "Its evidence overlaps another concept's by {:.0%}.",
            ),
            (
                "evidence_borrowed",
                most_borrowed,
                "Hiding another's evidence loses it {:.0%} of the time.",
            ),
        )
    }
    said = " ".join(w.format(signal) for signal, _, w in found.values() if signal.value >= 0)
    if over := [metric for metric, (signal, most, _) in found.items() if signal.value > most]:
        yield Reason(SHARES, said, concept.partner(over[0]))
    elif said:
        yield Reason(NO_SHARING, said)
    elif found["evidence_overlap"][0].size < LEAST_IMAGES:
        text = (
            f"Fewer than {LEAST_IMAGES} explained images show it beside a concept of another place."
        )
        yield Reason(UNKNOWN, text)
