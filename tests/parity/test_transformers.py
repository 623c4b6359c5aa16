"""Tiny random ViT, DINOv2, SigLIP and ConvNeXt models, against timm's and transformers'."""

import jax
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hub

from cbm_jax.autolabel.labels import Labeller
from cbm_jax.autolabel.phrases import read_phrases
from cbm_jax.encoders.weights import load_encoder, pretrained_variables, to_state_dict
from tests.tiny_encoders import tiny, write_tokenizer

TIMM = {
    "vit_small": "vit_small_patch16_224",
    "dinov2_small": "vit_small_patch14_dinov2",
    "siglip_base": "vit_base_patch16_siglip_224",
    "convnext_tiny": "convnext_tiny",
}
TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES = [(20, 20), (13, 30)]  # The weights' own, and one that is shrunk, grown and cut.
each_family = pytest.mark.parametrize("name", TIMM)


def unsettled(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data = torch.randn(weight.shape) * (0.3 if weight.ndim > 1 else 0.7)
    return model.eval()


def from_timm(name, size=(20, 20), **options):
    sizes = {"depth": 2, "embed_dim": 16, "num_heads": 2, "patch_size": 4, "img_size": size}
    sizes = {"depths": (1, 2, 0, 0), "dims": (8, 16, 16, 16)} if "convnext" in name else sizes
    model = timm.create_model(TIMM[name], num_classes=3, **sizes, **options)
    if "convnext" in name:
        model.stages = model.stages[:2]
    return unsettled(model)


def from_transformers(name):
    """A model, and the function that gives what our encoder should."""
    vision = TOWER | {"image_size": 20, "patch_size": 4}
    wide, resampled = {"intermediate_size": 64}, {"interpolate_pos_encoding": True}
    if name == "vit_small":
        model = hub.ViTForImageClassification(hub.ViTConfig(**vision, **wide, num_labels=3))
        return unsettled(model), lambda x: model(x, **resampled).logits
    if name == "siglip_base":
        text = TOWER | wide | {"vocab_size": 9, "max_position_embeddings": 5}
        text |= {"bos_token_id": None, "eos_token_id": None}
        model = hub.SiglipModel(hub.SiglipConfig(text_config=text, vision_config=vision | wide))
        return unsettled(model), lambda x: model.vision_model(x, **resampled).pooler_output
    if name == "dinov2_small":
        model = hub.Dinov2Model(hub.Dinov2Config(**vision))
    else:
        config = hub.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 2])
        model = hub.ConvNextModel(config)
    return unsettled(model), lambda x: model(x).pooler_output


def images(size):
    x = np.random.default_rng(0).normal(size=(2, *size, 3)).astype("f")
    return x, torch.tensor(x).permute(0, 3, 1, 2)


def call(fn, x):
    return jax.jit(lambda fn, x: fn(x))(fn, x)


def saved(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w.safetensors")
    return str(tmp_path / "w.safetensors")


@each_family
def test_timms_weights_at_two_sizes(agree, tmp_path, name):
    model = from_timm(name)
    fn = load_encoder(tiny(name), saved(model, tmp_path))
    for size in SIZES:
        if "convnext" not in name:
            model.set_input_size(size)
        x, tensor = images(size)
        agree(call(fn, x), model(tensor), 1e-5)


@each_family
def test_transformers_weights_at_two_sizes(agree, tmp_path, caplog, name):
    model, forward = from_transformers(name)
    model.save_pretrained(tmp_path)
    fn = load_encoder(tiny(name), str(tmp_path))
    for x, tensor in map(images, SIZES):
        agree(call(fn, x), forward(tensor), 1e-5)

    lightning = {f"model.backbone.{key}": value for key, value in model.state_dict().items()}
    torch.save({"state_dict": lightning}, tmp_path / "last.ckpt")
    again = load_encoder(tiny(name), str(tmp_path / "last.ckpt"))
    jax.tree.map(np.testing.assert_array_equal, again.args, fn.args)
    assert "using the weights" not in caplog.text


@pytest.mark.parametrize("name", ["dinov2_small", "siglip_base"])
def test_a_pretrained_start_is_resampled_as_its_library_would(agree, tmp_path, caplog, name):
    (model, forward), entry, (x, tensor) = from_transformers(name), tiny(name), images(SIZES[1])
    start = pretrained_variables(entry, entry.build(3), SIZES[1], saved(model, tmp_path))
    agree(jax.jit(entry.build(0).apply)(start, x), forward(tensor), 1e-5)
    assert "never sees the last 2 rows or columns" in caplog.text


@each_family
def test_an_export_loads_into_timm_with_the_same_gradients(agree, name):
    module, (x, tensor) = tiny(name).build(3), images((12, 20))
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype("f"), shapes)
    model = from_timm(name, (12, 20), **({"act_layer": "gelu_tanh"} if "siglip" in name else {}))
    model.load_state_dict({k: torch.tensor(v) for k, v in to_state_dict(variables).items()})
    model(tensor).square().sum().backward()
    slopes = to_state_dict(jax.jit(jax.grad(lambda v: (module.apply(v, x) ** 2).sum()))(variables))
    for key, weight in model.named_parameters():
        agree(slopes[key], weight.grad, 1e-4)


def test_both_of_siglips_towers_give_transformers_logits(agree, tmp_path):
    model, _ = from_transformers("siglip_base")
    model.save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(11, 20, 20, 3), dtype=np.uint8)
    ours = Labeller(read_phrases(["A red lamp", "other: blue"]), tmp_path).scores(pixels)
    tokens = torch.tensor([[2, 3, 6, 1, 1], [5, 1, 1, 1, 1]])
    theirs = model(tokens, torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1)
    agree(ours - model.logit_bias.item(), theirs.logits_per_image - model.logit_bias, 1e-5)
