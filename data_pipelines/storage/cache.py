"""The keys of the cache's entries, and how an entry comes to be."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from data_pipelines.buckets import download, upload
from data_pipelines.errors import InputError
from data_pipelines.files import atomic, lock_beside, remove
from data_pipelines.storage.local import shared_twin
from data_pipelines.storage.store import FORMAT

T = TypeVar("T")
ELSEWHERE = "Set CBM_JAX_CACHE to a folder on another disk, or lower --image_size."
_MARKER = "commit_success.txt"
_RULES = 2  # Raise this when the same inputs come to give other pixels or regions.
_LIBRARIES = ("pillow", "numpy", "matplotlib")  # They decode, draw at random, and hold the fonts.


def cache_key(items: Iterable[tuple[object, Iterable[Path]]]) -> str:
    """A hash of values, by their `repr`, and of the state of the files that each depends on."""

    @functools.cache
    def state(path: Path) -> tuple[object, ...]:
        try:
            status = path.stat()
        except (OSError, ValueError):
            return (path,)
        # Copying and unpacking can set the time of modification back, but not the time of change.
        return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    versions = FORMAT, _RULES, [importlib.metadata.version(name) for name in _LIBRARIES]
    digest = hashlib.sha256(repr(versions).encode())
    for value, files in items:
        digest.update(repr((value, list(map(state, files)))).encode())
    return digest.hexdigest()[:24]


def entry(folder: Path, build: Callable[[Path], None], read: Callable[[Path], T]) -> T:
    """Reads an entry. One that is absent, or that `read` refuses, is first built, under a lock."""
    with lock_beside(folder):
        if folder.exists():
            with contextlib.suppress(InputError):
                return read(folder)
        twin = shared_twin(folder)
        if twin and (twin / _MARKER).exists():
            with contextlib.suppress(InputError):
                return read(_made(folder, functools.partial(download, twin)))
        found = read(_made(folder, build))
        if twin:
            (folder / _MARKER).touch()
            upload(folder, twin, _MARKER)
        return found


def _made(folder: Path, build: Callable[[Path], None]) -> Path:
    for stale in [folder, *folder.parent.glob(f".{folder.name}.*")]:
        remove(stale)
    with atomic(folder) as draft:
        draft.mkdir()
        build(draft)
    return folder
