"""The compiled programs of a sweep. Each maps one member's function over all members."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from cbm_jax.models.network import Logits, Variables
from cbm_jax.training.feed import Block
from cbm_jax.training.layout import Layout, fetch
from cbm_jax.training.member import Batch, Knobs, Learner, State

_program = functools.partial(jax.jit, static_argnums=(0, 1))
_BYTES_PER_PREDICTION_CALL = 16 * 2**20


def start(
    learner: Learner, layout: Layout, knobs: Knobs, example: jax.Array, pretrained: Variables
) -> tuple[State, Variables]:
    """Each member's first state, and a copy of its variables to hold the best so far."""

    def one(knobs: Knobs, shared: tuple[jax.Array, Variables]) -> tuple[State, Variables]:
        state = learner.start(knobs, *shared)
        return state, state.variables

    return layout.map_members(one, knobs, (example, pretrained))


@functools.partial(_program, donate_argnums=(2, 3))
def train(
    learner: Learner,
    layout: Layout,
    state: State,
    loss_sum: jax.Array,
    knobs: Knobs,
    active: jax.Array,
    block: Block,
    data: Batch,
    ratios: jax.Array,
) -> tuple[State, jax.Array]:
    """Takes a block of steps, and adds their losses to `loss_sum`."""

    def one(own: Any, shared: Any) -> tuple[State, jax.Array]:
        state, loss_sum, knobs, active, rows, own_inputs, streamed = own
        first, count, data, ratios = shared

        def step(i: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            def take(array: jax.Array) -> jax.Array:
                return array.at[rows[i]].get(mode="promise_in_bounds", wrap_negative_indices=False)

            if streamed is not None:
                inputs = streamed[i]
            else:
                inputs = take(data.inputs if own_inputs is None else own_inputs)
            batch = layout.split_batch(Batch(inputs, take(data.concepts), take(data.labels)))
            state, loss = learner.step(carry[0], batch, knobs, first + i, ratios)
            return state, carry[1] + loss

        # A stopped member's result is ignored. It can skip the work unless others move in step.
        skips = not layout.vectorised and layout.columns == 1
        return lax.fori_loop(0, count * active if skips else count, step, (state, loss_sum))

    own = (state, loss_sum, knobs, active, block.rows, block.own_inputs, block.streamed)
    return layout.map_members(one, own, (block.first, block.steps, data, ratios))


def train_in_threads(
    threads: int,
    learner: Learner,
    layout: Layout,
    state: State,
    loss_sum: jax.Array,
    knobs: Knobs,
    active: jax.Array,
    block: Block,
    data: Batch,
    ratios: np.ndarray,
) -> tuple[State, jax.Array]:
    """As `train`, but with a call for each member. A CPU overlaps calls from different threads."""
    own = fetch((state, loss_sum, knobs, active, block.rows, block.own_inputs, block.streamed))

    def arguments(member: int) -> tuple[Any, ...]:
        *mine, rows, inputs, streamed = layout.put(jax.tree.map(lambda x: x[[member]], own))
        return *mine, Block(block.first, block.steps, rows, inputs, streamed), data, ratios

    calls = [arguments(member) for member in range(len(loss_sum))]
    # Compiled here, since other threads do not see the caller's settings of JAX.
    compiled = train.lower(learner, layout, *calls[0]).compile()
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(lambda call: fetch(compiled(*call)), calls)
    return layout.put(jax.tree.map(lambda *parts: np.concatenate(parts), *results))


@functools.partial(jax.jit, donate_argnums=0)
def keep_best(best: Variables, current: Variables, improved: jax.Array) -> Variables:
    def choose(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(improved.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return jax.tree.map(choose, best, current)


@_program
def _predict(
    learner: Learner, layout: Layout, variables: Variables, own: Any, shared: Any
) -> Logits:
    def one(mine: tuple[Variables, Any], shared: Any) -> Logits:
        variables, own = mine
        batches = shared if own is None else own
        return lax.map(lambda x: learner.predict(variables, layout.split_batch(x)), batches)

    return layout.map_members(one, (variables, own), shared)


def predict(
    learner: Learner, layout: Layout, variables: Variables, inputs: np.ndarray, by_member: bool
) -> Logits:
    """Every member's logits for every input, as `(members, samples, outputs)` on the host."""
    if by_member:  # Concept logits, which are small enough for one batch.
        own = layout.put(inputs[:, None])
        logits = fetch(_predict(learner, layout, variables, own, None))
        return jax.tree.map(lambda x: x[:, 0], logits)

    # Every call has one shape, so one program serves all splits but the smallest.
    batch = learner.stage.recipe.batch_size if inputs.dtype == np.uint8 else 256 * layout.columns
    fitting = _BYTES_PER_PREDICTION_CALL // (batch * inputs[0].nbytes)
    batches = max(1, min(fitting, 8, -(-len(inputs) // batch)))
    sharding = layout.sharding(PartitionSpec(None, "data"))
    parts = []
    for first in range(0, len(inputs), batches * batch):
        rows = (first + np.arange(batches * batch)).clip(max=len(inputs) - 1).reshape(batches, -1)
        shared = jax.make_array_from_callback(
            (*rows.shape, *inputs.shape[1:]),
            sharding,
            lambda part, rows=rows: inputs[rows[part[:2]]],  # type: ignore[misc]
        )
        parts.append(fetch(_predict(learner, layout, variables, None, shared)))

    def join(*calls: np.ndarray) -> np.ndarray:
        joined = np.concatenate(calls, axis=1)
        return joined.reshape(len(joined), -1, joined.shape[-1])[:, : len(inputs)]

    return jax.tree.map(join, *parts)


@functools.partial(jax.jit, static_argnums=0)
def losses(
    learner: Learner, logits: Logits, batch: Batch, knobs: Knobs, ratios: jax.Array
) -> jax.Array:
    return jax.vmap(learner.loss, in_axes=(0, None, 0, None))(logits, batch, knobs, ratios)
