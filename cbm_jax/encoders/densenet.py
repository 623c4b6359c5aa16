"""DenseNet (Huang et al., 2017), layer for layer and name for name as in torchvision."""

from __future__ import annotations

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from cbm_jax.encoders.backbone import Backbone, Features, of_grid
from cbm_jax.encoders.entry import EncoderEntry, Rename
from cbm_jax.encoders.layers import (
    LAST_RELU,
    BatchNorm,
    Conv,
    last_relu,
    norm_relu_pool,
    standardised,
    stem_pool,
)
from cbm_jax.ops.pooling import avg_pool
from cbm_jax.ops.precision import narrowed


class DenseNet(Backbone):
    growth: int = 32
    last_layer: ClassVar[str] = "classifier"

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        x = Conv(2 * self.growth, 7, stride=2, name="features.conv0")(narrowed(x, self.dtype))
        x = norm_relu_pool(x, "features.norm0", train, stem_pool)
        for level, depth in enumerate(self.depths[:-1], 1):
            name = f"features.transition{level}"
            x = nn.relu(self._block(x, train, level, depth, f"{name}.norm"))
            conv = Conv(x.shape[-1] // 2, 1, name=f"{name}.conv")
            # The two commute, and pooling first is a quarter of the work. LRP needs them in order.
            x = conv(avg_pool(x, 2)) if train else avg_pool(conv(x), 2)
        x = last_relu(self._block(x, train, len(self.depths), self.depths[-1], "features.norm5"))
        return of_grid(x, seen)

    @nn.nowrap
    def _block(self, x: jax.Array, train: bool, level: int, depth: int, last: str) -> jax.Array:
        """Many layers normalise each channel, so in training it is standardised once for all."""
        x, taken = standardised(x) if train else (x, None)
        for layer in range(1, depth + 1):
            name = f"features.denseblock{level}.denselayer{layer}"
            y = nn.relu(BatchNorm(name=f"{name}.norm1")(x, train, taken=taken))
            y = norm_relu_pool(
                Conv(4 * self.growth, 1, name=f"{name}.conv1")(y), f"{name}.norm2", train
            )
            y = Conv(self.growth, 3, name=f"{name}.conv2")(y)
            if train:
                y, more = standardised(y)
                taken = jax.tree.map(jnp.append, taken, more)
            x = jnp.concatenate([x, y], -1)
        return BatchNorm(name=last)(x, train, taken=taken)


DENSENET121 = EncoderEntry(
    functools.partial(DenseNet, depths=(6, 12, 24, 16)),
    DenseNet.last_layer,
    LAST_RELU,
    weights="timm/densenet121.tv_in1k",
    learns_cards=True,
    fields_from=lambda config: (
        {"depths": tuple(config["depths"]), "growth": config.get("growth_rate", 32)}
        if "depths" in config
        else {}
    ),
    # Early checkpoints have `norm.1` for `norm1`.
    renames=(Rename(r"(denselayer\d+\.(norm|conv))\.([12])", r"\1\3"),),
)
