"""What a kind of label is: its link, its loss, its metrics and its display."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
import optax
from scipy import special

from cbm_jax.metrics.accuracy import task_statistics
from cbm_jax.metrics.task import diagnostic_statistics


@dataclasses.dataclass(frozen=True)
class TaskType:
    """One class of several, by a softmax. Subclass it for another kind, such as ordered grades."""

    def link(self, logits: jax.Array) -> jax.Array:
        """From the predictor's `(batch, classes)` outputs to each class's probability."""
        return jax.nn.softmax(logits)

    def loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        """One term for each sample."""
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        """As `link`, in float64."""
        if type(self).link is not TaskType.link:
            return np.asarray(self.link(jax.numpy.asarray(logits)), np.float64)
        by_class = logits.T.astype(np.float64, order="C")  # NumPy is slow on short rows.
        return special.softmax(by_class, axis=0).T

    def metrics(
        self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, positive: int
    ) -> dict[str, np.ndarray]:
        """Each is `(draws,)`, under `(draws, samples)` weights. `positive` is a class, or -1."""
        found = task_statistics(probabilities, labels, weights)
        return found | diagnostic_statistics(probabilities, labels, positive, weights)

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        """What `predict` and `explain` say of one image."""
        return f"{names[int(probabilities.argmax())]} {probabilities.max():.2f}"


CLASS = TaskType()
