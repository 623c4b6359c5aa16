"""VGG (Simonyan and Zisserman, 2015), layer for layer and name for name as in torchvision."""

from __future__ import annotations

import functools
from typing import ClassVar

import flax.linen as nn
import jax

from cbm_jax.encoders.backbone import Backbone, Features, of_grid
from cbm_jax.encoders.entry import EncoderEntry, Rename
from cbm_jax.encoders.layers import (
    LAST_RELU,
    Conv,
    halve,
    last_relu,
    norm_relu_pool,
)
from cbm_jax.ops.pooling import adaptive_avg_pool
from cbm_jax.ops.precision import activation_type, narrowed

_WIDTHS = (64, 128, 256, 512, 512)


class VGG(Backbone):
    last_layer: ClassVar[str] = "classifier.6"

    @nn.nowrap
    def convolutions(self, x: jax.Array, train: bool) -> jax.Array:
        index = 0  # torchvision numbers the ReLUs and pools too
        for level, (width, depth) in enumerate(zip(_WIDTHS, self.depths, strict=True), 1):
            for layer in range(depth):
                conv = Conv(width, 3, use_bias=True, name=f"features.{index}")
                x, bias = conv(x, add_bias=not train), conv.variables["params"]["bias"]
                pool = halve if layer == depth - 1 else None
                relu = last_relu if pool and level == len(_WIDTHS) else nn.relu
                x = norm_relu_pool(x, f"features.{index + 1}", train, pool, offset=bias, relu=relu)
                index += 4 if pool else 3
        return x

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        features = of_grid(self.convolutions(narrowed(x, self.dtype), train), seen)
        x = adaptive_avg_pool(features.grid, 7)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch's order: channels first
        init = nn.initializers.normal(0.01)
        for name in ("classifier.0", "classifier.3"):
            x = nn.relu(
                nn.Dense(4096, dtype=activation_type(self.dtype), kernel_init=init, name=name)(x)
            )
            x = nn.Dropout(0.5, deterministic=not train)(x)
        return features if self.head.reads_grid else Features(x)


class PooledVGG(VGG):
    """Takes the mean over positions in place of the large dense layers."""

    last_layer: ClassVar[str] = "fc"

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        return of_grid(self.convolutions(narrowed(x, self.dtype), train), seen)


_TIMM = (
    Rename(r"^pre_logits\.fc1\.", "classifier.0.", flatten=True),
    Rename(r"^pre_logits\.fc2\.", "classifier.3.", flatten=True),
    Rename(r"^head\.fc\.", "classifier.6."),
)


def _entry(weights: str, *depths: int) -> EncoderEntry:
    return EncoderEntry(
        functools.partial(VGG, depths=depths),
        VGG.last_layer,
        LAST_RELU,
        weights=weights,
        learns_cards=True,
        renames=_TIMM,
    )


VGG11_BN = _entry("timm/vgg11_bn.tv_in1k", 1, 1, 2, 2, 2)
VGG11_BN_POOLED = EncoderEntry(
    functools.partial(PooledVGG, depths=(1, 1, 2, 2, 2)),
    PooledVGG.last_layer,
    LAST_RELU,
    weights=VGG11_BN.weights,
    learns_cards=True,
    renames=(Rename(r"^(classifier|pre_logits|head)\.", None),),
)
VGG16_BN = _entry("timm/vgg16_bn.tv_in1k", 2, 2, 3, 3, 3)
