"""The gradient and its integral, and the noise tunnel that goes around any method."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from cbm_jax.attribution.explainer import Algorithm, Explainer, Function, Key, copies_that_fit
from cbm_jax.attribution.program import Program
from cbm_jax.ops.types import PyTree
from data_pipelines.errors import InputError


def pull_back(fn: Function, x: jax.Array, target: jax.Array) -> jax.Array:
    output, back = jax.vjp(fn, x)
    return back(target.astype(output.dtype))[0]


def gradient(fn: Function) -> Explainer:
    """The gradient of an output with respect to the input (Simonyan et al., 2014)."""
    return Explainer(fn, lambda program, x, target, _: (pull_back(program, x, target), None))


def integrated_gradients(
    fn: Function,
    *,
    steps: int = 50,
    baseline: ArrayLike = 0.0,
    chunk_size: int | None = None,
    return_info: bool = False,
) -> Explainer:
    """Integrates the gradient along the line from a baseline (Sundararajan et al., 2017).

    Args:
      fn: Any JAX function from a batch to `(batch, outputs)` that treats each row by itself.
      steps: The number of Gauss-Legendre points.
      baseline: ArrayLikething that broadcasts against the input.
      chunk_size: Points to run at once. Memory depends on this, and not on `steps`.
      return_info: Also return each row's gap: the map's sum less the change in the output.

    >>> round(integrated_gradients(jnp.square)(jnp.array([[3.0]]), 0).item(), 4)
    9.0
    """
    if steps < 1 or (chunk_size is not None and chunk_size < 1):
        raise InputError(f"steps and chunk_size must be positive, got {steps} and {chunk_size}.")
    points, weights = np.polynomial.legendre.leggauss(steps)

    def copies(shape: tuple[int, ...]) -> int:
        return copies_that_fit(shape, steps, chunk_size)

    def method(
        program: Program, x: jax.Array, target: jax.Array, _: Key
    ) -> tuple[jax.Array, jax.Array]:
        count, origin = copies(x.shape), jnp.broadcast_to(jnp.asarray(baseline, x.dtype), x.shape)
        targets = jnp.tile(target, (count, 1))

        def chunked(values: np.ndarray) -> jax.Array:
            filled = np.pad(values, (0, -len(values) % count))
            return jnp.asarray(filled.reshape(-1, count, *[1] * x.ndim), x.dtype)

        def along(shares: jax.Array) -> jax.Array:
            return (origin[None] + shares * (x - origin)[None]).reshape(-1, *x.shape[1:])

        def add(total: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            slopes = pull_back(program, along(chunk[0]), targets).reshape(count, *x.shape)
            return total + (chunk[1] * slopes).sum(0), None

        mean, _ = lax.scan(
            add, jnp.zeros_like(x), (chunked((points + 1) / 2), chunked(weights / 2))
        )
        maps = mean * (x - origin)
        ends = lax.map(
            lambda s: (program(along(s)) * targets).sum(1), chunked(np.array([0.0, 1.0]))
        )
        before, after = ends.reshape(-1, len(x))[:2]
        return maps, maps.reshape(len(x), -1).sum(1) - (after - before)

    return Explainer(fn, method, return_info, copies)


def noise_tunnel(
    explainer: Explainer, *, samples: int = 25, sigma: float = 0.2, squared: bool = False
) -> Explainer:
    """Averages another method's maps, or their squares, over noisy inputs (Smilkov et al., 2017).

    Call the result with `key=`. Its info is the mean of the method's.
    """
    if samples < 1 or sigma < 0:
        raise InputError(f"samples must be positive and sigma not negative: {samples}, {sigma}.")

    def wrap(inner: Algorithm) -> Algorithm:
        def method(
            program: Program, x: jax.Array, target: jax.Array, key: Key
        ) -> tuple[jax.Array, PyTree]:
            if key is None:
                raise InputError("The noise tunnel is random: call it with key=jax.random.key(0).")

            def add(total: jax.Array, key: jax.Array) -> tuple[jax.Array, PyTree]:
                noisy = x + sigma * jax.random.normal(key, x.shape, x.dtype)
                maps, info = inner(program, noisy, target, jax.random.fold_in(key, 1))
                return total + (jnp.square(maps) if squared else maps), info

            total, infos = lax.scan(add, jnp.zeros_like(x), jax.random.split(key, samples))
            return total / samples, jax.tree.map(lambda info: info.mean(0), infos)

        return method

    return explainer._around(wrap)
