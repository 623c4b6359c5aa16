"""ResNet (He et al., 2016), layer for layer and name for name as in torchvision."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax

from cbm_jax.encoders.backbone import Backbone, Features, of_grid
from cbm_jax.encoders.entry import EncoderEntry, Fields, Rename
from cbm_jax.encoders.layers import (
    BatchNorm,
    Conv,
    norm_relu_pool,
    stem_pool,
)
from cbm_jax.ops.precision import narrowed
from data_pipelines.errors import InputError


class ResNet(Backbone):
    bottleneck_blocks: bool = False
    last_layer: ClassVar[str] = "fc"

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        x = Conv(64, 7, stride=2, name="conv1")(narrowed(x, self.dtype))
        x = norm_relu_pool(x, "bn1", train, stem_pool)
        for level, depth in enumerate(self.depths):
            for block in range(depth):
                stride = 2 if level and not block else 1
                x = self._block(x, train, f"layer{level + 1}.{block}", 64 * 2**level, stride)
        return of_grid(x, seen)

    @nn.nowrap
    def _block(self, x: jax.Array, train: bool, name: str, width: int, stride: int) -> jax.Array:
        if self.bottleneck_blocks:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        else:
            layers = [(width, 3, stride), (width, 3, 1)]
        y = x
        for i, layer in enumerate(layers, 1):
            y = Conv(*layer, name=f"{name}.conv{i}")(y if i == 1 else nn.relu(y))
            y = BatchNorm(name=f"{name}.bn{i}")(y, train)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], 1, stride, name=f"{name}.downsample.0")(x)
            x = BatchNorm(name=f"{name}.downsample.1")(x, train)
        with jax.named_scope(name):
            return nn.relu(x + y)


def _fields_from(config: Mapping[str, Any]) -> Fields:
    strides = config.get("downsample_in_bottleneck") or config.get("downsample_in_first_stage")
    if strides or config.get("hidden_act", "relu") != "relu":
        raise InputError("This ResNet has other strides or activations than torchvision's.")
    if "depths" not in config:
        return {}
    bottleneck = config.get("layer_type", "bottleneck") == "bottleneck"
    return {"depths": tuple(config["depths"]), "bottleneck_blocks": bottleneck}


_TRANSFORMERS = (
    Rename(r"^resnet\.", ""),
    Rename(r"^embedder\.embedder\.convolution\.", "conv1."),
    Rename(r"^embedder\.embedder\.normalization\.", "bn1."),
    *(Rename(rf"^encoder\.stages\.{n}\.layers\.", f"layer{n + 1}.") for n in range(4)),
    *(Rename(rf"\.layer\.{n}\.convolution\.", f".conv{n + 1}.") for n in range(3)),
    *(Rename(rf"\.layer\.{n}\.normalization\.", f".bn{n + 1}.") for n in range(3)),
    Rename(r"\.shortcut\.convolution\.", ".downsample.0."),
    Rename(r"\.shortcut\.normalization\.", ".downsample.1."),
    Rename(r"^classifier\.1\.", "fc."),
)


def _entry(weights: str, **fields: Any) -> EncoderEntry:
    module = functools.partial(ResNet, **fields)
    return EncoderEntry(
        module,
        ResNet.last_layer,
        "layer4",
        weights=weights,
        learns_cards=True,
        renames=_TRANSFORMERS,
        fields_from=_fields_from,
    )


RESNET18 = _entry("timm/resnet18.a1_in1k", depths=(2, 2, 2, 2))
RESNET50 = _entry("timm/resnet50.a1_in1k", depths=(3, 4, 6, 3), bottleneck_blocks=True)
