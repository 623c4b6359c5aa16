"""The transformer block that ViT, DINOv2 and both of SigLIP's towers share, named as in timm.

With `dtype=bfloat16` the matrix products take that precision, as `ops.precision` says. Norms, the
softmax and the residual sums stay in float32, as under PyTorch's autocast.
"""

from __future__ import annotations

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from cbm_jax.encoders.layers import CONV_OUTPUT
from cbm_jax.ops.precision import dense_options

SMALL_NORMAL = nn.initializers.truncated_normal(0.02)


def linear(features: int, *, dtype: DTypeLike | None = None, name: str) -> nn.Dense:
    return nn.Dense(features, kernel_init=SMALL_NORMAL, name=name, **dense_options(dtype))


def widened(x: jax.Array) -> jax.Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def layer_norm(x: jax.Array, name: str, epsilon: float = 1e-6) -> jax.Array:
    # The one-pass variance loses digits on the very large activations of a trained ViT.
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(x)


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, heads: int, seen: jax.Array | None = None
) -> jax.Array:
    """Softmax attention between arrays of `(batch, tokens, width)`, to the keys that are `seen`."""
    q, k, v = (a.reshape(*a.shape[:2], heads, -1) for a in (query, key, value))
    bias = None if seen is None else jnp.where(seen, 0, -1e9)[:, None, None]
    if jax.default_backend() != "cpu":
        return jax.nn.dot_product_attention(q, k, v, bias).reshape(query.shape)
    q, k, v = (a.swapaxes(1, 2) for a in (q, k, v))  # A CPU is faster with the heads first.
    scores = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k)
    weights = jax.nn.softmax(scores if bias is None else scores + bias)
    return jnp.einsum("bhqk,bhkd->bhqd", weights, v).swapaxes(1, 2).reshape(query.shape)


class Mlp(nn.Module):
    """With no `hidden` width, it is four times the input's. A `gated` one is SwiGLU."""

    dtype: DTypeLike | None = None
    tanh_gelu: bool = False
    hidden: int = 0
    gated: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = (self.hidden or 4 * x.shape[-1]) * (1 + self.gated)
        y = linear(width, dtype=self.dtype, name="fc1")(x)
        if self.gated:
            y = nn.silu(y[..., : width // 2]) * y[..., width // 2 :]
        else:  # jax.nn.gelu's exact form calls erfc, which is several times slower on a CPU.
            y = nn.gelu(y) if self.tanh_gelu else 0.5 * y * (1 + lax.erf(y * math.sqrt(0.5)))
        return linear(x.shape[-1], dtype=self.dtype, name="fc2")(y)


class Block(nn.Module):
    heads: int
    dtype: DTypeLike | None = None
    epsilon: float = 1e-6
    tanh_gelu: bool = False
    layer_scale: bool = False
    hidden: int = 0
    gated: bool = False

    @nn.compact
    def __call__(
        self, x: jax.Array, only: slice = slice(None), seen: jax.Array | None = None
    ) -> jax.Array:
        """Computes `only` these tokens, which still attend to all that are `seen`."""
        width = x.shape[-1]
        y = layer_norm(x, "norm1", self.epsilon)
        q, k, v = jnp.split(linear(3 * width, dtype=self.dtype, name="attn.qkv")(y), 3, -1)
        y = attend(q[:, only], k, v, self.heads, seen)
        y = linear(width, dtype=self.dtype, name="attn.proj")(y)
        x = x[:, only] + self._scaled(y, "ls1.gamma")
        mlp = Mlp(self.dtype, self.tanh_gelu, self.hidden, self.gated, name="mlp")
        y = mlp(layer_norm(x, "norm2", self.epsilon))
        return checkpoint_name(x + self._scaled(y, "ls2.gamma"), CONV_OUTPUT)

    @nn.nowrap
    def _scaled(self, y: jax.Array, name: str) -> jax.Array:
        if not self.layer_scale:
            return y
        return y * self.param(name, nn.initializers.ones, y.shape[-1:])[None, None]
