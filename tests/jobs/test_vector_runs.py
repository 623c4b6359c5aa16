"""Runs on vectors, with every bottleneck and predictor, and a categorical concept."""

import shutil

import flax.linen as nn
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import cbm_jax
from cbm_jax import InputError, core
from cbm_jax.models.model import decoder_of, encode
from cbm_jax.models.sparse import Labelled, fit_sparse
from tests.conftest import once
from tests.support import lamps, read_csv

NAMES = ["big", "idle", "hue=red", "hue=green", "hue=blue"]
UNITS = np.array([1e-4, 1, 1e3, 1, 1, 50], "f")
SETTINGS = {
    "modes": "independent,joint",
    "bottleneck": "sigmoid,hybrid,embedding",
    "predictor": "linear,sparse",
    "seeds": 0,
    "epochs": 12,
    "predictor_epochs": 8,
    "learning_rate": 0.02,
    "concept_weight": 1,
    "batch_size": 32,
    "measures": "random_concepts,saliency,removal,interventions,sparsity",
    "policies": "random",
}


def table():
    """Features in very different units. The label is `big`, and a fact that no concept holds."""
    x = np.random.default_rng(0).normal(size=(800, 6)).astype("f")
    concepts = np.column_stack([x[:, :2] > 0, np.eye(3)[x[:, 2:5].argmax(1)]])
    return (x + 5) * UNITS, concepts, (x[:, 0] > 0) + 2 * (x[:, 5] > 0)


DATA = cbm_jax.Dataset.from_arrays(*table(), concept_names=NAMES, categorical="auto", name="rows")
TEST = DATA.splits["test"]


@pytest.fixture(scope="module")
def run():
    return once("vector_run", lambda out: cbm_jax.run(DATA, out=out, **SETTINGS))


def load(run, bottleneck, predictor="linear", mode="joint"):
    return cbm_jax.load_model(run, mode=mode, bottleneck=bottleneck, predictor=predictor)


def value(run, metric, bottleneck, predictor="linear", mode="joint"):
    wanted = {"metric": metric, "variant": "", "split": "test", "mode": mode}
    wanted |= {"bottleneck": bottleneck, "predictor": predictor}
    [row] = [row for row in read_csv(run / "results.csv") if wanted.items() <= row.items()]
    return float(row["value"])


def test_only_wider_bottlenecks_carry_what_the_concepts_lack(run):
    assert value(run, "task_accuracy", "sigmoid", mode="independent") < 0.65
    for bottleneck in ("hybrid", "embedding"):
        assert value(run, "concept_accuracy", bottleneck) > 0.9
        assert value(run, "task_accuracy", bottleneck) > 0.9
    assert value(run, "task_relevance_unnamed", "hybrid") > 0.3


@pytest.mark.parametrize("bottleneck", ["sigmoid", "hybrid", "embedding"])
@pytest.mark.parametrize("predictor", ["linear", "sparse"])
def test_results_are_those_of_the_loaded_and_the_exported_model(
    run, tmp_path, bottleneck, predictor
):
    model = load(run, bottleneck, predictor)
    model.export(tmp_path / "model.safetensors")
    again = cbm_jax.import_model(tmp_path / "model.safetensors")
    for metric, given in (("task_accuracy", None), ("task_accuracy_intervened", TEST.concepts)):
        found = model.predict(TEST.inputs, corrections=given).task
        accuracy = np.mean(found.argmax(1) == TEST.labels)
        assert value(run, metric, bottleneck, predictor) == pytest.approx(accuracy, abs=1e-6)
        np.testing.assert_array_equal(again.predict(TEST.inputs, corrections=given).task, found)


def test_correcting_an_embedding_moves_the_label(run):
    corrections = np.full(TEST.concepts.shape, np.nan)
    corrections[:, 0] = 1 - TEST.concepts[:, 0]
    model = load(run, "embedding")
    own, edited = (model.predict(TEST.inputs, corrections=c).task for c in (None, corrections))
    assert np.all(
        edited[corrections[:, 0] == 1, 1::2].sum(1) >= own[corrections[:, 0] == 1, 1::2].sum(1)
    )
    with pytest.raises(InputError, match=r"embedding bottleneck .*corrections="):
        model.predict_from_concepts(TEST.concepts)


def test_the_sparse_predictor_is_fitted_to_what_it_receives(run):
    splits = [DATA.splits[name] for name in ("train", "val")]
    model = load(run, "sigmoid", "sparse", "independent")
    [(kernel, _)] = decoder_of(model).dense_layers()
    expected = fit_sparse(*(Labelled(split.concepts, split.labels) for split in splits), 4)
    np.testing.assert_allclose(kernel, expected.kernel, atol=1e-5)
    count = value(run, "predictor_weights_per_class", "sigmoid", "sparse", "independent")
    assert 1 <= count == np.count_nonzero(kernel) / 4 < 4
    assert value(run, "predictor_weights_per_class", "sigmoid", "linear", "independent") == 5

    model = load(run, "hybrid")
    seen = (decoder_of(model).representation(encode(model, split.inputs)) for split in splits)
    expected = fit_sparse(*map(Labelled, seen, (split.labels for split in splits)), 4)
    [(kernel, _)] = decoder_of(load(run, "hybrid", "sparse")).dense_layers()
    np.testing.assert_allclose(kernel, expected.kernel, atol=1e-5)


def test_a_damaged_sparse_predictor_is_fitted_again(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    [file] = copy.rglob("joint_hybrid_sparse_*")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match="Run the training command again"):
        load(copy, "hybrid", "sparse")
    cbm_jax.train(
        DATA, out=copy, **{k: v for k, v in SETTINGS.items() if k not in ("measures", "policies")}
    )
    before, after = (load(r, "hybrid", "sparse").predict(TEST.inputs).task for r in (run, copy))
    np.testing.assert_array_equal(before, after)


def test_the_control_matches_scikit_learn_on_the_same_projections(run):
    train = DATA.splits["train"]
    directions = np.random.default_rng(0).standard_normal((6, 5), "f")
    x, held = ((s.inputs - train.inputs.mean(0)) / train.inputs.std(0) for s in (train, TEST))
    peer = LogisticRegression(C=100, max_iter=500).fit(x @ directions, train.labels)
    expected = peer.score(held @ directions, TEST.labels)
    for predictor in ("linear", "sparse"):
        found = value(run, "task_accuracy_random_concepts", "sigmoid", predictor)
        assert found == pytest.approx(expected, abs=0.06)


def test_the_report_says_once_that_there_are_no_pixels(run, page):
    page.goto((run / "report.html").as_uri())
    [note] = [
        line for line in page.locator(".note li, .note p").all_text_contents() if "pixels" in line
    ]
    assert note == "rows: Measures that need pixels skipped: the inputs are vectors."
    page.click("details:has(#sliders) > summary")
    assert page.locator("#picture").is_hidden()
    titles = page.locator("#model option").all_inner_texts()
    for bottleneck in ("hybrid", "embedding"):
        model = load(run, bottleneck, "sparse")
        page.select_option("#model", next(t for t in titles if f"{bottleneck}, sparse" in t))
        button = page.locator("#samples button").nth(2)
        button.click()
        page.get_by_label("big", exact=True).fill("0.37")
        page.get_by_label("hue", exact=True).select_option("blue")
        vector = TEST.inputs[int(button.inner_text().split()[-1])]
        expected = model.predict(vector, corrections=[[0.37, np.nan, 0, 0, 1]]).task[0]
        shown = page.eval_on_selector_all(
            "#classes td", "cells => cells.map((c) => +c.dataset.value)"
        )
        np.testing.assert_allclose(shown, np.sort(expected)[::-1], atol=1e-4)


def test_the_command_line_trains_on_a_table_and_predicts_from_a_file(tmp_path, command):
    x, concepts, labels = table()
    rows = "".join(
        f"{label},{big:.0f}\n" for label, big in zip(labels % 2, concepts[:, 0], strict=True)
    )
    (tmp_path / "t.csv").write_text(f"label,big\n{rows}")
    np.save(tmp_path / "t.npy", x)
    np.savez(tmp_path / "new.npz", embeddings=x[:3])
    np.save(tmp_path / "short.npy", x[0, :4])
    flags = ("--encoder=linear", "--modes=joint", "--seeds=0", "--epochs=5", "--learning_rate=.2")
    command("train", f"--data={tmp_path / 't.csv'}", f"--out={tmp_path / 'run'}", *flags)
    where = f"--run={tmp_path / 'run'}"
    lines = command("predict", where, tmp_path / "new.npz").splitlines()
    assert len(lines) == 3 and lines[2].startswith(f"{tmp_path / 'new.npz'}[2]: {labels[2] % 2} ")
    assert "reads 6 features" in command("predict", where, tmp_path / "short.npy", fails=True)
    assert "reads vectors" in command("explain", where, tmp_path / "new.npz", fails=True)
    (tmp_path / "u.csv").write_text(f"label,big\n{rows}")
    np.save(tmp_path / "u.npy", x[:, :4])
    others = (f"--out={tmp_path / 'run'}", f"--score_on={tmp_path / 'u.csv'}")
    assert "4 features, and the model reads 6" in command("audit", *others, fails=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((2, 5)), r"reads \(samples, 6\), got \(2, 5\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"must be \(samples, features\)"),
        ([1, 2, 3, np.nan, 5, 6], "row 0, column 3"),
    ],
)
def test_predict_names_what_is_wrong_with_a_vector(run, given, message):
    with pytest.raises(InputError, match=message):
        load(run, "sigmoid").predict(given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "resnet18"}, "holds vectors.*Use one of linear, mlp"),
        ({"data": lamps(), "encoder": "mlp"}, "holds images, which --encoder=mlp cannot"),
        ({"augmentation": "shift"}, "--augmentation is for images"),
        ({"freeze_encoder": True}, "--freeze_encoder is for images"),
        ({"image_size": 32}, "holds vectors"),
        ({"encoder": nn.Dense(3)}, r"5 concepts, and gives shape \(2, 3\) for two vectors"),
        ({"bottleneck": "hybrid", "modes": "sequential"}, "cannot take --bottleneck=hybrid"),
        ({"bottleneck": "embedding", "modes": "independent"}, "learns from 0/1 concepts"),
        ({"bottleneck": ["sigmoid", core.Embedding(4)], "modes": "independent"}, "joint mode"),
        ({"train_interventions": 0.5, "modes": "independent"}, "joint or sequential mode"),
        ({"train_interventions": 0.5, "bottleneck": "logit", "modes": "joint"}, "only after"),
    ],
)
def test_refusals(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        cbm_jax.train(**{"data": DATA} | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
