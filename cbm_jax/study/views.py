"""What the task page is told: just what this participant's interface shows."""

from __future__ import annotations

from cbm_jax.study.definition import WITH_CONTROLS
from cbm_jax.study.journey import SORTS, Journey
from cbm_jax.study.rules import open_move
from cbm_jax.study.setup import Attribute, Setup
from data_pipelines.schema import PRESENT


def task(journey: Journey) -> dict[str, object]:
    setup, interface, move = journey.setup, journey.interface, journey.state["move"]
    own = journey.concepts()[0]
    ranked = sorted(setup.attributes, key=lambda attribute: -own[attribute.top(own)])
    if interface == "three_concepts":
        ranked = _three(setup, ranked)
    elif interface not in WITH_CONTROLS:
        ranked = []
    elif journey.state["sort"] != SORTS[0]:
        ranked.reverse()
    edits = _edits(journey)
    return {
        "interface": interface,
        "suggestion": None if interface == "none" else setup.class_name(journey.suggestion()),
        "concepts": [_control(setup, attribute, own, edits) for attribute in ranked],
        "choices": {
            name: setup.class_name(name) for name in setup.choices if open_move(name, move) == name
        },
    }


def controls(journey: Journey) -> dict[str, object]:
    """The reply to an event, from which a page can bring itself into line with the log."""
    return {
        "suggestion": journey.setup.class_name(journey.suggestion()),
        "edits": _edits(journey),
        "sort": journey.state["sort"],
    }


def _three(setup: Setup, ranked: list[Attribute]) -> list[Attribute]:
    """The top of each of the dataset's concept groups, or else the top three."""
    groups = setup.materials["concept_groups"] or range(len(setup.concepts))
    tops = {groups[attribute.columns[0]]: attribute for attribute in reversed(ranked)}
    return sorted([a for a in ranked if a in tops.values()][:3], key=lambda a: a.columns)


def _position(attribute: Attribute, values: list[float]) -> float:
    """Where a control stands: a slider's value, or the chosen column."""
    return attribute.top(values) if attribute.categorical else values[attribute.columns[0]]


def _edits(journey: Journey) -> dict[int, float]:
    """The position of each changed control, by its first column."""
    own, values = journey.concepts()
    changed = {journey.setup.attribute_of[j] for j, value in enumerate(values) if value != own[j]}
    return {attribute.columns[0]: _position(attribute, values) for attribute in changed}


def _control(
    setup: Setup, attribute: Attribute, own: list[float], edits: dict[int, float]
) -> dict[str, object]:
    first, name = attribute.columns[0], setup.concept_name(attribute.name)
    values = attribute.columns if attribute.categorical else ()
    notes = [setup.descriptions.get(attribute.name)] + [
        f"{setup.value_name(j)}: {text}"
        for j in values
        if (text := setup.descriptions.get(setup.concepts[j]))
    ]
    # Blackjack shows the likeliest of each group of concepts, of which one is always true.
    absent = not (setup.blackjack or attribute.categorical) and own[first] < PRESENT
    return {
        "index": first,
        "absent": absent,
        "name": name,
        "finding": f"{name}: {setup.value_name(attribute.top(own))}" if values else name,
        "map": attribute.top(own),
        "descriptions": [note for note in notes if note],
        "own": _position(attribute, own),
        "position": edits.get(first, _position(attribute, own)),
        "edited": first in edits,
        "options": [(j, setup.value_name(j), own[j]) for j in values],
    }
