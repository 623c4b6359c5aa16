"""A member's result depends on its own seed and settings, and on nothing else."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import cbm_jax
from cbm_jax import core
from cbm_jax.config.plan import Architecture, Hyperparameters, Recipe, Stage
from cbm_jax.training.feed import Feed, Samples
from cbm_jax.training.layout import Layout
from cbm_jax.training.setup import Setup
from tests.conftest import once
from tests.support import SGD, assert_close, history, lamps, read_csv, weights

JOINT = SGD | {"modes": "joint", "concept_weight": 2}


@pytest.fixture(scope="module")
def together():
    return once("together", lambda out: cbm_jax.train(lamps(), out=out, seeds=[0, 1, 3], **JOINT))


@pytest.mark.parametrize(
    "settings",
    [
        {"seeds": [3]},
        {"seeds": [7, 3, 5], "learning_rate": [0.05, 0.3], "members_per_chunk": 3},
        {"seeds": [3, 0], "member_map": "vmap", "remat": True},
        {"seeds": [0, 3], "member_map": "loop"},
    ],
    ids=["alone", "grid in chunks", "vmap and remat", "loop"],
)
def test_a_seed_trains_the_same_in_any_company(together, tmp_path, settings):
    cbm_jax.train(lamps(), out=tmp_path, **JOINT | settings)
    assert_close(weights(tmp_path, seed=3, learning_rate=0.05), weights(together, seed=3), 1e-4)
    assert np.abs(weights(together, seed=3) - weights(together, seed=1)).max() > 0.1


def test_lanes_of_several_members_train_as_one_loop_does(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cbm_jax.training.lanes.Lanes.size",
        property(lambda own: 3 if own.threads > 1 else own.members),
    )
    test = lamps(320).splits["train"]
    data = cbm_jax.Dataset.from_arrays(test.images[:, 4, :, 0] / 255, test.concepts, test.labels)
    settings = {"modes": "sequential", "seeds": "0-6", "predictor_epochs": 2, **SGD}
    lanes, loop = (
        cbm_jax.train(data, out=tmp_path / way, member_map=way, **settings)
        for way in ("auto", "loop")
    )
    for seed in (0, 4, 6):  # The last lane has two spare places.
        assert_close(weights(lanes, seed=seed), weights(loop, seed=seed), 1e-4)
    model, val = cbm_jax.load_model(lanes, seed=6), data.splits["val"]
    predicted = model.predict(val.inputs)
    for stage, name, expected in (
        (
            "encoder",
            "val_concept_exact_match",
            ((predicted.concepts >= 0.5) == val.concepts).all(1),
        ),
        ("sequential_sigmoid", "val_task_accuracy", predicted.task.argmax(1) == val.labels),
    ):
        own = history(lanes, stage, seed=6)
        assert own.curves[name][own.best_epoch] == pytest.approx(expected.mean())


def test_threads_are_planned_only_for_several_small_networks(capsys):
    if jax.device_count() > 1 or jax.default_backend() != "cpu":
        pytest.skip("Threads are for a single CPU device.")

    def threaded(**settings):
        cbm_jax.train(lamps(), out="unused", dry_run=True, modes="joint", **settings)
        return " threads" in capsys.readouterr().out

    assert threaded(seeds="0-63")
    assert not threaded(seeds=0)
    assert not threaded(member_map="loop")
    assert not threaded(encoder="resnet18", image_size=32)


def test_streaming_trains_the_same(together, tmp_path):
    pytest.importorskip("grain")
    cbm_jax.train(lamps(), out=tmp_path, seeds=[0, 3], stream="always", **JOINT)
    assert_close(weights(tmp_path, seed=3), weights(together, seed=3), 1e-4)


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_workers_do_not_change_the_batches(workers):
    pytest.importorskip("grain")
    records = np.arange(12, dtype="f")[:, None]
    samples, layout = Samples(records, records, np.arange(12)), Layout.over(jax.devices()[:1])
    streamed = [
        b.streamed[0, 0, :, 0].tolist()
        for b in Feed(samples, [5], 4, 1, layout, True, workers).blocks(0, 3)
    ]
    assert streamed == [
        b.rows[0, 0].tolist() for b in Feed(samples, [5], 4, 1, layout, False).blocks(0, 3)
    ]
    assert sorted(np.ravel(streamed)) == list(range(12))


def test_a_diverged_member_is_reported_and_harms_no_other(together, tmp_path, caplog):
    grid = {"seeds": [3], "learning_rate": [1e30, 0.05], "measures": "accuracy"}
    cbm_jax.run(lamps(), out=tmp_path, **JOINT | grid)
    assert "member 0 (seed 3, rate 1e+30) diverged" in caplog.text
    assert_close(weights(tmp_path, member=1), weights(together, seed=3), 1e-4)
    rows = [row for row in read_csv(tmp_path / "results.csv") if row["metric"] == "task_accuracy"]
    assert {(r["learning_rate"], r["value"] == "nan", r["n_undefined"]) for r in rows} == {
        ("1e+30", True, "1"),
        ("0.05", False, "0"),
    }
    assert "diverged and was stopped" in (tmp_path / "report.html").read_text()
    with pytest.raises(cbm_jax.InputError, match="diverged"):
        cbm_jax.load_model(tmp_path, member=0)


class Linear(nn.Module):
    outputs: int = 4

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.outputs)(
            nn.Dropout(0.3, deterministic=not train)(x.reshape(len(x), -1))
        )


def test_each_member_stops_by_itself_and_keeps_its_best_epoch(tmp_path):
    data = lamps()
    data.splits["val"].concepts[:] = 1 - data.splits["val"].concepts  # So training only does harm.
    settings = SGD | {
        "schedule": "plateau",
        "patience": [0, 1],
        "epochs": 8,
        "learning_rate": 0.002,
    }
    cbm_jax.train(
        data,
        out=tmp_path,
        encoder=Linear(),
        seeds=0,
        modes="independent",
        predictor_epochs=1,
        **settings,
    )
    for patience, epochs in ((0, 2), (1, 5)):
        curve = history(tmp_path, "encoder", patience=patience).curves["val_loss"]
        assert np.isfinite(curve).sum() == epochs
        model, val = (
            cbm_jax.load_model(tmp_path, encoder=Linear(), patience=patience),
            data.splits["val"],
        )
        loss = optax.sigmoid_binary_cross_entropy(
            model.concept_logits(model.preprocess(val.images)), val.concepts
        )
        assert loss.mean() == pytest.approx(curve[0], rel=1e-4)
        assert curve[epochs - 1] > curve[0] * 1.01


def test_own_encoder_and_optimizer(tmp_path):
    own = {
        "encoder": Linear(),
        "optimizer": optax.lion(1e-3),
        "seeds": 0,
        "epochs": 10,
        "modes": "joint",
    }
    cbm_jax.train(lamps(), out=tmp_path, **own)
    rows = cbm_jax.audit(tmp_path, encoder=Linear(), measures="accuracy")
    assert all(row["value"] > 0.95 for row in rows if row["metric"] == "concept_accuracy")
    with pytest.raises(cbm_jax.InputError, match="module of your own"):
        cbm_jax.load_model(tmp_path)
    with pytest.raises(cbm_jax.InputError, match=r"each of 4 concepts.*\(2, 3\)"):
        cbm_jax.train(lamps(), out=tmp_path / "other", encoder=Linear(3))


def test_seeds_draw_different_dropout_masks():
    stage = Stage("encoder", "images", True, False, "logit", Recipe("sgd", 1, "constant"), ())
    architecture = Architecture("custom", "", 0, 4, 2, (1, 1), (0,) * 3, (1,) * 3)
    setup, x = (
        Setup(core.CBM(Linear(), core.Logit()), stage, architecture, 1),
        np.ones((1, 64), "f"),
    )
    state = setup.init(Hyperparameters(0, 1.0, 0.0, 1.0, 0), x, {})

    @jax.jit
    def untouched(seed, step):
        batch, member = core.Batch(x, np.ones((1, 4), "f")), Hyperparameters(seed, 1.0, 0.0, 1.0, 0)
        after, _ = setup.step(state, batch, member, 1.0, step, None)
        return jax.tree.leaves(after)[1][:, 0] == jax.tree.leaves(state)[1][:, 0]

    masks = [tuple(untouched(*pair).tolist()) for pair in ((0, 0), (0, 0), (1, 0), (0, 1))]
    assert masks[0] == masks[1]
    assert len(set(masks)) == 3


def test_a_cpu_convolves_in_float32_which_is_faster_there():
    encoder, x = core.encoder("compact", 3, dtype="bfloat16"), np.zeros((1, 16, 16, 3), "f")
    program = jax.make_jaxpr(encoder.init_with_output)(jax.random.key(0), x)
    assert ("bf16" in str(program)) == (jax.default_backend() != "cpu")


def test_bfloat16_keeps_float32_weights_and_learns_alike(together, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cbm_jax.train(lamps(), out=tmp_path, seeds=[3], precision="bfloat16", **JOINT)
    model = cbm_jax.load_model(tmp_path)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model.variables)} == {"float32"}
    assert "bf16" in str(jax.make_jaxpr(model.concept_logits)(np.zeros((1, 16, 16, 3), "f")))
    losses = (
        history(out, "joint_sigmoid", seed=3).curves["train_loss"] for out in (tmp_path, together)
    )
    assert_close(*losses, 0.02)
