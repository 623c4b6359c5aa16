"""The tables of the analysis in chapter 5 of Furby's thesis."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from cbm_jax.reporting.summary import Spread, grouped
from cbm_jax.study.records import ADJUSTMENT, CORRECTION, Records, Row, mean

_ALIGNMENTS = ("any", "initial", "final", "intermediate")


class Table(NamedTuple):
    title: str
    note: str
    rows: list[Row]


def participant_means(rows: Sequence[Row], column: str) -> np.ndarray:
    means = np.array(
        [mean(own, column) for own in grouped(rows, lambda row: row["participant"]).values()]
    )
    return means[~np.isnan(means)]


def estimate(name: str, rows: Sequence[Row], column: str) -> Row:
    """The mean of the participants' own means, and its standard error."""
    spread = Spread(participant_means(rows, column))
    return {name: spread.mean, f"{name}_se": spread.deviation / max(len(spread.values), 1) ** 0.5}


def _test(function: Callable[..., Any], samples: Sequence[np.ndarray], **options: Any) -> Row:
    """Undefined without two samples, spare participants, and some spread."""
    if len(samples) < 2 or not any(np.ptp(sample) for sample in samples):
        return {"statistic": np.nan, "p": np.nan}
    with warnings.catch_warnings(action="ignore"):
        result = function(*samples, **options)
    return {"statistic": float(result.statistic), "p": float(result.pvalue)}


def _route(decision: Row) -> tuple[str, str, str]:
    """Its way through figure 5.1 of the thesis."""
    interacted = decision["interventions"] or not decision["used_neither"]
    label = next(
        (kind for kind in ("initial", "final", "intermediate") if decision[f"aligned_{kind}"]),
        "another",
    )
    return "yes" if interacted else "no", "yes" if decision["interventions"] else "no", label


class Analysis:
    """Everything but the first table leaves out decisions that were made without advice."""

    def __init__(self, records: Records, group_names: Sequence[str]) -> None:
        self._records, self._names = records, group_names
        self._advised = [row for row in records.decisions if row["advised"]]

    def _by_group(self, rows: Sequence[Row]) -> dict[str, list[Row]]:
        return {name: [row for row in rows if row["group"] == name] for name in self._names}

    def _within_groups(self, rows: Sequence[Row], column: str) -> list[tuple[Row, list[Row]]]:
        return [
            ({"group": name, column: value}, same)
            for name, own in self._by_group(rows).items()
            for value, same in sorted(grouped(own, lambda row: row[column]).items())
        ]

    def tables(self) -> dict[str, Table]:
        return {
            "groups": Table(
                "Participants",
                "SUS runs to 100 and SCS to 1. Those who left early count in every table, with the "
                "decisions that they made.",
                self._groups(),
            ),
            "accuracy": Table(
                "Human accuracy",
                "Over all advised decisions, and over those with and without an intervention.",
                self._accuracy(),
            ),
            "group_tests": Table(
                "Is one group more accurate?",
                "Welch's one-tailed t-test on participant means, that the first group is the more "
                "accurate. Not corrected for the number of tests.",
                self._group_tests(),
            ),
            "experience": Table(
                "Accuracy by experience",
                "Levels run from 1, none, to 5, expert.",
                self._experience(),
            ),
            "experience_tests": Table(
                "Does experience matter?",
                "One-way ANOVA on participant means.",
                self._experience_tests(),
            ),
            "alignment": Table(
                "Alignment with the model",
                "How often the answer was a label that the model showed. Final needs one "
                "intervention, and intermediate two.",
                self._alignment(),
            ),
            "trust": Table(
                "Trust",
                "Agreement with the model's initial label. It is justified when the "
                "model is right.",
                self._trust(),
            ),
            "intervention_types": Table(
                "Interventions",
                "An error correction touches a concept once and sets it within 0.1 of an end. "
                "Counts are per sample, over samples with an intervention.",
                self._types(),
            ),
            "flow": Table(
                "How samples flowed",
                "Interaction is an intervention, or saying that the model had an influence.",
                self._flow(),
            ),
            "over_time": Table(
                "Over time",
                "Stated use of the model, and interventions per sample, by image or game.",
                self._over_time(),
            ),
            "model_after_interventions": Table(
                "The model after people's interventions",
                "Samples with at least that many interventions, beside the untouched model on the "
                "same samples.",
                self._after(),
            ),
        }

    def _groups(self) -> list[Row]:
        return [
            {
                "group": name,
                "participants": len(people),
                "finished": sum(p["finished"] for p in people),
            }
            | {
                k: v
                for column in ("unaided_accuracy", "score", "sus", "scs")
                for k, v in estimate(column, people, column).items()
            }
            for name, people in self._by_group(self._records.participants).items()
        ]

    def _accuracy(self) -> list[Row]:
        return [
            {"group": name, "decisions": len(rows)}
            | estimate("accuracy", rows, "correct")
            | estimate(
                "with_interventions", [row for row in rows if row["interventions"]], "correct"
            )
            | estimate(
                "without_interventions",
                [row for row in rows if not row["interventions"]],
                "correct",
            )
            | estimate("model_alone", rows, "model_correct")
            for name, rows in self._by_group(self._advised).items()
        ]

    def _group_tests(self) -> list[Row]:
        means = {
            name: participant_means(rows, "correct")
            for name, rows in self._by_group(self._advised).items()
        }
        return [
            {"group": later, "against": earlier}
            | _test(
                stats.ttest_ind,
                [means[n] for n in (later, earlier) if len(means[n]) > 1],
                equal_var=False,
                alternative="greater",
            )
            for earlier, later in itertools.combinations(self._names, 2)
        ]

    def _levels(self, kind: str) -> dict[int, list[Row]]:
        answered = [person for person in self._records.participants if person["decisions"]]
        return dict(sorted(grouped(answered, lambda person: person[kind]).items()))

    def _experience(self) -> list[Row]:
        return [
            {"experience": kind, "level": level, "participants": len(people)}
            | estimate("accuracy", people, "accuracy")
            for kind in ("domain", "computing")
            for level, people in self._levels(kind).items()
        ]

    def _experience_tests(self) -> list[Row]:
        return [
            {"experience": kind}
            | _test(
                stats.f_oneway,
                [participant_means(people, "accuracy") for people in self._levels(kind).values()],
            )
            for kind in ("domain", "computing")
        ]

    def _alignment(self) -> list[Row]:
        return [
            {"group": name}
            | {
                k: v
                for kind in _ALIGNMENTS
                for k, v in estimate(kind, rows, f"aligned_{kind}").items()
            }
            for name, rows in self._by_group(self._advised).items()
        ]

    def _trust(self) -> list[Row]:
        return [
            {"group": name}
            | estimate(
                "when_right", [row for row in rows if row["model_correct"]], "aligned_initial"
            )
            | estimate(
                "when_wrong", [row for row in rows if not row["model_correct"]], "aligned_initial"
            )
            for name, rows in self._by_group(self._advised).items()
        ]

    def _types(self) -> list[Row]:
        table = []
        for name, rows in self._by_group(self._records.interventions).items():
            samples = len({(row["participant"], row["step"]) for row in rows})
            for kind in ("all", CORRECTION, ADJUSTMENT) if rows else ():
                chosen = [row for row in rows if kind in ("all", row["type"])]
                table.append(
                    {
                        "group": name,
                        "type": kind,
                        "total": len(chosen),
                        "per_sample": len(chosen) / samples,
                    }
                    | {
                        flag: sum(row[flag] for row in chosen) / samples
                        for flag in ("binary", "changed_label", "reversal")
                    }
                    | {size: mean(chosen, size) for size in ("magnitude", "cumulative_change")}
                )
        return table

    def _flow(self) -> list[Row]:
        return [
            {
                "group": name,
                "interacted": route[0],
                "intervened": route[1],
                "label_chosen": route[2],
                "samples": count,
            }
            for name, rows in self._by_group(self._advised).items()
            for route, count in sorted(Counter(map(_route, rows)).items())
        ]

    def _over_time(self) -> list[Row]:
        return [
            {"group": place["group"], "round": place["round"] + 1}
            | {
                f"used_{name}": mean(rows, f"used_{name}")
                for name in ("suggestion", "concepts", "neither")
            }
            | estimate("interventions", rows, "interventions")
            for place, rows in self._within_groups(self._advised, "round")
        ]

    def _after(self) -> list[Row]:
        columns = [
            f"{who}_{what}"
            for what in ("correct", "precision", "recall")
            for who in ("model", "untouched")
        ]
        return [
            {"group": place["group"], "interventions": place["order"], "samples": len(rows)}
            | {c: mean(rows, c) for c in columns}
            for place, rows in self._within_groups(self._records.interventions, "order")
        ]
