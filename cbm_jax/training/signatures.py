"""What stands in `config.json` for a loss, an optimiser or weights of the user's own.

A function is known by what it gives for fixed inputs. That is the same in every process, and it
changes with any number that the function closes over.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cbm_jax import core
from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.hub import commit_of, is_local, weight_files
from cbm_jax.core.model import Variables
from cbm_jax.ops.types import PyTree
from cbm_jax.registry import name_of
from cbm_jax.training.pipeline import Pipeline
from cbm_jax.training.setup import Setup
from data_pipelines.errors import InputError
from data_pipelines.tasks import CLASS, MULTILABEL


def signatures(settings: TrainSettings, pipeline: Pipeline) -> dict[str, str]:
    found = {}
    setups = [setup for stage, setup in pipeline.setups.items() if stage.sees_images]
    sample = pipeline.sample(setups[0].stage)
    if settings.extra_loss:
        values = ", ".join(f"{_tried_loss(setup, sample):.3g}" for setup in setups)
        found["extra_loss"] = f"{name_of(settings.extra_loss)}, giving {values}"
    if setups[0].own_optimizer:
        found["optimizer"] = f"one that moves {_tried_optimizer(setups[0], sample):.3g}"
    weights = pipeline.experiment.architecture.weights
    if weights and is_local(weights):
        found["checksum of --weights"] = "+".join(map(_checksum, weight_files(weights)))
    elif weights and not pipeline.inputs.kept.exists() and (commit := commit_of(weights)):
        found[f"commit of {weights}"] = commit
    return found


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _filled(shape: jax.ShapeDtypeStruct) -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).uniform(0.1, 2, shape.shape), shape.dtype)


def _shapes(
    setup: Setup, sample: jax.ShapeDtypeStruct
) -> tuple[jax.ShapeDtypeStruct, core.Outputs, Variables]:
    inputs = jax.ShapeDtypeStruct((setup.stage.recipe.batch_size, *sample.shape), np.float32)
    outputs, variables = jax.eval_shape(setup.network.init_with_output, jax.random.key(0), inputs)
    return inputs, outputs, variables


def _tried_loss(setup: Setup, sample: jax.ShapeDtypeStruct) -> float:
    assert setup.extra_loss
    inputs, outputs = jax.tree.map(_filled, _shapes(setup, sample)[:2])
    concepts = outputs.schema.present(outputs.concepts - 0.5).astype(np.float32)
    labels = jnp.arange(len(inputs)) % max(setup.architecture.num_classes, 1)
    if (kind := setup.network.task_type.kind) != CLASS:
        labels = jnp.ones((len(inputs), setup.architecture.num_classes)[: 1 + (kind == MULTILABEL)])
    try:
        value = jnp.asarray(
            jax.jit(setup.extra_loss)(outputs, core.Batch(inputs, concepts, labels))
        )
    except Exception as error:
        hint = (
            " That stage has no predictor, so outputs.task and outputs.representation are None. "
            "Allow for that, or pass modes='joint'."
        )
        raise InputError(
            f"extra_loss failed in the {setup.stage.name} stage: {error!r}."
            + hint * (outputs.task is None)
        ) from error
    if value.shape:
        raise InputError(f"extra_loss must return one number, and gives shape {value.shape}.")
    return float(value)


def _tried_optimizer(setup: Setup, sample: jax.ShapeDtypeStruct) -> float:
    """How far three steps take weights that have the real names and ranks, but are tiny."""
    assert setup.own_optimizer
    optimizer = optax.with_extra_args_support(setup.own_optimizer)

    def loss(params: PyTree) -> jax.Array:
        return optax.tree.norm(params, squared=True)

    def step(carry: PyTree, _: None) -> tuple[PyTree, jax.Array]:
        (params, state), (value, grad) = carry, jax.value_and_grad(loss)(carry[0])
        updates, state = optimizer.update(
            grad, state, params, value=value, grad=grad, value_fn=loss
        )
        return (optax.apply_updates(params, updates), state), optax.tree.norm(updates)

    shapes = _shapes(setup, sample)[2]["params"]
    params = jax.tree.map(lambda leaf: np.ones((2,) * leaf.ndim, np.float32), shapes)
    moved = jax.jit(lambda p: jax.lax.scan(step, (p, optimizer.init(p)), length=3)[1])(params)
    return float(moved.sum())
