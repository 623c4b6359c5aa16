"""Concepts that are numbers, and the tasks that are no class."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

import cbm_jax
from cbm_jax import InputError, core
from cbm_jax.metrics.pairs import number_pair_statistics
from tests.browsing import press_track
from tests.conftest import once
from tests.support import read_csv

COLUMNS = ["mass", "lit", "depth", "colour=blue", "colour=red"]
READING = {"continuous": "mass,depth", "categorical": "colour"}
SMALL = {
    "seeds": 0,
    "encoder": "linear",
    "epochs": 40,
    "learning_rate": 0.1,
    "predictor_epochs": 40,
}


def write_table(folder):
    """Grams in thousands and metres in thousandths, so that a lost scale shows."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    x = rng.standard_normal((700, 6))
    table = pd.DataFrame(
        {
            "mass": 5000 + 900 * x[:, 0],
            "lit": (x[:, 1] > 0).astype(int),
            "depth": np.where(rng.random(700) < 0.1, np.nan, 0.004 + 0.001 * x[:, 2]),
            "colour": np.where(x[:, 3] > 0, "red", "blue"),
            "price": 300 + 40 * x[:, 0] + 60 * (x[:, 1] > 0),
            "heavy": np.where(x[:, 0] > 0.5, "yes", "no"),
            "bright": np.where(x[:, 5] > 1, "", np.where(x[:, 1] > 0, "1", "0")),
        }
    )
    table.to_csv(folder / "things.csv", index=False)
    np.save(folder / "things.npy", x + 0.2 * rng.standard_normal(x.shape))


def settings_of(task):
    labels = {"regression": ["price"], "multilabel": ["heavy", "bright"], "class": ["heavy"]}[task]
    others = [name for name in ("price", "heavy", "bright") if name not in labels]
    return READING | {"task": task, "label_column": labels, "ignore_columns": others}


@pytest.fixture(scope="module")
def table():
    return once("things", write_table) / "things.csv"


def trained(table, task):
    modes = "independent,sequential,joint" if task == "regression" else "independent,joint"
    return once(
        f"things_{task}",
        lambda out: cbm_jax.run(table, out=out, modes=modes, **SMALL, **settings_of(task)),
    )


def results(out, mode="joint"):
    rows = (r for r in read_csv(out / "results.csv") if (r["mode"], r["split"]) == (mode, "test"))
    return {(row["metric"], row["variant"]): float(row["value"]) for row in rows}


def test_a_regression_on_numbers_is_in_the_users_units(table, command, tmp_path):
    out, test = (
        trained(table, "regression"),
        cbm_jax.load_dataset(table, **settings_of("regression")).splits["test"],
    )
    model, found = cbm_jax.load_model(out, mode="joint"), results(out)
    said = model.predict(test.inputs)
    assert model.concept_names == tuple(COLUMNS)
    for name, measure in {
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
        "r2": reference.r2_score,
        "correlation": lambda a, b: stats.pearsonr(a, b)[0],
    }.items():
        assert found[f"task_{name}", ""] == pytest.approx(
            measure(test.labels, said.task[:, 0]), rel=1e-4
        )
    each = {
        (r["concept"], r["metric"]): r
        for r in read_csv(out / "concepts.csv")
        if r["mode"] == "joint"
    }
    for name, j in (("mass", 0), ("depth", 2)):
        known = ~np.isnan(test.concepts[:, j])
        error = reference.root_mean_squared_error(test.concepts[known, j], said.concepts[known, j])
        assert float(each[name, "concept_rmse"]["mean"]) == pytest.approx(error, rel=5e-3)
        assert 0.05 < float(each[name, "concept_rmse"]["margin"]) / error < 0.25
        assert float(each[name, "concept_correlation"]["mean"]) > 0.9
        assert each[name, "concept_f1"]["mean"] == ""
    for mode in ("independent", "sequential", "joint"):
        assert results(out, mode)["task_r2", ""] > (0.7 if mode == "independent" else 0.85)
    assert results(out, "independent")["task_rmse_intervened", ""] < 3
    assert "no meaning for a number" in (out / "report.html").read_text()
    assert {row["outcome"] for row in read_csv(out / "verdicts.csv")} == {"trust"}

    model = cbm_jax.load_model(out, mode="independent")
    given = [[5900, 1, 0.004, 0, 1], [4100, 0, 0.004, 1, 0]]
    np.testing.assert_allclose(model.predict_from_concepts(given)[:, 0], [400, 260], atol=6)
    model.export(tmp_path / "model.safetensors")
    corrected = cbm_jax.import_model(tmp_path / "model.safetensors").predict(
        test.inputs[:2], corrections=given
    )
    np.testing.assert_allclose(corrected.concepts, given)
    np.testing.assert_allclose(corrected.task, model.predict_from_concepts(given), rtol=1e-4)
    assert np.argsort(np.abs(model.contributions(test.inputs).by_sample).mean(0))[-1] in (0, 1)
    np.save(tmp_path / "one.npy", test.inputs[:1])
    line = command(
        "predict",
        f"--run={out}",
        "--mode=independent",
        "--set=mass=5900,lit=1",
        tmp_path / "one.npy",
    )
    assert "mass = 5900" in line
    assert float(line.split("price = ")[1].split()[0]) == pytest.approx(400, abs=6)


def test_several_labels_are_scored_as_by_scikit_learn(table):
    out, test = (
        trained(table, "multilabel"),
        cbm_jax.load_dataset(table, **settings_of("multilabel")).splits["test"],
    )
    said, found = cbm_jax.load_model(out, mode="joint").predict(test.inputs).task, results(out)
    known = ~np.isnan(test.labels)
    for name, measure in {
        "f1": lambda true, p: reference.f1_score(true, p >= 0.5),
        "auc": reference.roc_auc_score,
        "average_precision": reference.average_precision_score,
        "sensitivity": lambda true, p: reference.recall_score(true, p >= 0.5),
    }.items():
        each = [measure(test.labels[known[:, j], j], said[known[:, j], j]) for j in (0, 1)]
        assert [found[f"task_{name}", v] for v in ("heavy", "bright", "")] == pytest.approx(
            [*each, np.mean(each)], abs=1e-5
        )
    right = (said >= 0.5) == test.labels
    assert found["task_accuracy", ""] == pytest.approx(right[known].mean(), abs=1e-5)
    assert found["task_exact_match", ""] == pytest.approx((right | ~known).all(1).mean(), abs=1e-5)
    assert found["task_accuracy", ""] > 0.85
    assert results(out, "independent")["task_accuracy_intervened", ""] > 0.97


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_the_explorer_corrects_a_number_as_the_model_does(table, page, task):
    out = trained(table, task)
    page.goto((out / "report.html").as_uri())
    page.get_by_text("Try it yourself").click()
    row = int(page.locator("#samples span").first.inner_text().split()[1])
    press_track(page.get_by_label("mass", exact=True), 0.9)
    mass = float(page.locator("#sliders tr.edited td").nth(2).inner_text())
    inputs = cbm_jax.load_dataset(table, **settings_of(task)).splits["test"].inputs[[row]]
    [said] = (
        cbm_jax.load_model(out, mode="independent")
        .predict(inputs, corrections=[[mass, *[np.nan] * 4]])
        .task
    )
    assert mass > 6000
    if task == "regression":
        assert float(page.inner_text("#label")) == pytest.approx(said[0], abs=0.2)
    else:
        shown = [
            float(own.get_attribute("data-value")) for own in page.locator("#classes td").all()
        ]
        assert shown == pytest.approx(sorted(said, reverse=True), abs=1e-3)


def test_another_frameworks_numbers_get_the_same_scores(table, tmp_path):
    out, data = (
        trained(table, "regression"),
        cbm_jax.load_dataset(table, **settings_of("regression")),
    )
    model, test, found = cbm_jax.load_model(out, mode="joint"), data.splits["test"], results(out)
    said = model.predict(test.inputs)
    cbm_jax.audit_model(
        model.predict,
        data,
        out=tmp_path / "a",
        predict_from_concepts=model.predict_from_concepts,
        measures="interventions",
    )
    frame = pd.DataFrame(
        np.c_[test.concepts, said.concepts, test.labels, said.task],
        columns=[*COLUMNS, *(f"{n}_predicted" for n in COLUMNS), "label", "label_predicted"],
    )
    cbm_jax.score(frame, out=tmp_path / "b", task="regression", measures="accuracy", **READING)
    for metric in ("task_rmse", "concept_rmse", "concept_correlation", "concept_f1"):
        for theirs in "ab":
            assert results(tmp_path / theirs, "external")[metric, ""] == pytest.approx(
                found[metric, ""], rel=1e-4
            )
    assert results(tmp_path / "a", "external")["task_rmse_intervened", ""] == pytest.approx(
        found["task_rmse_intervened", ""], rel=1e-3
    )


@pytest.mark.parametrize("task", ["regression", "multilabel", "class"])
def test_such_data_is_inspected_and_written_back(table, command, tmp_path, task):
    flags = [
        f"--{name}={value if isinstance(value, str) else ','.join(value)}"
        for name, value in settings_of(task).items()
    ]
    assert "These are numbers" in command(
        "inspect", f"--data={table}", f"--out={tmp_path}/seen", *flags
    )
    again = (
        command("generate", f"--data={table}", f"--out={tmp_path}/copy", *flags)
        .split("with ")[-1]
        .split()
    )
    again = dict(flag[2:].split("=") for flag in again)
    assert (
        cbm_jax.load_dataset(**again).fingerprint
        == cbm_jax.load_dataset(table, **settings_of(task)).fingerprint
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"task": "class"}, "--task=regression"),
        ({}, {"continuous": "mas"}, "no column 'mas'.*mass"),
        ({}, {"task": "class", "label_column": "price,lit"}, "--task=multilabel"),
        ({"mass": "5 kg"}, {}, "line 2.*'mass' must hold a number"),
        ({"mass": "5,250"}, {}, "line 2.*thousands"),
        ({"price": ""}, {}, "line 2.*no number"),
    ],
)
def test_a_slip_is_named(table, tmp_path, change, settings, message):
    frame = pd.read_csv(table, dtype=str)
    frame.loc[0, list(change)] = list(change.values())
    frame.to_csv(tmp_path / "things.csv", index=False)
    shutil.copy(table.with_suffix(".npy"), tmp_path)
    with pytest.raises(InputError, match=message):
        cbm_jax.load_dataset(tmp_path / "things.csv", **settings_of("regression") | settings)


@pytest.mark.parametrize("bottleneck", [core.Sigmoid(), core.Logit(), core.Hard()])
def test_every_plain_bottleneck_passes_a_number_standardised(bottleneck):
    model = core.CBM(None, bottleneck, lambda x: x, concept_types=((1, core.Continuous(50, 10)),))
    logits, corrections = (
        np.array([[2.0, -3.0], [2.0, 0.2]], "f"),
        np.array([[np.nan, np.nan], [np.nan, 0]]),
    )
    np.testing.assert_allclose(
        model.apply({}, logits, corrections=corrections).task[:, 1], [-3, -5]
    )


@pytest.mark.parametrize("share", [0, 0.3])
def test_following_is_found_and_a_bent_response_is_not_blamed(share):
    rng, others, found = np.random.default_rng(0), np.array([[1], [0]]), []
    for _ in range(200):
        x = rng.standard_normal((150, 2)) @ np.linalg.cholesky([[1, 0.7], [0.7, 1]]).T
        said = np.tanh(x @ [[1 - share, 0], [share, 1]] + 0.3 * rng.standard_normal(x.shape))
        given = said, (x > 0.5) * 1.0, np.arange(150), others, others < 0, np.exp(x)
        found.append(number_pair_statistics(*given)[..., 0, 0])
    following, agreement = np.transpose(found, (1, 2, 0))
    assert following[0].mean() == pytest.approx(share, abs=0.03)
    assert following[1].mean() == pytest.approx(following[0].std(), rel=0.15)
    assert abs(agreement[0].mean()) < 0.1
