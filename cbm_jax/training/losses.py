"""The loss of every mode: a task term, a concept term, or both."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cbm_jax.models.network import Logits
from cbm_jax.settings.plan import Stage
from data_pipelines.errors import listing
from data_pipelines.progress import log


def balance_ratios(concepts: np.ndarray) -> np.ndarray:
    """Each concept's negatives over its positives; 1 where it lacks either."""
    positives, negatives = (concepts == 1).sum(0), (concepts == 0).sum(0)
    both = (positives > 0) & (negatives > 0)
    return np.where(both, negatives / np.maximum(positives, 1), 1).astype(np.float32)


def warn_of_constant_concepts(concepts: np.ndarray, names: Sequence[str], dataset: str) -> None:
    for value, word in ((1, "never"), (0, "always")):
        if constant := np.array(names)[~(concepts == value).any(0)].tolist():
            log.warning(
                "In the train split of %s, these concepts are %s present, so nothing can be "
                "learned of them: %s.",
                *(dataset, word, listing(constant)),
            )


def concept_losses(
    logits: jax.Array, concepts: jax.Array, ratios: jax.Array, balance: str
) -> jax.Array:
    """Each concept's weighted cross entropy, averaged over the rows where it is known."""
    known = ~jnp.isnan(concepts)
    truth = jnp.where(known, concepts, 0)
    losses = optax.sigmoid_binary_cross_entropy(logits, truth)
    if balance == "term":
        losses *= ratios[None]
    elif balance == "positive":
        losses *= jnp.where(truth == 1, ratios[None], 1)
    return jnp.where(known, losses, 0).sum(0) / jnp.maximum(known.sum(0), 1)


def stage_loss(
    stage: Stage,
    logits: Logits,
    concepts: jax.Array,
    labels: jax.Array,
    ratios: jax.Array,
    concept_weight: jax.Array,
) -> jax.Array:
    """See `Recipe` for the scale of the concept term."""
    recipe, loss = stage.recipe, jnp.zeros(())
    if stage.task_loss:
        loss += optax.softmax_cross_entropy_with_integer_labels(logits.task, labels).mean()
    if stage.concept_loss:
        total = concept_losses(logits.concepts, concepts, ratios, recipe.concept_balance).sum()
        count = concepts.shape[-1]
        if recipe.concept_scale == "koh":
            return (loss + concept_weight * total) / (1 + concept_weight * count)
        divisor = recipe.batch_size if recipe.concept_scale == "batch" else count
        loss += concept_weight * total / divisor
    return loss
