"""Functions with a hand-written backward pass that can still be differentiated in every way.

`jax.custom_vjp` rules out forward mode, and `jax.custom_jvp` leaves JAX to derive the backward
pass. So the forward derivative here is a primitive of our own, whose transpose is the backward
pass that was given. JAX's `linear_call` is the same idea, but cannot be used under `vmap`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from cbm_jax.ops.versions import as_varying, varying_axes

Arrays = Sequence[jax.Array]


def differentiable(
    forward: Callable[..., jax.Array],
    tangent: Callable[..., jax.Array],
    backward: Callable[..., Arrays],
) -> Callable[..., jax.Array]:
    """Returns `function(static, *operands)`, where `static` is a tuple of hashable values.

    Args:
      forward: `(*operands, *static) -> y`.
      tangent: `(*static, operands, tangents) -> dy`. A tangent that is known to be zero is None.
      backward: `(*static, operands, dy) ->` a gradient for each operand.

    Higher derivatives are JAX's own, of `tangent` and `backward`.
    """

    @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
    def function(static: tuple[Hashable, ...], *operands: jax.Array) -> jax.Array:
        return forward(*operands, *static)

    def jvp(
        static: tuple[Hashable, ...], operands: Arrays, tangents: Arrays
    ) -> tuple[jax.Array, Any]:
        moving = tuple(not isinstance(t, SymbolicZero) for t in tangents)
        y = function(static, *operands)
        if not any(moving):
            return y, SymbolicZero(jax.typeof(y).to_tangent_aval())
        derivative = _Derivative(tangent, backward, static, moving)
        return y, _derivative_p.bind(*operands, *_only(tangents, moving), derivative=derivative)

    function.defjvp(jvp, symbolic_zeros=True)
    return lambda static, *operands: function(static, *_varying_alike(operands))


def _only(values: Arrays, wanted: Sequence[bool]) -> list[jax.Array]:
    return [value for value, keep in zip(values, wanted, strict=True) if keep]


def _varying_alike(operands: Arrays) -> list[jax.Array]:
    """Under `shard_map`, the gradient of an operand that devices share is then summed over them."""
    varying = [varying_axes(operand) for operand in operands]
    missing = [tuple(sorted(frozenset().union(*varying) - own, key=str)) for own in varying]
    return [
        as_varying(operand, axes) if axes else operand
        for operand, axes in zip(operands, missing, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class _Derivative:
    """A linear map. Its arguments are the operands, then the tangents of those that are moving."""

    tangent: Callable[..., jax.Array]
    backward: Callable[..., Arrays]
    static: tuple[Hashable, ...]
    moving: tuple[bool, ...]

    def __call__(self, *arguments: jax.Array) -> jax.Array:
        operands, given = arguments[: len(self.moving)], iter(arguments[len(self.moving) :])
        tangents = tuple(next(given) if moves else None for moves in self.moving)
        return self.tangent(*self.static, operands, tangents)

    def transpose(self, operands: Arrays, dy: jax.Array) -> Arrays:
        return _only(self.backward(*self.static, tuple(operands), dy), self.moving)


@dataclasses.dataclass(frozen=True)
class _Mapped:
    """A derivative under `vmap`, with the mapped axis of each argument. Its result's is 0."""

    inner: _Derivative | _Mapped
    axes: tuple[int | None, ...]

    @property
    def moving(self) -> tuple[bool, ...]:
        return self.inner.moving

    def __call__(self, *arguments: jax.Array) -> jax.Array:
        return jax.vmap(self.inner, self.axes)(*arguments)

    def transpose(self, operands: Arrays, dy: jax.Array) -> Arrays:
        count = len(self.moving)
        gradients = jax.vmap(self.inner.transpose, (self.axes[:count], 0))(tuple(operands), dy)
        return [
            gradient.sum(0) if axis is None else jnp.moveaxis(gradient, 0, axis)
            for gradient, axis in zip(gradients, self.axes[count:], strict=True)
        ]


_Linear = _Derivative | _Mapped


def _apply(*arguments: jax.Array, derivative: _Linear) -> jax.Array:
    return derivative(*arguments)


def _result_type(*types: jax.core.ShapedArray, derivative: _Linear) -> jax.core.AbstractValue:
    return jax.make_jaxpr(derivative)(*types).out_avals[0]


def _transpose(
    dy: jax.Array | ad.Zero, *arguments: jax.Array, derivative: _Linear
) -> Sequence[jax.Array | None]:
    if isinstance(dy, ad.Zero):
        return [None] * len(arguments)
    count = len(derivative.moving)
    gradients = zip(derivative.transpose(arguments[:count], dy), arguments[count:], strict=True)
    return [None] * count + [g if ad.is_undefined_primal(t) else None for g, t in gradients]


def _jvp(arguments: Arrays, tangents: Arrays, derivative: _Linear) -> tuple[jax.Array, jax.Array]:
    moving = [not isinstance(tangent, ad.Zero) for tangent in tangents]

    def of_moving(*values: jax.Array) -> jax.Array:
        given = iter(values)
        return derivative(
            *(next(given) if m else a for a, m in zip(arguments, moving, strict=True))
        )

    _, tangent = jax.jvp(of_moving, _only(arguments, moving), _only(tangents, moving))
    return _derivative_p.bind(*arguments, derivative=derivative), tangent


def _batch(
    arguments: Arrays, axes: Sequence[int | None], derivative: _Linear
) -> tuple[jax.Array, int]:
    return _derivative_p.bind(*arguments, derivative=_Mapped(derivative, tuple(axes))), 0


_derivative_p = core.Primitive("cbm_jax_derivative")
_derivative_p.def_impl(_apply)
_derivative_p.def_abstract_eval(_result_type)
mlir.register_lowering(_derivative_p, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_transposes[_derivative_p] = _transpose
ad.primitive_jvps[_derivative_p] = _jvp
batching.primitive_batchers[_derivative_p] = _batch
