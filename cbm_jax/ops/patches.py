"""Convolution as one matrix product over image patches. Exact zeros and ties survive it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from cbm_jax.ops.gathering import apart, take_pixels
from cbm_jax.ops.geometry import Geometry, Pair, pad


def _patches(x: jax.Array, window: Sequence[int], geometry: Geometry) -> jax.Array:
    """`(images x output pixels, window pixels x channels)`."""
    size = geometry.output_size(x.shape[1:3], window)
    (down, across), (row_step, column_step) = geometry.stride, geometry.dilation
    x = pad(x, *geometry.padding)
    if tuple(window) == (1, 1):
        return x[:, ::down, ::across].reshape(-1, x.shape[-1])
    run = window[1] if column_step == 1 else 1

    def runs(x: jax.Array) -> jax.Array:
        shape = (len(x), *size, window[0], window[1] // run)
        image, row, column, i, j = jnp.indices(shape, sparse=True)
        top, left = row * down + i * row_step, column * across + j * column_step
        return take_pixels(x, image, top, left, run)

    return apart(runs, x).reshape(len(x) * size[0] * size[1], -1)


def _project_then_shift(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    """A stride-1 convolution whose temporary grows with the outputs, not the inputs."""
    rows, columns, inputs, outputs = kernel.shape
    height, width = geometry.output_size(x.shape[1:3], (rows, columns))
    projected = x.reshape(-1, inputs) @ kernel.transpose(2, 0, 1, 3).reshape(inputs, -1)
    projected = pad(projected.reshape(*x.shape[:3], -1), *geometry.padding)

    def tap(i: int, j: int) -> jax.Array:
        top, left = i * geometry.dilation[0], j * geometry.dilation[1]
        first = (i * columns + j) * outputs
        return projected[:, top : top + height, left : left + width, first : first + outputs]

    return functools.reduce(operator.add, (tap(i, j) for i in range(rows) for j in range(columns)))


def forward(x: jax.Array, kernel: jax.Array, geometry: Geometry) -> jax.Array:
    *window, inputs, outputs = kernel.shape
    if geometry.stride == (1, 1) and 2 * outputs <= inputs and window != [1, 1]:
        return _project_then_shift(x, kernel, geometry)
    y = _patches(x, window, geometry) @ kernel.reshape(-1, outputs)
    return y.reshape(len(x), *geometry.output_size(x.shape[1:3], window), outputs)


def input_gradient(dy: jax.Array, kernel: jax.Array, size: Pair, geometry: Geometry) -> jax.Array:
    """Convolves `dy` with the flipped kernel, once for each phase of the stride."""
    inputs, outputs = kernel.shape[2:]
    down, across = geometry.stride
    dilation = geometry.dilation
    if (down, across) != (1, 1):
        gaps = [(0, 0, d - 1) for d in (*dilation, 1, 1)]
        kernel, dilation = lax.pad(kernel, jnp.zeros((), kernel.dtype), gaps), (1, 1)
    rows, columns = -(-kernel.shape[0] // down), -(-kernel.shape[1] // across)
    extra = [(0, rows * down - kernel.shape[0]), (0, columns * across - kernel.shape[1])]
    phases = jnp.pad(kernel, [*extra, (0, 0), (0, 0)])
    phases = phases.reshape(rows, down, columns, across, inputs, outputs)[::-1, :, ::-1]
    phases = phases.transpose(0, 2, 5, 1, 3, 4).reshape(rows, columns, outputs, -1)

    def cover(axis: int, taps: int) -> tuple[Pair, int]:
        """The padding of `dy` that yields the input's pixels, and where among them it starts."""
        stride, reach = geometry.stride[axis], (taps - 1) * dilation[axis]
        skipped, start = divmod(geometry.padding[axis][0], stride)
        blocks = -(-(start + size[axis]) // stride)
        return (reach - skipped, blocks + skipped - dy.shape[1 + axis]), start

    (row_padding, top), (column_padding, left) = cover(0, rows), cover(1, columns)
    blocks = forward(dy, phases, Geometry((1, 1), (row_padding, column_padding), dilation))
    count, height, width, _ = blocks.shape
    dx = blocks.reshape(count, height, width, down, across, inputs).transpose(0, 1, 3, 2, 4, 5)
    dx = dx.reshape(count, height * down, width * across, inputs)
    return dx[:, top : top + size[0], left : left + size[1]]


def kernel_gradient(x: jax.Array, dy: jax.Array, window: Pair, geometry: Geometry) -> jax.Array:
    rows = dy.reshape(-1, dy.shape[-1])
    product = jnp.einsum("pi,po->io", _patches(x, window, geometry), rows)
    return product.reshape(*window, x.shape[-1], dy.shape[-1])
