"""Finding weights and their config: in a file, in a folder, or on Hugging Face."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from data_pipelines.errors import InputError
from data_pipelines.files import Json, read_json

_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


class WeightsUnavailableError(InputError):
    """Hugging Face could not be reached, or knows no such name."""


def file_and_key(source: str) -> tuple[str, str]:
    file, colon, key = source.rpartition(":")
    return (file, key) if colon and Path(file).expanduser().exists() else (source, "")


def is_local(source: str) -> bool:
    return Path(file_and_key(source)[0]).expanduser().exists()


def weight_files(source: str) -> list[Path]:
    """The one file, or all the shards, that a path or a Hugging Face name stands for."""
    name = file_and_key(source)[0]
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
    config = None
    with contextlib.suppress(WeightsUnavailableError):  # A plan can be printed without the weights.
        config = (
            None if is_local(name) or not _is_hub_name(name) else _download(name, "config.json")
        )
    return config.parent.name if config else None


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


def read_config(source: str) -> dict[str, Json]:
    """The `config.json` that is published with these weights, and any settings for their images.

    It is empty for a file that stands alone.
    """
    path = Path(file_and_key(source)[0]).expanduser()
    if path.name in _HUB_FILES:
        path = path.parent
    if not (path.is_dir() or (not path.exists() and _is_hub_name(source))):
        return {}

    def read(file: str) -> dict[str, Json]:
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
