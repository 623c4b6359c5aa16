"""One model's first state and its training step, as pure functions to map and scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from cbm_jax.core.losses import Batch, Loss
from cbm_jax.core.model import CBM, Outputs, Variables, outputs_of
from cbm_jax.encoders.layers import CONV_OUTPUT
from cbm_jax.ops.types import PyTree, Scalar

Forward = Callable[[PyTree], Outputs]


class State(NamedTuple):
    """All that training carries from step to step. It is a pytree of arrays.

    Attributes:
      variables: For `model.apply`: the parameters, and any batch statistics.
      opt_state: The optimiser's.
      key: The key that `init` was given. A step's random draws depend on it and on `step` alone.
      step: How many steps have been taken.
    """

    variables: Variables
    opt_state: optax.OptState
    key: jax.Array
    step: jax.Array


class Trainer(NamedTuple):
    init: Callable[..., State]
    step: Callable[[State, Batch], tuple[State, jax.Array]]


def make_trainer(
    model: CBM,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    augment: Callable[[jax.Array, Batch], Batch] | None = None,
    penalty: Callable[[Forward, Batch], Scalar] | None = None,
    train_interventions: float | None = None,
    axis_name: str | None = None,
    remat: bool = False,
) -> Trainer:
    """Returns `init(key, inputs)`, which gives a `State`, and `step(state, batch)`.

    `step` returns the next state and the batch's loss. `init` also takes `variables`, such as those
    of `cbm_jax.import_weights`, which replace the random ones of the same names. Making a trainer
    costs nothing, so to sweep a rate or a weight, make it inside the mapped function.

    Args:
      model: The network.
      loss: From its outputs and the batch to a scalar.
      optimizer: Any Optax transformation, including those that need the loss's value.
      augment: From a key and a batch to the batch that the model sees.
      penalty: A term of the loss that runs the model itself, to take its gradient, say. It gets a
        function from inputs to the outputs of the model as it would be evaluated, and the batch.
      train_interventions: How often, in training, the predictor receives an attribute's truth in
        place of its prediction (RandInt; Espinosa Zarlenga et al., 2022). The default is the
        bottleneck's own: 0.25 for `Embedding`, and 0 for the other built-in ones.
      axis_name: Give this if `shard_map` or `vmap` splits each *batch* over an axis. The loss,
        gradients and batch statistics are then averaged over it. Mapping over models needs none.
      remat: Recompute activations in the backward pass, all but the built-in convolutions'.
    """
    optimizer = optax.with_extra_args_support(optimizer)
    if train_interventions is None:
        train_interventions = model.bottleneck.train_interventions

    def corrections(key: jax.Array, truth: jax.Array | None) -> jax.Array | None:
        if not train_interventions or truth is None:
            return None
        places = model.schema.attribute_of(truth.shape[-1])
        chosen = jax.random.bernoulli(key, train_interventions, (len(truth), places.max() + 1))
        return jnp.where(chosen[:, places], truth, jnp.nan)

    def mean_over_shards(tree: PyTree) -> PyTree:
        return tree if axis_name is None else lax.pmean(tree, axis_name)

    def init(key: jax.Array, inputs: PyTree, variables: Variables | None = None) -> State:
        variables = merge(model.init(jax.random.fold_in(key, 0), inputs), variables or {})
        return State(variables, optimizer.init(variables["params"]), key, jnp.zeros((), jnp.int32))

    def step(state: State, batch: Batch) -> tuple[State, jax.Array]:
        key = jax.random.fold_in(state.key, state.step + 1)
        if axis_name is not None:
            key = jax.random.fold_in(key, lax.axis_index(axis_name))
        augment_key, dropout_key = jax.random.split(key)
        batch = batch if augment is None else augment(augment_key, batch)
        params = state.variables["params"]

        def objective(params: PyTree) -> tuple[jax.Array, Variables]:
            outputs, updated = model.apply(
                {**state.variables, "params": params},
                batch.inputs,
                train=True,
                corrections=corrections(jax.random.fold_in(dropout_key, 2), batch.concepts),
                # Flax draws from "params" for any stream that it is not given.
                rngs={"dropout": dropout_key, "params": jax.random.fold_in(dropout_key, 1)},
                mutable=[kind for kind in state.variables if kind != "params"],
            )
            value = loss(outputs, batch)
            if penalty is not None:
                forward = functools.partial(
                    outputs_of, model, {**state.variables, "params": params}
                )
                value += penalty(forward, batch)
            return mean_over_shards(value), dict(updated)

        if remat:
            keep = jax.checkpoint_policies.save_only_these_names(CONV_OUTPUT)
            objective = jax.checkpoint(objective, policy=keep)
        (value, updated), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        # With the loss averaged first, this is right whether or not `shard_map` checks what varies.
        gradients, updated = mean_over_shards((gradients, updated))
        updates, opt_state = optimizer.update(
            gradients,
            state.opt_state,
            params,
            value=value,
            grad=gradients,
            value_fn=lambda params: objective(params)[0],
        )
        variables = {**updated, "params": optax.apply_updates(params, updates)}
        return State(variables, opt_state, state.key, state.step + 1), value

    return Trainer(init, step)


def merge(first: Mapping[str, PyTree], second: Mapping[str, PyTree]) -> Variables:
    """Both nested dictionaries in one. Where both have a leaf, the second's stands."""
    merged = dict(first)
    for name, value in second.items():
        nested = isinstance(value, Mapping) and name in first
        merged[name] = merge(first[name], value) if nested else value
    return merged
