"""How the package compiles its programs: their precision, and the ways that suit a CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

_MOST_NUMBERS_UNOPTIMISED = 2**24


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Float32 products keep all their bits, which TPUs and recent GPUs round away by default.

    It decorates each function that the package compiles. A user's own setting of JAX stands.
    """
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        yield


def for_few_runs(function: Callable[..., Any], *arguments: Any, runs: int = 1) -> Any:
    """Compiles `function` for such arguments, unoptimised if the results of all runs are small.

    On a CPU, optimising the random draws that start a small network takes seconds, and running them
    takes milliseconds either way.
    """
    lowered = jax.jit(full_precision()(function)).lower(*arguments)
    numbers = runs * sum(leaf.size for leaf in jax.tree.leaves(lowered.out_info))
    hasty = numbers < _MOST_NUMBERS_UNOPTIMISED and jax.default_backend() == "cpu"
    options: Any = {"xla_backend_optimization_level": 0} if hasty else None
    return lowered.compile(options)


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return for_few_runs(function, *arguments)(*arguments)


def one_by_one(function: Callable[[jax.Array], jax.Array], batch: jax.Array) -> jax.Array:
    """`function(batch)`, which a CPU computes a sample at a time.

    One image's tokens make matrices that are large enough, and its activations stay in cache.
    """

    def in_turn(batch: jax.Array) -> jax.Array:
        return jax.lax.map(lambda sample: function(sample[None])[0], batch)

    return jax.lax.platform_dependent(batch, cpu=in_turn, default=function)
