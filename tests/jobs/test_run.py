"""A whole run, and what can be done with it."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import cbm_jax
from cbm_jax.auditing.maps import explainer
from cbm_jax.cli.main import main
from cbm_jax.config.presets import find_preset
from cbm_jax.registry import METHODS
from cbm_jax.runs.details import Pairs
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from tests import miniatures
from tests.conftest import HOSTILE
from tests.support import assert_close, flags, lamps, read_csv

TINY = {"seeds": 0, "epochs": 1, "predictor_epochs": 1, "measures": "accuracy"}


def test_results_hold_every_metric(lamp_run):
    rows = read_csv(lamp_run / "results.csv")
    assert ",".join(rows[0]) == (
        "member,dataset,predictor_dataset,mode,bottleneck,seed,scored_on,split,metric,variant,"
        "value,n_undefined,"
        "encoder,folder"
    )
    assert {row["dataset"] for row in rows} == {"'=lamps<i>"}
    assert len({tuple(row.values())[:10] for row in rows}) == len(rows)
    chosen = [
        row
        for row in rows
        if (row["mode"], row["seed"], row["split"], row["variant"])
        == ("independent", "1", "test", "")
    ]
    values = {row["metric"]: float(row["value"]) for row in chosen}
    assert values.keys() >= {
        "ois",
        "ois_floor",
        "nis",
        "ctl",
        "icl",
        "pointing_distance",
        "task_relevance_iou",
        "isolation_other_mse",
    }
    for name in (
        "concept_exact_match",
        "task_accuracy",
        "removal_own",
        "task_accuracy_intervened",
        "relevance_share_positive",
    ):
        assert values[name] > 0.8, name
    assert values["removal_other"] < 0.1


def test_a_loaded_model_is_the_audited_one(lamp_run):
    model, test = (
        cbm_jax.load_model(lamp_run, mode="sequential", bottleneck="logit", seed=1),
        lamps(320).splits["test"],
    )
    prediction = model.predict(test.images)
    with np.load(lamp_run / "arrays/0-sequential-logit-1-on0.npz") as arrays:
        np.testing.assert_allclose(prediction.task, arrays["predicted_task"], atol=1e-5)
    np.testing.assert_allclose(
        model.predict_from_concepts(prediction.concepts), prediction.task, atol=1e-4
    )
    x = model.preprocess(test.images)
    np.testing.assert_allclose(
        jax.nn.softmax(jax.jit(model.task_logits)(x)), prediction.task, atol=1e-4
    )
    larger = [
        np.kron(image, np.ones((scale, scale, 1), np.uint8))
        for scale, image in enumerate(test.images[:3], 1)
    ]
    np.testing.assert_array_equal(
        model.predict(larger).concepts > 0.5, prediction.concepts[:3] > 0.5
    )
    with pytest.raises(cbm_jax.InputError, match="from 0 to 1"):
        model.predict_from_concepts(test.concepts * 2)


def test_maps_made_together_are_those_made_one_by_one(lamp_run):
    model, images = (
        cbm_jax.load_model(lamp_run, mode="independent", seed=0),
        lamps().splits["test"].images,
    )
    rows, concepts = np.array([[3, 3, 3, 0, 5, 5], [0, 1, 3, 2, 3, 1]])
    expected = cbm_jax.attribution.lrp(model.concept_logits)(
        model.preprocess(images[rows]), concepts
    )
    assert_close(explainer(model, METHODS["thesis"], images, 2)(rows, concepts), expected, 1e-4)


def test_interventions_on_logits_come_from_the_training_split_alone(lamp_run):
    model, train = (
        cbm_jax.load_model(lamp_run, mode="sequential", bottleneck="logit", seed=0),
        lamps(320).splits["train"],
    )
    levels = np.percentile(
        jax.jit(model.concept_logits)(model.preprocess(train.images)), (5, 95), axis=0
    )
    expected = jax.nn.softmax(
        model.predictor_logits(np.where([[1, 0, 0, 1]], levels[1], levels[0]))
    )
    np.testing.assert_allclose(model.levels, levels, atol=1e-3)
    np.testing.assert_allclose(model.predict_from_concepts([[1, 0, 0, 1]]), expected, atol=1e-4)


def test_models_stack_for_vmap_over_seeds(lamp_run):
    models = [cbm_jax.load_model(lamp_run, mode="independent", seed=seed) for seed in (0, 1)]
    x = models[0].preprocess(lamps().splits["test"].images[:2])
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    maps = jax.jit(jax.vmap(lambda model: cbm_jax.attribution.lrp(model.task_logits)(x, 1)))(
        stacked
    )
    np.testing.assert_allclose(
        maps[1], cbm_jax.attribution.lrp(models[1].task_logits)(x, 1), atol=1e-4
    )


def test_picking_a_model_lists_the_choices(lamp_run):
    with pytest.raises(cbm_jax.InputError, match=r"(?s)4 models.*bottleneck=logit seed=1"):
        cbm_jax.load_model(lamp_run, mode="sequential")
    with pytest.raises(cbm_jax.InputError, match=r"has seed=9\. They have 0, 1"):
        cbm_jax.load_model(lamp_run, seed=9)


def test_an_audit_keeps_what_holds_and_takes_another_method(
    lamp_run, tmp_path, command, monkeypatch
):
    out = shutil.copytree(lamp_run, tmp_path / "moved")
    with monkeypatch.context() as patch:
        patch.delattr("cbm_jax.auditing.audit._taken")
        command("audit", f"--out={out}")
    assert (out / "results.csv").read_bytes() == (lamp_run / "results.csv").read_bytes()
    command("audit", f"--out={out}", "--method=guided_backprop", "--measures=saliency")
    variants = {
        row["variant"]
        for row in read_csv(out / "results.csv")
        if row["metric"] == "pointing_hit_rate"
    }
    assert variants == {"guided_backprop", "guided_backprop.randomised_weights"}


def test_predict_and_explain(lamp_run, lamp_table, tmp_path, command):
    model = [f"--run={lamp_run}", "--mode=independent", "--seed=0"]
    row = next(row for row in read_csv(lamp_table) if row["a"] + row["b"] == "10")
    image = shutil.copy(lamp_table.parent / row["image"], tmp_path)
    assert "@one" in command("predict", *model, tmp_path, f"--out={tmp_path}/p.csv")
    assert read_csv(tmp_path / "p.csv")[0]["label"] == "'@one"
    assert ": two" in command(
        "predict", *model, image, f"--set={HOSTILE[1]}=1", f"--set={HOSTILE[0]}=yes"
    )
    assert "no concept 'x'" in command("predict", *model, image, "--set=x=1", fails=True)
    assert "gone.png: no such file" in command("predict", *model, image, "gone.png", fails=True)
    command(
        "explain",
        *model,
        image,
        lamp_table.parent / row["image"],
        "--method=thesis,grad_cam",
        f"--out={tmp_path}/maps",
    )
    first, _ = sorted((tmp_path / "maps").iterdir())
    with Image.open(first) as picture:
        pixels = np.asarray(picture.convert("RGB"), int)
    assert (pixels[..., 0] - pixels[..., 1] > 150).any()


def test_an_exported_model_comes_back_the_same(lamp_run, tmp_path):
    model = cbm_jax.load_model(lamp_run, mode="standard", seed=0)
    model.export(tmp_path / "model.safetensors")
    back = cbm_jax.import_model(tmp_path / "model.safetensors")
    assert back.blueprint == model.blueprint
    jax.tree.map(np.testing.assert_array_equal, back, model)


def test_encoder_predictor_and_scoring_on_three_datasets(tmp_path):
    settings = TINY | {
        "num_samples": 60,
        "image_size": 16,
        "modes": "sequential",
        "tensorboard": True,
    }
    pytest.importorskip("tensorboardX")
    cbm_jax.run(
        "random_cards",
        out=tmp_path,
        predictor_data="poker_cards",
        score_on="class_level_cards",
        **settings,
    )
    rows = [
        row
        for row in read_csv(tmp_path / "results.csv")
        if (row["metric"], row["split"]) == ("concept_accuracy", "test")
    ]
    assert [
        (r["dataset"], r["predictor_dataset"], r["scored_on"], r["n_undefined"]) for r in rows
    ] == [
        ("random_cards", "poker_cards", "poker_cards", "0"),
        ("random_cards", "poker_cards", "class_level_cards", str(12 * 41)),
    ]
    [events] = tmp_path.glob("tensorboard/0/encoder/member_0/*")
    assert b"val_loss" in events.read_bytes()


def test_on_another_dataset_the_partners_are_those_of_training(tmp_path):
    small = TINY | {"num_samples": 120, "image_size": 16, "measures": "shortcuts"}
    cbm_jax.run("class_level_cards", out=tmp_path, score_on="random_cards", modes="joint", **small)
    old, new = (card.scores.detail(Pairs) for card in read_results(RunFolder(tmp_path)).cards)
    own, other = old.correlation, new.correlation
    assert ((own == 1).sum(1) > 0).all()  # The usual partner counts as always present.
    assert (other == 1).any(1).all()
    for j, (columns, sure) in enumerate(zip(new.others, other == 1, strict=True)):
        assert set(columns[sure]) & set(old.others[j][own[j] == 1])


def test_changed_files_are_not_audited_as_if_held_out(lamp_table, tmp_path, command):
    table = shutil.copytree(lamp_table.parent, tmp_path / "data") / "labels.csv"
    command(
        "train",
        *flags(data=table, out=tmp_path / "run", image_size=16, modes="joint", seeds=0, epochs=1),
    )
    table.write_text(table.read_text().replace(",test,", ",train,", 1))
    assert "have changed since" in command("audit", f"--out={tmp_path / 'run'}", fails=True)


def test_a_first_verdict_comes_before_the_joint_models_train(lamp_table, tmp_path, capsys):
    small = TINY | {"image_size": 16, "modes": "independent,joint", "measures": "shortcuts"}
    arguments = ["run", *flags(data=lamp_table, out=tmp_path, **small)]
    assert main(arguments) == 0
    before, after = capsys.readouterr().err.split("So far: ")
    assert "4 concepts" in after.splitlines()[0]
    assert "joint_sigmoid in" in after and "joint_sigmoid in" not in before
    assert {row["mode"] for row in read_csv(tmp_path / "verdicts.csv")} == {"independent", "joint"}


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, command):
    plan = command(
        "run",
        "--dry_run",
        "--num_samples=20",
        "--learning_rate=0.1,0.2",
        "--members_per_chunk=4",
        f"--out={tmp_path}/run",
    )
    assert "6 members (4 at a time, 1x1 mesh" in plan
    assert "GB a device" in plan
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("write", "preset"),
    [
        ("cub", "vgg16_bn"),
        ("chexpert", "densenet121"),
        ("skincon", "densenet121"),
        ("published_cards", "vgg11_bn"),
        ("published_blackjack", "vgg11_bn"),
    ],
)
def test_each_real_dataset_reaches_a_report_with_its_preset(tmp_path, command, write, preset):
    source, out = getattr(miniatures, write)(tmp_path / "data"), tmp_path / "run"
    shrunk = TINY | {
        "encoder": "compact",
        "image_size": 16,
        "modes": "independent",
        "measures": "removal",
        "batch_size": 8,
    }
    assert command(
        "run", "--preset=thesis", "--skip_bad_images", *flags(data=source, out=out, **shrunk)
    ).endswith("report.html\n")
    config = json.loads((out / "config.json").read_text())
    assert config["experiments"][0]["stages"][0]["recipe"]["concept_balance"] == "term"
    assert ("removal_own" in (out / "results.csv").read_text()) == (write != "skincon")
    assert len(config["datasets"][0]["description"]["dropped"]) == 2 * (write == "skincon")
    assert ("Concept removal skipped" in (out / "report.html").read_text()) == (write == "skincon")
    assert find_preset("thesis", config["datasets"][0]["description"]["kind"])["encoder"] == preset


def test_training_through_tfds(tmp_path, command):
    pytest.importorskip("tensorflow_datasets")
    command(
        "generate",
        "--data=class_level_cards",
        "--num_samples=40",
        "--image_size=16",
        "--format=tfds",
        f"--out={tmp_path}/tfds",
    )
    output = command(
        "run",
        *flags(
            data=f"tfds:{tmp_path}/tfds", out=tmp_path / "run", image_size=16, modes="joint", **TINY
        ),
    )
    assert "class_level_cards (in tfds)" in output and "joint: " in output


def test_a_search_runs_each_batch_as_one_sweep(lamp_table, tmp_path, command, monkeypatch):
    pytest.importorskip("optuna")
    arguments = flags(
        data=lamp_table, out=tmp_path, image_size=16, epochs=2, trials=7, trials_per_sweep=3
    )
    said, trials = command("search", *arguments), read_csv(tmp_path / "trials.csv")
    assert [trial["sweep"] for trial in trials] == ["sweep_0"] * 3 + ["sweep_1"] * 3 + ["sweep_2"]
    [stage] = json.loads((tmp_path / "sweep_0/config.json").read_text())["experiments"][0]["stages"]
    for member, trial in zip(stage["members"], trials[:3], strict=True):
        assert all(
            member[name] == float(trial[name])
            for name in ("learning_rate", "patience", "concept_weight")
        )
        assert trial["optimizer"] == stage["recipe"]["optimizer"]
    assert (
        f"--learning_rate={max(trials, key=lambda t: float(t['score']))['learning_rate']}" in said
    )
    monkeypatch.delattr("cbm_jax.training.programs.train")
    assert command("search", *arguments) == said


def test_a_searchs_momentum_is_for_its_sgd_trials(lamp_table, tmp_path, command):
    pytest.importorskip("optuna")
    given = flags(data=lamp_table, out=tmp_path, image_size=16, momentum=0.9, dry_run=True)
    for order in ("sgd,adam", "adam,sgd"):  # The sampler is seeded, so each comes first once.
        assert "Plan: " in command("search", *given, f"--optimizers={order}")
    assert "only with --optimizer=sgd" in command("search", *given, "--optimizers=adam", fails=True)


def test_swapped_headers_are_refused_and_commas_in_names_are_kept(lamp_table, tmp_path, command):
    file, text = tmp_path / "t.csv", lamp_table.read_text().replace(",c,d,", ',"c, big",d,', 1)
    file.write_text(text.replace("c_mask", "left_out", 1))
    small = {"image_size": 16, "epochs": 1, "seeds": 0, "modes": "joint"}
    run = cbm_jax.train(file, out=tmp_path / "run", image_root=lamp_table.parent, **small)
    image, setting = lamp_table.parent / "images/test_00000.png", "--set=c, big=1,a=1"
    assert "a 1.00, c, big 1.00" in command("predict", f"--run={run}", setting, image)
    cbm_jax.audit(run, measures="accuracy")
    assert (run / "summary.csv").exists() and (run / "verdicts.csv").exists()
    file.write_text(file.read_text().replace(",a,b,", ",b,a,", 1))
    assert "changed places" in command("audit", f"--out={run}", fails=True)
