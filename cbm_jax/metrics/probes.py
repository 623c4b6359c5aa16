"""Trains the thousands of tiny networks behind the oracle impurity score, many at once.

A probe has one hidden layer of 32 ReLUs, and predicts one true concept, its *target*, from one
concept's number or vector, its *source*. Probes are trained in tiles of a few sources by a few
targets. A tile fits a CPU's cache, and its shape is the same for every model of a sweep.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import lax

from cbm_jax.metrics import probe_gradients as gradients
from cbm_jax.metrics.auc import rowwise_auc
from cbm_jax.metrics.probe_gradients import HIDDEN, Weights
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.threads import stopping_point
from cbm_jax.ops.types import PyTree
from cbm_jax.statistics import ratio

_SOURCES_AT_ONCE, _COUNTED_AT_ONCE = 8, 64
_ADAM = optax.adam(1e-3, eps=1e-7)
_WIDE = {"xla_cpu_prefer_vector_width": 512}  # XLA otherwise leaves half of AVX-512 unused.


class Trial(NamedTuple):
    batches: np.ndarray  # (steps, batch) of sample indices; -1 fills a short batch
    held_out: np.ndarray
    seed: tuple[int, ...]


def first_weights(seed: tuple[int, ...], targets: int, size: int = 1) -> np.ndarray:
    """Glorot-uniform, `(size + 1, hidden, targets)`: slopes for each input, and then the gains."""
    limits = np.sqrt(6 / (np.array([size] * size + [1]) + HIDDEN))[:, None, None]
    rng = np.random.default_rng(seed)
    return rng.uniform(-limits, limits, (size + 1, HIDDEN, targets)).astype("f")


def held_out_aucs(
    sources: np.ndarray, chosen: np.ndarray, truth: np.ndarray, trial: Trial
) -> np.ndarray:
    """`(chosen, targets)`: each trained probe's AUC on the held-out samples.

    `sources` is `(concepts, samples, size)`, and NaN where a sample must not be used. `chosen`
    lists the concepts to read.
    """
    aucs, targets = np.empty((len(sources), truth.shape[1])), truth[trial.held_out].T
    plain = (sources == 0) | (sources == 1) | np.isnan(sources)
    binary = plain.all((1, 2)) & (sources.shape[2] == 1)
    for counted in (True, False):
        alike = chosen[binary[chosen] == counted]
        for rows, columns, weights in train(sources, alike, truth, trial, counted):
            x = sources[rows][:, trial.held_out]
            if counted:
                tile = _auc_of_two_values(weights, x[..., 0], targets[columns])
            else:
                y = np.where(np.isnan(x[..., 0]), np.nan, targets[columns, None])
                tile = rowwise_auc(np.asarray(logits(weights, np.nan_to_num(x))), y)
            aucs[np.ix_(rows, columns)] = tile.T
    return aucs[chosen]


def train(
    sources: np.ndarray, chosen: np.ndarray, truth: np.ndarray, trial: Trial, counted: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, Weights]]:
    """Each tile's sources, targets and weights. `counted` says that the sources are 0 or 1."""
    (concepts, samples, size), targets = sources.shape, truth.shape[1]
    # One more sample, with every target unknown, fills short batches.
    filler = -trial.batches.shape[1] % gradients.RUN
    batches = np.pad(trial.batches, ((0, 0), (0, filler)), constant_values=-1)
    batches = np.where(batches < 0, samples, batches).astype(np.int32)
    blocks = _tiles(np.arange(targets), targets, gradients.TARGETS_IN_A_WORD)
    words = [gradients.packed(truth[:, columns]) for columns in blocks]
    most = _COUNTED_AT_ONCE if counted else _SOURCES_AT_ONCE if size == 1 else 1
    if jax.default_backend() != "cpu":
        most *= 16

    for rows in _tiles(chosen, concepts, most):
        stopping_point()
        x = np.pad(sources[rows], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
        if counted:
            gradient, steps, x = gradients.from_counts, batches, x[..., 0].T
        elif size == 1:
            gradient, steps = gradients.from_sorted, _sorted_batches(x[..., 0], batches)
        else:
            gradient, steps = gradients.from_vectors, batches
        inits = np.stack([first_weights((*trial.seed, i + 1), targets, size) for i in rows], -1)
        steps, x = jax.device_put((steps, x))
        fitted = [
            _fit(gradient, inits[:, :, columns], steps, x, word)
            for columns, word in zip(blocks, words, strict=True)
        ]
        yield from ((rows, *tile) for tile in zip(blocks, fitted, strict=True))


def _tiles(items: np.ndarray, total: int, most: int) -> Sequence[np.ndarray]:
    """Pieces whose one length depends only on `total`, so that they need one compilation."""
    length = -(-total // -(-total // most))
    places = np.arange(-(-len(items) // length) * length).clip(max=len(items) - 1)
    return list(items[places].reshape(-1, length))


def _sorted_batches(sources: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """`(steps, sources, batch)`: each batch in the order of each source. Unknowns are fillers."""
    result = np.empty((len(batches), len(sources), batches.shape[1]), np.int32)
    for place, source in enumerate(sources):
        order = np.argsort(np.nan_to_num(source))
        ranks = np.argsort(order).astype(np.int32)
        result[:, place] = order[np.sort(np.where(np.isnan(source), ranks[-1], ranks)[batches])]
    return result


@functools.partial(jax.jit, static_argnums=0, compiler_options=_WIDE)
@usual_precision()
def _fit(
    gradient: Callable[..., Weights], init: jax.Array, steps: jax.Array, x: PyTree, words: jax.Array
) -> Weights:
    def step(
        carry: tuple[Weights, optax.OptState], rows: jax.Array
    ) -> tuple[tuple[Weights, optax.OptState], None]:
        weights, state = carry
        updates, state = _ADAM.update(gradient(weights, rows, x, words), state)
        return (optax.apply_updates(weights, updates), state), None

    weights = Weights(init[:-1], 0 * init[-1], init[-1], 0 * init[-1, 0])
    return lax.scan(step, (weights, _ADAM.init(weights)), steps)[0][0]


logits = jax.jit(usual_precision()(gradients.outputs))


def _auc_of_two_values(weights: Weights, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A probe of a 0 or a 1 has only to decide which of the two is the higher."""
    slope, offset, gain, _ = jax.device_get(weights)
    rise = (gain * (np.maximum(offset + slope[0], 0) - np.maximum(offset, 0))).sum(0)
    ones, known = (x == 1).astype(float), (~np.isnan(x)).astype(float)
    positives, negatives = (
        ratio(*(np.einsum("tn,sn->ts", y == value, side) for side in (ones, known)))
        for value in (1, 0)
    )
    return (1 + np.sign(rise) * (positives - negatives)) / 2
