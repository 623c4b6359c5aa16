"""A small encoder for CPUs and small images."""

from __future__ import annotations

import functools
from typing import Any

import flax.linen as nn
import jax

from cbm_jax.models.layers import Conv, dense, norm_relu_pool
from cbm_jax.ops.pooling import adaptive_avg_pool, max_pool


class Compact(nn.Module):
    """Three convolutions, each of whose outputs sees 34 pixels square, and a head.

    The `local` head scores every concept at each position and takes the best, so it cannot combine
    distant evidence. The `global` head reads the whole image through a hidden layer.
    """

    num_concepts: int
    head: str = "global"
    dtype: Any = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        halve = functools.partial(max_pool, window=2)
        x = x.astype(self.dtype or x.dtype)
        x = norm_relu_pool(Conv(24, 4, stride=2, name="conv1")(x), "bn1", train, halve)
        x = norm_relu_pool(Conv(48, 3, name="conv2")(x), "bn2", train, halve)
        x = norm_relu_pool(Conv(96, 3, name="conv3")(x), "bn3", train)
        if self.head == "local":
            # Nearly every position shows no given concept, so scores start well below zero.
            return dense(self.num_concepts, "fc", bias=-4)(x).max((1, 2))
        x = adaptive_avg_pool(x, 4).reshape(len(x), -1)
        x = norm_relu_pool(dense(256, "hidden", self.dtype)(x), "bn4", train)
        return dense(self.num_concepts, "fc")(x)
