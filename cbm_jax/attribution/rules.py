"""LRP rules: how a layer's relevance splits over its inputs.

The rules are those of Bach et al. (2015) and Montavon et al. (2017, 2019). A rule is any function
from a `Layer` and the relevance of its output to the relevance of its input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from cbm_jax.attribution.layer import Layer
from cbm_jax.ops.types import Scalar
from data_pipelines.errors import InputError

Rule = Callable[[Layer, jax.Array], jax.Array]
Terms = Sequence[tuple[jax.Array, jax.Array]]  # pairs of an input and a weight


def divide(relevance: jax.Array, z: Scalar) -> jax.Array:
    """Where `z` is exactly zero there is nothing to split, and the relevance is absorbed."""
    return relevance * jnp.where(z == 0, 0, 1 / jnp.where(z == 0, 1, z))


def _split(layer: Layer, relevance: jax.Array, terms: Terms, bias: Scalar) -> jax.Array:
    """Shares relevance among the terms' products, in proportion. The bias keeps its share."""
    signal = divide(relevance, sum(layer.forward(x, w) for x, w in terms) + bias)
    return sum((x * layer.backward(signal, w) for x, w in terms), jnp.zeros_like(layer.input))


def _by_sign(layer: Layer, for_positive: jax.Array, for_negative: jax.Array) -> Terms:
    if layer.nonnegative:
        return [(layer.input, for_positive)]
    return [(_plus(layer.input), for_positive), (_minus(layer.input), for_negative)]


def _plus(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, 0)


def _minus(x: jax.Array) -> jax.Array:
    return jnp.minimum(x, 0)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InputError(problem)


def lrp0() -> Rule:
    """In proportion to each input's contribution."""
    return epsilon(0)


def epsilon(epsilon: float = 1e-6) -> Rule:
    """LRP-0 with each output pushed `epsilon` further from zero, which absorbs weak evidence."""
    _require(epsilon >= 0, f"epsilon must not be negative, got {epsilon}.")

    def rule(layer: Layer, relevance: jax.Array) -> jax.Array:
        z = layer.output + jnp.where(layer.output < 0, -epsilon, epsilon)
        return layer.input * layer.backward(divide(relevance, z), layer.weight)

    return rule


def gamma(gamma: float = 0.25) -> Rule:
    """Favours, by a factor `1 + gamma`, the contributions that have the sign of the output."""
    _require(gamma >= 0, f"gamma must not be negative, got {gamma}.")

    def rule(layer: Layer, relevance: jax.Array) -> jax.Array:
        # Every contribution c counts as c + gamma (c + sign(z) |c|) / 2. In that form the rule
        # takes three products, where splitting by sign takes eight.
        x, w, z, share = layer.input, layer.weight, layer.output, gamma / (2 + gamma)
        sizes, pull = (jnp.abs(x), jnp.abs(w)), share * jnp.sign(z)
        signal = divide(relevance, z + pull * (layer.forward(*sizes) + jnp.abs(layer.bias)))
        return x * layer.backward(signal, w) + sizes[0] * layer.backward(pull * signal, sizes[1])

    return rule


def alpha_beta(alpha: float = 2.0, beta: float = 1.0) -> Rule:
    """Gives `alpha` times the relevance to positive contributions, and `-beta` to negative ones."""
    _require(
        beta >= 0 and abs(alpha - beta - 1) < 1e-9,
        f"alpha - beta must be 1 and beta at least 0, got alpha={alpha}, beta={beta}.",
    )

    def rule(layer: Layer, relevance: jax.Array) -> jax.Array:
        up, down = _plus(layer.weight), _minus(layer.weight)
        result = _split(layer, alpha * relevance, _by_sign(layer, up, down), _plus(layer.bias))
        if beta:
            result -= _split(layer, beta * relevance, _by_sign(layer, down, up), _minus(layer.bias))
        return result

    return rule


def z_plus() -> Rule:
    """To positive contributions only: alpha 1, beta 0."""
    return alpha_beta(1, 0)


def z_box(low: ArrayLike, high: ArrayLike) -> Rule:
    """For a first layer whose input lies between `low` and `high`: numbers, or one per channel."""

    def rule(layer: Layer, relevance: jax.Array) -> jax.Array:
        x, w = layer.input, layer.weight
        lowest, highest = (jnp.broadcast_to(jnp.asarray(b, x.dtype), x.shape) for b in (low, high))
        return _split(layer, relevance, [(x - lowest, _plus(w)), (x - highest, _minus(w))], 0)

    return rule


def flat() -> Rule:
    """Equally to every input that an output sees."""

    def rule(layer: Layer, relevance: jax.Array) -> jax.Array:
        ones = jnp.ones_like(layer.input), jnp.ones_like(layer.weight)
        return _split(layer, relevance, [ones], 0)

    return rule
