"""The event log, as tidy tables: a row for each participant, decision and intervention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbm_jax.metrics.checks import defined_mean, ratio
from cbm_jax.reporting.summary import grouped
from cbm_jax.study.definition import Study

Row = dict[str, Any]
CORRECTION, ADJUSTMENT = "error correction", "feature adjustment"
_NEAR_END = 0.1
_SLACK = 1e-9  # Sliders move in hundredths, which floats do not hold exactly.


class Records(NamedTuple):
    participants: list[Row]
    decisions: list[Row]
    interventions: list[Row]


def mean(rows: Sequence[Row], column: str) -> float:
    """Over the rows where it is defined."""
    return defined_mean([row[column] for row in rows]).value


def sus(ratings: Sequence[int]) -> float:
    return 2.5 * sum(5 - x if i % 2 else x - 1 for i, x in enumerate(ratings))


def scs(ratings: Sequence[int]) -> float:
    return sum(ratings) / 50


def tidy(
    study: Study,
    materials: Mapping[str, Any],
    people: list[Row],
    events: list[Row],
    tolerance: float,
) -> Records:
    """A decision counts once it is answered. None marks what does not apply."""
    records, by_person = Records([], [], []), grouped(events, lambda event: event["participant"])
    for person in (person for person in people if person["group"]):
        own, decisions = by_person.get(person["participant"], []), []
        adviser = materials["advisers"][study.group(person["group"]).model]
        for step, happened in grouped(own, lambda event: event["step"]).items():
            kinds = grouped(happened, lambda event: event["kind"])
            if "answer" in kinds:
                who = {"participant": person["participant"], "group": person["group"], "step": step}
                decision, interventions = _decision(kinds, materials, adviser, tolerance)
                decisions.append(who | decision)
                records.interventions.extend(who | row for row in interventions)
        records.decisions.extend(decisions)
        records.participants.append(
            _participant(person, grouped(own, lambda e: e["kind"]), decisions)
        )
    return records


def _participant(person: Row, kinds: Mapping[str, list[Row]], decisions: list[Row]) -> Row:
    about, survey = (kinds.get(kind, [{}])[0] for kind in ("demographics", "survey"))
    advised = [row for row in decisions if row["advised"]]
    games = [game["points"] for game in kinds.get("game", []) if game["counts"]]
    return {
        "participant": person["participant"],
        "group": person["group"],
        "finished": person["stage"] == "thanks",
        **{name: about.get(name) for name in ("age", "gender", "domain", "computing")},
        "decisions": len(advised),
        "accuracy": mean(advised, "correct"),
        "unaided_accuracy": mean([row for row in decisions if not row["advised"]], "correct"),
        "concepts_seen": sum(row["concepts_seen"] for row in advised),
        "interventions": sum(row["interventions"] for row in advised),
        "score": sum(games) if games else None,
        "sus": sus(survey["sus"]) if "sus" in survey else None,
        "scs": scs(survey["scs"]) if "scs" in survey else None,
        "comment": survey.get("comment"),
    }


def _concept_quality(values: np.ndarray, truth: np.ndarray) -> Row:
    said, present = (values >= 0.5) & (truth >= 0), truth == 1
    hits = np.sum(said & present)
    return {
        "precision": float(ratio(hits, said.sum())),
        "recall": float(ratio(hits, present.sum())),
    }


def _decision(
    kinds: Mapping[str, list[Row]],
    materials: Mapping[str, Any],
    adviser: Mapping[str, Any],
    tolerance: float,
) -> tuple[Row, list[Row]]:
    [shown], [answered], edits = kinds["shown"], kinds["answer"], kinds.get("intervention", [])
    label, concepts = materials["truths"][str(shown["sample"])]
    truth, own = materials["classes"][label], np.array(adviser["concepts"][str(shown["sample"])])
    suggestions, answer = (
        [shown["suggestion"], *(edit["suggestion"] for edit in edits)],
        answered["answer"],
    )
    untouched = {"correct": suggestions[0] == truth, **_concept_quality(own, np.array(concepts))}

    touches, values, rows = Counter(edit["concept"] for edit in edits), own.copy(), []
    for order, edit in enumerate(edits):
        j, before, after = edit["concept"], edit["before"], edit["after"]
        earlier = sum(other["concept"] == j for other in edits[:order])
        values[j], moved = after, abs(after - own[j])
        corrects = touches[j] == 1 and min(after, 1 - after) <= _NEAR_END + _SLACK
        now = {
            "correct": edit["suggestion"] == truth,
            **_concept_quality(values, np.array(concepts)),
        }
        rows.append(
            {
                "order": order + 1,
                "concept": materials["concepts"][j],
                **{name: edit[name] for name in ("before", "after", "reset", "suggestion")},
                "type": CORRECTION if corrects else ADJUSTMENT,
                "binary": (before >= 0.5) != (after >= 0.5),
                "changed_label": edit["suggestion"] != suggestions[order],
                "magnitude": abs(after - before),
                "reversal": bool(earlier and moved <= tolerance + _SLACK),
                # On a concept's last row: how far it ended from the model's value.
                "cumulative_change": float(moved) if earlier + 1 == touches[j] else None,
                **{f"model_{name}": value for name, value in now.items()},
                **{f"untouched_{name}": value for name, value in untouched.items()},
            }
        )

    advised, influence = suggestions[0] is not None, answered["influence"].split()
    about_advice = {
        "model_correct": untouched["correct"],
        "aligned_any": answer in suggestions,
        "aligned_initial": answer == suggestions[0],
        "aligned_final": answer == suggestions[-1] if edits else None,
        "aligned_intermediate": answer in suggestions[1:-1] if len(edits) > 1 else None,
        **{f"used_{name}": name in influence for name in ("suggestion", "concepts", "neither")},
    }
    return {
        **{name: shown[name] for name in ("round", "move", "sample")},
        "advised": advised,
        "truth": truth,
        "answer": answer,
        "correct": answer == truth,
        "initial_suggestion": suggestions[0],
        "final_suggestion": suggestions[-1],
        "concepts_seen": len(kinds.get("seen", [])),
        "interventions": len(edits),
        **(about_advice if advised else dict.fromkeys(about_advice)),
    }, rows
