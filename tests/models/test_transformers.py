"""ViT, DINOv2, SigLIP and ConvNeXt in use. `tests/parity` compares them with PyTorch."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import cbm_jax
from cbm_jax.encoders.weights import to_state_dict, variable_shapes
from cbm_jax.ops.compiling import one_by_one
from cbm_jax.registry import ENCODERS
from tests.support import assert_close, lamps
from tests.tiny_encoders import random_variables, tiny

IMAGES = np.random.default_rng(0).normal(size=(3, 16, 16, 3)).astype("f")
each_family = pytest.mark.parametrize("name", ["dinov2_small", "siglip_base", "convnext_tiny"])


@pytest.mark.parametrize(
    ("name", "outputs", "size", "count"),
    [
        ("vit_small", 1000, 224, 22_050_664),
        ("vit_base", 1000, 224, 86_567_656),
        ("dinov2_small", 0, 518, 22_056_192),
        ("dinov2_base", 0, 518, 86_579_712),
        ("siglip_base", 0, 224, 92_884_224),
        ("convnext_small", 1000, 32, 50_223_688),
    ],
)
def test_parameter_counts_are_timms(name, outputs, size, count):
    shapes = variable_shapes(ENCODERS[name].build(outputs), (size, size))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == count


@each_family
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_bfloat16_is_near_float32_and_gives_float32(name, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr("cbm_jax.ops.precision.cpu_has_bfloat16", lambda: True)
    entry = tiny(name)
    variables = random_variables(entry.build(3))
    exact, rough = (
        jax.jit(entry.build(3, dtype=dtype).apply)(variables, IMAGES)
        for dtype in (None, jnp.bfloat16)
    )
    assert rough.dtype == np.float32
    assert 1e-5 < np.abs(rough - exact).max() / np.abs(exact).max() < 0.05


def test_an_accelerators_attention_gives_the_same_values_and_relevance(monkeypatch):
    module = tiny("vit_small").build(3)
    variables, found = jax.device_put(random_variables(module)), []
    seen = IMAGES[:, :: module.patch, :: module.patch, 0] > -0.5
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        fn = functools.partial(module.apply, variables, seen=seen)
        found.append((jax.jit(fn)(IMAGES), cbm_jax.attribution.lrp(fn)(IMAGES, 0)))
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs, 1e-4)


@each_family
def test_the_grad_cam_layer_gives_a_map_that_varies(name):
    entry = tiny(name)
    fn = functools.partial(entry.build(3).apply, jax.device_put(random_variables(entry.build(3))))
    maps = cbm_jax.attribution.grad_cam(fn, entry.grad_cam_layer)(IMAGES, np.arange(3))
    assert maps.shape == IMAGES.shape
    assert np.ptp(maps, axis=(1, 2)).max() > 0


@each_family
def test_relevance_is_kept_or_accounted_for(name):
    module = tiny(name).build(3)
    fn = functools.partial(module.apply, jax.device_put(random_variables(module)))
    maps, info = cbm_jax.attribution.lrp(fn, "lrp0", return_info=True)(IMAGES, 0)
    assert_close(maps.sum((1, 2, 3)) + info.absorbed.sum(-1), jax.jit(fn)(IMAGES)[:, 0], 1e-3)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_run_starts_from_the_entrys_weights_and_exports(tmp_path, monkeypatch, frozen):
    file, entry = tmp_path / "published.safetensors", tiny("vit_small")
    start = to_state_dict(random_variables(entry.build(0), (24, 24)))
    safetensors.numpy.save_file(start, file)
    entry = dataclasses.replace(entry, weights=str(file))
    monkeypatch.setattr("cbm_jax.encoders.vit.VIT_SMALL", entry)
    small = {"epochs": 1, "seeds": [0], "modes": "joint", "image_size": 16}
    small |= {"encoder": "vit_small", "head": "pooled"}
    cbm_jax.train(lamps(), out=tmp_path / "run", freeze_encoder=frozen, **small)
    model = cbm_jax.load_model(tmp_path / "run")
    model.export(tmp_path / "model.safetensors")

    tensors, name = safetensors.numpy.load_file(tmp_path / "model.safetensors"), "cls_token"
    moved = np.abs(tensors[f"encoder.{name}"] - start[name]).max()
    assert moved == 0 if frozen else 0 < moved < 0.01
    safetensors.numpy.save_file(tensors, tmp_path / "bare.safetensors")
    back = cbm_jax.import_model(tmp_path / "bare.safetensors", encoder="vit_small", image_size=16)
    white = np.full((1, 16, 16, 3), 255, np.uint8)
    assert (model.preprocess(white) == 1).all()
    assert_close(back.predict(white).task, model.predict(white).task, 1e-6)


def test_one_by_one_is_the_batch():
    assert_close(one_by_one(lambda x: x.sum((1, 2)), jnp.array(IMAGES)), IMAGES.sum((1, 2)), 1e-5)
