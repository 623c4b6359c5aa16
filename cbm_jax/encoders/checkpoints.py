"""The tensors in a safetensors file, a PyTorch checkpoint or a Hugging Face repository."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from data_pipelines.errors import InputError, import_extra, listing
from data_pipelines.files import read_json

StateDict = dict[str, np.ndarray]
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_WRAPPERS = re.compile(r"(^|(?<=\.))((module|_orig_mod)\.)+")  # DataParallel and torch.compile
_SAFETENSORS_TYPES: dict[str, Any] = {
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


class WeightsUnavailableError(InputError):
    """Hugging Face could not be reached, or knows no such name."""


def read_state_dict(source: str) -> tuple[StateDict, dict[str, str]]:
    """Reads a file, or a Hugging Face repository's weights. Also returns the file's metadata.

    Each name starts with the keys that lead to its state dict, as in `ema.conv1.weight`. A source
    such as `last.pt:ema` gives only what is under that prefix.
    """
    file, key = _file_and_key(source)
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


def _file_and_key(source: str) -> tuple[str, str]:
    file, colon, key = source.rpartition(":")
    return (file, key) if colon and Path(file).expanduser().exists() else (source, "")


def is_local(source: str) -> bool:
    return Path(_file_and_key(source)[0]).expanduser().exists()


def weight_files(source: str) -> list[Path]:
    """The one file, or all the shards, that a path or a Hugging Face name stands for."""
    name = _file_and_key(source)[0]
    if (path := Path(name).expanduser()).is_file():
        return [path]
    if not (_is_hub_name(name) or path.is_dir()):
        raise InputError(f"Cannot read the weights {source}: there is no such file.")
    for file in _HUB_FILES:
        if found := _optional_file(name, file):
            return [found]
        if index := _optional_file(name, f"{file}.index.json"):
            shards = {Path(shard).name for shard in read_json(index)["weight_map"].values()}
            return [repository_file(name, shard) for shard in sorted(shards)]
    raise InputError(f"{name} has no {' or '.join(_HUB_FILES)}, whole or in shards.")


def commit_of(name: str) -> str | None:
    """Of a Hugging Face repository. Its client names a folder after each commit."""
    config = None if is_local(name) or not _is_hub_name(name) else _download(name, "config.json")
    return config.parent.name if config else None


def under(tensors: StateDict, prefix: str) -> StateDict:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _unwrapped(tensors: StateDict) -> StateDict:
    """Drops wrappers' names, unless they are all that tells two networks apart."""
    unwrapped = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}
    return unwrapped if len(unwrapped) == len(tensors) else tensors


def repository_file(name: str, file: str) -> Path:
    """A file of a Hugging Face repository, or of a folder that stands for one."""
    if (found := _optional_file(name, file)) is None:
        raise InputError(f"{name} has no {file}.")
    return found


def _optional_file(name: str, file: str) -> Path | None:
    if (folder := Path(name).expanduser()).is_dir():
        return folder / file if (folder / file).is_file() else None
    return _download(name, file)


def _download(name: str, file: str) -> Path | None:
    """None if there is no such file. One that was fetched before is used without asking again."""
    import huggingface_hub as hub

    repository, _, commit = name.partition("@")
    try:
        if cached := hub.try_to_load_from_cache(repository, file, revision=commit or None):
            return Path(cached) if isinstance(cached, str) else None
        return Path(hub.hf_hub_download(repository, file, revision=commit or None))
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except hub.errors.RevisionNotFoundError as error:
        raise InputError(f"On Hugging Face, {repository} has no commit {commit}.") from error
    except Exception as error:  # The client's errors have no common base.
        reason = str(error).strip().splitlines()[0]
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404):
            reason = "check the spelling, and log in if the repository is private or gated."
        raise WeightsUnavailableError(
            f"{name} is not a file, and Hugging Face did not supply its {file}: {reason}"
        ) from error


def read_config(source: str) -> dict[str, Any]:
    """The `config.json` that is published with these weights, and any settings for their images.

    It is empty for a file that stands alone.
    """
    path = Path(_file_and_key(source)[0]).expanduser()
    if path.name in _HUB_FILES:
        path = path.parent
    if not (path.is_dir() or (not path.exists() and _is_hub_name(source))):
        return {}

    def read(file: str) -> dict[str, Any]:
        found = _optional_file(str(path) if path.is_dir() else source, file)
        content = read_json(found) if found else {}
        if not isinstance(content, dict):
            raise InputError(f"{found} must hold a JSON object.")
        return content

    config = read("config.json")
    if "model_type" not in config:  # timm's, which has both in one file.
        return config | config.get("pretrained_cfg", {}) | config.get("model_args", {})
    return read("preprocessor_config.json") | config | config.get("vision_config", {})


def _is_hub_name(source: str) -> bool:
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?", source)
    return Path(source).suffix not in _SUFFIXES and bool(is_name)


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


def _state_dicts(saved: Any, tensor_type: type, seen: dict[int, Any]) -> dict[str, Any]:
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
