"""Layers that behave as PyTorch's do, on our own convolution."""

from __future__ import annotations

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from cbm_jax.ops import conv2d, max_pool
from cbm_jax.ops.precision import activation_type
from cbm_jax.ops.types import Scalar

CONV_OUTPUT = "conv_output"  # What rematerialisation keeps.
LAST_RELU = "last_relu"
AS_PYTORCH = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_EPSILON = 1e-5
Pool = Callable[[jax.Array], jax.Array]
Moments = tuple[jax.Array, jax.Array]

halve = functools.partial(max_pool, window=2)
stem_pool = functools.partial(max_pool, window=3, stride=2, padding=1)


def last_relu(x: jax.Array) -> jax.Array:
    """A ReLU that Grad-CAM can ask for by name."""
    with jax.named_scope(LAST_RELU):
        return nn.relu(x)


class Conv(nn.Module):
    """Pads by `(size - 1) // 2` on every side, and computes in its input's precision."""

    features: int
    size: int
    stride: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, add_bias: bool = True) -> jax.Array:
        init = nn.initializers.variance_scaling(2, "fan_out", "normal")
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.features))
        y = conv2d(x, kernel.astype(x.dtype), stride=self.stride, padding=(self.size - 1) // 2)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))
            y = y + bias.astype(x.dtype)[None, None, None] if add_bias else y
        return checkpoint_name(y, CONV_OUTPUT)


class Patches(nn.Module):
    """A convolution whose windows tile the image. Rows and columns that fill none are not read."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.truncated_normal(0.02), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return conv2d(x, kernel.astype(x.dtype), stride=self.size) + bias[None, None, None]


def moments(x: jax.Array) -> Moments:
    """Each channel's mean and variance, in float32 at least."""
    wide, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), tuple(range(x.ndim - 1))
    mean = wide.mean(axes)
    return mean, jnp.maximum(jnp.square(wide).mean(axes) - jnp.square(mean), 0)


def _affine(x: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    """With the mean in `offset`, the backward pass reads `x`, and needs no centred copy of it."""
    gain, offset = (jnp.expand_dims(part, range(x.ndim - 1)) for part in (gain, offset))
    return (x * gain + offset).astype(x.dtype)


def standardised(x: jax.Array) -> tuple[jax.Array, Moments]:
    """The part of batch norm that has no weights, and the moments that it took out."""
    mean, var = moments(x)
    gain = lax.rsqrt(var + _EPSILON)
    return _affine(x, gain, -mean * gain), (mean, var)


class BatchNorm(nn.Module):
    """Keeps the unbiased variance with momentum 0.1, as PyTorch does; Flax's own does neither.

    In training it can apply a `max_pool` too: see `norm_relu_pool`. There it would also subtract
    any bias again, so that may be left out of `x`, and given as `offset` for the running mean.
    A caller that has `standardised` `x` already gives the moments as `taken`.
    """

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool,
        max_pool: Pool | None = None,
        offset: Scalar = 0,
        taken: Moments | None = None,
    ) -> jax.Array:
        channels, axes = x.shape[-1:], tuple(range(x.ndim - 1))
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels)

        def per_channel(values: jax.Array) -> jax.Array:
            return jnp.expand_dims(values, axes)

        if not train:
            gain = scale * lax.rsqrt(running_var.value + _EPSILON)
            y = (x - per_channel(running_mean.value)) * per_channel(gain) + per_channel(bias)
            return y.astype(x.dtype)

        (mean, var), count = taken or moments(x), x.size // x.shape[-1]
        running_mean.value = 0.9 * running_mean.value + 0.1 * (mean + offset)
        running_var.value = 0.9 * running_var.value + 0.1 * var * (count / max(count - 1, 1))
        if max_pool:
            # Normalising is monotonic in each channel, so the pool can go first. That leaves a
            # quarter of the pixels to normalise, in the backward pass too.
            sign = per_channel(jnp.where(scale < 0, -1, 1).astype(x.dtype))
            x = max_pool(x * sign) * sign
        if taken:
            return _affine(x, scale, bias)
        gain = scale * lax.rsqrt(var + _EPSILON)
        return _affine(x, gain, bias - mean * gain)


def norm_relu_pool(
    x: jax.Array,
    name: str,
    train: bool,
    max_pool: Pool | None = None,
    offset: Scalar = 0,
    relu: Callable[[jax.Array], jax.Array] = nn.relu,
) -> jax.Array:
    """Batch norm, ReLU and max pool. Training takes them in a cheaper order, to the same effect."""
    if train:
        return relu(BatchNorm(name=name)(x, train, max_pool, offset))
    x = relu(BatchNorm(name=name)(x, train))
    return max_pool(x) if max_pool else x


def dense(features: int, name: str, dtype: DTypeLike | None = None, bias: float = 0.0) -> nn.Dense:
    """A dense layer whose weights start as PyTorch's do."""
    constant, dtype = nn.initializers.constant(bias), activation_type(dtype)
    return nn.Dense(features, dtype=dtype, kernel_init=AS_PYTORCH, bias_init=constant, name=name)
