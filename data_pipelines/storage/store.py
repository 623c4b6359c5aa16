"""Datasets on disk, ready to be mapped into memory.

A folder has `dataset.json` and, for each split, `SPLIT.images` (raw uint8) or `SPLIT.vectors` (raw
float32), `SPLIT.masks` and `SPLIT.objects` (raw packed bits), and `SPLIT.npz` (everything small).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from data_pipelines.buckets import in_bucket
from data_pipelines.dataset import SPLITS, Dataset, Split
from data_pipelines.description import Description
from data_pipelines.errors import InputError, check_format
from data_pipelines.files import atomic, read_json, write_json
from data_pipelines.limits import check_disk
from data_pipelines.storage.local import local_copy
from data_pipelines.storage.regions import open_regions

FORMAT = 3
DESCRIPTION = "dataset.json"


def _inputs_file(folder: Path, split: str, description: Description) -> Path:
    return folder / f"{split}.{'images' if description.has_pixels else 'vectors'}"


def save_dataset(dataset: Dataset, folder: Path) -> None:
    sizes = [split.inputs.nbytes for split in dataset.splits.values()]
    if not in_bucket(folder):
        check_disk(folder, sizes, f"A copy of {dataset.name}")
    with atomic(folder, DESCRIPTION) as draft:
        draft.mkdir()
        for name, split in dataset.splits.items():
            split.inputs.tofile(_inputs_file(draft, name, dataset.description))
            more = {"regions": np.full(split.concepts.shape, -1), **split.extras}
            if split.regions:
                split.regions.bits.tofile(draft / f"{name}.masks")
                more["regions"] = split.regions.index
            if split.objects:
                split.objects.bits.tofile(draft / f"{name}.objects")
                more["objects"] = split.objects.index
            if split.files:
                more["files"] = np.array(split.files)
            write_arrays(draft / f"{name}.npz", split.concepts, split.labels, more)
        write_description(draft, dataset.description, dataset.fingerprint)


def is_stored(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() and (folder / "train.npz").is_file()


def open_dataset(folder: Path) -> Dataset:
    stored = read_json(folder / DESCRIPTION)
    check_format(stored.get("format"), FORMAT, folder)
    description = Description.from_json(stored["description"])
    local = local_copy(folder)
    try:
        splits = {name: open_split(local, name, description) for name in SPLITS}
    except Exception as error:  # NumPy and zipfile raise many kinds for a damaged file.
        raise InputError(f"The dataset in {folder} is damaged: {error}.") from error
    return Dataset(description, splits, stored["fingerprint"])


def write_arrays(
    path: Path, concepts: np.ndarray, labels: np.ndarray, more: Mapping[str, np.ndarray]
) -> None:
    np.savez(path, concepts=concepts, labels=labels, **more)  # type: ignore[arg-type]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return dict(archive)
    except Exception as error:  # NumPy and zipfile raise many kinds for a damaged file.
        raise InputError(f"{path.name} cannot be read ({error})") from error


def write_description(folder: Path, description: Description, fingerprint: str) -> None:
    fields = dataclasses.asdict(description)
    write_json(
        folder / DESCRIPTION,
        {"format": FORMAT, "fingerprint": fingerprint, "description": fields},
    )


def open_split(folder: Path, name: str, description: Description) -> Split:
    arrays = read_arrays(folder / f"{name}.npz")
    concepts, labels = arrays.pop("concepts"), arrays.pop("labels")
    files = tuple(map(str, arrays.pop("files", ())))
    regions, objects = open_regions(folder, name, arrays, description.image_size)
    file, shape = _inputs_file(folder, name, description), (len(labels), *description.input_shape)
    kind = np.uint8 if description.has_pixels else np.float32
    inputs = np.memmap(file, kind, "r", shape=shape) if len(labels) else np.zeros(shape, kind)
    return Split(np.asarray(inputs), concepts, labels, regions, arrays, objects, files)
