"""A frozen backbone with a patch head: trained, audited, repaired and used."""

import dataclasses
import shutil
import signal

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics as reference

import cbm_jax
from cbm_jax import core
from cbm_jax.models import frozen
from cbm_jax.models.removing import Remover
from tests.rooms import COLOURS
from tests.support import ROOT, finish, start, weights
from tests.test_manual import follow


def outcomes(run, repair="none"):
    table = pd.read_csv(run / "verdicts.csv", keep_default_na=False)
    table = table[table.repair == repair] if "repair" in table else table
    return {row.concept: (row.outcome, row.partner) for row in table.itertuples()}


def held_out(rooms):
    return cbm_jax.load_dataset(rooms / "labels.csv").splits["test"]


def apart_auc(model, test, average="macro"):
    rows = test.concepts[:, 0] != test.concepts[:, 1]
    found = model.predict(test.images[rows]).concepts
    return reference.roc_auc_score(test.concepts[rows, :2], found[:, :2], average=average)


def test_the_verdict_finds_which_of_the_pair_leans(run, rooms):
    leans = apart_auc(cbm_jax.load_model(run), held_out(rooms), average=None) < 0.7
    assert leans.any()
    for name, other, fault in zip(("sofa", "lamp"), ("lamp", "sofa"), leans, strict=True):
        assert (outcomes(run)[name] == ("distrust", other)) == fault
    assert f"cbm-jax mark --out={run.name}" in cbm_jax.report(run).read_text().replace(
        f"{run.parent}/", ""
    )


def test_the_numbers_that_papers_report_are_scikit_learns(run, rooms):
    test, table = held_out(rooms), pd.read_csv(run / "results.csv")
    found = cbm_jax.load_model(run).predict(test.images)
    values = table[(table.split == "test") & table.variant.isna()].set_index("metric").value
    [audited] = (np.load(path)["predicted_task"] for path in run.glob("arrays/*.npz"))
    np.testing.assert_allclose(found.task, audited, atol=0.02)  # Its features had half precision.
    said = audited.argmax(1)
    expected = {
        "task_auc": reference.roc_auc_score(test.labels, audited[:, 1]),
        "task_sensitivity": reference.recall_score(test.labels, said),
        "task_specificity": reference.recall_score(test.labels, said, pos_label=0),
        "concept_average_precision": reference.average_precision_score(
            test.concepts, found.concepts
        ),
    }
    assert values[list(expected)].to_dict() == pytest.approx(expected, abs=2e-3)
    assert "frozen dinov2" in (run / "summary.tex").read_text()


def test_a_repair_repairs_and_leaves_the_rest(run, rooms):
    test, before = held_out(rooms), weights(run)
    cbm_jax.repair_run(run, regions=rooms / "boxes.csv", marked_images=10)
    old, new = (cbm_jax.load_model(run, repair=name) for name in ("none", "auto"))
    np.testing.assert_array_equal(weights(run, repair="none"), before)
    assert apart_auc(old, test) < 0.7 and apart_auc(new, test) > 0.95
    assert outcomes(run, "auto")["sofa"] == outcomes(run, "auto")["lamp"] == ("trust", "")
    page = (run / "report.html").read_text()
    assert "Now trusted: " in page and "cbm-jax repair" not in page

    new.export(run / "model.safetensors")
    back = cbm_jax.import_model(run / "model.safetensors")
    files = list(map(Image.open, test.files[:4]))
    np.testing.assert_allclose(
        back.predict(files).concepts, new.predict(test.images[:4]).concepts, atol=5e-3
    )


@pytest.mark.parametrize("head", ["patches", "pooled"])
def test_categorical_attributes_with_no_task_are_repaired(rooms, tmp_path, head):
    table = pd.read_csv(rooms / "labels.csv").drop(columns="label")
    table["sofa"] = table.sofa.map({"present": "red", "absent": "none"})
    table.to_csv(tmp_path / "labels.csv", index=False)
    reading = {"image_root": rooms, "categorical": "sofa"}
    small = {"seeds": 0, "measures": "accuracy,shortcuts", "head": head}
    run = cbm_jax.run(tmp_path / "labels.csv", out=tmp_path / "run", **reading, **small)
    cbm_jax.repair_run(run, regions=rooms / "boxes.csv")
    test = held_out(rooms)
    rows = test.concepts[:, 0] != test.concepts[:, 1]

    def auc(repair):
        model = cbm_jax.load_model(run, repair=repair)
        found = model.predict(test.images[rows]).concepts[:, model.concept_names.index("sofa=red")]
        return reference.roc_auc_score(test.concepts[rows, 0], found)

    assert auc("auto") > auc("none") + 0.15


@pytest.mark.parametrize("repair", ["refit", "auto"])
def test_a_fine_tuned_encoder_is_repaired_and_leaves_no_features(rooms, tmp_path, repair):
    tuned = {"encoder": "dinov2_small", "head": "patches", "epochs": 6, "learning_rate": 3e-3}
    small = {"seeds": 0, "modes": "independent", "measures": "accuracy,shortcuts"}
    run = cbm_jax.run(rooms / "labels.csv", out=tmp_path / "run", **tuned, **small)
    cbm_jax.repair_run(run, regions=rooms / "boxes.csv", repair=repair)
    old, new = (cbm_jax.load_model(run, repair=name) for name in ("none", repair))
    assert not new.blueprint.architecture.frozen
    assert apart_auc(old, held_out(rooms)) < 0.7 and apart_auc(new, held_out(rooms)) > 0.9
    held = dataclasses.replace(new.blueprint.architecture, frozen=True)
    assert not frozen.backbone_of(held, new.variables).store.folder.exists()


def test_a_second_run_needs_no_pass_and_padding_is_not_read(run, rooms, tmp_path, monkeypatch):
    test, model = held_out(rooms), cbm_jax.load_model(run)
    assert not test.images[:, [0, -1]].any()
    scores = model.patch_scores(model.preprocess(test.images[:2]))
    assert np.isinf(scores[:, [0, -1]]).all() and np.isfinite(scores[:, 2:-2]).all()
    monkeypatch.setattr(frozen, "_features", None)
    small = {"seeds": 1, "modes": "joint", "bottleneck": "embedding", "epochs": 1}
    cbm_jax.train(rooms / "labels.csv", out=tmp_path / "again", **small)


def test_the_weight_on_a_region_is_its_share_of_the_pooled_odds(run, rooms):
    images, model = held_out(rooms).images[:3], cbm_jax.load_model(run)
    odds = np.exp(np.float64(model.patch_scores(model.preprocess(images))))[range(3), ..., range(3)]
    masks = np.random.default_rng(0).random(odds.shape) < 0.5
    [found] = Remover([model]).weight_on(images, masks, np.arange(3))
    np.testing.assert_allclose(found, (odds * masks).sum((1, 2)) / odds.sum((1, 2)), atol=0.01)


def test_a_head_from_outside(rooms, tmp_path):
    class TwoLayers(nn.Module):
        outputs: int

        @nn.compact
        def __call__(self, features):
            scores = nn.Dense(self.outputs)(nn.relu(nn.Dense(32)(features.grid)))
            return (scores * features.seen[..., None]).mean((1, 2)) * 10

    head = core.Head("two_layers", TwoLayers)
    small = {"seeds": 0, "modes": "independent", "learning_rate": 0.02, "weight_decay": 0.01}
    cbm_jax.train(rooms / "labels.csv", out=tmp_path, head=head, **small)
    test = held_out(rooms)
    found = cbm_jax.load_model(tmp_path, head=head).predict(test.images).concepts
    assert reference.roc_auc_score(test.concepts[:, 2], found[:, 2]) > 0.8


def test_weights_that_cannot_be_had_name_the_way_round(lamp_table, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    arguments = "-m", "cbm_jax", "run", f"--data={lamp_table}", f"--out={tmp_path / 'run'}"
    _, errors = finish(start(*arguments, environment=offline), 2)
    assert "--encoder=convnet" in errors


def test_a_signal_in_the_audit_stops_it_and_keeps_the_accuracy(lamp_table, tmp_path):
    small = "--image_size=16", "--seeds=0", "--modes=joint", "--epochs=1", "--method=smoothgrad_ig"
    process = start("-m", "cbm_jax", "run", f"--data={lamp_table}", f"--out={tmp_path}", *small)
    next(line for line in process.stderr if "AUC" in line)
    process.send_signal(signal.SIGTERM)
    finish(process, 128 + signal.SIGTERM)
    assert "task_accuracy" in set(pd.read_csv(tmp_path / "results.csv").metric)
    assert not (tmp_path / "report.html").exists()


def test_the_tutorial_runs(rooms, tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(rooms, tmp_path / "mine"))

    def small(verb, *flags):
        more = "--seeds=0", "--modes=independent", "--measures=accuracy,shortcuts"
        return command(verb, *flags, *(more if verb == "run" else ["--regions=boxes.csv"]))

    shown, names = follow((ROOT / "docs/tutorial.md").read_text(), small)
    assert len(shown.splitlines()) == 1 + len(COLOURS)
    assert names["found"].concepts.shape == (8, len(COLOURS))
