"""Checkpoints of any size, from their own config; and Hugging Face's datasets."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf

import cbm_jax
from cbm_jax import InputError
from cbm_jax.config.families import FAMILIES, described
from cbm_jax.encoders.weights import variable_shapes
from cbm_jax.registry import ENCODERS
from tests.rooms import write_rooms
from tests.support import assert_close

SIZES = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 40,
    "patch_size": 8,
}
PICTURES = np.random.default_rng(0).integers(1, 256, (12, 32, 32, 3), np.uint8)


def shaken(network):
    torch.manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and "running_var" not in name:
            tensor += 0.1 * torch.randn_like(tensor)
    return network.eval()


def features(folder):
    """Through a run's own choice of encoder, whose pooled features a frozen head reads."""
    from cbm_jax.models.frozen import fixed_features

    data = cbm_jax.Dataset.from_arrays(PICTURES, np.arange(12)[:, None] % 2)
    out = cbm_jax.train(
        data,
        out=folder / "run",
        encoder=folder,
        freeze_encoder=True,
        head="pooled",
        seeds=0,
        epochs=1,
    )
    model = cbm_jax.load_model(out)
    x = torch.tensor(np.array(model.preprocess(PICTURES))).permute(0, 3, 1, 2)
    return fixed_features(model.blueprint.architecture, model.variables, PICTURES), x


@pytest.mark.parametrize(
    "make",
    [
        lambda: hf.Dinov2WithRegistersModel(
            hf.Dinov2WithRegistersConfig(num_register_tokens=3, mlp_ratio=3, **SIZES)
        ),
        lambda: hf.Dinov2Model(hf.Dinov2Config(use_swiglu_ffn=True, **SIZES)),
        lambda: hf.SiglipVisionModel(
            hf.SiglipVisionConfig(intermediate_size=50, **SIZES | {"image_size": 32})
        ),
        lambda: hf.ResNetModel(hf.ResNetConfig(depths=[1, 2, 1, 1])),
        lambda: hf.ConvNextModel(
            hf.ConvNextConfig(depths=[1, 2, 1, 1], hidden_sizes=[8, 16, 32, 64])
        ),
    ],
    ids=["registers", "swiglu", "siglip", "resnet", "convnext"],
)
@torch.no_grad()
def test_a_checkpoint_of_transformers_by_its_folder(tmp_path, make):
    (network := shaken(make())).save_pretrained(tmp_path)
    ours, x = features(tmp_path)
    assert_close(ours, network(x).pooler_output.flatten(1), 2e-4)


@torch.no_grad()
def test_timms_dinov2_with_registers(tmp_path):
    name, sizes = (
        "vit_small_patch14_reg4_dinov2",
        {"embed_dim": 24, "depth": 2, "num_heads": 3, "patch_size": 8},
    )
    network = shaken(timm.create_model(name, img_size=40, dynamic_img_size=True, **sizes))
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "model_args": sizes}))
    ours, x = features(tmp_path)
    assert_close(ours, network(x), 2e-4)


def test_each_of_timms_names_is_known_rightly_or_refused(tmp_path):
    known = []
    for name in timm.list_models(["vit_*", "deit*", "convnext*", "resnet*", "densenet*", "vgg*"]):
        (tmp_path / "config.json").write_text(json.dumps({"architecture": name}))
        try:
            entry = ENCODERS[FAMILIES[described(str(tmp_path))["model_type"]]]
        except InputError as error:
            assert "--vectors" in str(error)
            continue
        known.append(name)
        ours = entry.with_fields(entry.configured(str(tmp_path)).fields).build(0)
        with torch.device("meta"):
            theirs = timm.create_model(name, num_classes=0)
        if not hasattr(theirs, "blocks"):
            if name in ("convnext_xlarge", "resnet34", "densenet161", "vgg19_bn"):
                count = sum(x.size for x in jax.tree.leaves(variable_shapes(ours)["params"]))
                assert count == sum(p.numel() for p in theirs.parameters()), name
            continue
        block = theirs.blocks[0]
        assert (ours.width, ours.depths[0], ours.heads, ours.patch, ours.registers) == (
            theirs.embed_dim,
            len(theirs.blocks),
            block.attn.num_heads,
            theirs.patch_embed.patch_size[0],
            theirs.num_reg_tokens,
        ), name
        assert (ours.hidden or 4 * ours.width) == block.mlp.fc2.in_features, name
        assert ours.tanh_gelu == ("tanh" in repr(block.mlp.act).lower()), name
    assert len(known) > 60 and "vit_base_patch16_clip_224" not in known


def test_a_hugging_face_dataset_is_read_as_its_table_is(tmp_path):
    import datasets

    write_rooms(rooms := tmp_path / "rooms")
    frame = pd.read_csv(rooms / "labels.csv")
    frame["image"] = [str(rooms / name) for name in frame["image"]]
    whole = (
        datasets.Dataset.from_pandas(frame)
        .cast_column("image", datasets.Image())
        .class_encode_column("label")
    )
    parts = {
        name: whole.select(rows.index).remove_columns("split")
        for name, rows in frame.groupby("split")
    }
    whole.to_parquet(tmp_path / "rooms.parquet")
    plain = cbm_jax.load_dataset(rooms / "labels.csv", image_size=32)
    for data in (whole, datasets.DatasetDict(parts), tmp_path / "rooms.parquet"):
        found = cbm_jax.load_dataset(data, image_size=32)
        assert (found.fingerprint, found.class_names) == (plain.fingerprint, ("no", "yes"))
