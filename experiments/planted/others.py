"""Models that are no patch heads, as `audit_model` takes them: plain functions, with no maps."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special

from cbm_jax.auditing.subject import Subject
from cbm_jax.foreign.callables import Foreign
from cbm_jax.models.frozen import fixed_features
from cbm_jax.models.model import Model, encoders_of
from data_pipelines.dataset import Dataset, Split
from experiments.planted.auditing import BRIEF, Make
from experiments.planted.design import Case, kept

Logits = Callable[[np.ndarray], np.ndarray]
_RIDGE, _STEEPNESS = 300, 6


def mixed(sound: Model, pair: tuple[int, int], share: float) -> Logits:
    """By construction, `share` of the first concept's logit is the second's."""

    def logits(images: np.ndarray) -> np.ndarray:
        found = np.array(encoders_of([sound])(images)[0])
        found[:, pair[0]] += share * (found[:, pair[1]] - found[:, pair[0]])
        return found

    return logits


def ridge(backbone: Model, train: Split, case: Case) -> Logits:
    """Ridge regression on the class token."""

    def features(images: np.ndarray) -> np.ndarray:
        return fixed_features(backbone.blueprint.architecture, backbone.variables, images)

    rows = kept(train.concepts, case)
    x, y = features(train.images)[rows], train.concepts[rows]
    mean, std = x.mean(0), x.std(0)
    x = (x - mean) / std
    weights = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ (y - y.mean(0)))
    return lambda images: _STEEPNESS * ((features(images) - mean) / std @ weights + y.mean(0) - 0.5)


def foreign(logits: Logits) -> Make:
    def make(data: Dataset) -> Subject:
        given = Foreign(
            lambda images: special.expit(logits(images)), None, None, data.description, 512
        )
        return dataclasses.replace(given.subject(data, BRIEF), explainers={})

    return make
