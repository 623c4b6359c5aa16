"""How often concepts and labels are right. An unknown true concept (NaN) counts nowhere.

An *attribute* is a yes/no concept, or the columns of a categorical one, which `exclusive` lists.
Attributes are in the order of their first columns.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.auc import roc_auc, weighted_auc, weighted_precision
from cbm_jax.metrics.checks import Exclusive, as_schema, class_labels, concept_pair, finite
from cbm_jax.statistics import Mean, defined_mean, ratio
from data_pipelines.schema import ConceptSchema


def concept_hits(predicted: ArrayLike, true: ArrayLike, *, exclusive: Exclusive = ()) -> np.ndarray:
    """`(samples, attributes)`: 1 where the prediction is right, 0 where wrong, NaN if unknown."""
    guesses, answers, _ = _concept_values(predicted, true, exclusive)
    return _hits(guesses, answers)


def concept_accuracy(predicted: ArrayLike, true: ArrayLike, *, exclusive: Exclusive = ()) -> Mean:
    """The share of all attributes of all samples that are right.

    With sparse concepts, "absent" alone scores well.

    Args:
      predicted: `(samples, concepts)` probabilities.
      true: The same shape: 1, 0, or NaN where unknown.
      exclusive: The columns of each categorical attribute. Its prediction is the largest of them.
    """
    return defined_mean(concept_hits(predicted, true, exclusive=exclusive))


def concept_exact_match(
    predicted: ArrayLike, true: ArrayLike, *, exclusive: Exclusive = ()
) -> Mean:
    """The share of samples with every known attribute right. See `concept_accuracy`."""
    return defined_mean(np.fmin.reduce(concept_hits(predicted, true, exclusive=exclusive), axis=1))


def concept_f1(predicted: ArrayLike, true: ArrayLike, *, exclusive: Exclusive = ()) -> np.ndarray:
    """Each attribute's F1, averaged over its values. See `concept_accuracy` for the arguments.

    A yes/no concept has two values. As in scikit-learn's macro average, a value that is neither
    true nor predicted of any sample is left out.

    >>> concept_f1([[0.9], [0.2], [0.3], [0.1]], [[1], [1], [0], [0]]).round(3)
    array([0.733])
    """
    return _macro_averages(*_concept_values(predicted, true, exclusive))["f1"][0]


def concept_balanced_accuracy(
    predicted: ArrayLike, true: ArrayLike, *, exclusive: Exclusive = ()
) -> np.ndarray:
    """Each attribute's recall, averaged over the values that occur. See `concept_accuracy`."""
    return _macro_averages(*_concept_values(predicted, true, exclusive))["balanced_accuracy"][0]


def concept_auc(scores: ArrayLike, true: ArrayLike) -> Mean:
    return defined_mean(roc_auc(scores, true))


def task_accuracy(scores: ArrayLike, labels: ArrayLike) -> float:
    """Top-1 accuracy of `(samples, classes)` scores."""
    guesses, answers, _ = _task_values(scores, labels)
    return float(np.mean(guesses == answers))


def task_f1(scores: ArrayLike, labels: ArrayLike) -> float:
    """F1 of `(samples, classes)` scores, averaged over the classes that occur or are predicted."""
    return _macro_averages(*_task_values(scores, labels))["f1"].item()


def task_balanced_accuracy(scores: ArrayLike, labels: ArrayLike) -> float:
    """Recall of `(samples, classes)` scores, averaged over the classes that occur."""
    return _macro_averages(*_task_values(scores, labels))["balanced_accuracy"].item()


def task_statistics(
    scores: ArrayLike, labels: ArrayLike, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The task's measures, each `(draws,)`, under `(draws, samples)` weights."""
    found = _macro_averages(*_task_values(scores, labels), weights)
    return {f"task_{name}": values[:, 0] for name, values in found.items()}


def concept_statistics(
    predicted: ArrayLike, true: ArrayLike, schema: ConceptSchema, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The concepts' measures under `(draws, samples)` weights.

    Exact match is `(draws,)`, AUC is `(draws, concepts)`, and the rest are `(draws, attributes)`.
    """
    scores, truth = concept_pair(predicted, true)
    guesses, answers, sizes = _concept_values(scores, truth, schema.groups)
    weights = np.asarray(weights, np.float64)
    found, exact = _macro_averages(guesses, answers, sizes, weights), _hits(guesses, answers)
    exact = np.fmin.reduce(exact, axis=1)
    return {
        "concept_exact_match": ratio(weights @ (exact == 1), weights @ ~np.isnan(exact)),
        **{f"concept_{name}": values for name, values in found.items()},
        "concept_auc": weighted_auc(scores, truth, weights),
    }


def value_statistics(
    predicted: np.ndarray, truth: np.ndarray, schema: ConceptSchema, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """As `concept_statistics`, for those that each column has for itself: `(draws, concepts)`."""
    said, actual = schema.present(predicted) & ~np.isnan(truth), truth == 1
    weights = np.asarray(weights, np.float64)
    return {
        "concept_average_precision": weighted_precision(predicted, truth, weights),
        "value_f1": ratio(2 * (weights @ (said & actual)), weights @ said + weights @ actual),
    }


def _concept_values(
    predicted: ArrayLike, true: ArrayLike, exclusive: Exclusive
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Each attribute's predicted and true value, or -1 if unknown, and its number of values."""
    scores, truth = concept_pair(predicted, true)
    schema = as_schema(exclusive, truth)
    attributes = schema.attributes(truth.shape[1])
    firsts = [columns[0] for columns in attributes]

    def values(present: np.ndarray) -> np.ndarray:
        result = present[:, firsts].astype(np.int32)
        for place, columns in enumerate(attributes):
            if len(columns) > 1:
                result[:, place] = present[:, columns].argmax(1)
        return np.where(np.isnan(truth[:, firsts]), -1, result)

    sizes = [max(len(columns), 2) for columns in attributes]
    return values(schema.present(scores)), values(truth == 1), sizes


def _task_values(scores: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The task as one attribute."""
    scores = finite(scores, "task scores", "samples, classes")
    answers = class_labels(labels, *scores.shape)
    return scores.argmax(1)[:, None], answers[:, None], [scores.shape[1]]


def _hits(guesses: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return np.where(answers < 0, np.nan, guesses == answers)


def _macro_averages(
    guesses: np.ndarray,
    answers: np.ndarray,
    sizes: Sequence[int],
    weights: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Accuracy, F1 and balanced accuracy, each `(draws, attributes)`. No weights are one draw."""
    weights = np.ones((1, len(answers))) if weights is None else np.asarray(weights, np.float64)
    starts, attribute = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    value = np.arange(len(attribute)) - starts[attribute]
    said, actual = guesses[:, attribute] == value, answers[:, attribute] == value
    n_right, n_said, n_actual = (weights @ cells for cells in (said & actual, said, actual))

    def total(by_value: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_value, starts, axis=1, dtype=np.float64)

    def mean(by_value: np.ndarray) -> np.ndarray:
        return ratio(total(np.nan_to_num(by_value)), total(~np.isnan(by_value)))

    return {
        "accuracy": ratio(total(n_right), total(n_actual)),
        "f1": mean(ratio(2 * n_right, n_said + n_actual)),
        "balanced_accuracy": mean(ratio(n_right, n_actual)),
    }
