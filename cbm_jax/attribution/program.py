"""A traced function that can be run one operation at a time. Only this file knows of jaxprs."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from data_pipelines.errors import InputError

ELEMENTWISE = frozenset(
    [
        "abs",
        "add",
        "add_any",
        "and",
        "atan",
        "cbrt",
        "clamp",
        "convert_element_type",
        "copy",
        "cos",
        "div",
        "eq",
        "erf",
        "erfc",
        "exp",
        "exp2",
        "expm1",
        "ge",
        "gt",
        "integer_pow",
        "is_finite",
        "le",
        "log",
        "log1p",
        "logistic",
        "lt",
        "max",
        "min",
        "mul",
        "name",
        "ne",
        "neg",
        "not",
        "or",
        "pow",
        "reduce_precision",
        "rsqrt",
        "select_n",
        "sign",
        "sin",
        "sqrt",
        "square",
        "sub",
        "tanh",
    ]
)
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr"}
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
_UNITS = ("adaptive_avg_pool",)


@dataclasses.dataclass(eq=False)
class Value:
    """An array in the running program. It `varies` if it is a float that depends on the input."""

    array: Any
    varies: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """A primitive, a `relu`, another `activation` with its own derivative, or a named unit."""

    name: str
    path: str  # The enclosing Flax modules or `jax.named_scope`s, joined by slashes.
    params: Mapping[str, Any]
    apply: Callable[..., Sequence[Any]]


Visitor = Callable[[Operation, list[Value]], list[Value]]


def evaluate(operation: Operation, inputs: list[Value]) -> list[Value]:
    """The visitor that changes nothing."""
    varies = operation.name != "stop_gradient" and any(value.varies for value in inputs)
    return [
        Value(array, varies and jnp.issubdtype(array.dtype, jnp.floating))
        for array in operation.apply(*(value.array for value in inputs))
    ]


def path_matches(pattern: str, path: str) -> bool:
    """Whether a shell-style pattern names this layer, or a module or dotted group around it.

    >>> [path_matches(p, "ResNet/layer1.0.conv1") for p in ("layer1", "*.conv?", "conv1")]
    [True, True, False]
    """
    return any(fnmatch.fnmatchcase(f"/{path}/", f"*/{pattern}{end}*") for end in "/.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Program:
    """The arrays that the function closed over are this pytree's leaves.

    As arguments of a compiled explanation, a model's weights are not copied into its code.
    """

    constants: list[Any]
    jaxpr: Any = dataclasses.field(metadata={"static": True})
    outputs: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def trace(cls, fn: Callable[[Any], Any], x: jax.ShapeDtypeStruct) -> Program:
        closed, result = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(x)
        shape = getattr(result, "shape", None)
        if shape is None or len(shape) != 2 or shape[0] != x.shape[0]:
            raise InputError(
                f"fn must return one array of shape (batch, outputs). For an input of {x.shape} "
                f"it returns {shape if shape is not None else type(result).__name__}."
            )
        return cls(list(closed.consts), closed.jaxpr, shape[1])

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.run(Value(x, True), evaluate).array

    def run(self, x: Value, visit: Visitor, *, primitives_only: bool = False) -> Value:
        """Runs the function, letting `visit` carry out each operation that depends on `x`.

        With `primitives_only`, functions that have their own derivative are opened too, and of a
        choice between platforms the portable form is taken. A tuned convolution then shows as the
        plain one.
        """
        return _interpret(self.jaxpr, self.constants, [x], "", visit, primitives_only)[0]


def _interpret(
    jaxpr: Any,
    constants: Sequence[Any],
    arguments: Sequence[Value],
    prefix: str,
    visit: Visitor,
    primitives_only: bool,
) -> list[Value]:
    values = dict(zip(jaxpr.constvars, map(Value, constants), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Value:
        return Value(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs = [read(atom) for atom in equation.invars]
        # An equation's name stack starts afresh inside each call, so the prefix is carried along.
        path = "/".join(filter(None, (prefix, str(equation.source_info.name_stack))))
        operation = _operation(equation, path)
        if not any(value.varies for value in inputs):
            outputs = evaluate(operation, inputs)
        elif (body := _body(operation, primitives_only)) is not None:
            inner, closed_over = getattr(body, "jaxpr", body), getattr(body, "consts", ())
            operands = inputs[1:] if operation.name == "cond" else inputs
            outputs = _interpret(inner, closed_over, operands, path, visit, primitives_only)
        else:
            outputs = visit(operation, inputs)
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _operation(equation: Any, path: str) -> Operation:
    primitive, params = equation.primitive, equation.params
    name = primitive.name
    if name == "jit" and params["name"] in _UNITS:
        name = params["name"]
    elif name in _CUSTOM_DERIVATIVES and _is_activation(params["call_jaxpr"]):
        name = "relu" if _innermost_name(params["call_jaxpr"]) == "relu" else "activation"
    elif name == "max" and any(isinstance(a, core.Literal) and a.val == 0 for a in equation.invars):
        name = "relu"

    def apply(*arrays: Any) -> Sequence[Any]:
        result = primitive.bind(*arrays, **primitive.get_bind_params(params))
        return result if primitive.multiple_results else [result]

    return Operation(name, path, params, apply)


def _body(operation: Operation, primitives_only: bool) -> Any:
    """The jaxpr to step into, if any."""
    if operation.name in _CALLS:
        return operation.params[_CALLS[operation.name]]
    if primitives_only and operation.name in _CUSTOM_DERIVATIVES:
        return operation.params["call_jaxpr"]
    platforms = operation.params.get("branches_platforms") or ()
    if primitives_only and None in platforms:
        return operation.params["branches"][platforms.index(None)]
    return None


def _is_activation(body: Any) -> bool:
    """Whether the function treats each element by itself, and has one array argument."""

    def elementwise(jaxpr: Any) -> bool:
        return all(
            equation.primitive.name in ELEMENTWISE
            or (equation.primitive.name == "broadcast_in_dim" and not equation.invars[0].aval.shape)
            or (
                equation.primitive.name in (*_CALLS, *_CUSTOM_DERIVATIVES)
                and all(map(elementwise, core.jaxprs_in_params(equation.params)))
            )
            for equation in getattr(jaxpr, "jaxpr", jaxpr).eqns
        )

    arrays = [variable for variable in body.jaxpr.invars if variable.aval.shape]
    return len(arrays) == len(body.jaxpr.outvars) == 1 and elementwise(body)


def _innermost_name(body: Any) -> str | None:
    equations = body.jaxpr.eqns
    return equations[0].params.get("name") if len(equations) == 1 else None
