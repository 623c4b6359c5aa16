"""A small encoder for CPUs and small images."""

from __future__ import annotations

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from cbm_jax.encoders.entry import EncoderEntry
from cbm_jax.encoders.layers import LAST_RELU, Conv, dense, halve, last_relu, norm_relu_pool
from cbm_jax.ops.pooling import adaptive_avg_pool
from cbm_jax.ops.precision import narrowed


class Compact(nn.Module):
    """Three convolutions, each of whose outputs sees 34 pixels square, and a head.

    The `local` head scores every concept at each position and takes the best, so it cannot combine
    distant evidence. The `global` head reads the whole image through a hidden layer.
    """

    outputs: int
    head: str = "global"
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = narrowed(x, self.dtype)
        x = norm_relu_pool(Conv(24, 4, stride=2, name="conv1")(x), "bn1", train, halve)
        x = norm_relu_pool(Conv(48, 3, name="conv2")(x), "bn2", train, halve)
        x = norm_relu_pool(Conv(96, 3, name="conv3")(x), "bn3", train, relu=last_relu)
        if self.head == "local":
            # Nearly every position shows no given concept, so scores start well below zero.
            return dense(self.outputs, "fc", bias=-4)(x).max((1, 2))
        x = adaptive_avg_pool(x, 4).reshape(len(x), -1)
        x = norm_relu_pool(dense(256, "hidden", self.dtype)(x), "bn4", train)
        return dense(self.outputs, "fc")(x)


COMPACT = EncoderEntry(
    Compact,
    last_layer="fc",
    grad_cam_layer=LAST_RELU,
    image_size=64,
    mean=(0.5, 0.5, 0.5),
    std=(0.25, 0.25, 0.25),
    smallest_image=8,
    heads={
        "global": "The compact encoder has the global head, which sees the whole image.",
        "local": "The compact encoder has the local head. It scores each position and keeps the "
        "best, which favours reading a concept from one place by construction.",
    },
    published=False,
)
