"""Each kind of part can be added from outside the package, with public names alone."""

import json
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import cbm_jax
from cbm_jax import core
from tests.conftest import once
from tests.support import ROOT, lamps, read_csv


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(x.reshape(len(x), -1))


class Gated(core.Bottleneck):
    """Takes a second number for each concept, and has a weight."""

    sharpness: float = 1.0

    def input_size(self, num_concepts):
        return 2 * num_concepts

    def concept_logits(self, x):
        return x[:, ::2]

    @nn.compact
    def __call__(self, x, concepts):
        gain = self.param("gain", nn.initializers.ones, (1, 1))
        return concepts.probabilities * (1 + gain * nn.sigmoid(self.sharpness * x[:, 1::2]))


def mean_probability(subject):
    """What the model says on <average>."""
    return {"said": subject.concepts.mean(0), "seed_plus_one": subject.seed + 1}


def last_first(inputs):
    return np.broadcast_to(np.arange(4.0), inputs.truth.shape)


def pulled_to(target):
    return lambda outputs, batch: jnp.mean((outputs.concepts[:, 3] - target) ** 2)


INPUT = cbm_jax.attribution.Method("input", "The input itself", lambda fn: lambda x, *_, key: x)
MODULES = {"encoder": Linear(8), "bottleneck": Gated(), "predictor": Linear(3)}
TRAINING = MODULES | {"seeds": 1, "epochs": 12, "optimizer": optax.adam(0.01)}


@pytest.fixture(scope="module")
def own_run():
    def make(out):
        epochs = []
        cbm_jax.run(
            lamps(),
            out=out,
            extra_loss=pulled_to(-5),
            measures=["saliency", "interventions", mean_probability],
            method=INPUT,
            policies=last_first,
            callbacks=epochs.append,
            **TRAINING,
        )
        (out / "epochs.json").write_text(json.dumps(list(map(vars, epochs))))

    return once("own_run", make)


def test_own_modules_train_and_load(own_run):
    model, test = cbm_jax.load_model(own_run, **MODULES), lamps().splits["test"]
    found = model.predict(test.images)
    assert (model.bottleneck, model.variables["params"]["bottleneck"]["gain"].item() != 1) == (
        "Gated",
        True,
    )
    assert np.mean((found.concepts > 0.5)[:, :2] == test.concepts[:, :2]) > 0.95
    with np.load(own_run / "arrays/0-joint-Gated-Linear-0-on0.npz") as arrays:
        np.testing.assert_allclose(found.task, arrays["predicted_task"], atol=1e-5)
    assert (
        model.predict(test.images, corrections=1 - test.concepts).task.argmax(1) != test.labels
    ).any()
    with pytest.raises(cbm_jax.InputError, match=r"predict\(images, corrections"):
        model.predict_from_concepts(found.concepts)


def test_the_extra_loss_is_trained_on(own_run):
    model, test = cbm_jax.load_model(own_run, **MODULES), lamps().splits["test"]
    # The last lamp's own loss would put its logit above zero wherever it is lit.
    lit = model.predict(test.images).concepts[test.concepts[:, 3] == 1, 3]
    assert lit.mean() < 0.7


def test_own_measures_methods_and_policies_reach_the_results(own_run):
    values = {
        (row["metric"], row["variant"]): float(row["value"])
        for row in read_csv(own_run / "results.csv")
        if row["split"] == "test"
    }
    model, test = cbm_jax.load_model(own_run, **MODULES), lamps().splits["test"]
    assert values["said", ""] == pytest.approx(model.predict(test.images).concepts.mean(), abs=1e-5)
    assert values["seed_plus_one", ""] == 2
    assert ("relevance_share_positive", "input") in values
    with np.load(own_run / "arrays/0-joint-Gated-Linear-0-on0.npz") as arrays:
        curve = arrays["interventions.last_first"]
    corrections = np.where([0, 0, 0, 1], test.concepts, np.nan)
    after_one = model.predict(test.images, corrections=corrections).task.argmax(1) == test.labels
    assert curve[1] == pytest.approx(after_one.mean())
    page = (own_run / "report.html").read_text()
    assert "What the model says on &lt;average&gt;." in page
    assert "The input itself" in page
    assert "cannot run a predictor of your own" in page


def test_callbacks_get_each_epoch(own_run):
    epochs = json.loads((own_run / "epochs.json").read_text())
    assert [(e["stage"], e["seed"], e["number"]) for e in epochs] == [
        ("joint_Gated_Linear", 1, number) for number in range(1, 13)
    ]
    with np.load(own_run / "arrays/0-joint-Gated-Linear-0-on0.npz") as arrays:
        losses = arrays["training.joint_Gated_Linear.val_loss"]
    assert [e["figures"]["val_loss"] for e in epochs] == losses.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bottleneck": Gated(2.0)}, r"Gated was Gated\(\) and is now Gated\(sharpness=2.0\)"),
        ({"extra_loss": pulled_to(-4)}, "the extra_loss was"),
        ({"extra_loss": None}, "it had an extra_loss"),
        ({"optimizer": optax.adam(0.02)}, "the optimizer was"),
        ({"extra_loss": lambda outputs, batch: outputs.concepts}, "must return one number"),
        ({"predictor": Linear(4)}, "each of 3 classes"),
    ],
)
def test_a_run_is_not_resumed_with_other_objects(own_run, change, message):
    same = TRAINING | {"extra_loss": pulled_to(-5), "dry_run": True}
    cbm_jax.train(lamps(), out=own_run, **same)
    with pytest.raises(cbm_jax.InputError, match=message):
        cbm_jax.train(lamps(), out=own_run, **same | change)


def test_loading_names_the_object_that_it_lacks(own_run):
    with pytest.raises(cbm_jax.InputError, match=r"bottleneck Gated is a module of your own"):
        cbm_jax.load_model(own_run)
    with pytest.raises(cbm_jax.InputError, match="sharpness"):
        cbm_jax.load_model(own_run, **MODULES | {"bottleneck": Gated(3.0)})


def test_a_loss_that_needs_a_predictor_is_told_so():
    with pytest.raises(cbm_jax.InputError, match=r"encoder stage.*modes='joint'"):
        cbm_jax.train(
            lamps(), out="unused", extra_loss=lambda out, _: jax.nn.softmax(out.task).max()
        )


def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        exec(block, names)
    assert "confidence" in {row["metric"] for row in read_csv("runs/own/results.csv")}
    assert names["losses"].shape == (8,)
    assert not np.allclose(names["corrected"].task, names["outputs"].task)
