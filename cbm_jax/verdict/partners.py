"""A concept should not follow another. Each pair is settled by the most direct test that can.

1. Removal: the logit falls when the partner's region is taken away.
2. Parting: the AUC is lower on images that show one of the two than on those with both or neither.
   Where either is a number, it is following: the logit moves with the other's truth, given its own.
3. Mapping: a patch head pools the concept from the partner's region.
4. Agreement: the two logits move together more than their labels explain, and their maps are not
   known to lie apart. This cannot tell which of the two leans.

The last two are indirect, so the others overrule them. A patch attends to the whole image, so a map
in the right place clears nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cbm_jax.runs.details import Falls, Overlaps, Pairs
from cbm_jax.statistics import Tails
from cbm_jax.verdict.evidence import Concept, Interval
from cbm_jax.verdict.rule import (
    DISTRUST,
    NO_FAULT,
    NOT_JUDGED,
    TRUST,
    UNSETTLED,
    Finding,
    Gauge,
    Reason,
    Rule,
)
from data_pipelines.errors import listing

LIMITS = {
    "removal": 0.17,
    "parting": 0.14,
    "following": 0.2,
    "mapping": 0.03,
    "agreement": 0.4,
    "overlap": 0.15,
}
GO_TOGETHER = 0.3  # A pair whose labels correlate this much in training must be cleared.
# Under the first of these that was measured, an indirect test finds no fault.
_SEEMS_SOUND = {"removal": 0.04, "parting": 0.07, "following": 0.1}
LEANS = Reason("leans_on_partner", "Leans on {}", 0.9)
SHARES = Reason("shares_evidence", "Shares evidence with {}", 0.8)
_WORDS = {
    "removal": (
        "Lost with {}",
        "Of what {0} loses without its own region or that of {1}, {2:.0%} goes with {1}.",
    ),
    "parting": (
        "AUC lost apart from {}",
        "Where only one of {0} and {1} shows, its AUC is lower by {2:.2f}.",
    ),
    "following": (
        "Follows {}",
        "Of what the two truths explain of {0}, {2:.0%} is that of {1}.",
    ),
    "mapping": (
        "Read from {}",
        "Of the patches that {0} is read from, {2:.0%} by weight are those of {1}.",
    ),
    "agreement": (
        "Agreement with {}",
        "Beyond their labels, the logits of {0} and {1} correlate at {2:.2f}.",
    ),
}
_RESTS_ON = {
    "removal": "removing regions",
    "parting": "images that part them",
    "following": "images in which they differ",
    "agreement": "their logits",
}


def _judge(concept: Concept) -> Iterator[Finding]:
    own, pairs = list(concept.columns), concept.details(Pairs)[0]
    others, closeness = pairs.others[own], np.abs(pairs.correlation[own])
    if not (tried := others >= 0).any():
        yield Finding(TRUST, NO_FAULT, "There is no other concept for it to lean on.")
        return
    attribute = concept.data.schema.attribute_of(len(concept.data.concept_names))[others]
    closest = _best(tried, closeness)
    # The training split picks the closest, so that one may have half of the risk to itself.
    tries = np.full(others.shape, 2 * tried.sum())
    tries[closest] = min(2, tried.sum())
    tests = _tests(concept, others, attribute, concept.tails(True, tries))
    above, below = (
        {name: tried & side(found, LIMITS[name]) for name, found in tests.items()}
        for side in (lambda x, limit: x.low > limit, lambda x, limit: x.high < limit)
    )
    direct = above["removal"] | above["parting"] | above["following"]
    cleared = ~direct & np.any([pairs.declared[own], *(below[test] for test in _RESTS_ON)], 0)
    excesses = [tests[name].value - limit for name, limit in _SEEMS_SOUND.items()]
    seems_sound = np.select([~np.isnan(x) for x in excesses], excesses, np.nan) < 0
    still_open = ~(direct | cleared | seems_sound)
    above["mapping"] &= still_open
    above["agreement"] &= still_open & ~below["overlap"]

    def finding(outcome: str, reason: Reason, test: str, cell: tuple[int, ...]) -> Finding:
        names, partner = concept.data.concept_names, concept.names[attribute[cell]]
        sides = (
            (concept.name, partner)
            if test in ("removal", "mapping")
            else (names[own[cell[0]]], names[others[cell]])
        )
        (title, words), found = _WORDS[test], tests[test].at(cell)
        gauge = Gauge(title.format(partner), found, LIMITS[test], True)
        return Finding(
            outcome, reason, words.format(*sides, found), gauge, partner * (outcome != TRUST)
        )

    if faults := [test for test in _WORDS if above[test].any()]:
        for test in faults:
            reason = SHARES if test == "agreement" else LEANS
            yield finding(DISTRUST, reason, test, _best(above[test], tests[test].low))
        return
    suspect = np.any([tests[test].value > LIMITS[test] for test in _RESTS_ON], 0)
    relevant = tried & (suspect | (closeness >= GO_TOGETHER))
    relevant[closest] = True
    if (left := relevant & ~cleared).any():
        cell = _best(left, closeness + suspect)
        made = [test for test in _RESTS_ON if not np.isnan(tests[test].value[cell])]
        partner = concept.names[attribute[cell]]
        found = Finding(
            UNSETTLED, NOT_JUDGED, f"Too few images tell it from {partner}.", partner=partner
        )
        found = finding(UNSETTLED, NOT_JUDGED, made[0], cell) if made else found
        yield _with_remedy(concept, found, {name: test.at(cell) for name, test in tests.items()})
        return
    clearing = [test for test in _RESTS_ON if below[test][closest]]
    yield from (finding(TRUST, NO_FAULT, test, closest) for test in clearing[:1])
    used = {
        next((t for t in _RESTS_ON if below[t][tuple(cell)]), "") for cell in np.argwhere(relevant)
    }
    rests = [words for test, words in _RESTS_ON.items() if test in used] + [
        "their shared place"
    ] * ("" in used)
    text = f"It follows no other concept, judging by {listing(rests, separator=' and ')}."
    shared = tried & (pairs.declared[own] | (cleared & (tests["overlap"].low > 0.5)))
    if beside := [concept.names[a] for a in np.unique(attribute[shared])]:
        text += f" It rightly shares a place with {listing(beside, most=4)}."
    yield Finding(TRUST, NO_FAULT, text)


def _best(where: np.ndarray, merit: np.ndarray) -> tuple[int, ...]:
    return divmod(int(np.where(where, np.nan_to_num(merit), -np.inf).argmax()), where.shape[1])


def _with_remedy(concept: Concept, found: Finding, tests: dict[str, Interval]) -> Finding:
    both, more = (
        f"{concept.name} and {found.partner}",
        {n: tests[n].more_needed(LIMITS[n]) for n in _RESTS_ON},
    )
    adding = f"dd about {more['following']} test images in which {both} differ."
    if np.isnan(tests["following"].value):
        adding = f"dd about {more['parting']} test images of each of {both} alone."
    if not concept.data.has_pixels:
        return found._replace(remedy=f"A{adding}")
    remedy = f"Mark about {more['removal']} more images that show both, or a{adding}"
    remedy += concept.auditing_for(tests["removal"], LIMITS["removal"])
    return found._replace(remedy=remedy, wants_marks=True)


def _tests(
    concept: Concept, others: np.ndarray, attribute: np.ndarray, tails: Tails
) -> dict[str, Interval]:
    """Each interval is `(its values, others)`."""
    own, seeds = list(concept.columns), concept.details(Pairs)
    cells, unmade = (np.array(own)[:, None], others), np.full((4, *others.shape), np.nan)
    falls, pair = concept.details(Falls), (slice(None), concept.place, attribute)
    overlaps = (
        (found.evidence_overlap[cells], 0, found.evidence_count[cells])
        for found in concept.details(Overlaps)
        if found.evidence_count is not None
    )
    each = {
        "removal": [Interval.of_mean(f.other[pair], tails) for f in falls],
        "mapping": [
            Interval.of_share(f.mapped[pair], tails) for f in falls if f.mapped is not None
        ],
        "parting": [_gap(pairs.together[:, own], pairs.apart[:, own], tails) for pairs in seeds],
        "following": [
            Interval.of_mean(p.following[:, own], tails) for p in seeds if p.following is not None
        ],
        "agreement": [Interval.of_correlation(pairs.agreement[:, own], tails) for pairs in seeds],
        "overlap": [Interval.of_share(found, tails) for found in overlaps],
    }
    return {
        name: Interval.over_seeds(found or [Interval(*unmade)], True)
        for name, found in each.items()
    }


def _gap(together: np.ndarray, apart: np.ndarray, tails: Tails) -> Interval:
    """Combined as by Newcombe (1998). Where the two never meet, the first may be anything."""
    first, second = Interval.of_share(together, tails), Interval.of_share(apart, tails[::-1])
    unknown = second.value, 0, 1
    value, low, high = (
        np.where(np.isnan(first.value), *x) for x in zip(unknown, first[:3], strict=True)
    )
    below = np.hypot(value - low, second.high - second.value)
    above = np.hypot(high - value, second.value - second.low)
    gap = value - second.value
    return Interval(gap, gap - below, gap + above, second.size)


PARTNERS = Rule("partners", _judge, (Pairs,), measure="shortcuts")
