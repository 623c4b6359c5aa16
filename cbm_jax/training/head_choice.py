"""How a patch head on a frozen backbone starts, and which attributes also read the whole image."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
import optax
from scipy import special

from cbm_jax import core
from cbm_jax.config.plan import Architecture
from cbm_jax.core.bottlenecks import takes_only_logits
from cbm_jax.core.model import Variables
from cbm_jax.core.schema import Schema
from cbm_jax.encoders.patch_head import CONSTANTS
from cbm_jax.models.assembly import built_in_encoder, number_types
from cbm_jax.models.batching import in_batches
from cbm_jax.models.frozen import floored_moments, head_alone
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.statistics import defined_means
from data_pipelines.progress import progress_bar

_IMAGES, _PATCHES_AN_IMAGE = 1000, 16  # Enough for the moments.
_FINEST = 1 / 16  # Of its mean. A finer scale would magnify the rounding of half precision.
_STEPS, _BATCH, _RATE, _DECAY = 240, 32, 0.01, 1.0
_SURE = 2  # Standard errors. Patches alone can be mapped and repaired, so a tie goes to them.


def patch_moments(features: Any) -> dict[str, np.ndarray]:
    """The constants that standardise `packed` features."""
    rng, whole, patches = np.random.default_rng(0), [], []
    for row in rng.permutation(len(features))[:_IMAGES]:
        own = features[row]
        whole.append(own[0].copy())
        patches.append(own[1 + rng.choice(np.flatnonzero(own[1:, 0]), _PATCHES_AN_IMAGE)])
    found: dict[str, np.ndarray] = {}
    for name, rows in (("whole", np.array(whole)), ("patch", np.concatenate(patches))):
        mean, std = floored_moments(rows)
        found |= {f"{name}_mean": mean, f"{name}_std": std.clip(min=_FINEST * abs(mean))}
    return found


def patch_start(
    moments: dict[str, np.ndarray], concepts: np.ndarray, network: Any, reads_whole: Any
) -> Variables:
    """The constants of `network`'s head, and biases at the concepts' odds if it gives logits.

    Where a bottleneck mixes the head's outputs, they all do as most concepts would.
    """
    head, size = network.encoder, concepts.shape[1]
    plain = takes_only_logits(network.bottleneck, size)
    constants = {k: v for k, v in moments.items() if reads_whole is not None or "patch" in k}
    if reads_whole is not None:
        gates = reads_whole if plain else np.full(head.outputs, reads_whole.mean() > 0.5)
        constants["reads_whole"] = gates.astype(np.float32)
    start: Variables = {CONSTANTS: {"encoder": {head.layer: constants}}}
    if plain:
        shares = np.nan_to_num(defined_means(concepts, 0), nan=0.5).clip(0.005, 0.995)
        grouped = Schema(network.exclusive).siblings(size).any(1)
        bias = np.where(grouped, np.log(shares), special.logit(shares)).astype(np.float32)
        bias *= ~network.schema.numbers(size)
        start["params"] = {"encoder": {head.layer: {"bias": bias}}}
    return start


def better_with_whole(
    architecture: Architecture, moments: dict[str, np.ndarray], train: core.Batch, val: core.Batch
) -> np.ndarray:
    """For each concept, whether the pooled vector surely lowers its attribute's validation loss.

    One short trial learns every concept twice, with the vector and without.
    """
    size, groups = architecture.num_concepts, architecture.exclusive_groups
    head = head_alone(architecture, built_in_encoder(architecture, 2 * size))
    twice = [*groups, *([size + column for column in group] for group in groups)]
    types = tuple(
        (j + first, kind) for j, kind in number_types(architecture) for first in (0, size)
    )
    network, truth = core.CBM(head, core.Sigmoid(), None, twice, types), np.tile(train.concepts, 2)
    given = patch_start(moments, truth, network, np.arange(2 * size) >= size)
    state = _trainer(network).init(jax.random.key(0), train.inputs[:1], given)
    with progress_bar("Choosing the head", _STEPS) as bar:
        for rows in np.random.default_rng(0).integers(len(truth), size=(_STEPS, _BATCH)):
            # Waiting for the last step keeps a queue of batches from filling the memory.
            batch, state = core.Batch(train.inputs[rows], truth[rows]), jax.block_until_ready(state)
            state = _step(network, state, batch)
            bar.update()
    measure = functools.partial(_losses, network, state.variables)
    losses = in_batches(measure, _BATCH, val.inputs, np.tile(val.concepts, 2))
    places = architecture.schema.attribute_of(size)
    gains = np.nan_to_num(losses[:, :size] - losses[:, size:]) @ np.eye(places.max() + 1)[places]
    return (gains.mean(0) > _SURE * gains.std(0) / np.sqrt(len(gains)))[places]


def _trainer(network: core.CBM) -> Any:
    rate = optax.warmup_cosine_decay_schedule(0, _RATE, _STEPS // 5, _STEPS)
    kernels = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
    optimizer = optax.adamw(rate, weight_decay=_DECAY, mask=kernels)
    return core.make_trainer(network, core.concept_loss(), optimizer)


@functools.partial(jax.jit, static_argnums=0)
@usual_precision()
def _step(network: core.CBM, state: core.State, batch: core.Batch) -> core.State:
    return _trainer(network).step(state, batch)[0]


@functools.partial(jax.jit, static_argnums=0)
@usual_precision()
def _losses(network: Any, variables: Variables, inputs: jax.Array, truth: jax.Array) -> jax.Array:
    outputs = network.apply(variables, inputs)
    return outputs.schema.cross_entropies(outputs.concepts, truth)
