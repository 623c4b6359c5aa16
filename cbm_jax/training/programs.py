"""The compiled programs of a sweep. Each maps one member's function over all members."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from cbm_jax.config.plan import Hyperparameters
from cbm_jax.core import Batch, Outputs
from cbm_jax.core.model import Variables
from cbm_jax.ops.agreement import fetch
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.types import PyTree
from cbm_jax.training.feed import Block
from cbm_jax.training.layout import Layout
from cbm_jax.training.setup import Carry, Setup

_program = functools.partial(jax.jit, static_argnums=(0, 1))
_BYTES_PER_PREDICTION_CALL = 16 * 2**20


def init(
    setup: Setup,
    layout: Layout,
    numbers: Hyperparameters,
    example: jax.Array,
    pretrained: Variables,
) -> tuple[Carry, Variables]:
    """Each member's first state, and a copy of its variables to hold the best so far."""

    def one(
        numbers: Hyperparameters, shared: tuple[jax.Array, Variables]
    ) -> tuple[Carry, Variables]:
        state = setup.init(numbers, *shared)
        return state, state.variables

    return layout.map_members(one, numbers, (example, pretrained))


@functools.partial(_program, donate_argnums=(2, 3))
@usual_precision()
def train(
    setup: Setup,
    layout: Layout,
    state: Carry,
    loss_sum: jax.Array,
    numbers: Hyperparameters,
    rate_factor: jax.Array,
    block: Block,
    data: Batch,
    ratios: jax.Array,
    own_inputs: jax.Array | None = None,
) -> tuple[Carry, jax.Array]:
    """Takes a block of steps, and adds their losses to `loss_sum`. A factor of 0 is a stop.

    `own_inputs` is `(members, samples, ...)`, where inputs differ by member.
    """

    def one(
        own: PyTree, shared: tuple[jax.Array, jax.Array, Batch, jax.Array]
    ) -> tuple[Carry, jax.Array]:
        state, loss_sum, numbers, rate_factor, own_inputs, rows, streamed, cutouts = own
        first, count, data, ratios = shared

        def step(i: jax.Array, carry: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
            def take(array: jax.Array) -> jax.Array:
                return array.at[rows[i]].get(mode="promise_in_bounds", wrap_negative_indices=False)

            if streamed is not None:
                inputs = streamed[i]
            else:
                inputs = take(data.inputs if own_inputs is None else own_inputs)
            batch = layout.split_batch(Batch(inputs, take(data.concepts), take(data.labels)))
            cut = jax.tree.map(lambda x: x[i], cutouts)
            if cut is not None and streamed is None:
                cut = cut._replace(images=data.inputs[cut.images])
            state, loss = setup.step(carry[0], batch, numbers, rate_factor, first + i, ratios, cut)
            return state, carry[1] + loss

        # A stopped member's result is ignored. It can skip the work unless others move in step.
        skips = not layout.vectorised and layout.columns == 1
        return lax.fori_loop(
            0, count * (rate_factor > 0) if skips else count, step, (state, loss_sum)
        )

    own = (state, loss_sum, numbers, rate_factor, own_inputs, *block[2:])
    return layout.map_members(one, own, (block.first, block.steps, data, ratios))


@functools.partial(jax.jit, donate_argnums=0)
def keep_best(best: Variables, current: Variables, improved: jax.Array) -> Variables:
    def choose(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(improved.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return jax.tree.map(choose, best, current)


@_program
@usual_precision()
def _predict(
    setup: Setup,
    layout: Layout,
    variables: Variables,
    own: jax.Array | None,
    shared: jax.Array | None,
) -> Outputs:
    def one(mine: tuple[Variables, jax.Array | None], shared: jax.Array | None) -> Outputs:
        variables, own = mine
        batches = shared if own is None else own
        return lax.map(lambda x: setup.predict(variables, layout.split_batch(x)), batches)

    return layout.map_members(one, (variables, own), shared)


def predict(
    setup: Setup, layout: Layout, variables: Variables, inputs: np.ndarray, by_member: bool
) -> Outputs:
    """Every member's logits for every input, as `(members, samples, outputs)` on the host."""
    if by_member:  # Concept logits, which are small enough for one batch.
        own = layout.put(inputs[:, None])
        logits = fetch(_predict(setup, layout, variables, own, None))
        return jax.tree.map(lambda x: x[:, 0], logits)

    # Every call has one shape, so one program serves all splits but the smallest.
    batch = setup.stage.recipe.batch_size if len(inputs.shape) > 2 else 256 * layout.columns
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
        parts.append(fetch(_predict(setup, layout, variables, None, shared)))

    def join(*calls: np.ndarray) -> np.ndarray:
        joined = np.concatenate(calls, axis=1)
        return joined.reshape(len(joined), -1, joined.shape[-1])[:, : len(inputs)]

    return jax.tree.map(join, *parts)
