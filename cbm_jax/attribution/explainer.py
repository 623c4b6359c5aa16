"""The calling form that every attribution method shares."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.attribution.precision import wide
from cbm_jax.attribution.program import Program
from cbm_jax.attribution.sharing import for_each_target
from cbm_jax.ops.types import Array, PyTree
from data_pipelines.errors import InputError

Function = Callable[[jax.Array], jax.Array]
Key = jax.Array | None
# Takes the program, the input, one-hot targets and a key. Returns the maps and what else it knows.
Algorithm = Callable[[Program, jax.Array, jax.Array, Key], tuple[PyTree, PyTree]]
# Each chunk reads all the weights, so it should be large. But more steps must not cost more memory.
_COPIES_AT_ONCE = 32
_ROWS_AT_ONCE = 128
_NUMBERS_AT_ONCE = 2**21


def copies_that_fit(shape: tuple[int, ...], needed: int, most: int | None = None) -> int:
    """How many of `needed` copies of a batch to run at once, in chunks of one size."""
    fit = min(_ROWS_AT_ONCE // shape[0], _NUMBERS_AT_ONCE // int(np.prod(shape)), _COPIES_AT_ONCE)
    chunks = -(-needed // (most or max(fit, 1)))
    return -(-needed // chunks)


class Explainer:
    """Call it as `explain(x, target)`. It composes with `jax.jit` and `jax.vmap`.

    The function is traced and compiled once for each shape of input, whatever the target. Like a
    jitted function, it keeps the weights that it saw then. Whatever the function computes in fewer
    bits is computed in float32, and so are the maps.
    """

    def __init__(
        self,
        fn: Function,
        method: Algorithm,
        return_info: bool = False,
        copies: Callable[[tuple[int, ...]], int] = lambda shape: 1,
    ) -> None:
        """`copies` says how many copies of a batch of some shape the method runs at once."""
        self._fn, self._method, self._return_info, self._copies = fn, method, return_info, copies
        self._programs: dict[jax.ShapeDtypeStruct, Program] = {}

        def explain(
            program: Program, x: jax.Array, target: jax.Array, key: Key, info: bool
        ) -> PyTree:
            def one(target: jax.Array) -> PyTree:
                rows = jnp.broadcast_to(target, len(x))
                chosen = jax.nn.one_hot(rows, program.outputs, dtype=x.dtype)
                result = method(program, x, chosen, key)
                return result if info else result[0]

            with _full_precision():
                return for_each_target(one, target, program) if target.ndim == 2 else one(target)

        self._compiled = jax.jit(explain, static_argnums=4)

    def __call__(
        self, x: ArrayLike, target: ArrayLike, *, key: Key = None, return_info: bool | None = None
    ) -> PyTree:
        """Returns maps shaped like `x`; with `return_info`, also the method's own account of them.

        Args:
          x: A batch of inputs, as floats.
          target: The index of the output to explain, or one for each row. With `(batch, m)` indices
            the maps are `(batch, m, ...)`, and share one forward pass.
          key: For a method that draws noise.
          return_info: Overrides what the method was made with.
        """
        x = jnp.asarray(x)
        if not jnp.issubdtype(x.dtype, jnp.floating) or not x.ndim:
            raise InputError(
                f"x must be a batch of floats, got {x.dtype} of shape {x.shape}. "
                "For images, use model.preprocess first."
            )
        shape = jax.ShapeDtypeStruct((len(x) * self._copies(x.shape), *x.shape[1:]), x.dtype)
        if shape not in self._programs:
            with _full_precision():
                self._programs[shape] = Program.trace(self._fn, shape)
        program = self._programs[shape]
        info = self._return_info if return_info is None else return_info
        x = x.astype(wide(x.dtype))
        return self._compiled(program, x, _checked(target, len(x), program.outputs), key, info)

    def _around(self, wrap: Callable[[Algorithm], Algorithm]) -> Explainer:
        return Explainer(self._fn, wrap(self._method), self._return_info, self._copies)


def _full_precision() -> contextlib.AbstractContextManager[None]:
    """Accelerators round float32 products to fewer bits by default, which shows in the maps."""
    return jax.default_matmul_precision("highest")


def _checked(given: ArrayLike, rows: int, outputs: int) -> Array:
    target = given if isinstance(given, jax.core.Tracer) else np.asarray(given)
    if target.dtype.kind not in "iu" or target.ndim > 2 or target.shape[:1] not in ((), (rows,)):
        raise InputError(
            f"target must be an index, or one or a list for each of {rows} rows, "
            f"got {target.dtype} of shape {target.shape}."
        )
    if isinstance(target, np.ndarray) and not ((target >= 0) & (target < outputs)).all():
        raise InputError(f"target must be from 0 to {outputs - 1}, got {target.tolist()}.")
    return target
