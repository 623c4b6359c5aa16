"""The few things that JAX spells differently between the versions that we support."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend import core

Atom = core.Var | core.Literal
Body = core.Jaxpr | core.ClosedJaxpr
jaxprs_in_params = getattr(core, "jaxprs_in_params", None) or jax.core.jaxprs_in_params


def type_of(atom: Atom) -> jax.core.ShapedArray:
    """JAX declares only the base class, which has neither a shape nor a dtype."""
    kind: Any = atom.aval
    return kind


def parts_of(body: Body) -> tuple[core.Jaxpr, Sequence[jax.Array]]:
    """The open jaxpr, and the constants that it was closed over."""
    return (body.jaxpr, body.consts) if isinstance(body, core.ClosedJaxpr) else (body, ())


def bind(
    primitive: core.Primitive, params: Mapping[str, object], arrays: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    """Applies a primitive with the parameters of an equation, and lists its results."""
    found = primitive.get_bind_params(dict(params))
    functions, keywords = found if isinstance(found, tuple) else ((), found)
    result = primitive.bind(*functions, *arrays, **keywords)
    return result if primitive.multiple_results else [result]


def varying_axes(array: jax.Array) -> frozenset[Hashable]:
    """The axes of a `shard_map` along which devices hold different values."""
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def as_varying(array: jax.Array, axes: tuple[Hashable, ...]) -> jax.Array:
    if hasattr(lax, "pcast"):
        return lax.pcast(array, axes, to="varying")
    return lax.pvary(array, axes)  # type: ignore[attr-defined]
