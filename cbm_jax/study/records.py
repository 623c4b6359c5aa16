"""The event log, as tidy tables: a row for each participant, decision and intervention."""

from __future__ import annotations

import datetime
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbm_jax.statistics import ratio
from cbm_jax.study.definition import Study, influences
from cbm_jax.study.rules import open_move
from cbm_jax.study.setup import Attribute, Materials, Setup
from cbm_jax.study.wording import INFLUENCES

Row = dict[str, Any]
Kinds = Mapping[object, list[Row]]  # Events, by their kind.
CORRECTION, ADJUSTMENT = "error correction", "feature adjustment"
_NEAR_END = 0.1
_SLACK = 1e-9  # Sliders move in hundredths, which floats do not hold exactly.


class Records(NamedTuple):
    participants: list[Row]
    decisions: list[Row]
    interventions: list[Row]


def mean(values: Iterable[float | None]) -> float:
    """Of those that are defined."""
    defined = pd.Series(values, dtype=float).dropna()
    return statistics.fmean(defined) if len(defined) else math.nan


def sus(ratings: Sequence[int]) -> float:
    return 2.5 * sum(5 - x if i % 2 else x - 1 for i, x in enumerate(ratings))


def scs(ratings: Sequence[int]) -> float:
    return sum(ratings) / 50


def _grouped(rows: Sequence[Row], column: str) -> dict[object, list[Row]]:
    """In the order in which the column's values first appear. None is left out."""
    keys = pd.Index([row[column] for row in rows], dtype=object)
    return {key: list(own) for key, own in pd.Series(rows).groupby(keys, sort=False)}


def tidy(
    study: Study,
    materials: Materials,
    people: list[Row],
    events: list[Row],
    tolerance: float,
) -> Records:
    """A decision counts once it is answered. None marks what does not apply."""
    setup, records = Setup(study, materials), Records([], [], [])
    by_person = _grouped(events, "participant")
    for person in people:
        own, decisions = by_person.get(person["participant"], []), []
        for step, happened in _grouped(own, "step").items():
            kinds = _grouped(happened, "kind")
            if "answer" in kinds:
                who = {"participant": person["participant"], "group": person["group"], "step": step}
                group = study.group(person["group"])
                sample = _Sample(setup, group.model, kinds["shown"][0])
                decisions.append(who | _decision(sample, kinds, influences(group.interface)))
                edits = _interventions(sample, kinds.get("intervention", []), tolerance)
                records.interventions.extend(who | row for row in edits)
        records.decisions.extend(decisions)
        records.participants.append(_participant(study, person, _grouped(own, "kind"), decisions))
    return records


def _participant(study: Study, person: Row, kinds: Kinds, decisions: list[Row]) -> Row:
    about, survey = (kinds.get(kind, [{}])[0] for kind in ("demographics", "survey"))
    advised = [row for row in decisions if row["advised"]]
    games = [game["points"] for game in kinds.get("game", []) if game["counts"]]
    played_all = len(games) == study.games - 1
    return {
        "participant": person["participant"],
        "group": person["group"],
        "finished": person["stage"] == "thanks",
        "stage": person["stage"],
        **{name: about.get(name) for name in ("age", "gender", "domain", "computing")},
        "decisions": len(advised),
        "accuracy": mean(row["correct"] for row in advised),
        "alignment": mean(row["aligned_any"] for row in advised),
        "unaided_accuracy": mean(row["correct"] for row in decisions if not row["advised"]),
        **{
            name: sum(row[name] for row in advised)
            for name in ("concepts_seen", "maps_enlarged", "descriptions_opened", "interventions")
        },
        "score": sum(games) if played_all else None,
        "partial_score": sum(games) if games and not played_all else None,
        "sus": sus(survey["sus"]) if "sus" in survey else None,
        "scs": scs(survey["scs"]) if "scs" in survey else None,
        **{
            f"{name}_{i + 1}": rating
            for name in study.questionnaires
            for i, rating in enumerate(survey.get(name, [None] * 10))
        },
        "comment": survey.get("comment"),
    }


class _Sample:
    """What one participant was shown once, and the truth about it."""

    def __init__(self, setup: Setup, model: str, shown: Row) -> None:
        self.setup, self.shown = setup, shown
        label, concepts = setup.materials["truths"][str(shown["sample"])]
        self.truth, self.true_concepts = setup.classes[label], np.array(concepts)
        if setup.blackjack:
            self.truth = open_move(self.truth, shown["move"])
        self.own = np.array(setup.found(model, shown["sample"]))

    def concepts_right(self) -> bool | None:
        known = self.true_concepts >= 0
        same = self.setup.schema.present(self.own) == (self.true_concepts == 1)
        return bool(same[known].all()) if known.any() else None

    def quality(self, prefix: str, suggestion: str, values: np.ndarray) -> Row:
        said = self.setup.schema.present(values) & (self.true_concepts >= 0)
        present = self.true_concepts == 1
        hits = np.sum(said & present)
        return {
            f"{prefix}_correct": suggestion == self.truth,
            f"{prefix}_precision": float(ratio(hits, said.sum())),
            f"{prefix}_recall": float(ratio(hits, present.sum())),
        }


def _decision(sample: _Sample, kinds: Kinds, asked: Sequence[str]) -> Row:
    shown, [answered], edits = sample.shown, kinds["answer"], kinds.get("intervention", [])
    seen = [shown["suggestion"], *(e["suggestion"] for e in edits if not e.get("unseen"))]
    answer, advised, influence = answered["answer"], seen[0] is not None, answered["influence"]

    def aligned(suggestions: Sequence[str]) -> bool | None:
        """Nobody can agree with a suggestion that is not among their choices."""
        possible = [label for label in suggestions if label in sample.setup.choices]
        return answer in possible if possible else None

    about_advice = {
        "model_correct": seen[0] == sample.truth,
        "model_concepts_correct": sample.concepts_right(),
        "no_move_suggested": seen[0] not in sample.setup.choices,
        "aligned_any": aligned(seen),
        "aligned_initial": aligned(seen[:1]),
        "aligned_final": aligned(seen[1:][-1:]),
        "aligned_intermediate": aligned(seen[1:-1]),
        **{f"used_{n}": n in influence.split() if n in asked else None for n in INFLUENCES},
    }
    start, end = (datetime.datetime.fromisoformat(event["time"]) for event in (shown, answered))
    return {
        **{name: shown[name] for name in ("round", "move", "sample")},
        "advised": advised,
        "truth": sample.truth,
        "answer": answer,
        "correct": answer == sample.truth,
        "initial_suggestion": seen[0],
        "final_suggestion": seen[-1],
        "seconds": (end - start).total_seconds(),
        "concepts_seen": len(kinds.get("seen", [])),
        "maps_enlarged": len(kinds.get("map", [])),
        "descriptions_opened": len(kinds.get("description", [])),
        "interventions": len(edits),
        **(about_advice if advised else dict.fromkeys(about_advice)),
    }


def _distance(attribute: Attribute, first: np.ndarray, second: np.ndarray) -> float:
    """How far a slider moved, or how much probability moved among an attribute's values."""
    moved = np.abs(first - second)[list(attribute.columns)].sum()
    return float(moved / 2 if attribute.categorical else moved)


def _interventions(sample: _Sample, edits: Sequence[Row], tolerance: float) -> list[Row]:
    setup, own = sample.setup, sample.own
    rows: list[Row] = []
    touches, so_far = Counter(setup.attribute_of[e["concept"]] for e in edits), Counter[Attribute]()
    values, suggestion = own, sample.shown["suggestion"]
    for edit in edits:
        attribute, before = setup.attribute_of[edit["concept"]], values
        values = setup.edited(
            own, before, edit["concept"], None if edit["reset"] else edit["after"]
        )
        so_far[attribute] += 1
        was, now, originally = (
            setup.schema.present(x)[list(attribute.columns)].tolist() for x in (before, values, own)
        )
        moved = _distance(attribute, values, own)
        back = now == originally if attribute.categorical else moved <= tolerance + _SLACK
        decisive = min(edit["after"], 1 - edit["after"]) <= _NEAR_END + _SLACK
        rows.append(
            {
                "order": len(rows) + 1,
                "concept": setup.concepts[edit["concept"]],
                **{name: edit[name] for name in ("before", "after", "reset", "suggestion")},
                "suggestion_seen": not edit.get("unseen"),
                "type": CORRECTION if decisive and touches[attribute] == 1 else ADJUSTMENT,
                "binary": was != now,
                "changed_label": edit["suggestion"] != suggestion,
                "magnitude": _distance(attribute, values, before),
                "reversal": so_far[attribute] > 1 and back,
                # On a concept's last row: how far it ended from the model's value.
                "cumulative_change": moved if so_far[attribute] == touches[attribute] else None,
                **sample.quality("model", edit["suggestion"], values),
                **sample.quality("untouched", sample.shown["suggestion"], own),
            }
        )
        suggestion = edit["suggestion"]
    return rows
