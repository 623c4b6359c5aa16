"""The vision transformer (Dosovitskiy et al., 2021), with timm's layers and names."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.encoders.backbone import Backbone, Features
from cbm_jax.encoders.checkpoints import StateDict
from cbm_jax.encoders.entry import EncoderEntry, Fields, Rename
from cbm_jax.encoders.layers import Patches
from cbm_jax.encoders.positions import Grid, resample
from cbm_jax.encoders.transformer import SMALL_NORMAL, Block, layer_norm, widened
from cbm_jax.ops.precision import narrowed
from data_pipelines.errors import InputError
from data_pipelines.progress import log

_FROM_TRANSFORMERS = "position_embeddings"  # Keeps this name until it has been resampled.
_FIELDS = {
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "num_heads": "heads",
    "patch_size": "patch",
    "layer_norm_eps": "epsilon",
    "num_register_tokens": "registers",
    "use_swiglu_ffn": "gated",
}
_IS_TANH = {"gelu": False, "gelu_new": True, "gelu_pytorch_tanh": True, "gelu_fast": True}


class VisionTransformer(Backbone):
    """Its pooled features are the class token's.

    Attributes:
      grid: The rows and columns of its position embeddings, if they are not the image's.
      antialias: How they are then resampled.
      hidden: The width inside each block's MLP, if it is not four times `width`.
      registers: Further tokens that stand for no patch (Darcet et al., 2024).
      most_patches: If no image has more patches that are seen, the rest need no computing.
    """

    width: int = 768
    heads: int = 12
    patch: int = 16
    epsilon: float = 1e-6
    tanh_gelu: bool = False
    layer_scale: bool = False
    hidden: int = 0
    gated: bool = False
    registers: int = 0
    grid: Grid | None = None
    antialias: bool = True
    most_patches: int | None = None
    last_layer: ClassVar[str] = "head"
    class_token: ClassVar[bool] = True

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        x, shape = self.embed(x)
        first, images = self.class_token + self.registers, jnp.arange(len(x))[:, None]
        shown = None
        if seen is not None:
            shown = jnp.concatenate([jnp.ones((len(x), first), bool), seen.reshape(len(x), -1)], 1)
        places = None
        if shown is not None and self.most_patches:
            places = jnp.argsort(~shown, axis=1, stable=True)[:, : first + self.most_patches]
            x, shown = x[images, places], shown[images, places]
        for index in range(self.depths[0] - 1):
            x = self.block(index)(x, seen=shown)
        only = slice(1 if first and not self.head.reads_grid else None)
        x = layer_norm(self.block(self.depths[0] - 1)(x, only, shown), "norm", self.epsilon)
        pooled = self.pooled(x, shown)
        if not self.head.reads_grid:
            return Features(pooled)
        if places is not None:
            x = jnp.zeros((len(x), first + math.prod(shape), self.width)).at[images, places].set(x)
        seen = jnp.ones((len(x), *shape), bool) if seen is None else seen
        return Features(pooled, x[:, first:].reshape(len(x), *shape, -1), seen)

    @nn.nowrap
    def pooled(self, tokens: jax.Array, seen: jax.Array | None) -> jax.Array:
        return tokens[:, 0]

    @nn.nowrap
    def embed(self, x: jax.Array) -> tuple[jax.Array, Grid]:
        x = Patches(self.width, self.patch, name="patch_embed.proj")(narrowed(x, self.dtype))
        grid = x.shape[1], x.shape[2]
        x, stored = widened(x).reshape(len(x), -1, self.width), self.grid or grid
        if self.class_token:
            token = self.param("cls_token", SMALL_NORMAL, (1, 1, self.width))
            x = jnp.concatenate([jnp.broadcast_to(token, (len(x), 1, self.width)), x], 1)
        shape = 1, self.class_token + math.prod(stored), self.width
        table = self.param("pos_embed", SMALL_NORMAL, shape)
        x += resample(table, stored, grid, self.antialias)
        if self.registers:
            more = self.param("reg_token", SMALL_NORMAL, (1, self.registers, self.width))
            x = jnp.concatenate(
                [x[:, :1], jnp.broadcast_to(more, (len(x), *more.shape[1:])), x[:, 1:]], 1
            )
        return x, grid

    @nn.nowrap
    def block(self, index: int) -> Block:
        options = self.heads, self.dtype, self.epsilon, self.tanh_gelu, self.layer_scale
        return Block(*options, self.hidden, self.gated, name=f"blocks.{index}")


def join_projections(tensors: StateDict) -> StateDict:
    """transformers keeps queries, keys and values apart, and timm in one layer."""
    tensors = dict(tensors)
    for name in [name for name in tensors if ".attn.q." in name]:
        parts = [name.replace(".q.", f".{part}.") for part in "qkv"]
        if all(part in tensors and tensors[part].shape == tensors[name].shape for part in parts):
            tensors[name.replace(".q.", ".qkv.")] = np.concatenate([tensors.pop(p) for p in parts])
    return tensors


def adapt(
    tensors: StateDict, module: nn.Module, image_size: tuple[int, int] | None, **as_in: Fields
) -> tuple[StateDict, Fields]:
    """An `Adapt`. `as_in` gives attributes that differ in `timm=` or `transformers=`."""
    tensors, is_timm = join_projections(tensors), _FROM_TRANSFORMERS not in tensors
    antialias = is_timm or "reg_token" in tensors
    options: Fields = {"antialias": antialias} | as_in.get(
        "timm" if is_timm else "transformers", {}
    )
    table = tensors.pop("pos_embed" if is_timm else _FROM_TRANSFORMERS, None)
    if table is None:
        return tensors, options
    table = table.astype(np.float32).reshape(1, -1, table.shape[-1])
    if "reg_token" in tensors and math.isqrt(table.shape[1]) ** 2 == table.shape[1]:
        table = np.pad(table, ((0, 0), (1, 0), (0, 0)))  # timm has added it to the class token.
    tensors["pos_embed"] = table
    count = table.shape[1] - ("cls_token" in tensors)
    stored = (math.isqrt(count),) * 2
    if math.prod(stored) != count:  # The file does not say how its rows and columns divide.
        return tensors, options
    if image_size is None:
        return tensors, options | {"grid": stored}
    grid = image_size[0] // module.patch, image_size[1] // module.patch
    if unseen := max(side % module.patch for side in image_size):
        log.warning(
            "The encoder reads patches of %d pixels, so it never sees the last %d rows or columns "
            "of an image. Choose an --image_size that is a multiple of %d.",
            *(module.patch, unseen, module.patch),
        )
    tensors["pos_embed"] = np.asarray(resample(table, (stored[0], stored[1]), grid, antialias))
    return tensors, options


def fields_from(config: Mapping[str, Any]) -> Fields:
    fields = {ours: config[theirs] for theirs, ours in _FIELDS.items() if theirs in config}
    if "num_hidden_layers" in config:
        fields["depths"] = (config["num_hidden_layers"],)
    if width := fields.get("width"):
        hidden = int(width * config.get("mlp_ratio", 4))
        hidden = (int(hidden * 2 / 3) + 7) // 8 * 8 if fields.get("gated") else hidden
        hidden = config.get("intermediate_size") or hidden
        fields["hidden"] = hidden * (hidden != 4 * width or fields.get("gated", False))
    if config.get("model_type") == "dinov2_with_registers":
        fields.setdefault("registers", 4)
    if activation := config.get("hidden_act"):
        if activation not in _IS_TANH:
            raise InputError(f"These weights need the activation {activation}, and ours is GELU.")
        fields["tanh_gelu"] = _IS_TANH[activation]
    return fields


# transformers has two spellings: that of its files, and that of its modules since version 5.
BLOCK_NAMES = (
    Rename(r"^(encoder\.)?layers?\.(?=\d)", "blocks."),
    Rename(
        r"\.(attention\.attention|attention|self_attn)\.([qkv])(uery|ey|alue|_proj)\.", r".attn.\2."
    ),
    Rename(r"\.(attention\.output\.dense|attention\.o_proj|self_attn\.out_proj)\.", ".attn.proj."),
    Rename(r"\.(layernorm_before|layer_norm1)\.", ".norm1."),
    Rename(r"\.(layernorm_after|layer_norm2)\.", ".norm2."),
    Rename(r"\.intermediate\.dense\.", ".mlp.fc1."),
    Rename(r"\.output\.dense\.", ".mlp.fc2."),
)
VIT_NAMES = (
    Rename(r"^(vit|dinov2|dinov2_with_registers)\.", ""),
    Rename(r"^(embeddings\.)?mask_token$|^pooler\.", None),
    Rename(r"^embeddings\.patch_embeddings\.projection\.", "patch_embed.proj."),
    Rename(r"^embeddings\.", ""),
    Rename(r"^layernorm\.", "norm."),
    Rename(r"^classifier\.", "head."),
    *BLOCK_NAMES,
)


def _entry(width: int, weights: str) -> EncoderEntry:
    return EncoderEntry(
        functools.partial(VisionTransformer, depths=(12,), width=width, heads=width // 64),
        VisionTransformer.last_layer,
        "blocks.11/norm1",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        smallest_image=16,
        patch=16,
        weights=weights,
        one_by_one=True,
        renames=VIT_NAMES,
        fields_from=fields_from,
        adapt=functools.partial(adapt, transformers={"epsilon": 1e-12}),
    )


VIT_SMALL = _entry(384, "timm/vit_small_patch16_224.augreg_in21k_ft_in1k")
VIT_BASE = _entry(768, "google/vit-base-patch16-224")
