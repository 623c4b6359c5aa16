"""How far a model's labels agree with the true ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbm_jax.autolabel.phrases import Phrases
from cbm_jax.metrics import roc_auc


class Agreement(NamedTuple):
    """Of one concept, or of one categorical attribute, on the images whose truth is known."""

    concept: str
    images: int
    accuracy: float
    macro_f1: float
    kappa: float
    auc: float


def agreements(
    phrases: Phrases,
    labels: np.ndarray,
    scores: np.ndarray,
    true_names: Sequence[str],
    truth: np.ndarray,
) -> list[Agreement]:
    """Concepts are matched by name. A true value that has no phrase can only be missed."""
    schema, found = phrases.schema, []
    column_of, unknown = dict(zip(true_names, truth.T, strict=True)), np.full(len(truth), np.nan)
    attributes = schema.attributes(len(phrases.names))
    for name, columns in zip(schema.attribute_names(phrases.names), attributes, strict=True):
        values = [phrases.names[j] for j in columns]
        true = np.column_stack([column_of.get(value, unknown) for value in values])
        labelled = ~np.isnan(true).all(0)  # A value that no true label names is never true.
        known = ~np.isnan(true[:, labelled]).any(1)
        if labelled.any() and known.any():
            said, sure = labels[known][:, columns], scores[known][:, columns]
            found.append(_agreement(name, said, sure, np.nan_to_num(true[known])))
    return found


def _agreement(name: str, labels: np.ndarray, scores: np.ndarray, true: np.ndarray) -> Agreement:
    said, right = (np.column_stack([a, 1 - a.max(1)]).astype(float) for a in (labels, true))
    both, said, right = (said * right).mean(0), said.mean(0), right.mean(0)
    accuracy, chance, seen = both.sum(), said @ right, said + right > 0
    f1 = np.mean(2 * both[seen] / (said + right)[seen])
    kappa = (accuracy - chance) / (1 - chance) if chance < 1 else np.nan
    aucs = [auc for auc in roc_auc(scores, true) if not np.isnan(auc)] or [np.nan]
    return Agreement(name, len(true), *map(float, (accuracy, f1, kappa, np.mean(aucs))))
