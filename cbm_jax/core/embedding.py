"""The bottleneck of a concept embedding model (Espinosa Zarlenga et al., 2022)."""

from __future__ import annotations

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.bottlenecks import Bottleneck, Concepts
from cbm_jax.encoders.layers import dense
from data_pipelines.errors import InputError


class Embedding(Bottleneck):
    """Gives each concept two vectors of `size` numbers, one for present and one for absent.

    One linear scorer, which all concepts share, reads both and gives the logit. The predictor
    receives their mean, weighted by the probability. For a categorical attribute it receives one
    vector: the mean of its values' first vectors, weighted by their softmax.
    """

    size: int = 16
    train_interventions: ClassVar[float] = 0.25
    most_predictor_rate: ClassVar[float] = 4e-4
    least_epochs: ClassVar[int] = 16

    def __post_init__(self) -> None:
        if self.size < 1:
            raise InputError(f"Embedding needs a size of at least 1, got {self.size}.")
        super().__post_init__()

    @nn.nowrap
    def input_size(self, num_concepts: int) -> int:
        return 2 * self.size * num_concepts

    @nn.compact
    def concept_logits(self, x: jax.Array) -> jax.Array:
        return dense(1, "scorer")(self._vectors(x))[..., 0]

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        present, absent = jnp.split(self._vectors(x), 2, axis=-1)
        p, schema = concepts.probabilities[..., None], concepts.schema
        if not schema.groups:
            return (p * present + (1 - p) * absent).reshape(len(x), -1)
        places = schema.attribute_of(p.shape[1])
        alone = (np.bincount(places)[places] == 1)[None, :, None]
        mixed = p * present + (1 - p) * alone * absent
        membership = np.eye(places.max() + 1, dtype=np.float32)[places]
        return jnp.einsum("ncs,ca->nas", mixed, membership, precision="highest").reshape(len(x), -1)

    @nn.nowrap
    def _vectors(self, x: jax.Array) -> jax.Array:
        return nn.leaky_relu(x).reshape(len(x), -1, 2 * self.size)


EMBEDDING = Embedding()
