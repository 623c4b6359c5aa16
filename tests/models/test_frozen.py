"""The cache of a frozen encoder's features, and whole models from PyTorch's layout."""

import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy

import cbm_jax
from cbm_jax import InputError, core
from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.plan import Architecture
from cbm_jax.encoders import dinov2
from cbm_jax.encoders.weights import to_state_dict
from cbm_jax.models import frozen
from cbm_jax.models.assembly import as_encoder
from cbm_jax.training.planning import plan_experiment
from data_pipelines.description import Description
from tests.support import assert_close
from tests.tiny_encoders import random_variables, tiny

NAME = "dinov2_small"
ENTRY = tiny(NAME)
PLAN = Architecture(NAME, "pooled", 0, 3, 2, (16, 16), (0.5,) * 3, (0.25,) * 3, frozen=True)
IMAGES = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _tiny_encoder(monkeypatch, tmp_path):
    monkeypatch.setattr(dinov2, "DINOV2_SMALL", ENTRY)
    monkeypatch.setenv("CBM_JAX_CACHE", str(tmp_path))


@pytest.fixture(scope="module")
def own():
    return random_variables(ENTRY.build(3))


def test_features_are_computed_once_for_each_images_weights_and_preprocessing(
    own, monkeypatch, tmp_path
):
    calls, compute = [], frozen._features
    monkeypatch.setattr(frozen, "_features", lambda *given: calls.append(1) or compute(*given))

    def features(plan=PLAN, images=IMAGES, layer=None):
        params = dict(own["params"])
        if layer:
            params[layer] = jax.tree.map(lambda leaf: leaf + 0.5, params[layer])
        before = len(calls)
        found = frozen.fixed_features(plan, as_encoder({"params": params}), images)
        return found, len(calls) > before

    first, computed = features()
    assert computed
    assert_close(first, jax.jit(ENTRY.build(0).apply)(own, (IMAGES / 255 - 0.5) / 0.25), 1e-4)
    file = min(path for path in tmp_path.rglob("*") if path.is_file())

    other_run = dataclasses.replace(PLAN, num_concepts=9, hidden=7, weights="elsewhere")
    for same in ({"images": IMAGES.copy()}, {"plan": other_run}, {"layer": ENTRY.last_layer}):
        found, computed = features(**same)
        assert not computed and np.array_equal(found, first)

    one_pixel = IMAGES.copy()
    one_pixel[-1, 3, 3, 0] ^= 128
    plans = ({"mean": (0.4,) * 3}, {"std": (0.5,) * 3}, {"precision": "bfloat16"})
    monkeypatch.setattr("cbm_jax.ops.precision.cpu_has_bfloat16", lambda: True)
    changes = [{"images": one_pixel}, {"layer": "norm"}]
    for change in changes + [{"plan": dataclasses.replace(PLAN, **plan)} for plan in plans]:
        found, computed = features(**change)
        assert computed and not np.array_equal(found, first), change

    damaged = bytearray(file.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    file.write_bytes(damaged)
    found, computed = features()
    assert computed and np.array_equal(found, first)


def test_imported_weights_fill_all_but_the_last_layer(own, tmp_path):
    safetensors.numpy.save_file(to_state_dict(own), tmp_path / "w.safetensors")
    given = cbm_jax.import_weights(NAME, tmp_path / "w.safetensors")
    expected = {name: layer for name, layer in own["params"].items() if name != ENTRY.last_layer}
    jax.tree.map(np.testing.assert_array_equal, given, as_encoder({"params": expected}))

    model = core.CBM(core.encoder(NAME, 8), core.Hybrid(extra=5), core.Predictor(2))
    shapes = jax.eval_shape(model.init, jax.random.key(0), IMAGES.astype("f"))["params"]["encoder"]
    del shapes[ENTRY.last_layer]
    assert jax.tree.map(np.shape, shapes) == jax.tree.map(np.shape, expected)
    with pytest.raises(InputError, match="encoder cannot be 'mlp'"):
        cbm_jax.import_weights("mlp", tmp_path / "w.safetensors")


def test_one_logit_is_two_classes_and_one_image_is_one_prediction(own, tmp_path):
    tensors = to_state_dict(as_encoder(own))
    tensors["predictor.weight"] = np.array([[8, 0, 0]], "f")
    tensors["predictor.bias"] = np.array([-4], "f")
    safetensors.numpy.save_file(tensors, tmp_path / "m.safetensors")
    model = cbm_jax.import_model(
        tmp_path / "m.safetensors", encoder=NAME, image_size=16, class_names=["ill"]
    )
    assert model.class_names == ("not ill", "ill")
    found = model.predict_from_concepts([[1, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(found, [[0.018, 0.982], [0.982, 0.018]], atol=1e-4)
    one, every = model.predict(IMAGES[2]), model.predict(IMAGES)
    np.testing.assert_allclose(one.concepts, every.concepts[2:3], atol=1e-6)
    assert one.task.shape == (1, 2)


def test_the_defaults_follow_the_number_of_samples():
    def planned(samples, groups=(), **settings):
        given = TrainSettings.pick(
            {"encoder": NAME, "freeze_encoder": True, "head": "pooled"} | settings
        )
        data = Description("any", tuple("abcd"), ("x", "y"), (64, 64), exclusive_groups=groups)
        return plan_experiment(given, data, samples, data, samples).stage("encoder")

    found = [planned(samples).members[0] for samples in (20, 400, 10_000)]
    numbers = [(member.learning_rate, member.weight_decay) for member in found]
    assert numbers == [(0.014, 2.5), (0.01, 1.2), (0.002, 0.05)]
    chosen = planned(400, learning_rate=0.1, weight_decay=0.3, optimizer="sgd")
    assert (chosen.members[0].learning_rate, chosen.members[0].weight_decay) == (0.1, 0.3)
    stages = chosen, planned(400, ((0, 1),)), planned(400)
    assert [stage.recipe.bias_rate for stage in stages] == [1, 2, 3]
