"""What each release wrote must open whole in this one. Add archives here; never change one.

These tests use only public names, the command line and the documented files.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cbm_jax
from tests.stored import write_runs as runs
from tests.stored.write import SETTINGS
from tests.support import flags, lamps, read_csv


@pytest.fixture(params=[1, 2, 3])
def stored(tmp_path, request):
    shutil.unpack_archive(Path(__file__).with_name(f"version_{request.param}.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def expected(tmp_path):
    """Unpacks the runs into `tmp_path`, and gives the numbers that the release got from them."""
    shutil.unpack_archive(Path(__file__).with_name("version_1_runs.zip"), tmp_path)
    with np.load(tmp_path / "expected.npz") as archive:
        return dict(archive)


def saved_predictions(file):
    with np.load(file) as arrays:
        return np.hstack([arrays["predicted_concepts"], arrays["predicted_task"]])


def results(run):
    columns = ("member", "mode", "bottleneck", "seed", "split", "metric", "variant")
    return {tuple(map(row.get, columns)): row["value"] for row in read_csv(run / "results.csv")}


def assert_results_stand(then, now):
    assert then
    for key, value in then.items():
        # The release compared the wrong matrices for this one.
        if value and "correlation_ssim" not in key:
            assert float(now[key]) == pytest.approx(float(value), abs=1e-3, nan_ok=True), key


def checkpoints(run):
    return {path: path.stat().st_mtime_ns for path in run.glob("checkpoints/*/*/*/step_*")}


def test_models_predict_what_they_did(stored):
    images = lamps(100).splits["test"].images
    files = sorted(stored.glob("run/arrays/*.npz"))
    assert len(files) == 3
    for file in files:
        _, mode, bottleneck, *_ = file.name.split("-")
        found = runs.predictions(stored / "run", images, mode=mode, bottleneck=bottleneck)
        np.testing.assert_allclose(found, saved_predictions(file), atol=1e-3)
    found = cbm_jax.import_model(stored / "model.safetensors").predict(images)
    np.testing.assert_allclose(
        np.hstack([found.concepts, found.task]), saved_predictions(files[0]), atol=1e-3
    )


def test_a_finished_run_reports_and_is_audited_again(stored):
    run = stored / "run"
    then, trained = results(run), checkpoints(run)
    cbm_jax.train(lamps(100, class_names=["none", "one", "two"]), out=run, **SETTINGS)
    assert checkpoints(run) == trained
    assert "Evidence on own region" in cbm_jax.report(run).read_text()
    cbm_jax.audit(run, measures="accuracy")
    assert_results_stand({k: v for k, v in then.items() if "task_accuracy" in k}, results(run))


def test_a_run_that_was_stopped_goes_on_to_the_same_model(expected, tmp_path):
    run = cbm_jax.train(lamps(60), out=tmp_path / "stopped", **runs.STOPPED)
    found = runs.predictions(run, lamps(60).splits["test"].images)
    np.testing.assert_allclose(found, expected["resumed"], atol=1e-3)


def test_a_moved_run_on_a_grouped_table_keeps_its_split(expected, tmp_path, command):
    run, table = tmp_path / "grouped", tmp_path / "table"
    then, trained = results(run), checkpoints(run)
    images = np.stack([Image.open(table / f"{row}.png") for row in expected["test_rows"]])
    for bottleneck in ("sigmoid", "logit", "hard"):
        np.testing.assert_allclose(
            runs.predictions(run, images, bottleneck=bottleneck),
            saved_predictions(run / f"arrays/0-sequential-{bottleneck}-0-on0.npz"),
            atol=1e-3,
        )
    before = [saved_predictions(file) for file in sorted(run.glob("arrays/*.npz"))]

    command("train", *flags(data=table / "labels.csv", out=run, **runs.GROUPED))
    assert checkpoints(run) == trained
    shutil.rmtree(run / "arrays")
    command("audit", *flags(out=run, measures=runs.GROUPED_MEASURES))
    assert_results_stand(then, results(run))
    after = [saved_predictions(file) for file in sorted(run.glob("arrays/*.npz"))]
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_arrays_that_are_now_split_otherwise_keep_the_runs_split(stored, caplog):
    run, names = stored / "run", ["none", "one", "two"]
    then, trained = (run / "data/0/test.images").read_bytes(), checkpoints(run)
    cbm_jax.train(lamps(100, class_names=names, groups=np.arange(100) // 4), out=run, **SETTINGS)
    assert (checkpoints(run), (run / "data/0/test.images").read_bytes()) == (trained, then)
    assert "keeps the split" in caplog.text
    with pytest.raises(cbm_jax.InputError, match="have changed"):
        other = lamps(100, seed=1, class_names=names, groups=np.arange(100) // 4)
        cbm_jax.train(other, out=run, **SETTINGS)


def test_a_score_folder_reports_and_is_scored_again(expected, tmp_path):
    folder = tmp_path / "score"
    then = results(folder)
    assert "external" in cbm_jax.report(folder).read_text().lower()
    cbm_jax.score([runs.score_arrays()] * 2, out=folder, measures="information")
    assert_results_stand(then, results(folder))


def test_a_cache_still_serves_the_same_cards(expected, tmp_path, monkeypatch):
    (entry,) = tmp_path.glob("cache/datasets/*/dataset.json")
    assert json.loads(entry.read_text())["format"] == 1
    monkeypatch.setenv("CBM_JAX_CACHE", str(tmp_path / "cache"))
    test = cbm_jax.load_dataset("poker_cards", **runs.CACHED).splits["test"]
    np.testing.assert_array_equal(test.concepts, expected["cached_concepts"])
    np.testing.assert_array_equal(test.labels, expected["cached_labels"])
    # A cache may draw them afresh, and another Pillow rounds a little differently.
    assert np.abs(test.images.astype(int) - expected["cached_images"]).mean() < 1


@pytest.mark.parametrize("name", runs.FROM_SCRATCH)
def test_the_same_settings_train_the_same_model(expected, tmp_path, name):
    found = runs.from_scratch(name, tmp_path / name)
    np.testing.assert_allclose(np.log(found), np.log(expected[name]), atol=1e-3)


@pytest.mark.parametrize("source", ["{}/table/labels.csv", "tfds:{}/tfds"])
def test_a_written_dataset_is_read(stored, source):
    pytest.importorskip("tensorflow_datasets")
    data = cbm_jax.load_dataset(source.format(stored), image_size=16)
    for name, split in lamps(20).splits.items():
        np.testing.assert_array_equal(data.splits[name].images, split.images)
        np.testing.assert_array_equal(data.splits[name].concepts, split.concepts)
        np.testing.assert_array_equal(data.splits[name].regions.present, split.regions.present)


def test_a_study_of_two_simulated_participants_opens(stored, command):
    command("study", "analyse", stored / "study.toml")
    for table, rows in {"participants": 2, "decisions": 1, "interventions": 1}.items():
        assert len(read_csv(stored / f"study_analysis/{table}.csv")) == rows
