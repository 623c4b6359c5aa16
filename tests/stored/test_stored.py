"""What each release wrote must open whole in this one. Add archives here; never change one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import cbm_jax
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.workflows.studying import open_study
from tests.stored.write import SETTINGS
from tests.support import lamps, read_csv


@pytest.fixture(params=["version_1"])
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{request.param}.zip"), tmp_path)
    return tmp_path


def test_models_predict_what_they_did(stored):
    images, cards = lamps(100).splits["test"].images, read_results(RunFolder(stored / "run")).cards
    assert len(cards) == 3
    picks = [{name: card.identity[name] for name in ("mode", "bottleneck")} for card in cards]
    models = [cbm_jax.load_model(stored / "run", **pick) for pick in picks]
    models.append(cbm_jax.import_model(stored / "model.safetensors"))
    for model, card in zip(models, [*cards, cards[0]], strict=True):
        found, arrays = model.predict(images), card.scores.arrays
        np.testing.assert_allclose(found.concepts, arrays["predicted_concepts"], atol=1e-3)
        np.testing.assert_allclose(found.task, arrays["predicted_task"], atol=1e-3)


def test_a_run_resumes_reports_and_is_audited_again(stored, monkeypatch):
    run, before = stored / "run", read_csv(stored / "run/results.csv")
    monkeypatch.delattr("cbm_jax.training.programs.train")
    cbm_jax.train(lamps(100, class_names=["none", "one", "two"]), out=run, **SETTINGS)
    assert "Evidence on own region" in cbm_jax.report(run).read_text()
    cbm_jax.audit(run, measures="accuracy")
    then, now = (
        [row for row in rows if row["metric"] == "task_accuracy"]
        for rows in (before, read_csv(run / "results.csv"))
    )
    assert len(now) == 6
    assert now == then


@pytest.mark.parametrize("source", ["{}/table/labels.csv", "tfds:{}/tfds"])
def test_a_written_dataset_is_read(stored, source):
    pytest.importorskip("tensorflow_datasets")
    data = cbm_jax.load_dataset(source.format(stored), image_size=16)
    for name, split in lamps(20).splits.items():
        np.testing.assert_array_equal(data.splits[name].images, split.images)
        np.testing.assert_array_equal(data.splits[name].concepts, split.concepts)
        np.testing.assert_array_equal(data.splits[name].regions.present, split.regions.present)


def test_a_study_of_two_simulated_participants_opens(stored, command):
    people, events = open_study(stored / "study.toml").log()
    assert len(people) == 2
    assert [e["kind"] for e in events if e["participant"] == people[0]["participant"]] == [
        "demographics",
        "shown",
        "intervention",
        "answer",
        "survey",
    ]
    command("study", "analyse", stored / "study.toml")
    assert len(read_csv(stored / "study_analysis/decisions.csv")) == 1
    assert len(read_csv(stored / "study_analysis/interventions.csv")) == 1
