"""A transformer's position embeddings, resampled for another image size as PyTorch does it."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from cbm_jax.ops.types import Array

Grid = tuple[int, int]


def _bicubic(old: int, new: int, antialias: bool) -> np.ndarray:
    """The `(new, old)` matrix of `torch.nn.functional.interpolate` along one axis.

    With `antialias` PyTorch follows Pillow: another cubic, which is widened when shrinking, and
    taps outside are left out. Without, they take the edge's value.
    """
    a, width = (-0.5, max(old / new, 1)) if antialias else (-0.75, 1)
    taps = np.arange(old) if antialias else np.arange(-2, old + 2)
    t = np.abs(taps + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new) / width
    near, far = ((a + 2) * t - (a + 3)) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4)
    weights = np.select([t < 1, t < 2], [near, far]) @ np.eye(old)[taps.clip(0, old - 1)]
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def resample(table: Array, old: Grid, new: Grid, antialias: bool) -> Array:
    """`table` is `(1, tokens, width)`. Tokens before the patches, such as the class's, are kept.

    timm resamples with `antialias`, and transformers without.
    """
    if old == new:
        return table
    start, width = table.shape[1] - old[0] * old[1], table.shape[2]
    rows, columns = (_bicubic(*sides, antialias) for sides in zip(old, new, strict=True))
    patches = table[0, start:].reshape(*old, width)
    patches = jnp.einsum("ir,jc,rcw->ijw", rows, columns, patches, precision="highest")
    return jnp.concatenate([table[:, :start], patches.reshape(1, -1, width)], 1)
