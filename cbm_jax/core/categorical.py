"""An attribute that has exactly one of several values."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.concept_type import ConceptType
from cbm_jax.ops.types import Array, ArrayT
from data_pipelines.schema import ConceptSchema


@dataclasses.dataclass(frozen=True)
class Categorical(ConceptType):
    """A softmax, with its cross entropy. Values that are not corrected share what is left of 1."""

    def link(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits)

    def inverse(self, probabilities: jax.Array) -> jax.Array:
        return self.centred(jnp.log(probabilities))

    def loss(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        return -truth * jax.nn.log_softmax(logits)

    def centred(self, logits: jax.Array) -> jax.Array:
        return logits - logits.mean(-1, keepdims=True)

    def corrected(self, probabilities: ArrayT, corrections: ArrayT) -> ArrayT:
        return _one_group(probabilities).corrected(probabilities, corrections)

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        if type(self).link is not Categorical.link:
            return super().on_host(logits)
        return _one_group(logits).probabilities(logits)


def _one_group(array: Array) -> ConceptSchema:
    return ConceptSchema([range(array.shape[-1])])


CATEGORICAL = Categorical()
