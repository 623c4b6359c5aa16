"""Reading another framework's saved predictions, from an npz or a table."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.readers.tables import Table, key, number, read_table, truth
from data_pipelines.readers.user_table import canonical

_PREDICTED = " predicted"


def read_predictions(path: Path) -> dict[str, np.ndarray]:
    """Returns arrays under the names that `cbm_jax.score` takes."""
    if path.suffix.lower() != ".npz":
        return _from_table(read_table(path, ["label"]))
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an npz file of plain arrays. Save numbers and strings with np.savez; "
            "pickled objects are never loaded."
        ) from error


def _from_table(table: Table) -> dict[str, np.ndarray]:
    names = []
    for column in table.header:
        name = key(column).removesuffix(_PREDICTED)
        if key(column).endswith(_PREDICTED) and name != "label":
            if (index := table.find(name)) is None:
                raise InputError(
                    f"{table.path} has {column!r}, but no column of that concept's truth."
                )
            names.append(table.header[index])
    if not names:
        raise InputError(
            f"{table.path} needs, for each concept, two columns such as wing and wing_predicted."
        )

    arrays = {
        "true_concepts": np.array(
            [table.parsed_column(n, truth, "1, 0 or a blank") for n in names]
        ).T,
        "predicted_concepts": np.array(
            [table.parsed_column(f"{n}_predicted", number, "a number") for n in names]
        ).T,
        "concept_names": np.array(names),
    }
    columns = [name for name in ("label", "label_predicted") if table.find(name) is not None]
    cells, _ = canonical([cell for name in columns for cell in table.filled_column(name)])
    classes, indices = np.unique(cells, return_inverse=True)
    labels = indices.reshape(len(columns), -1)
    return (
        arrays
        | {"class_names": classes}
        | dict(zip(("labels", "predicted_task"), labels, strict=False))
    )
