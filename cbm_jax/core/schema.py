"""The concept schema's arithmetic on logits, in JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines.schema import ConceptSchema

# With no levels on record, a concept that is corrected to 0 or 1 gets the logit of 0.05 or 0.95.
_DEFAULT_LEVEL = float(np.log(19))
_LEAST_PROBABILITY = 1e-6


class Schema(ConceptSchema):
    """Arrays are `(batch, concepts)`, and may have more axes in front."""

    def probabilities(self, logits: jax.Array) -> jax.Array:
        return self._by_attribute(logits, jax.nn.sigmoid, jax.nn.softmax)

    def cross_entropies(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        """One term for each column. Those of a group add up to its softmax cross entropy."""
        nearest = jnp.round(truth)  # This form takes one logarithm, where Optax's takes two.
        alone = jax.nn.softplus((1 - 2 * nearest) * logits) + (nearest - truth) * logits
        if not self.groups:
            return alone
        grouped = -truth * self._by_attribute(logits, jnp.zeros_like, jax.nn.log_softmax)
        return jnp.where(self._grouped(logits), grouped, alone)

    def centred(self, logits: jax.Array) -> jax.Array:
        """Takes from each group its mean, which a softmax ignores and so nothing has trained."""
        if not self.groups:
            return logits
        places = self.attribute_of(logits.shape[-1])
        sizes = np.bincount(places)[places]
        means = (places[:, None] == places[None]) * (sizes > 1) / sizes
        matrix = jnp.asarray(np.eye(len(places)) - means, logits.dtype)
        return jnp.matmul(logits, matrix, precision="highest")

    def touched(self, corrections: jax.Array) -> jax.Array:
        """The columns that `corrections` changes: those given, and the rest of their groups."""

        def throughout(given: jax.Array) -> jax.Array:
            return jnp.broadcast_to(given.any(-1, keepdims=True), given.shape)

        return self._by_attribute(~jnp.isnan(corrections), jnp.asarray, throughout)

    def logits(self, probabilities: jax.Array, levels: Any = None) -> jax.Array:
        """The inverse of `probabilities`. Exactly 0 and 1 get the two rows of `levels`."""
        absent, present = (-_DEFAULT_LEVEL, _DEFAULT_LEVEL) if levels is None else levels
        inside = probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        logits = self.centred(self._by_attribute(inside, jax.scipy.special.logit, jnp.log))
        absent, present = (jnp.broadcast_to(end, logits.shape) for end in (absent, present))
        return jnp.where(probabilities <= 0, absent, jnp.where(probabilities >= 1, present, logits))

    def _grouped(self, array: jax.Array) -> np.ndarray:
        columns = np.arange(array.shape[-1]).reshape(*[1] * (array.ndim - 1), -1)
        return np.isin(columns, np.concatenate(self.groups))

    def _by_attribute(
        self, x: jax.Array, alone: Callable[..., jax.Array], group: Callable[..., jax.Array]
    ) -> jax.Array:
        """Applies one function to the lone columns, and another to each group."""
        if not self.groups:
            return alone(x)
        x = jnp.asarray(x)
        lone = [columns[0] for columns in self.attributes(x.shape[-1]) if len(columns) == 1]
        pieces = [(alone, lone)] * bool(lone) + [(group, list(g)) for g in self.groups]
        joined = jnp.concatenate([fn(x[..., np.array(columns)]) for fn, columns in pieces], -1)
        return joined[..., np.argsort(np.concatenate([columns for _, columns in pieces]))]
