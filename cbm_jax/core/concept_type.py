"""What a kind of concept is: its link, its loss, its correction, its metrics and its display."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from cbm_jax.ops.types import ArrayT

LEAST_PROBABILITY = 1e-6


@dataclasses.dataclass(frozen=True)
class ConceptType:
    """Subclass this, `YesNo` or `Categorical`. An array's last axis is one attribute's values.

    The arrays are JAX's, but for those of `on_host`, `metrics` and `display`.
    """

    def link(self, logits: jax.Array) -> jax.Array:
        """The probabilities."""
        raise NotImplementedError

    def inverse(self, probabilities: jax.Array) -> jax.Array:
        """Logits that give these probabilities, none of which is exactly 0 or 1."""
        raise NotImplementedError

    def loss(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        """One term for each value. They add up to the attribute's loss."""
        raise NotImplementedError

    def centred(self, logits: jax.Array) -> jax.Array:
        """The logits without what `link` ignores, which nothing has trained. It must be linear."""
        return logits

    def corrected(self, probabilities: ArrayT, corrections: ArrayT) -> ArrayT:
        """With a person's corrections, of which NaN is none. The arrays are NumPy's or JAX's."""
        xp = probabilities.__array_namespace__()
        return xp.where(xp.isnan(corrections), probabilities, corrections)

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        """As `link`, in float64, so that sure answers do not tie."""
        return np.asarray(self.link(jax.numpy.asarray(logits, np.float32)), np.float64)

    def metrics(self, probabilities: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        """Any measures besides the usual ones, from `(samples, values)` whose truth is known."""
        return {}

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        """What `predict` says of one image. It may be nothing."""
        return f"{names[int(probabilities.argmax())]} {probabilities.max():.2f}"
