import dataclasses

import numpy as np
import pytest
from scipy import stats

from cbm_jax.study.database import Database
from cbm_jax.study.inference import anova, welch, with_holm
from cbm_jax.study.records import scs, sus
from cbm_jax.study.report import write_analysis
from tests.study.logs import MATERIALS, analysed, person, study_of
from tests.support import read_csv

WRITTEN = (
    person(
        "1", "A", (0, "z", (0, 0.8, 0.3, "z"), (0, 0.3, 0.7, "x")), (1, "y", (1, 0.2, 0.9, "y"))
    ),
    person("2", "A", (0, "x"), (1, "x"), (0, "x"), (0, "x")),
    person("3", "B", (0, None, (0, 0.8, 0, "y")), stage="task"),
    person("4", None, stage="demographics"),
)


def cells(rows, columns):
    return [[row[column] for column in columns.split()] for row in rows]


def assert_first(rows, **expected):
    assert {name: rows[0][name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_a_written_log():
    records, tables = analysed(*WRITTEN)
    assert cells(records.interventions, "type binary changed_label reversal") == [
        ["feature adjustment", True, True, False],
        ["feature adjustment", True, True, True],
        ["error correction", True, True, False],
    ]
    assert not analysed(*WRITTEN, tolerance=0.05)[0].interventions[1]["reversal"]
    assert_first(tables["accuracy"], accuracy=0.625, accuracy_se=0.125)
    assert_first(tables["alignment"], any=1, initial=0.5, final=0.5, intermediate=1)
    assert_first(tables["trust"], when_right=0.5, when_wrong=0.5)
    assert_first(
        tables["intervention_types"],
        **{"per_sample": 1.5, "concepts": 1, "reversal": 0.5},
        **{"magnitude": 1.6 / 3, "cumulative_change": 0.4},
    )
    assert_first(tables["attention"], seconds=(150 + 60) / 2)
    assert_first(tables["over_time"], used_concepts=0.5, interventions=1, interventions_se=1)
    assert_first(tables["interventions_over_time"], label_right=1, label_wrong=np.nan)
    assert_first(tables["interventions_over_time"][1:], concepts_right=np.nan, concepts_wrong=0.5)
    assert_first(
        tables["model_after_interventions"],
        **{"samples": 2, "model_correct": 0.5, "model_precision": 1},
        **{"model_recall": 0.5, "untouched_recall": 0.75},
    )
    assert cells(tables["accuracy_by_class"][:2], "class decisions accuracy model_alone") == [
        ["x", 4, 0.5, 1],
        ["y", 2, 0.5, 0],
    ]
    assert [tuple(row.values())[1:] for row in tables["flow"]] == [
        ("no", "no", "initial", 4),
        ("yes", "yes", "final", 1),
        ("yes", "yes", "intermediate", 1),
    ]
    assert [list(row.values()) for row in tables["attrition"]] == [
        ["A", 2, 0, 0, 0, 2],
        ["B", 1, 0, 1, 0, 0],
        ["no group yet", 1, 1, 0, 0, 0],
        ["everybody", 4, 1, 1, 0, 2],
    ]


def test_with_interventions_splits_participants_and_the_other_table_decisions():
    _, tables = analysed(
        person("1", "A", (0, "x", (0, 0.8, 1, "x")), (0, "y"), (0, "y"), (0, "y")),
        person("2", "A", (0, "x"), (0, "x")),
    )
    assert_first(
        tables["accuracy"], who_intervened=1, with_interventions=0.25, without_interventions=1
    )
    assert cells(tables["accuracy_by_decision"][:2], "intervened decisions accuracy") == [
        ["yes", 1, 1],
        ["no", 5, 0.5],
    ]


def test_nobody_aligns_with_a_suggestion_that_they_never_saw():
    records, _ = analysed(person("1", "A", (0, "y", (0, 0.8, 0, "y", False, True))))
    assert_first(records.decisions, interventions=1, aligned_any=False, aligned_final=None)


def test_a_choice_among_values_is_one_intervention():
    materials = MATERIALS | {
        "concepts": ["hue=red", "hue=green", "hue=blue"],
        "exclusive_groups": [[0, 1, 2]],
        "truths": {"0": [0, [0, 1, 0]]},
        "advisers": {"m": {"concepts": {"0": [0.45, 0.3, 0.25]}}},
    }
    once, twice = [(1, 0.3, 1, "x")], [(2, 0.25, 1, "y"), (0, 0, 0.45, "x", True)]
    records, _ = analysed(person("1", "A", (0, "x", *once), (0, "x", *twice)), materials=materials)
    assert cells(records.interventions, "concept type binary reversal model_precision") == [
        ["hue=green", "error correction", True, False, 1],
        ["hue=blue", "feature adjustment", True, False, 0],
        ["hue=red", "feature adjustment", True, True, 0],
    ]
    assert [row["magnitude"] for row in records.interventions] == pytest.approx([0.7, 0.75, 0.75])
    assert_first(records.interventions, untouched_precision=0, untouched_recall=0)


def test_blackjack_counts_only_what_a_player_could_do():
    moves = {"classes": ["hit", "stand", "surrender", "bust"], "truths": {"0": [2, [1, 0]]}}
    won = [{"kind": "game", "points": 50, "counts": counts} for counts in (False, True, True)]
    records, tables = analysed(
        person("1", "A", (0, "surrender"), first="surrender", more=won),
        person("2", "A", (0, "hit"), first="hit", move=1, more=won[:2], stage="task"),
        person("3", "A", (0, "hit"), first="bust", move=1, stage="task"),
        person("4", "A", (0, "stand"), first="stand", stage="task"),
        study=study_of("blackjack", games=3),
        materials=MATERIALS | moves,
    )
    assert cells(records.decisions, "truth correct model_correct aligned_any") == [
        ["surrender", True, True, True],
        ["hit", True, True, True],
        ["hit", True, False, None],
        ["surrender", False, False, True],
    ]
    assert_first(tables["trust"], when_right=1, when_wrong=1, no_move_suggested=1)
    assert cells(records.participants[:2], "score partial_score") == [[100, None], [None, 50]]
    assert_first(tables["groups"], score=100)


def test_questionnaires():
    assert [sus(x) for x in ([5, 1] * 5, [1, 5] * 5, [4, 2, 3, 1, 5, 2, 4, 3, 4, 2])] == [
        100,
        0,
        75,
    ]
    assert scs([1, 2, 3, 4, 5] * 2) == 0.6
    _, tables = analysed(
        *(
            person(str(x), "A", (0, "x"), more=[{"kind": "survey", "scs": [x, *[5] * 9]}])
            for x in (1, 4)
        ),
        person("left", "A", (0, "x"), stage="survey"),
    )
    assert_first(tables["scs_items"], participants=2, q1=2.5, q1_se=1.5, q10=5, overall=0.95)


@pytest.mark.parametrize(("effect", "found"), [(0.2, True), (0, False)])
def test_an_effect_planted_among_simulated_participants(effect, found):
    groups = [(m + i, m, i) for m in "mn" for i in ("suggestion", "concepts")]
    place = np.arange(80) % 4
    right = np.random.default_rng(0).random((80, 20)) < 0.6 + effect * (place < 2)[:, None]
    people = [
        person(
            str(i),
            groups[i % 4][0],
            *((0, "yx"[int(r)], *[(0, 0.8, 1, "x")] * (i % 8 == 1)) for r in row),
            domain=1 + i % 3,
        )
        for i, row in enumerate(right)
    ]
    materials = MATERIALS | {"advisers": dict.fromkeys("mn", MATERIALS["advisers"]["m"])}
    _, tables = analysed(*people, study=study_of(groups=groups), materials=materials)
    means, did = right.mean(1), np.arange(80) % 8 == 1

    def assert_tests(row, first, second):
        sides = means[first], means[second]
        test = stats.ttest_ind(*sides, equal_var=False, alternative="greater")
        low, high = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
        assert_first([row], statistic=test[0], p=test[1], difference_low=low, difference_high=high)

    sides = [(place < 2, place > 1), (place % 2 == 1, place % 2 == 0), (did, ~did)]
    sides.append((did, ~did & (place % 2 == 1)))
    for row, pair in zip(tables["contrasts"], sides * 2, strict=True):  # Alignment is the same.
        assert_tests(row, *pair)
    for name in ("group_tests", "alignment_tests"):
        assert_tests(tables[name][0], place == 1, place == 0)
    assert (tables["contrasts"][0]["p_holm"] < 0.01) == found
    expected = stats.f_oneway(means[::3], means[1::3], means[2::3])
    assert_first(tables["experience_tests"], statistic=expected[0], p=expected[1])
    assert_first(tables["accuracy"], accuracy_se=stats.sem(means[::4]))

    declared = [{"groups": ["nconcepts"], "against": ["msuggestion", "mconcepts"]}]
    study = study_of(groups=groups, contrasts=declared)
    assert_tests(
        analysed(*people, study=study, materials=materials)[1]["contrasts"][0],
        place == 3,
        place < 2,
    )


def test_intervals_cover_the_true_effect_sizes():
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        samples = [rng.normal(shift, size=20) for shift in (0.8, 0)]
        pair, spread = welch(*samples), anova(samples)
        true = {"g": 0.8, "difference": 0.8, "eta_squared": 0.16 / 1.16}
        hits.append(
            [
                (pair | spread)[f"{k}_low"] < v < (pair | spread)[f"{k}_high"]
                for k, v in true.items()
            ]
        )
    assert np.mean(hits, 0) == pytest.approx([0.95] * 3, abs=0.03)


def test_undefined_tests_are_blank_and_not_counted():
    same = np.full(3, 0.1)
    assert np.isnan([welch(same, same + 1)["p"], anova([same, same[:1]])["p"]]).all()
    corrected = [row["p_holm"] for row in with_holm([{"p": p} for p in (0.6, np.nan, 0.01)])]
    assert corrected == pytest.approx([0.6, np.nan, 0.02], nan_ok=True)


@pytest.mark.parametrize(
    "people", [(), WRITTEN[:1], WRITTEN[2:]], ids=["none", "one", "left early"]
)
def test_the_report_copes_with_few(tmp_path, monkeypatch, people):
    database = Database.create(tmp_path / "study.sqlite")
    database.set_fact("study", dataclasses.asdict(study_of()))
    database.set_fact("materials", MATERIALS)
    monkeypatch.setattr(
        database, "log", lambda: ([p for p, _ in people], [e for _, own in people for e in own])
    )
    page = write_analysis(database, study_of(), tmp_path, 0.1).read_text()
    assert f"Participants: {len(people)}," in page
    assert len(read_csv(tmp_path / "participants.csv")) == len(people)
    assert read_csv(tmp_path / "group_tests.csv")[0]["p"] == ""


def test_a_question_that_was_not_asked_has_no_answer():
    study = study_of(groups=(("A", "m", "suggestion"),))
    [decision] = analysed(person("1", "A", (0, "x")), study=study)[0].decisions
    assert (decision["used_concepts"], decision["used_neither"]) == (None, True)
