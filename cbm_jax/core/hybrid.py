"""The hybrid bottleneck of Mahinpei et al. (2021): the concepts, and units that nobody named."""

from __future__ import annotations

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from cbm_jax.core.bottlenecks import Bottleneck, Concepts
from data_pipelines.errors import InputError


class Hybrid(Bottleneck):
    """Passes on each concept's probability, and then `extra` unsupervised units.

    Whatever those units carry goes round the concepts, and no correction reaches it.
    """

    extra: int = 32
    least_epochs: ClassVar[int] = 16

    def __post_init__(self) -> None:
        if self.extra < 1:
            raise InputError(f"Hybrid needs at least one extra unit, got {self.extra}.")
        super().__post_init__()

    @nn.nowrap
    def input_size(self, num_concepts: int) -> int:
        return num_concepts + self.extra

    def concept_logits(self, x: jax.Array) -> jax.Array:
        return x[..., : -self.extra]

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        return jnp.concatenate([concepts.probabilities, nn.leaky_relu(x[..., -self.extra :])], -1)


HYBRID = Hybrid()
