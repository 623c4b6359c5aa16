"""Running a compiled function over arrays of any length, a batch at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cbm_jax.config.plan import Architecture
from cbm_jax.models.feature_store import StoredFeatures
from cbm_jax.ops.agreement import is_out_of_memory
from cbm_jax.ops.stacking import Stack
from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.ops.types import PyTree
from data_pipelines.limits import host_memory

_PIXELS_AT_ONCE = 2**17
_BYTES_A_PIXEL = 4096  # VGG's first layers need a fifth of this, and other encoders less.
_SHARE_FOR_MAPS = 0.3


def own_device_memory() -> int:
    """Bytes on one of this host's devices. CPU devices share the host's."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit or host_memory() // jax.local_device_count()


def batch_size_for(architecture: Architecture) -> int:
    """Images to run at once: few enough on a CPU for their activations to stay in cache."""
    each = np.prod(architecture.input_shape[:2])
    if jax.default_backend() == "cpu":
        return int(np.clip(_PIXELS_AT_ONCE // each, 4, 256))
    pixels = min(32 * _PIXELS_AT_ONCE, own_device_memory() // _BYTES_A_PIXEL)
    return int(np.clip(pixels // each, 1, 256))


def map_batch_size(network: nn.Module, architecture: Architecture) -> int:
    """Maps to make at once. Each keeps all of its image's activations, and their relevance."""
    size = batch_size_for(architecture)
    if jax.default_backend() == "cpu":
        return size
    each = _activations(network.clone(predictor=None), architecture.input_shape)
    return int(np.clip(_SHARE_FOR_MAPS * own_device_memory() // (3 * each), 1, size))


@functools.lru_cache(16)
def _activations(network: nn.Module, shape: tuple[int, ...]) -> int:
    """The bytes that one more input adds to what a backward pass needs."""

    def kept(inputs: jax.Array) -> PyTree:
        variables = network.init(jax.random.key(0), inputs)
        return jax.vjp(functools.partial(network.apply, variables), inputs)[1]

    found = (jax.eval_shape(kept, jax.ShapeDtypeStruct((n, *shape), np.float32)) for n in (1, 2))
    one, two = (sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(own)) for own in found)
    return max(two - one, 4 * math.prod(shape))


def batches_a_call() -> int:
    """Several on a CPU, where each call pays again for the pages of its scratch memory."""
    return 6 if jax.default_backend() == "cpu" else 1


def in_batches(
    function: Callable[..., PyTree], size: int, *arrays: np.ndarray, threads: int = 1
) -> PyTree:
    """Calls `function` on batches of exactly `size` rows, so that it compiles once."""
    count = len(arrays[0])

    def batch(first: int) -> PyTree:
        rows = np.arange(first, first + size).clip(max=count - 1)
        return jax.device_get(function(*(array[rows] for array in arrays)))

    results = in_threads(threads, batch, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def in_calls(
    program: Callable[..., jax.Array], size: int, *arrays: np.ndarray | StoredFeatures
) -> np.ndarray:
    """`(members, rows, ...)` from `program(batches, *arrays)`, which calls `over_batches`.

    The batches are halved if the device runs out of memory.
    """
    try:
        return _in_calls(program, size, *arrays)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if size == 1 or not is_out_of_memory(error):
            raise
    return in_calls(program, size // 2, *arrays)


def _in_calls(
    program: Callable[..., jax.Array], size: int, *arrays: np.ndarray | StoredFeatures
) -> np.ndarray:
    count, step, parts = len(arrays[0]), batches_a_call() * size, []
    for first in range(0, count, step):
        stopping_point()
        rows = np.arange(first, first + step).clip(max=count - 1).reshape(-1, size)
        used = min(step, count - first)
        found = np.asarray(program(-(-used // size), *(array[rows] for array in arrays)))
        parts.append(found.reshape(len(found), step, *found.shape[3:])[:, :used])
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def over_batches(
    function: Callable[..., jax.Array], stack: Stack, batches: jax.Array | int, *arrays: jax.Array
) -> jax.Array:
    """`function(member, *batch)` for each member, and the first `batches` of `arrays`."""

    def one(member: PyTree) -> jax.Array:
        batch = jax.jit(lambda i: function(member, *(array[i] for array in arrays)))
        shape = batch.eval_shape(jnp.int32(0))
        empty = jnp.zeros((len(arrays[0]), *shape.shape), shape.dtype)
        return lax.fori_loop(
            jnp.int32(0), batches, lambda i, found: found.at[i].set(batch(i)), empty
        )

    return stack.in_turn(one)  # A batch fills the device, so its memory is needed only once.
