"""ConvNeXt (Liu et al., 2022), layer for layer and name for name as in timm."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from cbm_jax.encoders.backbone import Backbone, Features, of_grid
from cbm_jax.encoders.entry import EncoderEntry, Fields, Rename
from cbm_jax.encoders.layers import CONV_OUTPUT, Patches
from cbm_jax.encoders.transformer import SMALL_NORMAL, Mlp, layer_norm, widened
from cbm_jax.ops import conv2d
from cbm_jax.ops.precision import narrowed


class _Depthwise(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        kernel = self.param("kernel", SMALL_NORMAL, (7, 7, 1, width)).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (width,)).astype(x.dtype)
        return conv2d(x, kernel, padding=3, groups=width) + bias[None, None, None]


class _Block(nn.Module):
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = _Depthwise(name="conv_dw")(narrowed(x, self.dtype))
        y = Mlp(self.dtype, name="mlp")(layer_norm(y, "norm"))
        gamma = self.param("gamma", nn.initializers.constant(1e-6), x.shape[-1:])
        return checkpoint_name(x + y * gamma[None, None, None], CONV_OUTPUT)


class ConvNeXt(Backbone):
    width: int = 96
    last_layer: ClassVar[str] = "head.fc"

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        def shrink(x: jax.Array, width: int, size: int, name: str) -> jax.Array:
            return widened(Patches(width, size, name=name)(narrowed(x, self.dtype)))

        x = layer_norm(shrink(x, self.width, 4, "stem.0"), "stem.1")
        for level, depth in enumerate(self.depths):
            if level:
                x = layer_norm(x, f"stages.{level}.downsample.0")
                x = shrink(x, 2 * x.shape[-1], 2, f"stages.{level}.downsample.1")
            for block in range(depth):
                x = _Block(self.dtype, name=f"stages.{level}.blocks.{block}")(x)
        pooled, grid, seen = of_grid(x, seen)
        norm = nn.LayerNorm(1e-6, use_fast_variance=False, name="head.norm")
        return Features(norm(pooled), norm(grid) if self.head.reads_grid else None, seen)


_TRANSFORMERS = (
    Rename(r"^convnext\.", ""),
    Rename(r"^embeddings\.patch_embeddings\.", "stem.0."),
    Rename(r"^embeddings\.layernorm\.", "stem.1."),
    Rename(r"^encoder\.(stages\.\d)\.downsampling_layer\.", r"\1.downsample."),
    Rename(r"^encoder\.(stages\.\d)\.layers\.", r"\1.blocks."),
    Rename(r"\.dwconv\.", ".conv_dw."),
    Rename(r"\.layernorm\.", ".norm."),
    Rename(r"\.pwconv([12])\.", r".mlp.fc\1."),
    Rename(r"\.layer_scale_parameter$", ".gamma"),
    Rename(r"^layernorm\.", "head.norm."),
    Rename(r"^classifier\.", "head.fc."),
)


def _fields_from(config: Mapping[str, Any]) -> Fields:
    if "depths" not in config:
        return {}
    return {"depths": tuple(config["depths"]), "width": config.get("hidden_sizes", [96])[0]}


def _entry(depth: int, weights: str) -> EncoderEntry:
    return EncoderEntry(
        functools.partial(ConvNeXt, depths=(3, 3, depth, 3)),
        ConvNeXt.last_layer,
        "stages.3.blocks.2",
        weights=weights,
        renames=_TRANSFORMERS,
        fields_from=_fields_from,
    )


CONVNEXT_TINY = _entry(9, "timm/convnext_tiny.fb_in1k")
CONVNEXT_SMALL = _entry(27, "timm/convnext_small.fb_in1k")
