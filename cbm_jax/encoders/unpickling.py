"""A stand-in for the `pickle` module, for `torch.load`, that imports and runs nothing.

A pickle can call only what `find_class` gives it. Here that is PyTorch's own ways of making a
tensor, and an `Inert` for every other name. PyTorch's `weights_only` mode cannot take such
stand-ins for subclasses of `dict` and `list`, for newer pickles, or in its format before zip files.
"""

from __future__ import annotations

import pickle
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch


class Inert(dict[object, object]):
    """Stands for any object, class or function. It keeps attributes and items, as a dictionary."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object) -> Inert:
        return Inert()

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.update(state)

    def append(self, _: object) -> None:
        pass

    extend = add = append


def _tensor_itself(tensor: object, *_: object) -> object:
    return tensor


_MAKERS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": torch._utils._rebuild_tensor_v3,
    "torch._utils._rebuild_parameter": _tensor_itself,
    "torch._utils._rebuild_parameter_with_state": _tensor_itself,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _tensor_itself,
    "torch._tensor._rebuild_from_type_v2": lambda make, _, arguments, __: make(*arguments),
    "builtins.set": set,
    "__builtin__.set": set,
}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if maker := _MAKERS.get(f"{module}.{name}"):
            return lambda *arguments: maker(*arguments)  # A pickle can set attributes on this.
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return types.SimpleNamespace(dtype=torch.uint8)
        return Inert

    def load(self) -> object:
        """PyTorch is asked for storages only: for a module's class, it may write a file."""
        if storage := getattr(self, "persistent_load", None):
            self.persistent_load = lambda key: storage(key) if key[0] == "storage" else Inert  # type: ignore[method-assign]
        return super().load()


def load(file: IO[bytes], **options: Any) -> object:
    return Unpickler(file, **options).load()


def read_checkpoint(path: Path) -> object:
    """PyTorch's safe mode goes first, as it also refuses the formats that hold code."""
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:  # There are other objects beside the tensors.
            file.seek(0)
            this = sys.modules[__name__]
            return torch.load(file, "cpu", this, weights_only=False, encoding="latin1")
