"""A user's `.npy` and `.npz` files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from data_pipelines.errors import InputError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"an array": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(f"{path} is damaged, or too large for memory: {error}.") from error
    except Exception as error:  # Damage surfaces as errors of zipfile, zlib, tokenize and others.
        raise InputError(
            f"{path} is damaged, or is not a file of plain arrays. Save numbers and strings with "
            "np.save or np.savez; pickled objects are never loaded."
        ) from error
