"""Paths in Cloud Storage, which has no locks and no atomic rename.

An object appears whole or not at all. So a folder is committed as Orbax commits one: its files are
written under their final names, and one of them, the marker, comes last. Readers pass over a folder
that lacks its marker.
"""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import Any, cast

from data_pipelines.errors import InputError, import_extra


def locate(place: str | os.PathLike[str]) -> Path:
    """A local path as it was typed, or for `gs://bucket/name` a `UPath` that acts as one."""
    text = spelt(place)
    if not (url := re.match(r"([A-Za-z][\w+.-]+)://([^/]*)", text)):
        return Path(text)
    if url[1] != "gs" or not url[2]:
        raise InputError(f"Cannot use {text}. Give a local path, or gs://BUCKET/NAME.")
    if re.search(r"[*?[\]]", text):  # The client would read them as a pattern of other names.
        raise InputError(f"Cannot use {text}: a name in a bucket may not hold *, ?, [ or ].")
    _check_bucket(url[2])
    return _path(text)


def resolve(place: str | os.PathLike[str]) -> Path:
    """The same, named so that it is found from any folder."""
    path = locate(place)
    return path if in_bucket(path) else path.expanduser().absolute()


def spelt(place: str | os.PathLike[str]) -> str:
    """A path in a bucket has no place in the file system, and so is no `os.PathLike`."""
    return os.fspath(place) if isinstance(place, os.PathLike) else str(place)


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return spelt(path).startswith("gs://")


def refuse_mangled_url(path: Path) -> None:
    """`pathlib` turns `gs://name` into a folder called `gs:`, which nobody means."""
    for folder in path.parents:
        if re.fullmatch(r"[A-Za-z][\w+.-]+:", folder.name) and not folder.exists():
            url = f"{folder.name}//{path.relative_to(folder)}"
            raise InputError(f"Cannot write {url}: this command writes to local paths only.")


def children(folder: Path) -> list[Path]:
    """What a folder holds, in order. One that is absent holds nothing."""
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def versions(path: Path) -> list[tuple[str, int, str | None]]:
    """Of each object at or under `path`: its name, and what changes when it is written again."""
    found = _storage(path).find(str(path), detail=True)
    return [(name, info["size"], info.get("generation")) for name, info in sorted(found.items())]


def upload(source: Path, target: Path, marker: str = "") -> None:
    """Copies a file, or a folder whose file `marker` goes last."""
    files = [source] if source.is_file() else [p for p in source.rglob("*") if p.is_file()]
    for last in (False, True):
        if some := [file for file in files if (file == source / marker) == last]:
            names = [str(target.joinpath(*file.relative_to(source).parts)) for file in some]
            _storage(target).put(list(map(str, some)), names)


def download(source: Path, target: Path) -> None:
    """Copies an object, or a folder of them."""
    names = [name for name, *_ in versions(source) if not name.endswith("/")]
    root = str(source).removeprefix("gs://")
    names = [name for name in names if ".." not in Path(name).parts]
    if not names:
        raise FileNotFoundError(f"There is nothing at {source}.")
    _storage(source).get(names, [str(target / Path(name).relative_to(root)) for name in names])


def delete(path: Path) -> None:
    """Deletes an object, or all those under a folder's name."""
    if names := [name for name, *_ in versions(path)]:
        _storage(path).rm(names)


def _path(url: str) -> Path:
    import_extra("gcsfs", "gcs", "A bucket")
    # A listing that was kept would hide what other hosts have written since.
    return cast(Path, import_extra("upath", "gcs", "A bucket").UPath(url, use_listings_cache=False))


def _storage(path: Any) -> Any:
    return path.fs


@functools.cache
def _check_bucket(name: str) -> None:
    storage = _storage(_path(f"gs://{name}/"))
    try:
        storage.ls(name)
    except Exception as error:  # The client has its own kinds for credentials and for the network.
        cause = "there is none" if isinstance(error, FileNotFoundError) else str(error).rstrip(".")
        raise InputError(f"Cannot open the bucket gs://{name}: {cause}.") from error
