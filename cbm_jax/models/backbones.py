"""VGG, ResNet and DenseNet, layer for layer as in torchvision and under the same names.

VGG is by Simonyan and Zisserman (2015), ResNet by He et al. (2016), and DenseNet by Huang et al.
(2017). With `outputs=0`, each returns the features that its last layer would read.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from cbm_jax.models.layers import BatchNorm, Conv, dense, moments, norm_relu_pool
from cbm_jax.ops.pooling import adaptive_avg_pool, avg_pool, max_pool

_halve = functools.partial(max_pool, window=2)
_stem_pool = functools.partial(max_pool, window=3, stride=2, padding=1)


class Backbone(nn.Module):
    outputs: int
    depths: Sequence[int]
    dtype: Any = None
    last_layer: ClassVar[str]

    @nn.nowrap
    def finish(self, features: jax.Array) -> jax.Array:
        return dense(self.outputs, self.last_layer)(features) if self.outputs else features


class VGG(Backbone):
    last_layer: ClassVar[str] = "classifier.6"

    @nn.nowrap
    def convolutions(self, x: jax.Array, train: bool) -> jax.Array:
        index = 0  # torchvision numbers the ReLUs and pools too
        for width, depth in zip((64, 128, 256, 512, 512), self.depths, strict=True):
            for layer in range(depth):
                conv = Conv(width, 3, use_bias=True, name=f"features.{index}")
                x, bias = conv(x, add_bias=not train), conv.variables["params"]["bias"]
                pool = _halve if layer == depth - 1 else None
                x = norm_relu_pool(x, f"features.{index + 1}", train, pool, offset=bias)
                index += 4 if pool else 3
        return x

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = adaptive_avg_pool(self.convolutions(x.astype(self.dtype or x.dtype), train), 7)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # PyTorch's order: channels first
        start = nn.initializers.normal(0.01)
        for name in ("classifier.0", "classifier.3"):
            x = nn.relu(nn.Dense(4096, dtype=self.dtype, kernel_init=start, name=name)(x))
            x = nn.Dropout(0.5, deterministic=not train)(x)
        return self.finish(x)


class ResNet(Backbone):
    bottleneck_blocks: bool = False
    last_layer: ClassVar[str] = "fc"

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = Conv(64, 7, stride=2, name="conv1")(x.astype(self.dtype or x.dtype))
        x = norm_relu_pool(x, "bn1", train, _stem_pool)
        for level, depth in enumerate(self.depths):
            for block in range(depth):
                stride = 2 if level and not block else 1
                x = self._block(x, train, f"layer{level + 1}.{block}", 64 * 2**level, stride)
        return self.finish(x.mean((1, 2)))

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


class DenseNet(Backbone):
    last_layer: ClassVar[str] = "classifier"

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = Conv(64, 7, stride=2, name="features.conv0")(x.astype(self.dtype or x.dtype))
        x = norm_relu_pool(x, "features.norm0", train, _stem_pool)
        for level, depth in enumerate(self.depths[:-1], 1):
            name = f"features.transition{level}"
            x = self._block(x, train, level, depth, f"{name}.norm")
            conv = Conv(x.shape[-1] // 2, 1, name=f"{name}.conv")
            # The two commute, and pooling first is a quarter of the work. LRP needs them in order.
            x = conv(avg_pool(x, 2)) if train else avg_pool(conv(x), 2)
        x = self._block(x, train, len(self.depths), self.depths[-1], "features.norm5")
        return self.finish(x.mean((1, 2)))

    @nn.nowrap
    def _block(self, x: jax.Array, train: bool, level: int, depth: int, last: str) -> jax.Array:
        """Many layers normalise each channel, so in training its moments are found once for all."""
        known = moments(x) if train else None
        for layer in range(1, depth + 1):
            name = f"features.denseblock{level}.denselayer{layer}"
            y = nn.relu(BatchNorm(name=f"{name}.norm1")(x, train, known=known))
            y = norm_relu_pool(Conv(128, 1, name=f"{name}.conv1")(y), f"{name}.norm2", train)
            y = Conv(32, 3, name=f"{name}.conv2")(y)
            x = jnp.concatenate([x, y], -1)
            known = known and jax.tree.map(jnp.append, known, moments(y))
        return nn.relu(BatchNorm(name=last)(x, train, known=known))


def backbone(name: str, outputs: int, dtype: Any = None) -> Backbone:
    return {
        "vgg11_bn": VGG(outputs, (1, 1, 2, 2, 2), dtype),
        "vgg16_bn": VGG(outputs, (2, 2, 3, 3, 3), dtype),
        "resnet18": ResNet(outputs, (2, 2, 2, 2), dtype),
        "resnet50": ResNet(outputs, (3, 4, 6, 3), dtype, bottleneck_blocks=True),
        "densenet121": DenseNet(outputs, (6, 12, 24, 16), dtype),
    }[name]


class LastLayer(nn.Module):
    """A backbone's last layer by itself, to train on features that are already computed."""

    outputs: int
    layer: str

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return dense(self.outputs, self.layer)(features)
