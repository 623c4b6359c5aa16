"""From the label back to the concepts: LRP through the predictor alone."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp

from cbm_jax.attribution import rules
from cbm_jax.attribution.composites import Where
from cbm_jax.attribution.explainer import Algorithm, Explainer, Function, Key
from cbm_jax.attribution.layer import Layer
from cbm_jax.attribution.program import Program
from cbm_jax.attribution.relevance import lrp
from data_pipelines.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TaskRelevance:
    """Each array is `(batch, concepts)`. A row whose total is zero is NaN in the last two.

    Attributes:
      relevance: Each concept's part `R` of the class's logit.
      share: `R / sum(|R|)`.
      contribution: `R / C` for the concept's value `C`, scaled to sum to 1, as in equations 3.1 and
        3.2 of Furby's thesis. It is the concept's effect for each unit of its value, so an absent
        concept has one too.
    """

    relevance: jax.Array
    share: jax.Array
    contribution: jax.Array


def _lrp0_per_unit(layer: Layer, relevance: jax.Array) -> jax.Array:
    return layer.backward(rules.divide(relevance, layer.output), layer.weight)


def _z_plus_per_unit(layer: Layer, relevance: jax.Array) -> jax.Array:
    x, up, down = layer.input, jnp.maximum(layer.weight, 0), jnp.minimum(layer.weight, 0)
    z = layer.forward(jnp.maximum(x, 0), up) + layer.forward(jnp.minimum(x, 0), down)
    signal = rules.divide(relevance, z + jnp.maximum(layer.bias, 0))
    return jnp.where(x >= 0, layer.backward(signal, up), layer.backward(signal, down))


def _positive_weights_per_unit(layer: Layer, relevance: jax.Array) -> jax.Array:
    weight = jnp.maximum(layer.weight, 0)
    return layer.backward(rules.divide(relevance, layer.forward(layer.input, weight)), weight)


# The first layer's rule leaves out the product with its input, so nothing is divided by a concept.
_RULES = {
    "lrp0": _lrp0_per_unit,
    "z_plus": _z_plus_per_unit,
    "positive_weights": _positive_weights_per_unit,
}


def task_relevance(predictor: Function, rule: str = "lrp0") -> Explainer:
    """Explains a class by the concepts. Calling the result gives a `TaskRelevance`.

    Args:
      predictor: From concept values to class logits. Its first operation must be a dense layer.
      rule: `"lrp0"`, which the thesis names; `"z_plus"`; or `"positive_weights"`, which is z+ as
        first stated, for inputs that are never negative. Given a logit bottleneck's mostly negative
        values it turns every sign over, as the thesis saw. Choose it only to reproduce that.

    >>> explain = task_relevance(lambda c: c @ jnp.array([[3.0], [1.0]]))
    >>> result = explain(jnp.array([[1.0, 0.0]]), 0)
    >>> result.relevance.tolist(), result.contribution.tolist()
    ([[3.0, 0.0]], [[0.75, 0.25]])
    """
    if rule not in _RULES:
        raise InputError(f"rule must be one of {', '.join(_RULES)}, got {rule!r}.")
    first = _RULES[rule]

    def rest(layer: Layer, relevance: jax.Array) -> jax.Array:
        return layer.input * first(layer, relevance)

    def over(values: jax.Array, total: jax.Array) -> jax.Array:
        return values / jnp.where(total == 0, jnp.nan, total)[:, None]

    def wrap(inner: Algorithm) -> Algorithm:
        def method(
            program: Program, concepts: jax.Array, target: jax.Array, key: Key
        ) -> tuple[TaskRelevance, None]:
            per_unit, _ = inner(program, concepts, target, key)
            relevance = per_unit * concepts
            share = over(relevance, jnp.abs(relevance).sum(1))
            return TaskRelevance(relevance, share, over(per_unit, per_unit.sum(1))), None

        return method

    return lrp(predictor, [(Where(kind="dense", depth=0), first), ("*", rest)])._around(wrap)
