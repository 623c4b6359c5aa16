"""Vector inputs, such as embeddings, from an `.npy` or `.npz` file beside a table."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.arrays import as_patches, as_vectors
from data_pipelines.errors import InputError, listing
from data_pipelines.readers.array_files import read_arrays
from data_pipelines.readers.matching import PathMatcher
from data_pipelines.readers.split_tables import split_named
from data_pipelines.readers.tables import cleaned

SUFFIXES = (".npy", ".npz")
_USUAL_NAMES = ("vectors", "features", "embeddings", "inputs", "x")


def beside(table: Path) -> Path | None:
    """The file of vectors that has the table's name."""
    found = [file for file in map(table.with_suffix, SUFFIXES) if file.is_file()]
    return found[0] if found else None


def read_vectors(path: Path, count: int, names: Sequence[str], splits: Sequence[str]) -> np.ndarray:
    """A vector for each of a table's `count` rows.

    `names` holds the rows' images if the table names any, and `splits` their splits if each split
    has a table of its own.
    """
    arrays = read_arrays(path)
    matrices = _matrices(arrays)
    by_split = {split_named(name): array for name, array in matrices.items()}
    if splits and len(by_split) == len(matrices) and set(splits) <= by_split.keys():
        sizes = Counter(splits).items()
        return joined({s: _counted(f"{path}, {s}", by_split[s], size) for s, size in sizes})
    chosen = _chosen(path, arrays)
    if (rows := _rows_by_name(path, arrays, chosen, names)) is not None:
        return _checked(chosen, str(path))[rows]
    if len(set(splits)) > 1:
        raise InputError(
            f"{path} does not say which vector is whose. Save an array for each split, called "
            "train, val and test; or add an array of the images' names."
        )
    return _counted(str(path), chosen, count)


def read_unlabelled(path: Path) -> np.ndarray:
    """The vectors of a file that has no table. It may hold a single one."""
    arrays = read_arrays(path)
    if len(arrays) == 1:
        arrays = {name: np.atleast_2d(array) for name, array in arrays.items()}
    return _checked(_chosen(path, arrays), str(path))


def _checked(array: np.ndarray, where: str) -> np.ndarray:
    """Vectors, or a grid of patch features for each row."""
    return as_patches(array, where) if array.ndim > 2 else as_vectors(array, where)


def _matrices(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: a for name, a in arrays.items() if a.ndim > 1 and a.dtype.kind not in "US"}


def _chosen(path: Path, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    matrices = _matrices(arrays)
    names = [name for name in matrices if name.lower() in _USUAL_NAMES] or list(matrices)
    if len(names) != 1:
        shapes = (f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{path} must hold one array of (rows, features), or one that is called vectors. "
            f"It holds {listing(shapes) or 'none'}."
        )
    return matrices[names[0]]


def joined(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts.values()}) > 1:
        widths = (
            f"{where} has {listing(part.shape[1:], separator='x')}" for where, part in parts.items()
        )
        raise InputError(f"The splits' vectors differ in their features: {listing(widths)}.")
    return np.concatenate(list(parts.values()))


def _counted(where: str, array: np.ndarray, count: int) -> np.ndarray:
    if len(array) != count:
        raise InputError(f"{where} has shape {array.shape}, and its table has {count} rows.")
    return _checked(array, where)


def _rows_by_name(
    path: Path, arrays: Mapping[str, np.ndarray], vectors: np.ndarray, names: Sequence[str]
) -> list[int] | None:
    """If the file names its vectors as the table names its images, the order does not matter."""
    lists = [
        cleaned(v if isinstance(v, str) else v.decode() for v in array.tolist())
        for array in arrays.values()
        if array.dtype.kind in "US" and array.shape == vectors.shape[:1]
    ]
    if list(names) in lists:
        return list(range(len(names)))
    stems = [os.path.splitext(name)[0] for name in names]  # noqa: PTH122 (never raises)
    # Names without a suffix come last and must differ, since ids and classes look like them.
    tries = [(own, names) for own in lists]
    tries += [(own, stems) for own in lists if len(set(own)) == len(own)]
    for own, wanted in tries:
        find = PathMatcher(own)
        found = {name: _match(path, find, as_) for name, as_ in zip(names, wanted, strict=True)}
        if any(found.values()):
            if lacking := [name for name, hit in found.items() if not hit]:
                raise InputError(f"{path} has no vector for {listing(lacking)}.")
            row_of = _row_of_each(path, own, vectors)
            if len(set(found.values())) < len(found):
                raise InputError(
                    f"{path} has one name for several images. Save the names with their "
                    "folders, as the table has them."
                )
            return [row_of[found[name]] for name in names]
    return None


def _row_of_each(path: Path, names: Sequence[str], vectors: np.ndarray) -> dict[str | None, int]:
    row_of: dict[str | None, int] = {}
    for row, name in enumerate(names):
        first = row_of.setdefault(name, row)
        if first != row and not np.allclose(vectors[first], vectors[row], atol=1e-5):
            raise InputError(f"{path} has several vectors for {name}.")
    return row_of


def _match(path: Path, find: PathMatcher, name: str) -> str | None:
    try:
        return find(name)
    except InputError as error:
        raise InputError(f"{path}, the vector of {name}: {error}.") from error
