"""How the package compiles its programs: their precision, and the ways that suit a CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

from cbm_jax.ops.types import PyTree

T = TypeVar("T")
_MOST_NUMBERS_UNOPTIMISED = 2**24


@contextlib.contextmanager
def usual_precision() -> Iterator[None]:
    """A GPU multiplies float32 in TF32, as PyTorch's convolutions do, and a TPU in three passes.

    Left to itself a TPU would round to bfloat16. A CPU always keeps every bit. This decorates each
    function that the package compiles. A user's own setting stands, and so does that of the maps.
    """
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "high"):
        yield


def for_few_runs(function: Callable[..., T], *arguments: PyTree, runs: int = 1) -> Callable[..., T]:
    """Compiles `function` for such arguments, unoptimised if the results of all runs are small.

    On a CPU, optimising the random draws that start a small network takes seconds, and running them
    takes milliseconds either way.
    """
    lowered = jax.jit(usual_precision()(function)).lower(*arguments)
    numbers = runs * sum(leaf.size for leaf in jax.tree.leaves(lowered.out_info))
    hasty = numbers < _MOST_NUMBERS_UNOPTIMISED and jax.default_backend() == "cpu"
    options: Any = {"xla_backend_optimization_level": 0} if hasty else None
    return lowered.compile(options)


def run_once(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    return for_few_runs(function, *arguments)(*arguments)


def one_by_one(function: Callable[[jax.Array], jax.Array], batch: jax.Array) -> jax.Array:
    """`function(batch)`, which a CPU computes a sample at a time.

    One image's tokens make matrices that are large enough, and its activations stay in cache.
    """

    def in_turn(batch: jax.Array) -> jax.Array:
        return jax.lax.map(lambda sample: function(sample[None])[0], batch)

    return jax.lax.platform_dependent(batch, cpu=in_turn, default=function)
