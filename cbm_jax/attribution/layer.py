"""A layer with weights, as an LRP rule sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax import lax

from cbm_jax.attribution.program import Operation
from cbm_jax.ops import conv2d

Bilinear = Callable[[jax.Array, jax.Array], jax.Array]
_NHWC = lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ("NHWC", "HWIO", "NHWC"))


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """`output = forward(input, weight) + bias`, with any batch norm already folded in.

    Attributes:
      kind: `"conv"`, `"dense"`, or `"affine"` for a norm's scale and bias that were not folded.
      path: Its modules' names, joined by slashes.
      input: What the layer received.
      weight: Its kernel.
      bias: Broadcasts against the output; a zero scalar if there is none.
      output: What the layer gave.
      nonnegative: Whether the input comes from a ReLU, so that its negative part can be skipped.
    """

    kind: str
    path: str
    input: jax.Array
    weight: jax.Array
    bias: jax.Array
    output: jax.Array
    nonnegative: bool
    _form: Form

    def forward(self, x: jax.Array, weight: jax.Array) -> jax.Array:
        """The layer's product, without bias, of any input and weight of the same shapes."""
        return self._form.product(x, weight)

    def backward(self, signal: jax.Array, weight: jax.Array) -> jax.Array:
        """The transpose of `forward`: takes an array shaped like the output to the input."""
        if self._form.transpose:
            return self._form.transpose(signal, weight)
        return jax.vjp(lambda x: self.forward(x, weight), self.input)[1](signal)[0]


@dataclasses.dataclass(frozen=True)
class Form:
    """A product's arithmetic, and which axes of its weight a neighbouring scale can move into."""

    product: Bilinear
    output_axes: Mapping[int, int]
    input_axes: Mapping[int, int]  # Empty where padding would make folding inexact.
    transpose: Bilinear | None = None
    spatial: bool = False  # Whether its kernel spans several pixels.


def elementwise_form(rank: int) -> Form:
    axes = {axis: axis for axis in range(rank)}
    return Form(jnp.multiply, axes, axes, transpose=jnp.multiply)


def dense_form(operation: Operation, position: int, x: jax.Array, weight: jax.Array) -> Form:
    """`position` says which operand of the `dot_general` is the input."""
    numbers = contracted, batch = operation.params["dimension_numbers"]
    other = 1 - position
    free = [a for a in range(weight.ndim) if a not in (*contracted[other], *batch[other])]
    first = x.ndim - len(contracted[position]) if position == 0 else len(batch[other])

    def product(x: jax.Array, weight: jax.Array) -> jax.Array:
        left, right = (x, weight) if position == 0 else (weight, x)
        return lax.dot_general(left, right, numbers)

    return Form(
        product,
        output_axes={**dict(enumerate(batch[other])), **dict(enumerate(free, first))},
        input_axes=dict(zip(contracted[position], contracted[other], strict=True)),
    )


def conv_form(operation: Operation, x: jax.Array, weight: jax.Array) -> Form:
    params = operation.params
    numbers, groups = params["dimension_numbers"], params["feature_group_count"]
    plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    foldable = plain and groups == 1 and not any(max(sides) > 0 for sides in params["padding"])
    form = Form(
        lambda x, weight: lax.conv_general_dilated(
            x,
            weight,
            params["window_strides"],
            params["padding"],
            params["lhs_dilation"],
            params["rhs_dilation"],
            numbers,
            groups,
            params["batch_group_count"],
        ),
        output_axes={numbers.out_spec[1]: numbers.rhs_spec[0]},
        input_axes={numbers.lhs_spec[1]: numbers.rhs_spec[1]} if foldable else {},
        spatial=any(weight.shape[axis] > 1 for axis in numbers.rhs_spec[2:]),
    )
    if not plain or numbers != _NHWC:
        return form

    def convolve(x: jax.Array, weight: jax.Array, exact: bool = True) -> jax.Array:
        return conv2d(
            x,
            weight,
            stride=params["window_strides"],
            padding=params["padding"],
            dilation=params["rhs_dilation"],
            groups=groups,
            exact=exact,
        )

    # Forward values decide ties and signs, and are divided by, so they take the exact path. The
    # transpose only sums, and may take the fastest.
    def transpose(signal: jax.Array, weight: jax.Array) -> jax.Array:
        zeros = jnp.zeros((len(signal), *x.shape[1:]), signal.dtype)
        return jax.vjp(lambda x: convolve(x, weight, exact=False), zeros)[1](signal)[0]

    return dataclasses.replace(form, product=convolve, transpose=_batching_rows(transpose))


def _batching_rows(function: Bilinear) -> Bilinear:
    """Makes `vmap` over targets one larger batch, which convolves faster than a mapped axis."""
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def _(
        size: int, batched: list[bool], rows: jax.Array, weight: jax.Array
    ) -> tuple[jax.Array, bool]:
        if batched[1]:
            return jax.vmap(function, (0 if batched[0] else None, 0))(rows, weight), True
        result = mapped(rows.reshape(-1, *rows.shape[2:]), weight)
        return result.reshape(size, -1, *result.shape[1:]), True

    return mapped


def fold_scale(weight: jax.Array, scale: jax.Array, axes: Mapping[int, int]) -> jax.Array | None:
    """`weight` times a scale of the layer's input or output; None if that is not the same."""
    varying = [axis for axis, length in enumerate(scale.shape) if length > 1]
    if not axes or any(axis not in axes for axis in varying):
        return None
    shape = [1] * weight.ndim
    for axis in varying:
        shape[axes[axis]] = scale.shape[axis]
    order = sorted(range(len(varying)), key=lambda i: axes[varying[i]])
    return weight * scale.squeeze().transpose(order).reshape(shape)
