"""A traced function that can be run one operation at a time."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from cbm_jax.attribution.precision import CUSTOM_DERIVATIVES, is_plain, widened
from cbm_jax.ops.types import Array, Scalar
from cbm_jax.ops.versions import Atom, Body, bind, jaxprs_in_params, parts_of, type_of
from data_pipelines.errors import InputError

COMPARISONS = frozenset(("eq", "ne", "ge", "gt", "le", "lt"))
IDENTITIES = frozenset(("convert_element_type", "copy", "name", "reduce_precision"))
SUMS = frozenset(("add", "add_any", "sub"))
ELEMENTWISE = frozenset(
    {
        *(*COMPARISONS, *IDENTITIES, *SUMS, "relu", "activation", "stop_gradient"),
        *("mul", "div", "neg", "rem", "pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt"),
        *("abs", "sign", "max", "min", "clamp", "select_n", "round", "floor", "ceil"),
        *("exp", "exp2", "expm1", "log", "log1p", "logistic", "erf", "erfc", "erf_inv"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "lgamma", "digamma"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "bessel_i0e", "bessel_i1e"),
        *("and", "or", "xor", "not", "is_finite"),
    }
)
RESHAPES = frozenset(
    {
        *("reshape", "squeeze", "transpose", "rev", "slice", "split", "unstack", "tile"),
        *("broadcast_in_dim", "dynamic_slice", "device_put", "sharding_constraint", "reshard"),
    }
)
# These move values too, but may mix in constants.
ROUTES = frozenset(
    ("concatenate", "stack", "pad", "gather", "scatter", "select_n", "dynamic_update_slice")
)
REDUCTIONS = frozenset(("reduce_sum", "reduce_max", "reduce_min", "argmax", "argmin"))
_BENDS = ("relu", "activation", "logistic", "tanh", "erf", "erfc", "expm1", "log1p", "abs")
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr"}
_UNITS = ("adaptive_avg_pool",)
_MOST_LAYERS = 128  # A longer scan is not unrolled.


@dataclasses.dataclass(eq=False)
class Value:
    """An array in the running program.

    Attributes:
      array: For a constant, NumPy's array or a plain number may stand in.
      depends: Whether it is computed from the input.
      varies: Whether relevance flows through it. `signal_path` decides that.
      recipe: How a constant was made from others.
    """

    array: jax.Array
    depends: bool = False
    varies: bool = False
    recipe: tuple[Operation, list[Value]] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.typeof(self.array).shape

    @property
    def dtype(self) -> np.dtype:
        return jax.typeof(self.array).dtype

    @property
    def is_float(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.floating)


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """A primitive, a named unit, or a function with its own derivative.

    Such a function is called a `relu`, another `activation`, or a straight-through `decision`.
    """

    name: str
    path: str  # The enclosing Flax modules or `jax.named_scope`s, joined by slashes.
    params: Mapping[str, Any]
    apply: Callable[..., Sequence[jax.Array]]

    def __str__(self) -> str:
        return f"the operation {self.params.get('name') or self.name!r} in {self.path or 'fn'}"

    @property
    def hides_activations(self) -> bool:
        """Whether this is a loop, a branch or the like, with an activation in its body."""
        bodies = jaxprs_in_params(dict(self.params))
        return self.name not in (*ELEMENTWISE, "decision") and any(map(_has_activation, bodies))

    def pointwise(self, *arrays: Array) -> Array:
        """An elementwise operation, on arrays of any one shape."""
        body = _body(self, opened=True) or self.params.get("call_jaxpr", self.params.get("jaxpr"))
        if body is None:
            return arrays[0] if self.name in RESHAPES else self.apply(*arrays)[0]
        jaxpr, shape = parts_of(body)[0], arrays[0].shape
        values = dict(zip(jaxpr.invars, arrays, strict=True))

        def read(atom: Atom) -> Array:
            if isinstance(atom, core.Literal):
                return jnp.full(shape, atom.val)
            return values[atom]

        for equation in jaxpr.eqns:
            inputs = map(read, equation.invars)
            values[equation.outvars[0]] = _operation(equation, "").pointwise(*inputs)
        return read(jaxpr.outvars[0])


Visitor = Callable[[Operation, list[Value]], list[Value]]


def evaluate(operation: Operation, inputs: list[Value]) -> list[Value]:
    """The visitor that changes nothing."""
    depends = any(value.depends for value in inputs)
    recipe = None if depends else (operation, inputs)
    arrays = operation.apply(*(value.array for value in inputs))
    return [Value(array, depends, recipe=recipe) for array in arrays]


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

    constants: list[jax.Array]
    jaxpr: core.Jaxpr = dataclasses.field(metadata={"static": True})
    outputs: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def trace(cls, fn: Callable[[jax.Array], object], x: jax.ShapeDtypeStruct) -> Program:
        """The program takes and computes in float32 wherever `fn` uses fewer bits."""
        closed, result = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(x)
        shape = getattr(result, "shape", None)
        if shape is None or len(shape) != 2 or shape[0] != x.shape[0]:
            raise InputError(
                f"fn must return one array of shape (batch, outputs). For an input of {x.shape} "
                f"it returns {shape if shape is not None else type(result).__name__}."
            )
        jaxpr, constants = parts_of(widened(closed))
        return cls(list(constants), jaxpr, shape[1])

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.run(Value(x, True), evaluate).array

    def run(self, x: Value, visit: Visitor, *, opened: bool = False) -> Value:
        """Runs the function, letting `visit` carry out each operation that depends on `x`.

        With `opened`, functions that have their own derivative are opened too, and of a
        choice between platforms the portable form is taken. A tuned convolution then shows as the
        plain one.
        """
        return _interpret(self.jaxpr, self.constants, [x], "", visit, opened)[0]


def _interpret(
    jaxpr: core.Jaxpr,
    constants: Sequence[jax.Array],
    arguments: Sequence[Value],
    prefix: str,
    visit: Visitor,
    opened: bool,
) -> list[Value]:
    values = dict(zip(jaxpr.constvars, map(Value, constants), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Atom) -> Value:
        return Value(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs = [read(atom) for atom in equation.invars]
        # An equation's name stack starts afresh inside each call, so the prefix is carried along.
        path = "/".join(filter(None, (prefix, str(equation.source_info.name_stack))))
        operation = _operation(equation, path)
        if not any(value.depends for value in inputs):
            outputs = evaluate(operation, inputs)
        elif (body := _body(operation, opened)) is not None:
            operands = inputs[1:] if operation.name == "cond" else inputs
            outputs = _interpret(*parts_of(body), operands, path, visit, opened)
        elif visit is not evaluate and (layers := _stacked_layers(equation, inputs)):
            outputs = _unrolled(operation, inputs, *layers, visit, opened)
        else:
            outputs = visit(operation, inputs)
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _stacked_layers(equation: core.JaxprEqn, inputs: list[Value]) -> tuple[int, int] | None:
    """Where the carry starts and ends in the inputs of a `scan` over layers, not over data."""
    if equation.primitive.name != "scan" or not 0 < equation.params["length"] <= _MOST_LAYERS:
        return None
    body = equation.params["jaxpr"].jaxpr

    def unsliced(outer: Sequence[Atom], inner: Sequence[Atom]) -> int:
        return sum(type_of(a).shape == type_of(b).shape for a, b in zip(outer, inner, strict=True))

    end = unsliced(equation.invars, body.invars)
    start = end - unsliced(equation.outvars, body.outvars)
    return None if any(value.depends for value in inputs[end:]) else (start, end)


def _unrolled(
    scan: Operation, inputs: list[Value], start: int, end: int, visit: Visitor, opened: bool
) -> list[Value]:
    """Each turn's number becomes part of its operations' paths."""
    body, carry, results = scan.params["jaxpr"], inputs[start:end], {}
    for turn in range(scan.params["length"])[:: -1 if scan.params["reverse"] else 1]:
        arguments = [*inputs[:start], *carry, *(Value(v.array[turn]) for v in inputs[end:])]
        path = f"{scan.path}/{turn}".lstrip("/")
        outputs = _interpret(body.jaxpr, body.consts, arguments, path, visit, opened)
        carry, results[turn] = outputs[: len(carry)], outputs[len(carry) :]
    stack = Operation("stack", scan.path, {"axis": 0}, lambda *arrays: [jnp.stack(arrays)])
    for parts in zip(*(results[turn] for turn in sorted(results)), strict=True):
        carry += (visit if any(part.depends for part in parts) else evaluate)(stack, list(parts))
    return carry


def _operation(equation: core.JaxprEqn, path: str) -> Operation:
    primitive, params = equation.primitive, equation.params
    name = primitive.name
    if name == "jit" and params["name"] in _UNITS:
        name = params["name"]
    elif name == "jit" and params["name"] == "squareplus" and len(equation.invars) == 1:
        name = "activation"  # Its guards against overflow would hide that it is one.
    elif name in CUSTOM_DERIVATIVES and _is_activation(params["call_jaxpr"]):
        name = "relu" if _innermost_name(params["call_jaxpr"]) == "relu" else "activation"
    elif name in CUSTOM_DERIVATIVES and _is_decision(params["call_jaxpr"]):
        name = "decision"
    elif name == "max" and any(number == 0 for number in _numbers(equation)):
        name = "relu"
    return Operation(name, path, params, lambda *arrays: bind(primitive, params, arrays))


def _body(operation: Operation, opened: bool) -> Body | None:
    """The jaxpr to step into, if any."""
    if operation.name in _CALLS:
        return operation.params[_CALLS[operation.name]]
    if operation.name in CUSTOM_DERIVATIVES and (
        opened or is_plain(operation.name, operation.params)
    ):
        return operation.params["call_jaxpr"]
    platforms = operation.params.get("branches_platforms") or ()
    if opened and None in platforms:
        return operation.params["branches"][platforms.index(None)]
    return None


def _is_activation(body: core.ClosedJaxpr) -> bool:
    """Whether the function treats each element by itself, and has one array argument."""

    def elementwise(jaxpr: core.Jaxpr) -> bool:
        return not jaxpr.constvars and all(
            equation.primitive.name in ELEMENTWISE
            or (
                equation.primitive.name == "broadcast_in_dim"
                and not type_of(equation.invars[0]).shape
            )
            or (
                equation.primitive.name in (*_CALLS, *CUSTOM_DERIVATIVES)
                and all(map(elementwise, jaxprs_in_params(equation.params)))
            )
            for equation in jaxpr.eqns
        )

    arrays = [variable for variable in body.jaxpr.invars if type_of(variable).shape]
    return len(arrays) == len(body.jaxpr.outvars) == 1 and elementwise(body.jaxpr)


def _is_decision(body: core.ClosedJaxpr) -> bool:
    """Whether the function turns one array into another of its shape by way of whole numbers."""
    jaxpr = body.jaxpr
    smooth = set(filter(_is_float, jaxpr.invars))
    shapes = [type_of(v).shape for v in smooth]
    if len(shapes) > 1 or shapes != [type_of(v).shape for v in jaxpr.outvars]:
        return False
    for equation in jaxpr.eqns:
        if any(isinstance(v, core.Var) and v in smooth for v in equation.invars):
            smooth.update(filter(_is_float, equation.outvars))
    return not any(v is jaxpr.outvars[0] for v in smooth)


def _is_float(atom: Atom) -> bool:
    return jnp.issubdtype(type_of(atom).dtype, jnp.floating)


def _numbers(equation: core.JaxprEqn) -> list[Scalar]:
    return [a.val for a in equation.invars if isinstance(a, core.Literal) and not jnp.ndim(a.val)]


def _has_activation(jaxpr: core.Jaxpr) -> bool:
    def bends(equation: core.JaxprEqn) -> bool:
        name = _operation(equation, "").name
        if name in (*COMPARISONS, "max", "min", "clamp") and name != "ne":
            return any(jnp.issubdtype(jnp.result_type(n), jnp.floating) for n in _numbers(equation))
        if name == "jit" and equation.params["name"] == "clip":
            return _is_float(equation.outvars[0])
        return name in _BENDS or any(map(_has_activation, jaxprs_in_params(equation.params)))

    return any(map(bends, jaxpr.eqns))


def _innermost_name(body: core.ClosedJaxpr) -> str | None:
    equations = body.jaxpr.eqns
    return equations[0].params.get("name") if len(equations) == 1 else None
