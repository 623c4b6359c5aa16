"""Task accuracy as an expert corrects more and more of the concepts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cbm_jax.metrics.checks import class_labels, concept_pair, finite, probabilities
from data_pipelines.errors import InputError, suggestion

ORDERS = ("random", "uncertainty", "expected_change", "error")
Predictor = Callable[[np.ndarray], ArrayLike]


def logit_levels(train_logits: ArrayLike) -> np.ndarray:
    """`(2, concepts)`: the logits that stand for absent and present when an expert intervenes.

    They are the 5th and 95th percentiles over the *training* split, as in Koh et al. (2020).
    """
    return np.percentile(finite(train_logits, "train_logits", "samples, concepts"), (5, 95), axis=0)


def intervention_curve(
    predict: Predictor,
    predicted: ArrayLike,
    true: ArrayLike,
    labels: ArrayLike,
    *,
    order: str = "random",
    groups: Sequence[object] | None = None,
    error_rate: float = 0.0,
    levels: ArrayLike | None = None,
    trials: int = 5,
    seed: int = 0,
) -> np.ndarray:
    """Returns task accuracy with 0, 1, 2 ... all concepts or groups corrected.

    Args:
      predict: From a NumPy batch of concept values to class probabilities, in any framework.
      predicted: `(samples, concepts)` probabilities; or logits, if `levels` is given.
      true: The same shape: 1, 0, or NaN for a concept that the expert leaves alone.
      labels: `(samples,)` class indices.
      order: Each sample's concepts are corrected at `"random"`; by `"uncertainty"`; by the
        `"expected_change"` in the class probabilities; or by their `"error"`, which only an oracle
        knows. The last three follow Shin et al. (2023), and rank once, before any correction.
      groups: A group name for each concept. A group is corrected whole, and ranks by its sum.
      error_rate: How often the expert gives a concept the wrong value.
      levels: For a predictor that takes logits: `logit_levels` of the training split.
      trials: Draws to average, where the order or the expert is random.
      seed: Seeds those draws.
    """
    values, truth = concept_pair(predicted, true, logits_allowed=levels is not None)
    values, (samples, concepts) = values.astype(np.float32), truth.shape
    if order not in ORDERS:
        raise InputError(f"There is no order {order!r}. {suggestion(order, ORDERS)}")
    if not 0 <= error_rate <= 1 or trials < 1:
        raise InputError(f"Need error_rate from 0 to 1 and trials above 0: {error_rate}, {trials}.")
    if groups is not None and len(groups) != concepts:
        raise InputError(f"groups must name a group for {concepts} concepts, got {len(groups)}.")
    ends = np.tile([[0], [1]], concepts) if levels is None else np.asarray(levels)
    if ends.shape != (2, concepts):
        raise InputError(f"levels must have shape {(2, concepts)}, got {ends.shape}.")
    ends = ends.astype(np.float32)
    chance = values if levels is None else special.expit(values)
    group_of = np.unique(
        range(concepts) if groups is None else list(map(str, groups)), return_inverse=True
    )[1]
    membership = np.eye(group_of.max() + 1)[group_of]

    def classes(values: np.ndarray) -> np.ndarray:
        return finite(predict(values), "predict's output", "samples, classes")

    plain = classes(values)
    answers = class_labels(labels, samples, plain.shape[1])
    if order == "uncertainty":
        priority = special.entr(chance) + special.entr(1 - chance)
    elif order == "error":
        priority = np.nan_to_num(np.abs(chance - truth))
    elif order == "expected_change":
        priority = _expected_change(classes, values, chance, ends)

    rng, curves = np.random.default_rng(seed), []
    for _ in range(trials if order == "random" or error_rate else 1):
        keys = (
            rng.random((samples, membership.shape[1]))
            if order == "random"
            else priority @ membership
        )
        turn = np.argsort(np.argsort(-keys, axis=1, kind="stable"), axis=1)[:, group_of]
        said = (truth == 1) ^ (rng.random(truth.shape) < error_rate)
        corrected = np.where(np.isnan(truth), values, np.where(said, ends[1], ends[0]))
        outputs = (classes(np.where(turn < m, corrected, values)) for m in range(keys.shape[1] + 1))
        curves.append([np.mean(output.argmax(1) == answers) for output in outputs])
    return np.mean(curves, axis=0)


def _expected_change(
    classes: Callable[[np.ndarray], np.ndarray],
    values: np.ndarray,
    chance: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """The total variation that setting each concept would cause, weighted by the model's belief."""
    before, change = probabilities(classes(values), "predict's output"), np.zeros_like(values)
    for concept in range(values.shape[1]):
        for level, belief in zip(ends, (1 - chance, chance), strict=True):
            edited = values.copy()
            edited[:, concept] = level[concept]
            change[:, concept] += belief[:, concept] * np.abs(classes(edited) - before).sum(1) / 2
    return change
