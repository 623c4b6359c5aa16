"""Whether a concept is guessed from the class or from another concept. These need only labels."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cbm_jax.metrics.auc import weighted_wins
from cbm_jax.metrics.bootstrap import Estimate, as_weights, difference, estimate, mean_over_samples
from cbm_jax.metrics.checks import Exclusive, as_schema, class_labels, concept_pair
from cbm_jax.metrics.matrices import pearson
from cbm_jax.statistics import defined_means, ratio
from data_pipelines.arrays import as_concepts
from data_pipelines.errors import InputError

_LEAST_CORRELATION, _LEAST_TOGETHER = 0.1, 5


def concept_auc_within_class(
    predicted: ArrayLike, true: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
) -> Estimate:
    """Each concept's AUC among samples of the same class. Near 0.5, the model knows only the class.

    It is the share of pairs, one sample with the concept and one without, both of one class, that
    the model puts in the right order. It is NaN for a concept that varies within no class. The
    `count` adds up, over the classes, the samples that have the concept's rarer value.

    Args:
      predicted: `(samples, concepts)` probabilities or logits.
      true: The same shape: 1, 0, or NaN where unknown.
      labels: `(samples,)` true class indices.
      weights: From `resample_weights`. By default the samples are resampled one by one.

    >>> predicted, true = [[0.2], [0.1], [0.9], [0.8]], [[0], [1], [1], [1]]
    >>> concept_auc_within_class(predicted, true, [0, 0, 1, 1]).value
    array([0.])
    """
    scores, truth = concept_pair(predicted, true, logits_allowed=True)
    classes = np.unique(class_labels(labels, len(truth)), return_inverse=True)[1]
    draws = as_weights(weights, len(truth))
    rarer = np.minimum(_class_sums(truth == 1, classes), _class_sums(truth == 0, classes))
    truth = np.where(rarer[classes] > 0, truth, np.nan)

    # Ranked by class first, a positive also beats every negative of an earlier class.
    ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in scores.T], 1)
    wins = weighted_wins(classes[:, None] * len(truth) + ranks, truth, draws)
    pairs, earlier = np.zeros((2, *wins.shape))
    for label in np.flatnonzero(rarer.any(1)):
        rows = classes == label
        positives, negatives = (draws[:, rows] @ (truth[rows] == value) for value in (1, 0))
        wins -= positives * earlier
        pairs += positives * negatives
        earlier += negatives
    return estimate(ratio(wins, pairs), rarer.sum(0).astype(int))


def class_lookup(
    train_concepts: ArrayLike,
    train_labels: ArrayLike,
    labels: ArrayLike,
    *,
    exclusive: Exclusive = (),
) -> np.ndarray:
    """The baseline that sees no image, and guesses each concept from the true class.

    Returns `(len(labels), concepts)` probabilities, to be scored like a model's: how common each
    concept is in that class's training samples. Where a class has no known value, it is how common
    the concept is overall; and where no class has one, every value is equally likely.

    >>> class_lookup([[1], [0], [0]], [0, 0, 1], [1, 0])
    array([[0. ],
           [0.5]])
    """
    truth = as_concepts(train_concepts, "train_concepts")
    schema, seen = as_schema(exclusive, truth), class_labels(train_labels, len(truth))
    asked = class_labels(labels, np.size(labels))
    names, classes = np.unique(np.concatenate([seen, asked]), return_inverse=True)
    seen, asked = np.split(classes, [len(truth)])
    table = ratio(*(_class_sums(x, seen, len(names)) for x in (truth == 1, ~np.isnan(truth))))
    for fallback in (defined_means(truth, 0), schema.probabilities(np.zeros(truth.shape[1]))):
        table = np.where(np.isnan(table), fallback, table)
    return table[asked]


def _class_sums(values: np.ndarray, classes: np.ndarray, count: int | None = None) -> np.ndarray:
    places = classes, np.arange(len(classes))
    shape = count or classes.max() + 1, len(classes)
    return sparse.csr_array((np.ones(len(classes)), places), shape) @ values


@dataclasses.dataclass(frozen=True, eq=False)
class PartnerRecall:
    """Attributes:

    partner: `(concepts,)`: the column of each concept's usual partner, or -1 if it has none.
    together: The concept's recall on samples that also have its partner.
    alone: Its recall on samples that lack the partner. NaN if the two are never apart.
    gap: `together` minus `alone`. Above zero, the model leans on the partner.
    """

    partner: np.ndarray
    together: Estimate
    alone: Estimate
    gap: Estimate


def usual_partners(train_concepts: ArrayLike, *, exclusive: Exclusive = ()) -> np.ndarray:
    """For each concept, the one of another attribute that correlates with it most, or -1.

    A partner needs a correlation of 0.1, and five samples that have both.
    """
    truth = as_concepts(train_concepts, "train_concepts")
    attribute = as_schema(exclusive, truth).attribute_of(truth.shape[1])
    present, correlation = (truth == 1).astype(np.float32), pearson(truth)
    eligible = (correlation >= _LEAST_CORRELATION) & (present.T @ present >= _LEAST_TOGETHER)
    eligible &= attribute[:, None] != attribute
    return np.where(eligible.any(1), np.where(eligible, correlation, 0).argmax(1), -1)


def partner_recall(
    predicted: ArrayLike,
    true: ArrayLike,
    train_concepts: ArrayLike,
    *,
    exclusive: Exclusive = (),
    weights: ArrayLike | None = None,
) -> PartnerRecall:
    """How often each concept is found with, and without, the concept that it usually comes with.

    Args:
      predicted: `(samples, concepts)` probabilities.
      true: The same shape: 1, 0, or NaN where unknown.
      train_concepts: The true concepts of the training split, which decide the partners.
      exclusive: The columns of each categorical attribute. Its prediction is the largest of them.
      weights: From `resample_weights`. By default the samples are resampled one by one.
    """
    partner = usual_partners(train_concepts, exclusive=exclusive)
    return recall_beside(predicted, true, partner, exclusive, weights)


def recall_beside(
    predicted: ArrayLike,
    true: ArrayLike,
    partner: np.ndarray,
    exclusive: Exclusive,
    weights: ArrayLike | None,
) -> PartnerRecall:
    """`partner_recall`, for partners that are known already."""
    scores, truth = concept_pair(predicted, true)
    if len(partner) != truth.shape[1]:
        raise InputError(f"train_concepts has {len(partner)} concepts, and true {truth.shape[1]}.")
    found, draws = as_schema(exclusive, truth).present(scores), as_weights(weights, len(truth))
    beside = np.where((truth == 1) & (partner >= 0), truth[:, partner], np.nan)
    together, alone = (
        mean_over_samples(np.where(beside == value, found, np.nan), draws) for value in (1, 0)
    )
    return PartnerRecall(partner, together, alone, difference(together, alone))
