"""Gathering pixels quickly on a CPU, by keeping XLA from fusing the gather with anything."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def take_pixels(
    x: jax.Array, image: jax.Array, row: jax.Array, column: jax.Array, run: int = 1
) -> jax.Array:
    """Returns `run` pixels from each `x[image, row, column]` on, as `(places, run x channels)`.

    They must lie inside `x`. One gather is several times faster than stacking shifted slices, if
    it runs in `apart`.
    """
    _, height, width, channels = x.shape
    starts = ((image * height + row) * width + column).reshape(-1, 1)
    dimensions = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(
        x.ravel(), starts * channels, dimensions, (run * channels,), mode="promise_in_bounds"
    )


def apart(function: Callable[..., jax.Array], *operands: jax.Array) -> jax.Array:
    """Returns `function(*operands)`, with the operands and the result written to memory.

    Left alone, it fuses a reshape into the gather before it, which then copies one number at a
    time. And it fuses into a gather whatever produces its input, which is then recomputed at each
    read. It drops optimisation barriers before fusing, but it cannot fuse across a branch that it
    cannot decide.
    """
    return lax.cond(
        lax.optimization_barrier(jnp.array(True)),
        function,
        lambda *operands: jnp.zeros_like(function(*operands)),  # Its type, under shard_map too.
        *operands,
    )
