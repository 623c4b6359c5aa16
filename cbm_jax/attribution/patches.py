"""The maps of a head that scores each patch. They cost no backward pass."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.attribution.explainer import Function, Key
from cbm_jax.ops.types import ArrayT

_BLUR = 1.0  # in patches
_TEMPERATURE = 2.0  # Under this and the blur, peaks were in their boxes most often on validation.


def patch_maps(scores: ArrayT, size: tuple[int, ...]) -> ArrayT:
    """From `(..., rows, columns)` logits, with minus infinity for padding, to `(..., *size)`.

    Each patch's odds are tempered, so that a whole object shows and not only its best patch.
    """
    xp = scores.__array_namespace__()

    def spread(cells: int, pixels: int) -> tuple[np.ndarray, np.ndarray]:
        places = (np.arange(pixels) + 0.5) * cells / pixels
        weights = np.exp(-0.5 * np.square((places[:, None] - np.arange(cells) - 0.5) / _BLUR))
        weights[weights < 1e-9] = 0  # Products of tiny numbers are very slow on a CPU.
        nearest = places.astype(int).clip(max=cells - 1)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32), nearest

    (down, rows), (across, columns) = map(spread, scores.shape[-2:], size)
    odds = xp.exp(xp.minimum(scores / _TEMPERATURE, 40))
    maps = down @ (odds @ across.T)
    maps *= xp.take(xp.take(xp.isfinite(scores), columns, axis=-1), rows, axis=-2)
    return maps


def patch_explainer(scores: Function) -> Callable[..., jax.Array]:
    """`scores` is such as `Model.patch_scores`."""

    def explain(x: jax.Array, target: ArrayLike, *, key: Key = None) -> jax.Array:
        chosen = scores(x)[jnp.arange(len(x)), :, :, target]
        return jnp.broadcast_to(patch_maps(chosen, x.shape[1:3])[..., None] / x.shape[3], x.shape)

    return explain
