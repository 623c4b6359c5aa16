"""Groups a tape's operations into the steps that relevance takes on its way back.

A bias and a batch norm are separate arithmetic in a jaxpr. Here they join the product before or
after them, to make one layer.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.attribution.layer import Layer, conv_form, dense_form, elementwise_form, fold_scale
from cbm_jax.attribution.program import ELEMENTWISE, IDENTITIES, RESHAPES, ROUTES, Value
from cbm_jax.attribution.rules import divide
from cbm_jax.attribution.tape import Node, Tape
from cbm_jax.ops.types import Scalar
from data_pipelines.errors import InputError

# Linear steps with no learned weights, and their kinds. They split relevance in proportion.
_SUMS = {
    **dict.fromkeys(("add", "add_any", "sub", "cumsum", "scatter-add", "scatter_add"), "sum"),
    **dict.fromkeys(("reduce_sum", "reduce_window_sum", "adaptive_avg_pool"), "avg_pool"),
    **{name: name for name in ("attention", "centring", "gate")},
}
_MAXIMA = ("reduce_window_max", "reduce_window_min", "reduce_max", "reduce_min", "max", "min")
_MASKED = -9e3  # Masks set a logit to -1e4, -1e9 or minus infinity.
_KEEP_SIGN = (*IDENTITIES, *RESHAPES, "concatenate", "reduce_window_max", "reduce_max", "add")


@dataclasses.dataclass(eq=False)
class Step:
    """Either a `layer`, which needs a rule, or a fixed way `back` from outputs to inputs."""

    kind: str  # Empty for a step that cannot change the sum of relevance.
    path: str
    inputs: list[Value]
    outputs: list[Value]
    layer: Layer | None = None
    back: Callable[..., Sequence[jax.Array]] = lambda relevance: [relevance]


def build_steps(tape: Tape, dtype: np.dtype) -> list[Step]:
    uses = Counter([tape.output, *(value for node in tape.nodes for value in node.varying)])
    steps: list[Step] = []
    producers: dict[Value, Step] = {}
    nonnegative: set[Value] = set()

    for node in tape.nodes:
        source, name = node.varying[0], node.operation.name
        if name == "relu" or (name in _KEEP_SIGN and nonnegative.issuperset(node.inputs)):
            nonnegative.update(node.outputs)
        step = _step(node, dtype, source in nonnegative)
        before = producers.get(source) if uses[source] == 1 else None
        if before and step.kind != "affine" and _ends_a_norm(tape, before):
            before = None
        if before and before.layer and step.layer and (layer := _fold(before.layer, step.layer)):
            steps.remove(before)
            step = Step(layer.kind, layer.path, before.inputs, step.outputs, layer)
        steps.append(step)
        producers.update(dict.fromkeys(step.outputs, step))

    # A lone scale, such as the division in a mean, passes relevance on as it is.
    return [
        Step("", s.path, s.inputs, s.outputs) if s.layer and _is_scale(s.layer) else s
        for s in steps
    ]


def _ends_a_norm(tape: Tape, step: Step) -> bool:
    """A layer norm keeps its scale and bias, as it does in LXT (Achtibat et al., 2024)."""
    return step.kind == "affine" and tape.maker(step.inputs[0]) == "gate"


def _is_scale(layer: Layer) -> bool:
    return layer.kind == "affine" and isinstance(layer.bias, np.ndarray)


def _fold(first: Layer, second: Layer) -> Layer | None:
    """One layer that does the work of both, if one of them is affine and that is exact."""
    if second.kind == "affine":
        weight = fold_scale(first.weight, second.weight, first._form.output_axes)
        if first.kind == "affine":
            weight = first.weight * second.weight
        if weight is not None:
            bias = second.bias
            if not isinstance(first.bias, np.ndarray):
                bias = first.bias * second.weight + bias
            return replace(first, weight=weight, bias=bias, output=second.output)
    elif first.kind == "affine":
        weight = fold_scale(second.weight, first.weight, second._form.input_axes)
        if weight is not None:
            shift = jnp.broadcast_to(first.bias, first.output.shape)
            bias = second.bias if _is_scale(first) else second.forward(shift, second.weight)
            return replace(
                second, input=first.input, weight=weight, bias=bias, nonnegative=first.nonnegative
            )
    return None


def _step(node: Node, dtype: np.dtype, nonnegative: bool) -> Step:
    name, path = node.operation.name, node.operation.path
    step = functools.partial(Step, path=path, inputs=node.varying, outputs=node.outputs)
    alone = len(node.varying) == 1
    if alone and (layer := _layer(node, dtype, nonnegative)):
        return step(layer.kind, layer=layer)
    same_shape = node.varying[0].shape == node.outputs[0].shape
    if name == "gate" and same_shape:
        return step("")
    if name == "softmax":
        return step(name, back=functools.partial(_to_centred_logits, node))
    if name in _SUMS:
        return step(_SUMS[name], back=functools.partial(_in_proportion, node))
    if name in RESHAPES or name in ROUTES:  # A constant keeps the relevance that reaches it.
        return step(name if name in ROUTES else "", back=functools.partial(_transposed, node))
    if alone and same_shape and name in ELEMENTWISE:
        return step("")
    if name in _MAXIMA:
        return step("max_pool", back=functools.partial(_to_first_winner, node))
    advice = ""
    if not alone and name in ("mul", "div", "dot_general", "conv_general_dilated"):
        advice = (
            " Both of its operands depend on the input, and neither is clearly a gate. To treat "
            "one as a fixed weight, wrap it in jax.lax.stop_gradient."
        )
    raise InputError(f"LRP has no rule for {node.operation}.{advice}")


def _layer(node: Node, dtype: np.dtype, nonnegative: bool) -> Layer | None:
    """The layer that a node with one varying input makes, if it is linear in that input."""
    operation, name = node.operation, node.operation.name
    position = node.inputs.index(node.varying[0])
    x, output = node.inputs[position].array, node.outputs[0].array
    other = node.inputs[position - 1].array  # Read only where there are two operands.
    weight: Scalar
    bias: Any = np.zeros((), dtype)  # A NumPy zero marks a layer that has no bias.
    if name == "dot_general":
        kind, weight, form = "dense", other, dense_form(operation, position, x, other)
    elif name == "conv_general_dilated" and position == 0:
        kind, weight, form = "conv", other, conv_form(operation, x, other)
    elif x.shape != output.shape:
        return None
    else:
        kind, form = "affine", elementwise_form(x.ndim)
        if name in ("add", "sub"):
            signs = (1, 1) if name == "add" else (1, -1) if position == 0 else (-1, 1)
            weight, bias = signs[0], signs[1] * jnp.asarray(other, dtype)
        elif name == "mul":
            weight = other
        elif name == "div" and position == 0:
            weight = 1 / jnp.asarray(other, dtype)
        elif name == "neg" or name in IDENTITIES:
            weight = -1 if name == "neg" else 1
        else:
            return None
        weight = jnp.array(weight, dtype, ndmin=x.ndim)
    x, weight, output = (jnp.asarray(array, dtype) for array in (x, weight, output))
    return Layer(kind, operation.path, x, weight, bias, output, nonnegative, form)


def _transposed(node: Node, *relevance: jax.Array) -> Sequence[jax.Array]:
    def apply(*varying: jax.Array) -> list[jax.Array]:
        given, dtype = iter(varying), relevance[0].dtype
        arrays = (next(given) if v.varies else _cast(v.array, dtype) for v in node.inputs)
        return [_cast(result, dtype) for result in node.operation.apply(*arrays)]

    inputs = (value.array.astype(relevance[0].dtype) for value in node.varying)
    return jax.vjp(apply, *inputs)[1](list(relevance))


def _cast(array: jax.Array, dtype: np.dtype) -> jax.Array:
    floating = jnp.issubdtype(jnp.result_type(array), jnp.floating)
    return jnp.asarray(array, dtype) if floating else array


def _in_proportion(node: Node, relevance: jax.Array) -> Sequence[jax.Array]:
    signals = _transposed(node, divide(relevance, node.outputs[0].array.astype(relevance.dtype)))
    return [value.array * signal for value, signal in zip(node.varying, signals, strict=True)]


def _to_centred_logits(node: Node, relevance: jax.Array) -> Sequence[jax.Array]:
    """A softmax ignores what its logits share, so that must not decide the sign of relevance.

    Each output's relevance goes to its logit less the mean. With two values that is the rule for
    the sigmoid of their difference.
    """
    x, axes = node.inputs[0].array, node.operation.params["axes"]
    unmasked = x > _MASKED

    def centred(array: jax.Array) -> jax.Array:
        return jnp.where(unmasked, array - array.mean(axes, keepdims=True, where=unmasked), 0)

    return [jnp.where(unmasked, x, 0) * centred(divide(relevance, centred(x)))]


def _to_first_winner(node: Node, relevance: jax.Array) -> Sequence[jax.Array]:
    name, x, best = node.operation.name, node.inputs[0].array, node.outputs[0].array
    if name.startswith("reduce_window"):  # Its gradient already goes to the first.
        return _transposed(node, relevance)
    if name in ("max", "min"):
        chosen = replace(node.operation, apply=lambda a, b: [jnp.where(x == best, a, b)])
        return _transposed(replace(node, operation=chosen), relevance)
    axes = tuple(sorted(node.operation.params["axes"]))
    lengths = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
    places = jnp.arange(np.prod(lengths)).reshape(lengths)
    first = jnp.where(x == jnp.expand_dims(best, axes), places, places.size).min(
        axes, keepdims=True
    )
    return [jnp.where(places == first, jnp.expand_dims(relevance, axes), 0)]
