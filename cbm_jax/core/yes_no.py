"""A concept that is present or absent by itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.concept_type import ConceptType
from data_pipelines.schema import PRESENT, ConceptSchema


@dataclasses.dataclass(frozen=True)
class YesNo(ConceptType):
    """A sigmoid, with binary cross entropy."""

    def link(self, logits: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(logits)

    def inverse(self, probabilities: jax.Array) -> jax.Array:
        return jax.scipy.special.logit(probabilities)

    def loss(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        nearest = jnp.round(truth)  # This form takes one logarithm, where Optax's takes two.
        return jax.nn.softplus((1 - 2 * nearest) * logits) + (nearest - truth) * logits

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        if type(self).link is not YesNo.link:
            return super().on_host(logits)
        return ConceptSchema().probabilities(logits)

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        return super().display(names, probabilities) * bool(probabilities[0] >= PRESENT)


YES_NO = YesNo()
