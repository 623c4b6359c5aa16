"""Rewrites a traced function to compute in float32 wherever it uses fewer bits."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from cbm_jax.ops.versions import Atom, Body, bind, jaxprs_in_params, parts_of, type_of

CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
# Newer JAX gives these a derivative of their own, only to round better.
_PLAIN = ("_softmax", "_soft_sign_and_scale", "hypot")
# These read bits, or run code that cannot be rewritten.
_AS_WRITTEN = ("bitcast_convert_type", "pure_callback", "io_callback", "ffi_call", "pallas_call")


def is_plain(name: str, params: Mapping[str, Any]) -> bool:
    """Whether a function's own derivative is known to be the true one, so we may step inside."""
    return name == "custom_jvp_call" and params["call_jaxpr"].jaxpr.debug_info.func_name in _PLAIN


def wide(dtype: np.dtype) -> np.dtype:
    narrow = jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits < 32
    return jnp.dtype("float32") if narrow else dtype


def widened(traced: Body) -> Body:
    """Takes and returns a jaxpr, closed or open. One with nothing to widen stays as it is."""
    jaxpr, constants = parts_of(traced)
    if not _is_narrow(jaxpr):
        return traced
    inputs = [
        jax.ShapeDtypeStruct(kind.shape, wide(kind.dtype), weak_type=kind.weak_type)
        for kind in map(type_of, jaxpr.invars)
    ]
    closed = jax.make_jaxpr(functools.partial(_run, jaxpr, constants))(*inputs)
    return closed if isinstance(traced, core.ClosedJaxpr) else closed.jaxpr


def _is_narrow(jaxpr: core.Jaxpr) -> bool:
    atoms = (*jaxpr.invars, *jaxpr.constvars, *(v for e in jaxpr.eqns for v in e.outvars))
    return any(wide(kind.dtype) != kind.dtype for kind in map(type_of, atoms)) or any(
        _is_narrow(body) for e in jaxpr.eqns for body in jaxprs_in_params(e.params)
    )


def _widen(array: jax.Array) -> jax.Array:
    dtype = jax.typeof(array).dtype
    return array if wide(dtype) == dtype else array.astype(wide(dtype))


def _run(
    jaxpr: core.Jaxpr, constants: Sequence[jax.Array], *arguments: jax.Array
) -> list[jax.Array]:
    values = dict(zip(jaxpr.constvars, map(_widen, constants), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Atom) -> jax.Array:
        if not isinstance(atom, core.Literal):
            return values[atom]
        dtype = jax.typeof(atom.val).dtype
        return atom.val if wide(dtype) == dtype else wide(dtype).type(atom.val)

    for equation in jaxpr.eqns:
        path = str(equation.source_info.name_stack)
        with jax.named_scope(path) if path else contextlib.nullcontext():
            outputs = _apply(equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: core.JaxprEqn, inputs: list[jax.Array]) -> Sequence[jax.Array]:
    name, params = equation.primitive.name, equation.params
    written = [type_of(atom).dtype for atom in equation.invars]
    if is_plain(name, params):
        return _run(params["call_jaxpr"].jaxpr, params["call_jaxpr"].consts, *inputs)
    if name in CUSTOM_DERIVATIVES:
        return _with_its_derivative(equation)(*inputs)
    if name in _AS_WRITTEN:
        inputs = list(map(jnp.asarray, inputs, written))
        return list(map(_widen, bind(equation.primitive, params, inputs)))
    if name == "convert_element_type" and wide(params["new_dtype"]) == wide(written[0]):
        return inputs
    if name == "reduce_precision" and wide(written[0]) != written[0]:
        return inputs
    return bind(equation.primitive, {k: _parameter(k, v) for k, v in params.items()}, inputs)


def _parameter(name: str, value: Any) -> object:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return widened(value)
    if name == "branches":
        return tuple(map(widened, value))
    if name in ("dtype", "new_dtype", "preferred_element_type") and value is not None:
        return wide(value)
    return (lax.Precision.HIGHEST,) * 2 if name == "precision" else value


def _with_its_derivative(equation: core.JaxprEqn) -> Callable[..., Sequence[jax.Array]]:
    """A custom derivative is Python code, so it is traced as written and then widened."""
    body = equation.params["call_jaxpr"]

    def floats(atoms: Sequence[Atom], start: int = 0) -> list[int]:
        places = range(start, len(atoms))
        return [i for i in places if jnp.issubdtype(type_of(atoms[i]).dtype, jnp.floating)]

    free, results = floats(equation.invars, equation.params["num_consts"]), floats(equation.outvars)

    def pull_back(inputs: list[jax.Array], cotangents: list[jax.Array]) -> tuple[jax.Array, ...]:
        def call(*given: jax.Array) -> list[jax.Array]:
            arrays = dict(enumerate(inputs)) | dict(zip(free, given, strict=True))
            outputs = bind(equation.primitive, equation.params, list(arrays.values()))
            return [outputs[i] for i in results]

        return jax.vjp(call, *(inputs[i] for i in free))[1](cotangents)

    def backward(
        inputs: Sequence[jax.Array], cotangents: Sequence[jax.Array]
    ) -> tuple[jax.Array | None, ...]:
        traced = jax.make_jaxpr(pull_back)(
            [atom.aval for atom in equation.invars], [equation.outvars[i].aval for i in results]
        )
        slopes = _run(traced.jaxpr, traced.consts, *inputs, *(cotangents[i] for i in results))
        return tuple(map(dict(zip(free, slopes, strict=True)).get, range(len(inputs))))

    function = jax.custom_vjp(lambda *inputs: _run(body.jaxpr, body.consts, *inputs))
    function.defvjp(lambda *inputs: (function(*inputs), inputs), backward)
    return function
