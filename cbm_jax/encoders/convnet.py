"""A small encoder for photographs, quick enough to train from scratch on a CPU."""

from __future__ import annotations

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from cbm_jax.encoders.entry import EncoderEntry
from cbm_jax.encoders.layers import LAST_RELU, Conv, dense, halve, last_relu, norm_relu_pool
from cbm_jax.ops.precision import narrowed


class ConvNet(nn.Module):
    """Four convolutions, and the mean of the last over all positions."""

    outputs: int
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = narrowed(x, self.dtype)
        x = norm_relu_pool(Conv(24, 4, stride=2, name="conv1")(x), "bn1", train, halve)
        x = norm_relu_pool(Conv(48, 3, name="conv2")(x), "bn2", train, halve)
        x = norm_relu_pool(Conv(96, 3, name="conv3")(x), "bn3", train, halve)
        x = norm_relu_pool(Conv(128, 3, name="conv4")(x), "bn4", train, relu=last_relu)
        return dense(self.outputs, "fc")(x.mean((1, 2)))


CONVNET = EncoderEntry(
    ConvNet,
    last_layer="fc",
    grad_cam_layer=LAST_RELU,
    image_size=64,
    mean=(0.5, 0.5, 0.5),
    std=(0.25, 0.25, 0.25),
    smallest_image=16,
    published=False,
)
