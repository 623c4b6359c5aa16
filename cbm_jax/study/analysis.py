"""The tables of the analysis in chapter 5 of Furby's thesis. `captions.py` explains each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cbm_jax.study.cohorts import Cohort, Cohorts
from cbm_jax.study.definition import Study
from cbm_jax.study.inference import anova, estimate, participant_means, welch, with_holm
from cbm_jax.study.records import ADJUSTMENT, CORRECTION, Records, Row, grouped, mean

_ALIGNMENTS = {kind: f"aligned_{kind}" for kind in ("any", "initial", "final", "intermediate")}
_EXPERIENCE = ("domain", "computing")
_MEASURES = ("accuracy", "alignment")
_STAGES = {
    "before_the_task": ("demographics", "brief", "tutorial"),
    "during_the_task": ("task", "result"),
    "at_the_survey": ("survey",),
}


def _estimates(rows: Sequence[Row], *same: str, **columns: str) -> Row:
    """Of columns that keep their names, and of those given a new one."""
    named = dict(zip(same, same, strict=True)) | columns
    return {k: v for name, column in named.items() for k, v in estimate(name, rows, column).items()}


def _where(rows: Sequence[Row], column: str, holds: bool) -> list[Row]:
    return [row for row in rows if row[column] is not None and bool(row[column]) == holds]


def _count(rows: Sequence[Row]) -> int:
    return len({row["participant"] for row in rows})


def _route(decision: Row) -> tuple[str, str, str]:
    """Its way through figure 5.1 of the thesis."""
    interacted = decision["interventions"] or not decision["used_neither"]
    label = next(
        (kind for kind in ("initial", "final", "intermediate") if decision[f"aligned_{kind}"]),
        "no move suggested" if decision["aligned_any"] is None else "another",
    )
    return "yes" if interacted else "no", "yes" if decision["interventions"] else "no", label


class Analysis:
    """All but `unaided_accuracy` leaves out decisions that were made without advice."""

    def __init__(self, study: Study, records: Records) -> None:
        self._study, self._records, self._people = study, records, records.participants
        self._cohorts = Cohorts(study, records.participants)
        self._advised = [row for row in records.decisions if row["advised"]]

    def tables(self) -> dict[str, list[Row]]:
        cohorts = self._cohorts
        tables = {
            "attrition": self._attrition(),
            "groups": self._groups(),
            "accuracy": self._accuracy(),
            "accuracy_by_decision": self._accuracy_by_decision(),
            "accuracy_by_class": self._accuracy_by_class(),
            "alignment": self._alignment(),
            "alignment_by_decision": self._alignment_by_decision(),
            "trust": self._trust(),
            "contrasts": with_holm(
                [
                    {"measure": measure} | row
                    for measure in _MEASURES
                    for row in self._tests(cohorts.contrasts(), measure)
                ]
            ),
            "group_tests": with_holm(self._tests(cohorts.pairs(), "accuracy")),
            "alignment_tests": with_holm(self._tests(cohorts.pairs(), "alignment")),
            "experience": self._experience(),
            "experience_tests": with_holm(self._experience_tests()),
            "attention": self._attention(),
            "intervention_types": self._types(),
            "flow": self._flow(),
            "over_time": self._over_time(),
            "interventions_over_time": self._interventions_over_time(),
            "model_after_interventions": self._after(),
        }
        return tables | {f"{name}_items": self._items(name) for name in self._study.questionnaires}

    def _split(
        self, cohorts: Sequence[Cohort], rows: Sequence[Row], column: str
    ) -> Iterator[tuple[str, int | str, list[Row]]]:
        for cohort in cohorts:
            for value, same in sorted(grouped(cohort.of(rows), column).items()):
                yield cohort.name, value, same

    def _attrition(self) -> list[Row]:
        parts = [(cohort.name, cohort.of(self._people)) for cohort in self._cohorts.groups]
        parts += [("no group yet", [p for p in self._people if not p["group"]])]
        return [
            {"group": name, "consented": len(people)}
            | {
                f"stopped_{when}": sum(person["stage"] in stages for person in people)
                for when, stages in _STAGES.items()
            }
            | {"finished": sum(person["finished"] for person in people)}
            for name, people in [*parts, ("everybody", self._people)]
        ]

    def _groups(self) -> list[Row]:
        return [
            {
                "group": cohort.name,
                "participants": len(people := cohort.of(self._people)),
                "finished": sum(person["finished"] for person in people),
            }
            | _estimates(people, "unaided_accuracy", "score", "sus", "scs")
            for cohort in self._cohorts.every
        ]

    def _accuracy(self) -> list[Row]:
        table = []
        for cohort in self._cohorts.every:
            rows = cohort.of(self._advised)
            did, never = (part.of(rows) for part in self._cohorts.by_intervening(cohort))
            table.append(
                {"group": cohort.name, "participants": _count(rows), "decisions": len(rows)}
                | estimate("accuracy", rows, "correct")
                | {"who_intervened": _count(did)}
                | estimate("with_interventions", did, "correct")
                | estimate("without_interventions", never, "correct")
                | estimate("model_alone", rows, "model_correct")
            )
        return table

    def _by_decision(self) -> Iterator[tuple[Row, list[Row]]]:
        able = self._cohorts.able_groups
        for cohort in [*able, *[self._cohorts.able] * (len(able) > 1)]:
            for intervened in (True, False):
                rows = _where(cohort.of(self._advised), "interventions", intervened)
                word = "yes" if intervened else "no"
                yield {"group": cohort.name, "intervened": word, "decisions": len(rows)}, rows

    def _accuracy_by_decision(self) -> list[Row]:
        return [
            place | _estimates(rows, accuracy="correct", model_alone="model_correct")
            for place, rows in self._by_decision()
        ]

    def _accuracy_by_class(self) -> list[Row]:
        return [
            {"group": name, "class": truth, "decisions": len(rows)}
            | _estimates(rows, accuracy="correct", model_alone="model_correct")
            for name, truth, rows in self._split(self._cohorts.every, self._advised, "truth")
        ]

    def _alignment(self) -> list[Row]:
        table = []
        for cohort in self._cohorts.every:
            rows = cohort.of(self._advised)
            did, never = (part.of(rows) for part in self._cohorts.by_intervening(cohort))
            table.append(
                {"group": cohort.name}
                | _estimates(rows, **_ALIGNMENTS)
                | estimate("with_interventions", did, "aligned_any")
                | estimate("without_interventions", never, "aligned_any")
            )
        return table

    def _alignment_by_decision(self) -> list[Row]:
        return [place | _estimates(rows, **_ALIGNMENTS) for place, rows in self._by_decision()]

    def _trust(self) -> list[Row]:
        table = []
        for cohort in self._cohorts.every:
            rows = cohort.of(self._advised)
            row = (
                {"group": cohort.name}
                | estimate("when_right", _where(rows, "model_correct", True), "aligned_initial")
                | estimate("when_wrong", _where(rows, "model_correct", False), "aligned_initial")
            )
            if self._study.design == "blackjack":
                row["no_move_suggested"] = len(_where(rows, "no_move_suggested", True))
            table.append(row)
        return table

    def _means(self, cohort: Cohort, measure: str) -> np.ndarray:
        return participant_means(cohort.of(self._people), measure)

    def _tests(self, pairs: Sequence[tuple[Cohort, Cohort]], measure: str) -> list[Row]:
        return [
            {"group": first.name, "against": second.name}
            | welch(self._means(first, measure), self._means(second, measure))
            for first, second in pairs
        ]

    def _experience(self) -> list[Row]:
        return [
            {"experience": kind, "level": level, "group": pool.name}
            | {"participants": len(cohort.codes)}
            | _estimates(cohort.of(self._advised), accuracy="correct", **_ALIGNMENTS)
            for pool in (self._cohorts.everyone, *self._cohorts.models)
            for kind in _EXPERIENCE
            for level, cohort in self._cohorts.by_experience(pool, kind).items()
        ]

    def _experience_tests(self) -> list[Row]:
        levels = {k: self._cohorts.by_experience(self._cohorts.everyone, k) for k in _EXPERIENCE}
        return [
            {"experience": kind, "measure": measure}
            | anova([self._means(cohort, measure) for cohort in levels[kind].values()])
            for measure in _MEASURES
            for kind in _EXPERIENCE
        ]

    def _attention(self) -> list[Row]:
        counts = ("concepts_seen", "descriptions_opened", "maps_enlarged", "interventions")
        return [
            {"group": cohort.name} | _estimates(cohort.of(self._advised), "seconds", *counts)
            for cohort in self._cohorts.groups
        ]

    def _types(self) -> list[Row]:
        table, able = [], self._cohorts.able_groups
        for cohort in [*able, *[self._cohorts.able] * (len(able) > 1)]:
            rows = cohort.of(self._records.interventions)
            samples = len({(row["participant"], row["step"]) for row in rows})
            for kind in ("all", CORRECTION, ADJUSTMENT) if rows else ():
                chosen = [row for row in rows if kind in ("all", row["type"])]
                concepts = sum(row["cumulative_change"] is not None for row in chosen)
                table.append(
                    {"group": cohort.name, "type": kind, "total": len(chosen)}
                    | {"per_sample": len(chosen) / samples, "concepts": concepts / samples}
                    | {
                        flag: sum(row[flag] for row in chosen) / samples
                        for flag in ("binary", "changed_label", "reversal")
                    }
                    | {size: mean(chosen, size) for size in ("magnitude", "cumulative_change")}
                )
        return table

    def _flow(self) -> list[Row]:
        return [
            {"group": cohort.name}
            | dict(zip(("interacted", "intervened", "label_chosen"), route, strict=True))
            | {"samples": count}
            for cohort in self._cohorts.groups
            for route, count in sorted(Counter(map(_route, cohort.of(self._advised))).items())
        ]

    def _over_time(self) -> list[Row]:
        columns = ("used_suggestion", "used_concepts", "used_neither", "interventions")
        return [
            {"group": name, "round": int(place) + 1} | _estimates(rows, *columns)
            for name, place, rows in self._split(self._cohorts.groups, self._advised, "round")
        ]

    def _interventions_over_time(self) -> list[Row]:
        table = []
        for name, place, rows in self._split(self._cohorts.able_groups, self._advised, "round"):
            table.append({"group": name, "round": int(place) + 1})
            for what, column in (
                ("label", "model_correct"),
                ("concepts", "model_concepts_correct"),
            ):
                for word, right in (("right", True), ("wrong", False)):
                    chosen = _where(rows, column, right)
                    table[-1] |= estimate(f"{what}_{word}", chosen, "interventions")
        return table

    def _after(self) -> list[Row]:
        columns = [
            f"{who}_{what}"
            for what in ("correct", "precision", "recall")
            for who in ("model", "untouched")
        ]
        parts = self._split(self._cohorts.groups, self._records.interventions, "order")
        return [
            {"group": name, "interventions": order, "samples": len(rows)}
            | _estimates(rows, *columns)
            for name, order, rows in parts
        ]

    def _items(self, name: str) -> list[Row]:
        cohorts, columns = self._cohorts, {f"q{i}": f"{name}_{i}" for i in range(1, 11)}
        parts = [
            *cohorts.every,
            *cohorts.by_intervening(cohorts.able),
            *cohorts.by_experience(cohorts.everyone, "domain").values(),
        ]
        return [
            {"group": cohort.name, "participants": len(people)}
            | _estimates(people, **columns, overall=name)
            for cohort in parts
            if (people := [p for p in cohort.of(self._people) if p[name] is not None])
        ]
