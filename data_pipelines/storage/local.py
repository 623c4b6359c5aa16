"""This host's cache folder, and its copies of what lies in a bucket."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from data_pipelines.buckets import download, in_bucket, resolve, versions
from data_pipelines.files import atomic, lock_beside


def cache_folder() -> Path:
    """`$CBM_JAX_CACHE`, unless that is a bucket; or else `cbm_jax` in the user's cache folder."""
    if (chosen := _chosen()) and not in_bucket(chosen):
        return chosen
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cbm_jax").absolute()


def shared_twin(path: Path) -> Path | None:
    """Where all hosts keep what `path` holds for this one, if `$CBM_JAX_CACHE` is a bucket."""
    chosen = _chosen()
    return (
        chosen.joinpath(*path.relative_to(cache_folder()).parts)
        if chosen and in_bucket(chosen)
        else None
    )


def local_copy(path: Path) -> Path:
    """The path itself if it is local. Only a local file can be mapped into memory."""
    if not in_bucket(path):
        return path
    key = hashlib.sha256(repr(versions(path)).encode()).hexdigest()[:24]
    copy = cache_folder() / "copies" / f"{key}{path.suffix}"
    with lock_beside(copy):
        if not copy.exists():
            with atomic(copy) as draft:
                download(path, draft)
    return copy


def _chosen() -> Path | None:
    return resolve(place) if (place := os.environ.get("CBM_JAX_CACHE")) else None
