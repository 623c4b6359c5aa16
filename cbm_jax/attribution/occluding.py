"""Occlusion (Zeiler and Fergus, 2014): how far each output falls when a window is painted over.

It needs no gradient, so `occlusion_maps` takes a model of any framework. As in Captum, the last
window may overhang the edge, and a pixel gets the mean over the windows that cover it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from cbm_jax.attribution.explainer import Explainer, Function, Key, copies_that_fit
from cbm_jax.attribution.program import Program
from cbm_jax.ops.types import ArrayT
from data_pipelines.errors import InputError

Size = int | Sequence[int] | None
_WINDOWS_A_SIDE = 4


def _covers(shape: Sequence[int], window: Size, stride: Size) -> list[np.ndarray]:
    """For each axis, `(windows, length)`: whether a window covers a position."""

    def for_each_axis(given: Size, default: list[int], name: str) -> list[int]:
        sizes = np.ravel(default if given is None else given)
        if sizes.dtype.kind not in "iu" or len(sizes) not in (1, len(shape)) or sizes.min() < 1:
            raise InputError(
                f"{name} must be a positive integer, or one for each side of {tuple(shape)}, "
                f"got {given}."
            )
        return np.broadcast_to(sizes, len(shape)).tolist()

    windows = for_each_axis(window, [-(-n // _WINDOWS_A_SIDE) for n in shape], "window")
    strides = for_each_axis(stride, [-(-w // 2) for w in windows], "stride")
    covers = []
    for length, size, step in zip(shape, windows, strides, strict=True):
        if size > length or step > size < length:
            raise InputError(
                f"The window, {tuple(windows)}, must fit in {tuple(shape)}, and the stride, "
                f"{tuple(strides)}, must not exceed it."
            )
        offsets = np.arange(length)[None] - np.arange(0, length - size + step, step)[:, None]
        covers.append((offsets >= 0) & (offsets < size))
    return covers


def _spread(falls: ArrayT, covers: Sequence[np.ndarray]) -> ArrayT:
    """From `(..., windows)` to `(..., *positions)`, in NumPy or JAX."""
    lead = falls.ndim - 1
    falls = falls.reshape(*falls.shape[:-1], *map(len, covers))
    xp = falls.__array_namespace__()
    for cover in covers:
        falls = xp.tensordot(falls, (cover / cover.sum(0)).astype(falls.dtype), axes=([lead], [0]))
    return falls


def occlusion(
    fn: Function, *, window: Size = None, stride: Size = None, baseline: ArrayLike = 0.0
) -> Explainer:
    """The fall in an output when a window of the input is replaced (Zeiler and Fergus, 2014).

    Args:
      fn: Any JAX function from a batch to `(batch, outputs)` that treats each row by itself.
      window: Its size on each axis between the batch's and the channels'. The default is a quarter
        of each side. Of `(batch, features)`, the default is one feature at a time.
      stride: The default is half of the window.
      baseline: What is put in the window: anything that broadcasts against the input.

    >>> occlusion(lambda x: x.prod(1, keepdims=True))(jnp.array([[2.0, 3.0]]), 0).tolist()
    [[6.0, 6.0]]
    """

    def covers_of(shape: tuple[int, ...]) -> list[np.ndarray]:
        if len(shape) == 2:
            return _covers(shape[1:], 1 if window is None else window, stride)
        return _covers(shape[1:-1], window, stride)

    def copies(shape: tuple[int, ...]) -> int:
        return copies_that_fit(shape, math.prod(map(len, covers_of(shape))) + 1)

    def method(program: Program, x: jax.Array, target: jax.Array, _: Key) -> tuple[jax.Array, None]:
        covers, count = covers_of(x.shape), copies(x.shape)
        grid = [len(cover) for cover in covers]
        windows, paint = math.prod(grid), jnp.broadcast_to(jnp.asarray(baseline, x.dtype), x.shape)

        def occluded(number: jax.Array) -> jax.Array:
            """Numbers past the last window leave the input whole."""
            inside = number < windows
            for cover, place in zip(covers, jnp.unravel_index(number, grid), strict=True):
                inside = jnp.tensordot(inside, jnp.asarray(cover)[place], 0)
            return jnp.where(inside.reshape(1, *inside.shape, *[1] * (x.ndim > 2)), paint, x)

        numbers = jnp.arange(-(-(windows + 1) // count) * count).reshape(-1, count)
        outputs = lax.map(
            lambda some: program(jax.vmap(occluded)(some).reshape(-1, *x.shape[1:])), numbers
        ).reshape(-1, *target.shape)
        falls = jnp.einsum("wnk,nk->nw", outputs[-1:] - outputs[:windows], target)
        maps = _spread(falls.astype(x.dtype), covers)
        return jnp.broadcast_to(maps[..., None] if x.ndim > 2 else maps, x.shape), None

    return Explainer(fn, method, copies=copies)


def occlusion_maps(
    predict: Callable[[np.ndarray], ArrayLike],
    images: np.ndarray,
    targets: ArrayLike | None = None,
    *,
    window: Size = None,
    stride: Size = None,
    fill: int | Sequence[int] = 128,
    batch_size: int = 64,
) -> np.ndarray:
    """Occlusion for a model of any framework. One pass over the windows serves every output.

    Args:
      predict: From uint8 NHWC images to `(images, outputs)`, such as concept probabilities.
      images: uint8 NHWC.
      targets: `(images, m)`, the outputs to make maps of. The default is all of them.
      window: Its height and width. The default is a quarter of each side.
      stride: The default is half of the window, which makes about 50 predictions an image.
      fill: The grey level or the colour that the window is painted in.
      batch_size: The most images that `predict` is given, and that are held, at once.

    Returns:
      Float32 `(images, outputs or m, height, width)`. Positive values are evidence for an output.

    >>> image = np.array([200, 0], np.uint8).reshape(1, 1, 2, 1)
    >>> occlusion_maps(lambda x: x[:, 0, :, 0] / 200, image, fill=100).tolist()
    [[[[0.5, 0.0]], [[0.0, -0.5]]]]
    """
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or not len(images):
        raise InputError(
            f"images must be one or more uint8 NHWC images, got {images.dtype} of {images.shape}."
        )
    colour = np.ravel(fill)
    if len(colour) not in (1, images.shape[-1]) or not np.isin(colour, np.arange(256)).all():
        raise InputError(f"fill must be from 0 to 255, or one such for each channel, got {fill}.")
    if batch_size < 1:
        raise InputError(f"batch_size must be positive, got {batch_size}.")
    covers = _covers(images.shape[1:3], window, stride)
    spans = [[slice(row.argmax(), row.argmax() + row.sum()) for row in cover] for cover in covers]
    windows = [(slice(0), slice(0)), *itertools.product(*spans)]  # The first hides nothing.

    outputs, chosen, total = [], None, len(images) * len(windows)
    for start in range(0, total, batch_size):
        rows, places = np.divmod(np.arange(start, min(start + batch_size, total)), len(windows))
        batch = images[rows]
        for image, place in zip(batch, places, strict=True):
            image[windows[place]] = colour
        outputs.append(np.asarray(predict(batch)).astype(np.float64))
        if outputs[-1].ndim != 2 or len(outputs[-1]) != len(batch):
            raise InputError(
                f"predict must return (images, outputs). For {len(batch)} images it returned "
                f"{outputs[-1].shape}."
            )
        if start == 0 and targets is not None:
            chosen = _checked(np.asarray(targets), len(images), outputs[0].shape[1])

    found = np.concatenate(outputs).reshape(len(images), len(windows), -1).swapaxes(1, 2)
    found = found if chosen is None else np.take_along_axis(found, chosen[..., None], 1)
    return _spread((found[..., :1] - found[..., 1:]).astype(np.float32), covers)


def _checked(targets: np.ndarray, rows: int, outputs: int) -> np.ndarray:
    shaped = targets.ndim == 2 and len(targets) == rows and targets.dtype.kind in "iu"
    if not shaped or not ((targets >= 0) & (targets < outputs)).all():
        raise InputError(
            f"targets must be ({rows}, m) indices from 0 to {outputs - 1}, got {targets!r}."
        )
    return targets
