"""3x3, stride-1 convolution by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of m x m outputs costs (m + 2)^2 products for each pair of channels instead of 9 m^2. Each
transform is written as one small matrix product over all tiles, which XLA runs far faster than the
usual chain of additions. Arrays in the transformed domain are `(points, tiles, channels)`.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.ops.gathering import apart, take_pixels
from cbm_jax.ops.geometry import Geometry, Pair, pad

# Interpolation points besides infinity. Pairs of reciprocals keep the rounding error lowest.
_POINTS = {
    2: (0, 1, -1),
    4: (0, 3 / 2, -3 / 2, 2 / 3, -2 / 3),
    6: (0, 1, -1, 2, -2, 1 / 2, -1 / 2),
}


class _Transforms(NamedTuple):
    """Two-dimensional transforms, each `(points, pixels)`."""

    input: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


@functools.cache
def _transforms(tile: int) -> _Transforms:
    """The Toom-Cook construction: evaluate at the points, multiply, interpolate; transposed."""

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander(np.array(_POINTS[tile], np.float64), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(tile + 2)).T
    return _Transforms(*(np.kron(m, m) for m in (interpolation, evaluation(3), evaluation(tile))))


def _apply(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    product = jnp.asarray(matrix, x.dtype) @ x.reshape(x.shape[0], -1)
    return product.reshape(-1, *x.shape[1:])


def _count_tiles(size: Pair, tile: int) -> Pair:
    return -(-size[0] // tile), -(-size[1] // tile)


def _cut(matrix: np.ndarray, x: jax.Array, corner: Pair, tiles: Pair, tile: int) -> jax.Array:
    """Transforms squares that are `tile` apart, the first of which starts `corner` outside `x`."""
    side = math.isqrt(matrix.shape[1])
    rows, columns = (
        (before, (count - 1) * tile + side - before - n)
        for before, count, n in zip(corner, tiles, x.shape[1:3], strict=True)
    )

    def squares(x: jax.Array) -> jax.Array:
        i, j, image, down, across = jnp.indices((side, side, len(x), *tiles), sparse=True)
        return take_pixels(x, image, down * tile + i, across * tile + j)

    pixels = apart(squares, pad(x, rows, columns))
    return _apply(matrix, pixels.reshape(side * side, -1, x.shape[-1]))


def _join(squares: jax.Array, size: Pair, tile: int) -> jax.Array:
    down, across = _count_tiles(size, tile)
    channels = squares.shape[-1]
    x = squares.reshape(tile, tile, -1, down, across, channels).transpose(2, 3, 0, 4, 1, 5)
    return x.reshape(-1, down * tile, across * tile, channels)[:, : size[0], : size[1]]


def _transform_kernel(kernel: jax.Array, tile: int) -> jax.Array:
    return _apply(_transforms(tile).kernel, kernel.reshape(9, *kernel.shape[2:]))


def forward(x: jax.Array, kernel: jax.Array, geometry: Geometry, tile: int) -> jax.Array:
    (top, _), (left, _) = geometry.padding
    size, transforms = geometry.output_size(x.shape[1:3], (3, 3)), _transforms(tile)
    squares = _cut(transforms.input, x, (top, left), _count_tiles(size, tile), tile)
    product = squares @ _transform_kernel(kernel, tile)
    return _join(_apply(transforms.output.T, product), size, tile)


def gradients(
    x: jax.Array, kernel: jax.Array, dy: jax.Array, geometry: Geometry, tile: int
) -> tuple[jax.Array, jax.Array]:
    """The gradients of the input and of the kernel, from one transform of `dy`.

    The first is a convolution of `dy` with the flipped kernel. Flipping each tile on the way in and
    out does the same, and reuses the forward pass's transformed kernel. The second is that
    convolution's adjoint in the kernel.
    """
    (top, _), (left, _) = geometry.padding
    size, transforms = (x.shape[1], x.shape[2]), _transforms(tile)
    tiles, flipped_output = _count_tiles(size, tile), transforms.output[:, ::-1]
    dy = _cut(transforms.input[:, ::-1], dy, (2 - top, 2 - left), tiles, tile)

    dx = jnp.einsum("pto,pio->pti", dy, _transform_kernel(kernel, tile))
    x = _cut(flipped_output, x, (0, 0), tiles, tile)
    dkernel = _apply(transforms.kernel.T, jnp.einsum("pti,pto->pio", x, dy))
    return _join(_apply(flipped_output.T, dx), size, tile), dkernel.reshape(kernel.shape)
