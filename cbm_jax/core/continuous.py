"""A concept that is a number, as in the knee X-rays of Koh et al. (2020)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from cbm_jax.core.concept_type import ConceptType


@dataclasses.dataclass(frozen=True)
class Continuous(ConceptType):
    """Its truth, predictions and corrections are in the user's own units.

    Its logit is the number less `mean`, over `std`. That is what the predictor receives, and the
    loss is its squared error.
    """

    mean: float = 0.0
    std: float = 1.0

    def link(self, logits: jax.Array) -> jax.Array:
        return self.mean + self.std * logits

    def inverse(self, probabilities: jax.Array) -> jax.Array:
        return (probabilities - self.mean) / self.std

    def loss(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        return (logits - self.inverse(truth)) ** 2

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        return self.mean + self.std * logits.astype(np.float64)

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        return f"{names[0]} = {probabilities[0]:.4g}"


CONTINUOUS = Continuous()
