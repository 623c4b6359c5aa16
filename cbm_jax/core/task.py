"""What a kind of label is: its link, its loss, its metrics and its display."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, TypeVar

import jax
import numpy as np
import optax
from scipy import special

from cbm_jax.metrics.accuracy import task_statistics
from cbm_jax.metrics.task import diagnostic_statistics
from cbm_jax.ops.types import ArrayT

Weights = tuple["float | Weights", ...]  # One for each class, or a pair for each label.
Mean = TypeVar("Mean", float, np.ndarray)


def even_weights(labels: np.ndarray, size: int) -> tuple[float, ...]:
    counts = np.bincount(labels, minlength=size)
    even = len(labels) / np.count_nonzero(counts)
    return tuple(np.where(counts > 0, even / counts.clip(min=1), 1).tolist())


@dataclasses.dataclass(frozen=True)
class TaskType:
    """One class of several, by a softmax. Subclass it for another kind, such as ordered grades.

    Attributes:
      kind: How a dataset holds its labels: as for `--task=class`, `regression` or `multilabel`.
      headline: The metric that `scored` and `summed` give, which interventions are judged by.
    """

    kind: ClassVar[str] = "class"
    headline: ClassVar[str] = "task_accuracy"

    def scaled(self, mean: float, std: float) -> TaskType:
        """The same for labels of this scale, if they have one."""
        return self

    def link(self, logits: jax.Array) -> jax.Array:
        """From the predictor's `(batch, classes)` outputs to each class's probability."""
        return jax.nn.softmax(logits)

    def loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        """One term for each sample."""
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    def known(self, labels: jax.Array) -> jax.Array:
        return labels >= 0

    def balance(self, labels: np.ndarray, size: int) -> Weights | None:
        """Weights under which each class that occurs counts alike, and whose mean is 1."""
        return even_weights(labels, size)

    def weighed(self, weights: jax.Array, labels: jax.Array) -> jax.Array:
        """The weight of each term of `loss`."""
        return weights[labels]

    def scored(self, said: ArrayT, labels: ArrayT) -> ArrayT:
        """Each sample's part in the `headline`, from `link`'s output, in NumPy or in JAX."""
        return (said.argmax(1) == labels).astype(np.float32)

    def summed(self, mean: Mean) -> Mean:
        """The `headline`, from the mean of `scored`."""
        return mean

    def merit(self, mean: Mean) -> Mean:
        """The same on a scale where 1 is perfect."""
        return mean

    def guess(self, labels: np.ndarray, size: int) -> np.ndarray:
        """What a model that sees nothing should say."""
        return np.bincount(labels, minlength=size) / len(labels)

    def explained(self, said: np.ndarray) -> np.ndarray:
        """For each sample, the output whose relevance stands for its label's."""
        return said.argmax(1)

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        """As `link`, in float64."""
        if type(self).link is not TaskType.link:
            return np.asarray(self.link(jax.numpy.asarray(logits)), np.float64)
        by_class = logits.T.astype(np.float64, order="C")  # NumPy is slow on short rows.
        return special.softmax(by_class, axis=0).T

    def metrics(
        self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, positive: int
    ) -> dict[str, np.ndarray]:
        """Each is `(draws,)`, under `(draws, samples)` weights. `positive` is a class, or -1.

        A name such as `task_f1.2` is that metric of the third label alone.
        """
        found = task_statistics(probabilities, labels, weights)
        return found | diagnostic_statistics(probabilities, labels, positive, weights)

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        """What `predict` and `explain` say of one image."""
        return f"{names[int(probabilities.argmax())]} {probabilities.max():.2f}"


CLASS = TaskType()
