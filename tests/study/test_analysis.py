import dataclasses

import numpy as np
import pytest
from scipy import stats

from cbm_jax.study.analysis import Analysis
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.records import scs, sus, tidy
from cbm_jax.study.report import write_analysis
from tests.support import read_csv

STUDY = Study(
    "T", "labelling", {}, [{"name": name, "model": "m", "interface": "concepts"} for name in "AB"]
)
# The model is right about sample 0, and wrong about sample 1, where it misses the second concept.
MATERIALS = {
    "concepts": ["c", "d"],
    "classes": ["x", "y", "z"],
    "truths": {"0": [0, [1, 0]], "1": [1, [1, 1]]},
    "advisers": {"m": {"concepts": {"0": [0.8, 0.2], "1": [0.8, 0.2]}}},
}


def person(code, group, *samples, domain=1, stage="thanks"):
    """A sample is its row, the answer or None, and edits: (concept, before, after, suggestion)."""
    events = [{"step": None, "kind": "demographics", "domain": domain, "computing": 1}]
    for step, (row, answer, *edits) in enumerate(samples):
        names = ("concept", "before", "after", "suggestion")
        own = [
            {"kind": "shown", "round": step, "move": 0, "sample": row, "suggestion": "x"},
            *(
                {"kind": "intervention", "reset": False, **dict(zip(names, edit, strict=True))}
                for edit in edits
            ),
            *[{"kind": "answer", "answer": answer, "influence": "concepts" if edits else "neither"}]
            * bool(answer),
        ]
        events += [{"step": step, **event} for event in own]
    return {"participant": code, "group": group, "stage": stage}, [
        {"participant": code, **e} for e in events
    ]


def analysed(*people, tolerance=0.1):
    records = tidy(
        STUDY, MATERIALS, [p for p, _ in people], [e for _, own in people for e in own], tolerance
    )
    return records, {name: table.rows for name, table in Analysis(records, "AB").tables().items()}


WRITTEN = (
    person(
        "1", "A", (0, "z", (0, 0.8, 0.3, "z"), (0, 0.3, 0.7, "x")), (1, "y", (1, 0.2, 0.9, "y"))
    ),
    person("2", "A", (0, "x"), (1, "x"), (0, "x"), (0, "x")),
    person("3", "B", (0, None, (0, 0.8, 0, "y")), stage="task"),
)


def test_a_written_log():
    records, tables = analysed(*WRITTEN)
    flags = [
        [row[name] for name in ("type", "binary", "changed_label", "reversal")]
        for row in records.interventions
    ]
    assert flags == [
        ["feature adjustment", True, True, False],
        ["feature adjustment", True, True, True],
        ["error correction", True, True, False],
    ]
    assert not analysed(*WRITTEN, tolerance=0.05)[0].interventions[1]["reversal"]

    def first(table, *columns):
        return pytest.approx([tables[table][0][column] for column in columns])

    assert first(
        "accuracy", "accuracy", "accuracy_se", "with_interventions", "without_interventions"
    ) == [0.625, 0.125, 0.5, 0.75]
    assert first("alignment", "any", "initial", "final", "intermediate") == [1, 0.5, 0.5, 1]
    assert first("trust", "when_right", "when_wrong") == [0.5, 0.5]
    assert first(
        "intervention_types", "per_sample", "reversal", "magnitude", "cumulative_change"
    ) == [1.5, 0.5, 1.6 / 3, 0.4]
    assert first("over_time", "used_concepts", "interventions", "interventions_se") == [0.5, 1, 1]
    assert first(
        "model_after_interventions",
        "samples",
        "model_correct",
        "model_precision",
        "model_recall",
        "untouched_recall",
    ) == [2, 0.5, 1, 0.5, 0.75]
    assert [tuple(row.values())[1:] for row in tables["flow"]] == [
        ("no", "no", "initial", 4),
        ("yes", "yes", "final", 1),
        ("yes", "yes", "intermediate", 1),
    ]
    assert [(row["participants"], row["finished"]) for row in tables["groups"]] == [(2, 2), (1, 0)]


def test_questionnaires():
    assert (
        sus([5, 1] * 5),
        sus([1, 5] * 5),
        sus([4, 2, 3, 1, 5, 2, 4, 3, 4, 2]),
        scs([1, 2, 3, 4, 5] * 2),
    ) == (100, 0, 75, 0.6)


@pytest.mark.parametrize(("effect", "found"), [(0.2, True), (0, False)])
def test_an_effect_planted_among_simulated_participants(effect, found):
    right = np.random.default_rng(0).random((60, 20)) < 0.6 + effect * (np.arange(60) % 2)[:, None]
    people = (
        person(str(i), "AB"[i % 2], *((0, "yx"[int(r)]) for r in row), domain=1 + i % 3)
        for i, row in enumerate(right)
    )
    _, tables = analysed(*people)
    means = right.mean(1)
    [welch], anova = tables["group_tests"], tables["experience_tests"][0]
    assert (welch["statistic"], welch["p"]) == pytest.approx(
        tuple(stats.ttest_ind(means[1::2], means[::2], equal_var=False, alternative="greater"))
    )
    assert (anova["statistic"], anova["p"]) == pytest.approx(
        tuple(stats.f_oneway(means[::3], means[1::3], means[2::3]))
    )
    assert (welch["p"] < 0.01) == found
    first, second = tables["accuracy"]
    assert second["accuracy"] - first["accuracy"] == pytest.approx(effect, abs=0.06)
    assert first["accuracy_se"] == pytest.approx(stats.sem(means[::2]))


@pytest.mark.parametrize(
    "people", [(), WRITTEN[:1], WRITTEN[2:]], ids=["none", "one", "left early"]
)
def test_the_report_copes_with_few(tmp_path, monkeypatch, people):
    database = Database.create(tmp_path / "study.sqlite")
    database.set_fact("study", dataclasses.asdict(STUDY))
    database.set_fact("materials", MATERIALS)
    monkeypatch.setattr(
        database, "log", lambda: ([p for p, _ in people], [e for _, own in people for e in own])
    )
    assert f"Participants: {len(people)}," in write_analysis(database, tmp_path, 0.1).read_text()
    assert len(read_csv(tmp_path / "participants.csv")) == len(people)
    assert read_csv(tmp_path / "group_tests.csv")[0]["p"] == ""
