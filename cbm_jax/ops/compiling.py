"""Compiling a function that will run only once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

_MOST_NUMBERS_UNOPTIMISED = 2**24


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Compiles and calls `function`, unoptimised if its results are small.

    On a CPU, optimising the random draws that start a small network takes seconds, and running them
    takes milliseconds either way.
    """
    lowered = jax.jit(function).lower(*arguments)
    small = sum(leaf.size for leaf in jax.tree.leaves(lowered.out_info)) < _MOST_NUMBERS_UNOPTIMISED
    hasty = small and jax.default_backend() == "cpu"
    options: Any = {"xla_backend_optimization_level": 0} if hasty else None
    return lowered.compile(options)(*arguments)
