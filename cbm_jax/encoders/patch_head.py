"""A head that scores each patch, and pools by log-mean-exp (Pinheiro and Collobert, 2015)."""

from __future__ import annotations

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from cbm_jax.encoders.backbone import Features, Head

CONSTANTS = "constants"  # The collection of what is set before training, and then left alone.
_SMALL = nn.initializers.normal(0.01)


class PatchHead(nn.Module):
    """One linear map from standardised features, at each patch.

    Attributes:
      gated: Whether it also has a linear map from the pooled vector. That is added to the outputs
        whose constant `reads_whole` is 1.
    """

    outputs: int
    gated: bool = False

    def __call__(self, features: Features) -> jax.Array:
        scores, whole = self._scores(features)
        seen = features.seen[..., None]
        fixed = lax.stop_gradient(jnp.where(seen, scores, -jnp.inf))
        pooled = jax.nn.logsumexp(fixed, (1, 2), keepdims=True)
        # The value and the gradient of log-mean-exp, as a weighted sum, which LRP has a rule for.
        weighted = (scores * jnp.exp(fixed - pooled)).sum((1, 2))
        offset = pooled[:, 0, 0] - jnp.log(seen.sum((1, 2))) - lax.stop_gradient(weighted)
        return weighted + offset + whole

    def patch_scores(self, features: Features) -> jax.Array:
        return self._scores(features)[0]

    @nn.compact
    def _scores(self, features: Features) -> tuple[jax.Array, jax.Array | float]:
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,))
        scores = self._linear(features.grid, "patch", bias)
        if not self.gated:
            return scores, 0.0
        gate = self.variable(CONSTANTS, "reads_whole", jnp.zeros, (self.outputs,)).value
        return scores, self._linear(features.pooled, "whole", jnp.zeros_like(bias)) * gate[None]

    @nn.nowrap
    def _linear(self, x: jax.Array, name: str, bias: jax.Array) -> jax.Array:
        width = x.shape[-1]
        mean = self.variable(CONSTANTS, f"{name}_mean", jnp.zeros, (width,)).value
        std = self.variable(CONSTANTS, f"{name}_std", jnp.ones, (width,)).value
        kernel = self.param(f"{name}_kernel", _SMALL, (width, self.outputs)) / std[:, None]
        return x @ kernel + jnp.expand_dims(bias - mean @ kernel, range(x.ndim - 1))


PATCHES = Head("patches", PatchHead, "The head scores each patch, and pools the scores.")
AUTO = Head("auto", functools.partial(PatchHead, gated=True), PATCHES.meaning)
