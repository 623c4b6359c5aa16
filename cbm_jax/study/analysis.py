"""The tables of the analysis in chapter 5 of Furby's thesis. `captions.py` explains each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cbm_jax.study.cohorts import Cohort, Cohorts
from cbm_jax.study.definition import Study
from cbm_jax.study.inference import anova, estimate, participant_means, welch, with_holm
from cbm_jax.study.records import ADJUSTMENT, CORRECTION, Records, Row, mean

_ALIGNMENTS = {kind: f"aligned_{kind}" for kind in ("any", "initial", "final", "intermediate")}
_EXPERIENCE = ("domain", "computing")
_MEASURES = ("accuracy", "alignment")
# The columns that are counted or grouped by, which even a table with no rows must have.
_ALWAYS = (
    *("participant", "group", "stage", "finished", "decisions", "interventions", "sus", "scs"),
    *("step", "round", "order", "truth", "used_neither", "no_move_suggested", "model_correct"),
    *_EXPERIENCE,
    *_ALIGNMENTS.values(),
)
_STAGES = {
    "before_the_task": ("demographics", "brief", "tutorial"),
    "during_the_task": ("task", "result"),
    "at_the_survey": ("survey",),
}


def _estimates(rows: pd.DataFrame, *same: str, **columns: str) -> Row:
    """Of columns that keep their names, and of those given a new one."""
    named = dict(zip(same, same, strict=True)) | columns
    return {k: v for name, column in named.items() for k, v in estimate(name, rows, column).items()}


def _frame(rows: Sequence[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=None if rows else _ALWAYS)


def _where(rows: pd.DataFrame, column: str, holds: bool) -> pd.DataFrame:
    """A row where the column is undefined is on neither side."""
    return rows[rows[column].notna() & (rows[column].astype(bool) == holds)]


def _routes(decisions: pd.DataFrame) -> pd.DataFrame:
    """Each one's way through figure 5.1 of the thesis."""
    intervened, kinds = decisions["interventions"] > 0, ["initial", "final", "intermediate"]
    cases = [
        *(decisions[f"aligned_{kind}"].eq(True) for kind in kinds),
        decisions["aligned_any"].isna(),
    ]
    return decisions.assign(
        interacted=np.where(intervened | decisions["used_neither"].ne(True), "yes", "no"),
        intervened=np.where(intervened, "yes", "no"),
        label_chosen=np.select(cases, [*kinds, "no move suggested"], "another"),
    )


class Analysis:
    """All but `unaided_accuracy` leaves out decisions that were made without advice."""

    def __init__(self, study: Study, records: Records) -> None:
        self._study, self._people = study, _frame(records.participants)
        self._cohorts, self._edits = Cohorts(study, self._people), _frame(records.interventions)
        self._advised = _frame([row for row in records.decisions if row["advised"]])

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

    def _attrition(self) -> list[Row]:
        parts = [(cohort.name, cohort.of(self._people)) for cohort in self._cohorts.groups]
        parts += [("no group yet", self._people[self._people["group"].isna()])]
        return [
            {"group": name, "consented": len(people)}
            | {
                f"stopped_{when}": int(people["stage"].isin(own).sum())
                for when, own in _STAGES.items()
            }
            | {"finished": int(people["finished"].sum())}
            for name, people in [*parts, ("everybody", self._people)]
        ]

    def _groups(self) -> list[Row]:
        return [
            {
                "group": cohort.name,
                "participants": len(people := cohort.of(self._people)),
                "finished": int(people["finished"].sum()),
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
                {"group": cohort.name, "participants": rows["participant"].nunique()}
                | {"decisions": len(rows)}
                | estimate("accuracy", rows, "correct")
                | {"who_intervened": did["participant"].nunique()}
                | estimate("with_interventions", did, "correct")
                | estimate("without_interventions", never, "correct")
                | estimate("model_alone", rows, "model_correct")
            )
        return table

    def _by_decision(self) -> Iterator[tuple[Row, pd.DataFrame]]:
        for cohort in self._cohorts.every_able:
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
            {"group": cohort.name, "class": truth, "decisions": len(rows)}
            | _estimates(rows, accuracy="correct", model_alone="model_correct")
            for cohort in self._cohorts.every
            for truth, rows in cohort.of(self._advised).groupby("truth")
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
        table = []
        for cohort in self._cohorts.every_able:
            rows = cohort.of(self._edits)
            samples = rows.groupby(["participant", "step"]).ngroups
            for kind in ("all", CORRECTION, ADJUSTMENT) if samples else ():
                own = rows if kind == "all" else rows[rows["type"] == kind]
                counts = {"per_sample": len(own), "concepts": own["cumulative_change"].count()}
                counts |= dict(own[["binary", "changed_label", "reversal"]].sum())
                table.append(
                    {"group": cohort.name, "type": kind, "total": len(own)}
                    | {name: int(count) / samples for name, count in counts.items()}
                    | {size: mean(own[size]) for size in ("magnitude", "cumulative_change")}
                )
        return table

    def _flow(self) -> list[Row]:
        routes, ways = _routes(self._advised), ["group", "interacted", "intervened", "label_chosen"]
        counts = (cohort.of(routes).groupby(ways).size() for cohort in self._cohorts.groups)
        return pd.concat(counts).reset_index(name="samples").to_dict("records")

    def _over_time(self) -> list[Row]:
        columns = ("used_suggestion", "used_concepts", "used_neither", "interventions")
        return [
            {"group": cohort.name, "round": place + 1} | _estimates(rows, *columns)
            for cohort in self._cohorts.groups
            for place, rows in cohort.of(self._advised).groupby("round")
        ]

    def _interventions_over_time(self) -> list[Row]:
        table, known = [], {"label": "model_correct", "concepts": "model_concepts_correct"}
        for cohort in self._cohorts.able_groups:
            for place, rows in cohort.of(self._advised).groupby("round"):
                table.append({"group": cohort.name, "round": place + 1})
                for what, word in itertools.product(known, ("right", "wrong")):
                    chosen = _where(rows, known[what], word == "right")
                    table[-1] |= estimate(f"{what}_{word}", chosen, "interventions")
        return table

    def _after(self) -> list[Row]:
        columns = [
            f"{who}_{what}"
            for what in ("correct", "precision", "recall")
            for who in ("model", "untouched")
        ]
        return [
            {"group": cohort.name, "interventions": order, "samples": len(rows)}
            | _estimates(rows, *columns)
            for cohort in self._cohorts.groups
            for order, rows in cohort.of(self._edits).groupby("order")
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
            if len(people := cohort.of(self._people).dropna(subset=name))
        ]
