"""A label that is a number."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.task import Mean, TaskType
from cbm_jax.metrics.numbers import number_statistics
from cbm_jax.ops.types import ArrayT


@dataclasses.dataclass(frozen=True)
class Regression(TaskType):
    """The predictor gives the label less `mean`, over `std`. The loss is its squared error."""

    mean: float = 0.0
    std: float = 1.0
    kind: ClassVar[str] = "regression"
    headline: ClassVar[str] = "task_rmse"

    def scaled(self, mean: float, std: float) -> Regression:
        return dataclasses.replace(self, mean=mean, std=std)

    def link(self, logits: jax.Array) -> jax.Array:
        return self.mean + self.std * logits

    def loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        return (logits[:, 0] - (labels - self.mean) / self.std) ** 2

    def known(self, labels: jax.Array) -> jax.Array:
        return ~jnp.isnan(labels)

    def balance(self, labels: np.ndarray, size: int) -> None:
        return None

    def scored(self, said: ArrayT, labels: ArrayT) -> ArrayT:
        return ((said[:, 0] - labels) / self.std) ** 2

    def summed(self, mean: Mean) -> Mean:
        return self.std * mean**0.5

    def merit(self, mean: Mean) -> Mean:
        return 1 - mean

    def guess(self, labels: np.ndarray, size: int) -> np.ndarray:
        return labels.mean(dtype=np.float64, keepdims=True)

    def metrics(
        self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, positive: int
    ) -> dict[str, np.ndarray]:
        found = number_statistics(probabilities, labels[:, None], weights)
        return {f"task_{name}": values[:, 0] for name, values in found.items()}

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        return f"{names[0]} = {probabilities[0]:.4g}"


REGRESSION = Regression()
