"""Concept-task and inter-concept leakage (Parisini et al., 2025), from mutual information."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive, as_schema, class_labels, representation_pair
from cbm_jax.metrics.impurity import LEAST_SAMPLES
from cbm_jax.metrics.mutual_information import entropy, mutual_information, shared_information
from cbm_jax.statistics import defined_mean, defined_means, ratio


@dataclasses.dataclass(frozen=True)
class Leakage:
    """Attributes:

    score: The mean over concepts; 0 is no leakage.
    by_concept: Each concept's excess over the true concept's information, clipped at 0.
    n_undefined: Concepts for which it is undefined, such as constant ones.
    """

    score: float
    by_concept: np.ndarray
    n_undefined: int


def concept_task_leakage(
    predicted: ArrayLike, true: ArrayLike, labels: ArrayLike, *, seed: int = 0
) -> Leakage:
    """How much more each predicted concept tells of the label than the true concept does.

    Args:
      predicted: `(samples, concepts)` probabilities; or `(samples, concepts, size)` vectors, as of
        a concept embedding model.
      true: The same shape: 1, 0, or NaN where unknown.
      labels: `(samples,)` class indices.
      seed: Seeds the tiny noise that breaks ties.
    """
    guessed, actual, known = _variables(predicted, true, seed)
    classes, excess = class_labels(labels, len(known)), []
    for guess, fact, rows in zip(guessed, actual, known.T, strict=True):
        y = classes[rows]
        gain = mutual_information(guess[rows], y) - mutual_information(fact[rows], y)
        excess.append(ratio(gain, entropy(y)))
    return _leakage(np.maximum(excess, 0))


def interconcept_leakage(
    predicted: ArrayLike, true: ArrayLike, *, seed: int = 0, exclusive: Exclusive = ()
) -> Leakage:
    """How much more the predicted concepts tell of each other than the true ones do.

    Each pair's information is divided by the geometric mean of its entropies. The arguments are
    those of `concept_task_leakage`, and `exclusive`: the columns of each categorical attribute.
    Pairs within one are left out.
    """
    guessed, actual, known = _variables(predicted, true, seed)
    siblings = as_schema(exclusive, np.asarray(true, float)).siblings(len(actual))
    excess = np.maximum(shared_information(guessed, known) - shared_information(actual, known), 0)
    return _leakage(defined_means(np.where(siblings, np.nan, excess), 1))


def _leakage(by_concept: np.ndarray) -> Leakage:
    score, n_undefined = defined_mean(by_concept)
    return Leakage(score, by_concept, n_undefined)


def _variables(
    predicted: ArrayLike, true: ArrayLike, seed: int
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Concepts as integers if they take at most two values, and otherwise as untied floats."""
    vectors, truth = representation_pair(predicted, true, LEAST_SAMPLES)
    rng, guessed = np.random.default_rng(seed), []
    for concept in range(truth.shape[1]):
        x = vectors[:, concept].astype(np.float64)
        differs = (x != x[x.sum(1).argmin()]).any(1)
        if (x[differs] == x[differs][:1]).all():
            guessed.append(differs.astype(int))
        else:  # One scale for the whole vector keeps its geometry.
            x = x / np.sqrt(x.var(0).mean()) + 1e-10 * rng.standard_normal(x.shape)
            guessed.append(x[:, 0] if x.shape[1] == 1 else x)
    return guessed, list((truth.T == 1).astype(int)), ~np.isnan(truth)
