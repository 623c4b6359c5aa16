"""Modules of the user's own. A run folder holds none of their code, only their signatures."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np

from cbm_jax.config.groups import TrainSettings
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
        return cls({k: _hashable(p) for k, p in parts.items() if not isinstance(p, str | None)})

    def __getitem__(self, key: str) -> Any:
        if key not in self.modules:
            raise InputError(
                f"This run's {key} is a module of your own. Call this from Python, with "
                f"{key.split()[0]}=."
            )
        return self.modules[key]

    def signatures(self) -> dict[str, str]:
        return {key: _signature(module) for key, module in self.modules.items()}


def fields_of(module: Any) -> dict[str, Any]:
    """The arguments that a module was made with."""
    fields = dataclasses.fields(module)
    return {f.name: getattr(module, f.name) for f in fields if f.init and f.name not in _FLAX_OWN}


_FLAX_OWN = ("parent", "name")


def _hashable(value: Any) -> Any:
    """The same module with tuples for lists, as compiled programs are looked up by network."""
    if isinstance(value, nn.Module):
        return value.clone(**{name: _hashable(v) for name, v in fields_of(value).items()})
    if type(value) in (list, tuple):
        return tuple(map(_hashable, value))
    return nn.FrozenDict(value) if isinstance(value, dict) else value


def _signature(value: Any) -> str:
    """Such as `Tempered(temperature=2.0)`: the same in every process, and free of defaults."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        defaults = {f.name: _signature(f.default) for f in dataclasses.fields(value)}
        given = {name: _signature(field) for name, field in fields_of(value).items()}
        changed = (f"{name}={text}" for name, text in given.items() if text != defaults[name])
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_signature, value))}]"
    if isinstance(value, str | int | float | np.generic | None):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)
