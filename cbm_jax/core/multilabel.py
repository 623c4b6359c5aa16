"""Several labels, each of which is yes or no."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.task import TaskType, Weights, even_weights
from cbm_jax.core.yes_no import YES_NO
from cbm_jax.metrics.task import multilabel_statistics
from cbm_jax.ops.types import ArrayT
from cbm_jax.statistics import defined_means
from data_pipelines.schema import PRESENT


@dataclasses.dataclass(frozen=True)
class Multilabel(TaskType):
    """A sigmoid for each, with binary cross entropy. Labels are `(batch, labels)`: 1, 0 or NaN."""

    kind: ClassVar[str] = "multilabel"

    def link(self, logits: jax.Array) -> jax.Array:
        return YES_NO.link(logits)

    def loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
        return YES_NO.loss(logits, labels)

    def known(self, labels: jax.Array) -> jax.Array:
        return ~jnp.isnan(labels)

    def balance(self, labels: np.ndarray, size: int) -> Weights:
        """For each label, the weights of no and of yes."""
        known = (own[~np.isnan(own)].astype(int) for own in labels.T)
        return tuple(even_weights(own, 2) if len(own) else (1.0, 1.0) for own in known)

    def weighed(self, weights: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.where(labels == 1, weights[None, :, 1], weights[None, :, 0])

    def scored(self, said: ArrayT, labels: ArrayT) -> ArrayT:
        """Its labels that are right, over the mean number that a sample has known."""
        right = ((said >= PRESENT) == labels).sum(1)
        return right * (len(labels) / ((labels == 0) | (labels == 1)).sum())

    def guess(self, labels: np.ndarray, size: int) -> np.ndarray:
        return np.nan_to_num(defined_means(labels, 0))

    def explained(self, said: np.ndarray) -> np.ndarray:
        """Any of the labels that it gives, at random; or the likeliest, if it gives none."""
        draws = np.random.default_rng(0).random(said.shape)
        return np.where(said >= PRESENT, 1 + draws, said).argmax(1)

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        return YES_NO.on_host(logits)

    def metrics(
        self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, positive: int
    ) -> dict[str, np.ndarray]:
        return multilabel_statistics(probabilities, labels, weights)

    def display(self, names: Sequence[str], probabilities: np.ndarray) -> str:
        given = (f"{n} {p:.2f}" for n, p in zip(names, probabilities, strict=True) if p >= PRESENT)
        return ", ".join(given) or "no label"


MULTILABEL = Multilabel()
