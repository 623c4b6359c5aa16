"""Modules of the user's own. A run folder holds none of their code, only their signatures."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np

from cbm_jax.config.groups import TrainSettings
from cbm_jax.core.from_nnx import Source, as_linen
from cbm_jax.registry import name_of
from data_pipelines.errors import InputError

OWN_SETTINGS = ("encoder", "head", "bottleneck", "predictor", "concept_types", "task")


@dataclasses.dataclass(frozen=True)
class OwnParts:
    """Keyed by the setting, and for one that takes several by name too, as `bottleneck NAME`."""

    modules: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, settings: TrainSettings) -> OwnParts:
        """Picks out the objects from settings that may be names."""
        parts = {name: getattr(settings, name) for name in ("encoder", "head", "task")}
        parts |= {f"bottleneck {name_of(part)}": part for part in settings.bottleneck}
        parts |= {f"predictor {name_of(part)}": part for part in settings.predictor}
        parts |= {f"concept_types {n}": kind for n, kind in (settings.concept_types or {}).items()}
        return cls(
            {k: _hashable(as_linen(p)) for k, p in parts.items() if not isinstance(p, str | None)}
        )

    def __getitem__(self, key: str) -> Any:
        if key not in self.modules:
            raise InputError(
                f"This run's {key} is a module of your own. Call this from Python, with "
                f"{key.split()[0]}=."
            )
        return self.modules[key]

    def signatures(self) -> dict[str, str]:
        """A module whose functions hold settings of their own has a second, which gives those."""
        found = {}
        for key, module in self.modules.items():
            found[key], whole = _signature(module, 0), _signature(module, _DEEPEST)
            found |= {f"{key} in full": whole} if whole != found[key] else {}
        return found


def fields_of(module: Any) -> dict[str, Any]:
    """The arguments that a module was made with."""
    fields = dataclasses.fields(module)
    return {f.name: getattr(module, f.name) for f in fields if f.init and f.name not in _FLAX_OWN}


_FLAX_OWN = ("parent", "name")
_DEEPEST = 4


def _hashable(value: Any) -> Any:
    """The same module with tuples for lists, as compiled programs are looked up by network."""
    if isinstance(value, nn.Module):
        return value.clone(**{name: _hashable(v) for name, v in fields_of(value).items()})
    if type(value) in (list, tuple):
        return tuple(map(_hashable, value))
    return nn.FrozenDict(value) if isinstance(value, dict) else value


def _signature(value: object, depth: int) -> str:
    """Such as `Tempered(temperature=2.0)`: the same in every process, and free of defaults.

    It looks into functions that lie within each other to this `depth`.
    """
    signed = functools.partial(_signature, depth=depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        defaults = {f.name: signed(f.default) for f in dataclasses.fields(value)}
        given = {name: signed(field) for name, field in fields_of(value).items()}
        changed = (f"{name}={text}" for name, text in given.items() if text != defaults[name])
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, Source):
        value = value.signature
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(signed, value))}]"
    if isinstance(value, str | int | float | np.generic | None):
        return str(value)
    held = _held_by(value) if depth else []
    name = getattr(value, "__name__", type(value).__name__)
    return name + _signature(held, depth - 1) if held else name


def _held_by(function: Any) -> list[object]:
    """A partial's arguments; or what a closure or a lambda holds, calls and has written in it."""
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *sorted(function.keywords.items())]
    if "<" not in getattr(function, "__qualname__", "") or not hasattr(function, "__code__"):
        return []
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    if function.__name__ != "<lambda>":
        return [value for value in held if isinstance(value, str | int | float)]
    code = function.__code__
    numbers = [value for value in code.co_consts if isinstance(value, int | float)]
    return [*held, *(function.__defaults__ or ()), *code.co_names, *numbers]
