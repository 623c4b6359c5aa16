"""Features on disk: a small file for each image, named by a hash of what the backbone was shown.

So one pass serves every split, subset and run that has the image, and a stopped pass loses nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import uuid
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from data_pipelines.arrays import in_pieces
from data_pipelines.files import atomic, writing
from data_pipelines.storage.local import shared_twin


def image_keys(images: np.ndarray, hidden: np.ndarray | None = None) -> list[str]:
    """`hidden` holds each image's patches that the backbone is not shown."""
    digests = [hashlib.sha256(image.data) for piece in in_pieces(images) for image in piece]
    for digest, mask in zip(digests, () if hidden is None else hidden, strict=False):
        digest.update(mask.tobytes() if mask.any() else b"")
    return [digest.hexdigest()[:32] for digest in digests]


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4)


@dataclasses.dataclass(frozen=True)
class FeatureStore:
    """A file holds the array's bytes, and then their CRC-32."""

    folder: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    # Keys and the times of their files. Training reads each many times, and checks it once.
    _checked: set[tuple[str, int]] = dataclasses.field(default_factory=set)

    def has(self, key: str) -> bool:
        return self._path(key).exists() or self.read(key, np.empty(self.shape, self.dtype))

    def read(self, key: str, into: np.ndarray) -> bool:
        """False if the file is absent or damaged."""
        own, target = self._path(key), into.reshape(-1).view(np.uint8).data
        with contextlib.suppress(OSError), own.open("rb") as file:
            version = key, os.fstat(file.fileno()).st_mtime_ns
            whole = file.readinto(target) == into.nbytes
            if whole and (version in self._checked or _checksum(target) == file.read()):
                self._checked.add(version)
                return True
        with contextlib.suppress(OSError, ValueError):
            content = twin.read_bytes() if (twin := shared_twin(own)) else b""
            if _checksum(content[:-4]) == content[-4:]:
                target[:] = content[:-4]
                self.write(key, into, share=False)
                return True
        return False

    def write(self, key: str, features: np.ndarray, share: bool = True) -> None:
        """Its checksum guards a file, so none waits for the disk."""
        path, content = self._path(key), features.tobytes()
        content += _checksum(content)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            os.replace(draft, path)  # noqa: PTH105
        if share and (twin := shared_twin(path)):
            with atomic(twin) as draft:
                draft.write_bytes(content)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[:2]}/{key[2:]}"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredFeatures:
    """Stands for an array with a row for each image, and reads only the rows that are asked for."""

    store: FeatureStore
    keys: Sequence[str]
    compute: Callable[[int], np.ndarray]  # For a row whose file was lost.

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.keys), *self.store.shape

    @property
    def dtype(self) -> np.dtype:
        return self.store.dtype

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        rows = np.arange(len(self))[index]
        found = np.empty((*rows.shape, *self.store.shape), self.dtype)
        for place, row in np.ndenumerate(rows):
            if not self.store.read(self.keys[int(row)], found[place]):
                found[place] = self.compute(int(row))
        return found

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self[:].astype(dtype or self.dtype, copy=False)
