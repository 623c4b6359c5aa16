"""The niche impurity score of Espinosa Zarlenga et al. (2023)."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from numpy.typing import ArrayLike

from cbm_jax.metrics.auc import rowwise_auc
from cbm_jax.metrics.checks import Exclusive, as_schema, representation_pair
from cbm_jax.metrics.impurity import LEAST_SAMPLES, hold_out
from cbm_jax.metrics.matrices import pearson
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.stacking import Stack
from cbm_jax.ops.types import Array
from cbm_jax.statistics import defined_mean, defined_means

THRESHOLDS = np.arange(20) / 20
_BATCH, _STEPS = 512, 4000
Layers = list[tuple[Array, Array]]
_Carry = tuple[optax.Params, optax.OptState]


@dataclasses.dataclass(frozen=True)
class NicheImpurity:
    """Attributes:

    score: The area under `curve`. Chance is 0.475, and more is leakage.
    curve: The mean AUC at each threshold 0, 0.05 ... 0.95.
    by_concept: Each concept's own area.
    n_undefined: Concepts whose held-out samples lack a class.
    """

    score: float
    curve: np.ndarray
    by_concept: np.ndarray
    n_undefined: int


def niche_impurity(
    predicted: ArrayLike, true: ArrayLike, *, seed: int = 0, exclusive: Exclusive = ()
) -> NicheImpurity:
    """Measures how well a concept can be read from the predictions that do not correlate with it.

    Args:
      predicted: `(samples, concepts)` probabilities; or `(samples, concepts, size)` vectors. A
        vector correlates with a concept as much as its strongest entry does, and is hidden whole.
      true: The same shape: 1, 0, or NaN where unknown.
      seed: Seeds the split and the 20-20 network that does the reading.
      exclusive: The columns of each categorical attribute. A value is never read from the others.
    """
    return niche_impurities([predicted], true, [seed], exclusive)[0]


def niche_impurities(
    models: Sequence[ArrayLike], true: ArrayLike, seeds: Sequence[int], exclusive: Exclusive
) -> list[NicheImpurity]:
    """`niche_impurity` for predictions of one shape. One program trains all their networks."""
    members, splits = [], []
    for predicted, seed in zip(models, seeds, strict=True):
        vectors, truth = representation_pair(predicted, true, LEAST_SAMPLES)
        scores, rng = vectors.reshape(len(truth), -1).astype("f"), np.random.default_rng(seed)
        train, held_out = hold_out(len(truth), rng)
        init = []
        for shape in itertools.pairwise((scores.shape[1], 20, 20, truth.shape[1])):
            limit = np.sqrt(6 / sum(shape))
            init.append(
                tuple(rng.uniform(-limit, limit, s).astype("f") for s in (shape, shape[1:]))
            )
        batches = rng.choice(train, (_STEPS, min(_BATCH, len(train)))).astype(np.int32)
        members.append((init, scores, batches))
        splits.append((scores, train, held_out))
    siblings = as_schema(exclusive, truth).siblings(truth.shape[1])
    fitted = jax.device_get(_fit(Stack.of(members), truth))
    return [
        _scored(jax.tree.map(operator.itemgetter(member), fitted), truth, siblings, *split)
        for member, split in enumerate(splits)
    ]


def _scored(
    layers: Layers,
    truth: np.ndarray,
    siblings: np.ndarray,
    scores: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray,
) -> NicheImpurity:
    concepts = truth.shape[1]
    strength = np.nan_to_num(np.abs(pearson(truth[train], scores[train])))
    strength = strength.reshape(concepts, concepts, -1).max(2)
    aucs, x, y = np.empty((len(THRESHOLDS), concepts)), scores[held_out], truth[held_out].T
    before = np.zeros(0, bool)
    for place, threshold in enumerate(THRESHOLDS):
        kept = (strength <= threshold) & ~siblings
        if np.array_equal(kept, before):
            aucs[place] = aucs[place - 1]
        else:
            aucs[place], before = rowwise_auc(np.asarray(_read(layers, x, kept)), y), kept
    by_concept = np.asarray(np.trapezoid(aucs, THRESHOLDS, axis=0))
    score, n_undefined = defined_mean(by_concept)
    return NicheImpurity(score, defined_means(aucs, 1), by_concept, n_undefined)


def _logits(layers: Layers, x: jax.Array) -> jax.Array:
    for i, (weight, bias) in enumerate(layers):
        x = (jax.nn.relu(x) if i else x) @ weight + bias[None]
    return x


@jax.jit
@usual_precision()
def _fit(members: Stack, truth: jax.Array) -> Layers:
    return members.map(lambda member: _trained(truth, *member))


def _trained(y: jax.Array, layers: Layers, x: jax.Array, batches: jax.Array) -> Layers:
    adam = optax.adam(1e-3)

    def step(carry: _Carry, rows: jax.Array) -> tuple[_Carry, None]:
        layers, state = carry
        logits, back = jax.vjp(lambda layers: _logits(layers, x[rows]), layers)
        # The gradient of the cross entropy, and none where the truth is unknown.
        error = jnp.nan_to_num(jax.nn.sigmoid(logits) - y[rows]) / len(rows)
        updates, state = adam.update(back(error)[0], state)
        return (optax.apply_updates(layers, updates), state), None

    return lax.scan(step, (layers, adam.init(layers)), batches)[0][0]


@jax.jit
@usual_precision()
def _read(layers: Layers, x: jax.Array, kept: jax.Array) -> jax.Array:
    """`(targets, samples)`: each target's logit when only its row of `kept` inputs is shown."""

    def one(row: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        shown, weight, bias = row
        shown = shown.repeat(x.shape[1] // len(kept))
        return _logits([*layers[:-1], (weight[:, None], bias[None])], x * shown[None])[:, 0]

    return lax.map(one, (kept, layers[-1][0].T, layers[-1][1]))
