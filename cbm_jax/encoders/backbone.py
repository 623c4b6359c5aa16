"""A backbone turns an image into features, and a head turns those into the encoder's outputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from cbm_jax.encoders.layers import AS_PYTORCH
from cbm_jax.ops.types import ArrayT


class Features(NamedTuple):
    """What a backbone makes of a batch of images.

    Attributes:
      pooled: `(batch, width)`: one vector for the whole image, such as the class token.
      grid: `(batch, rows, columns, width)`: a vector for each patch.
      seen: `(batch, rows, columns)`: false for a patch that is padding, which a head must ignore.
    """

    pooled: jax.Array
    grid: Any = None
    seen: Any = None


@dataclasses.dataclass(frozen=True)
class Head:
    """A way to read features.

    Attributes:
      name: What results and files call it.
      module: A Linen module's class, which takes the number of outputs first. It is called with
        `Features`. If it has a method `patch_scores`, which takes the same and gives `(batch, rows,
        columns, outputs)`, those are its maps.
      meaning: What a report says of it.
      reads_grid: If false, it gets `Features.pooled` alone, which is far less to keep.
    """

    name: str
    module: Callable[..., nn.Module]
    meaning: str = ""
    reads_grid: bool = True


class _Linear(nn.Dense):
    def __call__(self, features: Any) -> jax.Array:
        return super().__call__(features.pooled)


POOLED = Head(
    "pooled",
    functools.partial(_Linear, kernel_init=AS_PYTORCH),
    "The head reads one vector for the whole image.",
    reads_grid=False,
)


class Backbone(nn.Module):
    """A subclass writes `features`. With `outputs=0`, a call returns the pooled features.

    Attributes:
      padding: If not 0, rows and columns of squares of this side that are all zero are padding.
    """

    outputs: int
    depths: Sequence[int]
    dtype: DTypeLike | None = None
    head: Head = POOLED
    padding: int = 0
    last_layer: ClassVar[str]

    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        raise NotImplementedError

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        *,
        seen: jax.Array | None = None,
        give: str = "outputs",
    ) -> Any:
        """`seen` says which squares to look at.

        `give` may be `features`, or `patch_scores` for those and the patches that were seen.
        """
        if seen is None and self.padding:
            seen = unpadded(lax.stop_gradient(x), self.padding)
        features = self.features(x, train, seen)
        if give == "features":
            return features
        if not self.outputs:
            return features.pooled
        head = self.head.module(self.outputs, name=self.last_layer)
        return _read(head, features, give)


class HeadAlone(nn.Module):
    """A backbone's head, under the same name, to train on features that are `packed`."""

    outputs: int
    layer: str
    head: Head = POOLED
    shape: tuple[int, int] = (0, 0)  # of the grid

    @nn.compact
    def __call__(self, x: jax.Array, give: str = "outputs") -> Any:
        head = self.head.module(self.outputs, name=self.layer)
        features = unpacked(x, self.shape)
        return _read(head, features, give)


def _read(head: Any, features: Features, give: str) -> Any:
    return (
        (head.patch_scores(features), features.seen) if give == "patch_scores" else head(features)
    )


def packed(features: Features) -> jax.Array:
    """`(batch, 1 + patches, width)` in half precision: the pooled vector, then the patches.

    A patch that was not seen is all zero, and one that was seen never starts with a zero.
    """
    half = jnp.finfo(jnp.float16)
    grid = features.grid.clip(half.min, half.max).astype(half.dtype)
    grid = grid.at[..., 0].set(jnp.where(abs(grid[..., 0]) < half.tiny, half.tiny, grid[..., 0]))
    grid = jnp.where(features.seen[..., None], grid, 0).reshape(len(grid), -1, grid.shape[-1])
    pooled = features.pooled.clip(half.min, half.max).astype(half.dtype)
    return jnp.concatenate([pooled[:, None], grid], 1)


def unpacked(x: jax.Array, shape: tuple[int, int]) -> Features:
    """The inverse of `packed`. An array of `(batch, width)` is the pooled features alone."""
    if x.ndim == 2:
        return Features(x)
    grid = x[:, 1:].reshape(len(x), *shape, -1)
    return Features(x[:, 0].astype(np.float32), grid.astype(np.float32), grid[..., 0] != 0)


def unpadded(x: ArrayT, side: int) -> ArrayT:
    """`(batch, rows, columns)`: the squares of this side that are not padding, which is zero."""
    filled = (x != 0).any(-1)

    def bands(lines: Any) -> ArrayT:
        found = lines[:, : lines.shape[1] // side * side].reshape(len(x), -1, side).any(2)
        return found | ~found.any(1, keepdims=True)  # A blank image is seen whole.

    return bands(filled.any(2))[:, :, None] & bands(filled.any(1))[:, None]


def of_grid(grid: jax.Array, seen: jax.Array | None) -> Features:
    """A convolutional network's features, which are pooled by their mean."""
    if seen is None:
        return Features(grid.mean((1, 2)), grid, jnp.ones(grid.shape[:3], bool))
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(seen.shape[1:], grid.shape[1:3], strict=True)
    )
    seen = seen[:, rows][:, :, columns]
    shares = (seen / jnp.maximum(seen.sum((1, 2), keepdims=True), 1)).astype(grid.dtype)
    return Features((grid * shares[..., None]).sum((1, 2)), grid, seen)
