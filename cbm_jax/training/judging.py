"""How each member does on the validation split, when an epoch ends."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.config.plan import Hyperparameters
from cbm_jax.core import Batch, Outputs
from cbm_jax.metrics.accuracy import concept_auc
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.statistics import ratio
from cbm_jax.training.setup import Setup

_Counts = tuple[jax.Array, jax.Array, jax.Array | None]


def judged(
    setup: Setup, logits: Outputs, truth: Batch, numbers: Hyperparameters, ratios: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The points of the members' curves, and their scores. The lowest score is the best epoch."""
    loss, wrong, right = jax.device_get(_counts(setup, logits, truth, numbers, ratios))
    stage, figures, score = setup.stage, {"val_loss": loss}, loss
    if stage.concept_loss:
        yes_no = np.where(
            setup.network.schema.numbers(truth.concepts.shape[1]), np.nan, truth.concepts
        )
        scored = (~np.isnan(yes_no)).any(1).sum()
        figures["val_concept_exact_match"] = ratio(scored - wrong, scored)
    if stage.task_loss:
        figures["val_task_accuracy"] = setup.network.task_type.merit(right / len(truth.labels))
    if stage.concept_loss and stage.recipe.keep_best == "concept_auc":
        predicted = setup.network.schema.on_host(np.nan_to_num(logits.concepts, nan=-np.inf))
        auc = np.array([concept_auc(p, yes_no).value for p in predicted])
        score = np.where(np.isnan(auc), loss, -auc)
    return figures, score


@functools.partial(jax.jit, static_argnums=0)
@usual_precision()
def _counts(
    setup: Setup, logits: Outputs, truth: Batch, numbers: Hyperparameters, ratios: jax.Array
) -> _Counts:
    """Each member's loss, its samples with a wrong concept, and those with the right label."""

    def one(own: Outputs, member: Hyperparameters) -> _Counts:
        present = own.schema.present(own.schema.probabilities(own.concepts))
        wrong = (present != (truth.concepts == 1)) & ~jnp.isnan(truth.concepts)
        wrong = own.schema.choose(jnp.zeros_like(wrong), wrong).any(1)
        right = (
            None
            if own.task is None
            else own.task_type.scored(own.task_type.link(own.task), truth.labels).sum()
        )
        return setup.loss(member, ratios)(own, truth), wrong.sum(), right

    return jax.vmap(one)(logits, numbers)
