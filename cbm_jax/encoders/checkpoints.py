"""The tensors in a safetensors file, a PyTorch checkpoint or a Hugging Face repository."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import ml_dtypes
import numpy as np
import safetensors

from cbm_jax.config.hub import file_and_key, weight_files
from data_pipelines.errors import InputError, import_extra, listing

T = TypeVar("T")
StateDict = dict[str, np.ndarray]
_WRAPPERS = re.compile(r"(^|(?<=\.))((module|_orig_mod)\.)+")  # DataParallel and torch.compile
_SAFETENSORS_TYPES: dict[str, type | str] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
}


def read_state_dict(source: str) -> tuple[StateDict, dict[str, str]]:
    """Reads a file, or a Hugging Face repository's weights. Also returns the file's metadata.

    Each name starts with the keys that lead to its state dict, as in `ema.conv1.weight`. A source
    such as `last.pt:ema` gives only what is under that prefix.
    """
    file, key = file_and_key(source)
    raw, metadata = StateDict(), dict[str, str]()
    for path in weight_files(source):
        with path.open("rb") as opened:
            is_safetensors = opened.read(9)[8:] == b"{"
        part, metadata = _read_safetensors(path) if is_safetensors else (_read_torch(path), {})
        raw |= part

    tensors = {name: t for name, t in raw.items() if not name.endswith("num_batches_tracked")}
    if key:
        prefix = key.removesuffix(".") + "."
        tensors = under(tensors, prefix) or under(_unwrapped(tensors), prefix)
        if not tensors:
            keys = dict.fromkeys(name.partition(".")[0] for name in raw)
            raise InputError(f"{file} has no weights under {key!r}. It has {listing(keys)}.")
    return _unwrapped(tensors), metadata


def under(tensors: StateDict, prefix: str) -> StateDict:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _unwrapped(tensors: StateDict) -> StateDict:
    """Drops wrappers' names, unless they are all that tells two networks apart."""
    unwrapped = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    return unwrapped if len(unwrapped) == len(tensors) else tensors


def _read_safetensors(path: Path) -> tuple[StateDict, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
        # The library's own conversion to NumPy knows no 8-bit floats.
        stored = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is a damaged safetensors file: {error}") from error
    tensors = {}
    for name, tensor in sorted(stored.items()):
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise _not_plain(path, name, tensor["dtype"])
        numbers = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]])
        tensors[name] = numbers.reshape(tensor["shape"])
    return tensors, metadata


def _not_plain(path: Path, name: str, kind: object) -> InputError:
    return InputError(
        f"In {path}, {name} is {kind}. Weights must be dense arrays of real numbers, not quantised."
    )


def _read_torch(path: Path) -> StateDict:
    torch = import_extra("torch", "torch", f"Reading {path}, which is not a safetensors file,")
    from cbm_jax.encoders.unpickling import read_checkpoint

    try:
        found = _state_dicts(read_checkpoint(path), torch.Tensor, {})
    except Exception as error:  # PyTorch raises many kinds for a file that it will not read.
        raise InputError(
            f"Cannot read {path}: it is damaged, or is not a checkpoint from torch.save. "
            "TorchScript and PyTorch's old tar format are not read, as that could run code. "
            "Save the weights with torch.save(model.state_dict(), path)."
        ) from error
    if not found:
        raise InputError(f"{path} does not hold a state dict: a mapping from names to tensors.")
    for name, tensor in found.items():
        if tensor.is_meta:
            raise InputError(f"In {path}, {name} has no values: it was on the meta device.")
        if tensor.is_quantized or tensor.is_complex() or tensor.layout != torch.strided:
            raise _not_plain(path, name, f"{tensor.dtype}, {tensor.layout}")
    return {name: tensor.detach().float().numpy() for name, tensor in found.items()}


def _state_dicts(
    saved: object, tensor_type: type[T], seen: dict[int, dict[str, T]]
) -> dict[str, T]:
    """The tensors of every state dict and module in `saved`, however deep, under dotted names.

    Other tensors, such as an optimiser's moments or the best loss so far, are left out.
    """
    if not isinstance(saved, Mapping | list | tuple):
        return {}
    if id(saved) in seen:
        return seen[id(saved)]
    seen[id(saved)] = {}  # An object may lead back to itself.
    items = dict(saved.items() if isinstance(saved, Mapping) else enumerate(saved))
    is_module = "_parameters" in items and "_modules" in items
    if is_module:
        unsaved = items.get("_non_persistent_buffers_set", ())
        buffers = {name: value for name, value in items["_buffers"].items() if name not in unsaved}
        items = {**items["_parameters"], **buffers, **items["_modules"]}
    found = {str(key): value for key, value in items.items() if isinstance(value, tensor_type)}
    if not is_module and not any(name.rpartition(".")[2] == "weight" for name in found):
        found = {}
    for key, value in items.items():
        inner = _state_dicts(value, tensor_type, seen)
        found |= {f"{key}.{name}": tensor for name, tensor in inner.items()}
    seen[id(saved)] = found
    return found
