"""Calling a user's module, of Linen or NNX, in training or in evaluation."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable

import flax.linen as nn
import jax

from cbm_jax.ops.types import PyTree

# What Flax modules call their mode, and its value in training.
MODE_NAMES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def mode_arguments(function: Callable[..., object], train: bool) -> dict[str, bool]:
    takes = inspect.signature(function).parameters
    return {name: train == on for name, on in MODE_NAMES.items() if name in takes}


def call(module: Callable[..., jax.Array], x: PyTree, train: bool) -> jax.Array:
    """The mode may be an argument of the call, or a field of a Linen module."""
    if not isinstance(module, nn.Module):
        return module(x, **mode_arguments(module, train))
    arguments = mode_arguments(module.__call__, train)
    names = {field.name for field in dataclasses.fields(module)} - arguments.keys()
    if fields := {name: train == on for name, on in MODE_NAMES.items() if name in names}:
        module = module.clone(parent=module.scope, **fields)
    return module(x, **arguments)
