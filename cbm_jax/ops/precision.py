"""What bfloat16 means on each device: whatever of it is faster than float32 there.

A CPU has no arithmetic in it but matrix products, and converts back and forth for all else. So its
activations stay in float32. Its products round their operands only where that pays: in a
transformer's dense layers, if it has the instructions.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

_CPU = Path("/proc/cpuinfo")


@functools.cache
def cpu_has_bfloat16() -> bool:
    return _CPU.exists() and "bf16" in _CPU.read_text()


def _is_bfloat16(dtype: DTypeLike | None) -> bool:
    return dtype is not None and jnp.dtype(dtype) == jnp.bfloat16


def activation_type(dtype: DTypeLike | None) -> DTypeLike | None:
    """None stands for the input's own."""
    return None if jax.default_backend() == "cpu" and _is_bfloat16(dtype) else dtype


def narrowed(x: jax.Array, dtype: DTypeLike | None) -> jax.Array:
    return x.astype(activation_type(dtype) or x.dtype)


def rounds_products(dtype: DTypeLike | None) -> bool:
    """Whether a transformer's dense layers round their operands to bfloat16."""
    return _is_bfloat16(dtype) and (jax.default_backend() != "cpu" or cpu_has_bfloat16())


def dense_options(dtype: DTypeLike | None) -> dict[str, Any]:
    """For `nn.Dense`."""
    own = activation_type(dtype)
    return {"dtype": own, "dot_general": _rounded if rounds_products(dtype) and not own else None}


def _rounded(
    a: jax.Array, b: jax.Array, axes: lax.DotDimensionNumbers, precision: lax.PrecisionLike = None
) -> jax.Array:
    """XLA uses a CPU's bfloat16 instructions only for a result in float32."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return lax.dot_general(a, b, axes, precision, jnp.float32)
