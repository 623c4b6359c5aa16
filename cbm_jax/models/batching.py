"""Running a compiled function over arrays of any length, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cbm_jax.config.plan import Architecture
from cbm_jax.ops.stacking import Stack
from cbm_jax.ops.threads import in_threads, stopping_point

_PIXELS_AT_ONCE = 2**17


def batch_size_for(architecture: Architecture) -> int:
    """Images to run at once: few enough on a CPU for their activations to stay in cache."""
    pixels = _PIXELS_AT_ONCE * (1 if jax.default_backend() == "cpu" else 32)
    return int(np.clip(pixels // np.prod(architecture.input_shape[:2]), 4, 256))


def batches_a_call() -> int:
    """Several on a CPU, where each call pays again for the pages of its scratch memory."""
    return 6 if jax.default_backend() == "cpu" else 1


def in_batches(function: Any, size: int, *arrays: np.ndarray, threads: int = 1) -> Any:
    """Calls `function` on batches of exactly `size` rows, so that it compiles once."""
    count = len(arrays[0])

    def batch(first: int) -> Any:
        rows = np.arange(first, first + size).clip(max=count - 1)
        return jax.device_get(function(*(array[rows] for array in arrays)))

    results = in_threads(threads, batch, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def in_calls(program: Callable[..., jax.Array], size: int, *arrays: Any) -> np.ndarray:
    """`(members, rows, ...)` from `program(batches, *arrays)`, which calls `over_batches`."""
    count, step, parts = len(arrays[0]), batches_a_call() * size, []
    for first in range(0, count, step):
        stopping_point()
        rows = np.arange(first, first + step).clip(max=count - 1).reshape(-1, size)
        used = min(step, count - first)
        found = np.asarray(program(-(-used // size), *(array[rows] for array in arrays)))
        parts.append(found.reshape(len(found), step, *found.shape[3:])[:, :used])
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def over_batches(
    function: Callable[..., jax.Array], stack: Stack, batches: Any, *arrays: jax.Array
) -> jax.Array:
    """`function(member, *batch)` for each member, and the first `batches` of `arrays`."""

    def one(member: Any) -> jax.Array:
        batch = jax.jit(lambda i: function(member, *(array[i] for array in arrays)))
        shape = batch.eval_shape(jnp.int32(0))
        empty = jnp.zeros((len(arrays[0]), *shape.shape), shape.dtype)
        return lax.fori_loop(
            jnp.int32(0), batches, lambda i, found: found.at[i].set(batch(i)), empty
        )

    return stack.in_turn(one)  # A batch fills the device, so its memory is needed only once.
