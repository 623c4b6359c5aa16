"""An NNX module as a Linen one, so that it is swept, saved and explained like any other."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

import flax.linen as nn
import jax
from flax import traverse_util

from cbm_jax.config.fields import is_nnx
from cbm_jax.core.calling import MODE_NAMES, mode_arguments
from cbm_jax.ops.types import PyTree
from cbm_jax.registry import name_of
from data_pipelines.errors import InputError

if TYPE_CHECKING:
    from flax import nnx

T = TypeVar("T")
_KINDS = ("params", "batch_stats")


def as_linen(value: T) -> T | FromNNX:
    return FromNNX(Source(value)) if is_nnx(value) else value


class Source:
    """A module, whose weights every seed starts from, or a function that makes one for each."""

    def __init__(self, given: Any) -> None:
        from flax import nnx

        self._make = None if isinstance(given, nnx.Module) else given
        module = given(rngs=nnx.Rngs(0)) if self._make else given
        if not isinstance(module, nnx.Module):
            raise InputError(f"{name_of(given)}(rngs=...) must return an NNX module: {module!r}.")
        self.signature = _signature(module)
        self.graph, *self.states = _split(nnx.clone(module))

    def start(self, key: jax.Array) -> list[PyTree]:
        from flax import nnx

        return _split(self._make(rngs=nnx.Rngs(key)))[2:] if self._make else self.states[1:]


class FromNNX(nn.Module):
    """Its `nnx.Param`s are `params`. Its other variables, but random keys, are `batch_stats`."""

    source: Source

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        from flax import nnx

        if self.is_initializing() and not self.variables:
            self._keep(self.source.start(self.make_rng("params")))
        random, *rest = self.source.states
        stored = (self._stored(kind, state) for kind, state in zip(_KINDS, rest, strict=True))
        if train:
            random = jax.tree.map(self._redrawn, random)
        # Mapping makes new variables, so that the source's own never change.
        module = nnx.merge(self.source.graph, jax.tree.map(lambda leaf: leaf, random), *stored)
        (module.train if train else module.eval)()
        arguments: dict[str, bool | nnx.Rngs] = {**mode_arguments(module.__call__, train)}
        if train and "rngs" in inspect.signature(module.__call__).parameters:
            arguments["rngs"] = nnx.Rngs(self.make_rng("dropout"))
        y = module(x, **arguments)
        if train and self.is_mutable_collection("batch_stats"):
            self._keep([None, _split(module)[3]])
        return y

    def _redrawn(self, leaf: jax.Array) -> jax.Array:
        if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return jax.random.split(self.make_rng("dropout"), leaf.shape)

    def _keep(self, states: list[PyTree]) -> None:
        for kind, state in zip(_KINDS, states, strict=True):
            flat = {_names(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
            for name, tree in traverse_util.unflatten_dict(flat).items():
                self.put_variable(kind, name, tree)

    def _stored(self, kind: str, state: PyTree) -> PyTree:
        flat = traverse_util.flatten_dict(self.variables.get(kind, {}))
        return jax.tree.map_with_path(lambda path, _: flat[_names(path)], state)


def _split(module: nnx.Module) -> list[PyTree]:
    """Its graph, its random keys, its parameters and the rest."""
    from flax import nnx

    return list(nnx.split(module, nnx.RngState, nnx.Param, ...))


def _names(path: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(str(step.key) for step in path if isinstance(step, jax.tree_util.DictKey))


def _signature(module: nnx.Module) -> dict[str, object]:
    """What decides its answers besides its weights: each layer's kind and settings."""
    from flax import nnx

    found: dict[str, object] = {}
    for path, node in nnx.iter_graph(module):
        place = ".".join(map(str, path))
        if isinstance(node, nnx.Param):
            found[place] = node.shape
        elif isinstance(node, nnx.Module):
            # Flax adds settings to its own layers from one version to the next.
            usual = inspect.signature(type(node).__init__).parameters
            found[place or "class"] = type(node).__name__
            found |= {
                f"{place}.{name}".lstrip("."): value
                for name, value in vars(node).items()
                if name[0] != "_" and name not in MODE_NAMES and not name.endswith("_init")
                if isinstance(value, str | int | float | tuple) or _is_function(value)
                if name not in usual or value != usual[name].default
            }
        elif path and isinstance(path[-1], int) and _is_function(node):
            found[place] = node
    return found


def _is_function(value: object) -> bool:
    from flax import nnx

    return callable(value) and not isinstance(
        value, nnx.Module | nnx.Rngs | nnx.RngStream | nnx.Variable
    )
