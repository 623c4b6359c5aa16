"""Loss terms. Each is a function `(outputs, batch) -> scalar`, and so is any sum of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from cbm_jax.core.model import Outputs
from cbm_jax.ops.types import PyTree, Scalar
from data_pipelines.errors import InputError


class Batch(NamedTuple):
    """A step's samples. A loss that does not read the concepts or the labels needs none.

    Attributes:
      inputs: Whatever the encoder takes, with the samples on the first axis.
      concepts: `(batch, concepts)`: 1, 0, a continuous concept's number, or NaN where unknown.
      labels: `(batch,)` class indices, or -1 where unknown. The other tasks take floats, with NaN.
    """

    inputs: PyTree
    concepts: Any = None
    labels: Any = None


Loss = Callable[[Outputs, Batch], jax.Array]


def unlabelled(labels: jax.Array, rows: slice) -> jax.Array:
    return labels.at[rows].set(jnp.nan if jnp.issubdtype(labels.dtype, jnp.floating) else -1)


def task_loss(class_weights: ArrayLike | None = None) -> Loss:
    """The mean loss of the label, by the model's task type, over the samples where it is known.

    Args:
      class_weights: One for each class, which multiplies the loss of its samples. With several
        labels, it is a pair for each: the weights of no and of yes.
    """

    def loss(outputs: Outputs, batch: Batch) -> jax.Array:
        if outputs.task is None:
            raise InputError("The task loss needs a model with a predictor.")
        known = outputs.task_type.known(jnp.asarray(batch.labels))
        labels = jnp.where(known, batch.labels, 0)
        losses = outputs.task_type.loss(outputs.task, labels)
        if class_weights is not None:
            losses *= outputs.task_type.weighed(jnp.asarray(class_weights), labels)
        return jnp.where(known, losses, 0).mean() * (known.size / jnp.maximum(known.sum(), 1))

    return loss


def concept_loss(
    weight: Scalar = 1.0,
    *,
    term_weights: ArrayLike | None = None,
    pos_weights: ArrayLike | None = None,
) -> Loss:
    """Each attribute's cross entropy over the samples where it is known; then the mean of those.

    An attribute is a lone concept, or an exclusive group with its one softmax.

    Args:
      weight: Multiplies the whole. Like the others, it may be a traced value.
      term_weights: One for each concept, which multiplies all of its loss, as in Furby's thesis.
      pos_weights: One for each concept, which multiplies its loss where it is present, as PyTorch's
        `pos_weight` does. In an exclusive group both weigh a sample by its true value.
    """

    def loss(outputs: Outputs, batch: Batch) -> jax.Array:
        logits, schema = outputs.concepts, outputs.schema
        if jnp.shape(batch.concepts) != logits.shape:
            raise InputError(
                f"The model gives concepts of shape {logits.shape}, and the batch has "
                f"{jnp.shape(batch.concepts)}."
            )
        known = ~jnp.isnan(batch.concepts)
        truth = jnp.where(known, batch.concepts, 0)
        losses = schema.cross_entropies(logits, truth)
        if term_weights is not None:
            losses *= jnp.asarray(term_weights)[None]
        if pos_weights is not None:
            losses *= jnp.where(truth == 1, jnp.asarray(pos_weights)[None], 1)
        means = jnp.where(known, losses, 0).sum(0) / jnp.maximum(known.sum(0), 1)
        return weight * means.sum() / len(schema.attributes(logits.shape[-1]))

    return loss


def joint_loss(
    concept_weight: Scalar = 1.0,
    *,
    term_weights: ArrayLike | None = None,
    pos_weights: ArrayLike | None = None,
    class_weights: ArrayLike | None = None,
) -> Loss:
    """`task_loss` plus `concept_weight` times `concept_loss`."""
    task = task_loss(class_weights)
    concepts = concept_loss(concept_weight, term_weights=term_weights, pos_weights=pos_weights)
    return lambda outputs, batch: task(outputs, batch) + concepts(outputs, batch)
