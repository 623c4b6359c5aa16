"""Writing a dataset as PNG files, or vectors, and a table that `--data` reads back."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError
from data_pipelines.files import write_csv
from data_pipelines.images.masks import surrounds
from data_pipelines.progress import progress_bar
from data_pipelines.regions import OBJECT
from data_pipelines.tasks import CLASS

TABLE = "labels.csv"
_OWN_COLUMNS = ("image", "label", "split", "group")


def _mask_columns(data: Dataset) -> dict[str, int]:
    """Each column of masks, and a concept that has them. An attribute's values share one."""
    indices = [split.regions.index for split in data.splits.values() if split.regions]
    if not indices:
        return {}
    index, names, schema = np.concatenate(indices), data.concept_names, data.description.schema
    owners: dict[str, int] = {}
    for name, columns in zip(
        schema.attribute_names(names), schema.attributes(len(names)), strict=True
    ):
        shared = (index[:, columns] == index[:, columns[:1]]).all()
        owners |= {name: columns[0]} if shared else {names[j]: j for j in columns}
    return {f"{name}_mask": j for name, j in owners.items() if (index[:, j] >= 0).any()}


def _write_image(
    split: Split, row: int, folder: Path, stem: str, masked: Sequence[int]
) -> list[str]:
    """Returns the names of the image and of its masks, which are blank where there is none."""
    files = [f"images/{stem}.png"]
    Image.fromarray(split.images[row]).save(folder / files[0], compress_level=3)
    for j in masked:
        regions, column = (split.objects, 0) if j == OBJECT else (split.regions, j)
        if regions and regions.index[row, column] >= 0:
            files.append(f"masks/{stem}_{'object' if j == OBJECT else j}.png")
            mask = regions.masks([row], [column])[0]
            # White all round would pass for a background, so such a mask is written as 0 and 1.
            Image.fromarray(mask.view(np.uint8) if surrounds(mask) else mask).save(
                folder / files[-1]
            )
        else:
            files.append("")
    return files


def _cells(values: np.ndarray) -> list[str]:
    return [
        "" if np.isnan(x) else np.format_float_positional(x, trim="-") for x in np.ravel(values)
    ]


def write_table(data: Dataset, folder: Path) -> None:
    """A categorical attribute keeps its `attribute=value` columns, for `--categorical` to join."""
    splits, masked = data.splits, _mask_columns(data)
    if any(split.objects for split in splits.values()):
        masked.setdefault("object_mask", OBJECT)
    grouped = ["group"] * ("group" in splits["train"].extras)
    if taken := [name for name in data.concept_names if name.lower() in _OWN_COLUMNS]:
        raise InputError(f"A table cannot hold a concept that is called {taken[0]!r}. Rename it.")
    folder.mkdir(parents=True, exist_ok=True)
    if data.has_pixels:
        for kind in ("images", "masks")[: 1 + bool(masked)]:
            (folder / kind).mkdir()
    else:
        vectors = np.concatenate([split.inputs for split in splits.values()])
        np.save((folder / TABLE).with_suffix(".npy"), vectors)
    by_class = data.description.task == CLASS
    rows, columns = [], list(masked.values())
    with progress_bar(f"Writing {data.name}", sum(map(len, splits.values()))) as bar:
        for name, split in splits.items():
            for i in range(len(split)):
                stem = f"{name}_{i:05d}"
                files = _write_image(split, i, folder, stem, columns) if data.has_pixels else []
                label = (
                    data.class_names[split.classes[i] :][:1]
                    if by_class
                    else _cells(split.labels[i])
                )
                group = [split.extras[column][i] for column in grouped]
                values = _cells(split.concepts[i])
                rows.append([*files[:1], *label, name, *group, *values, *files[1:]])
                bar.update()
    header = ["image"] * data.has_pixels
    header += ["label"] * bool(data.class_names) if by_class else data.class_names
    header += ["split", *grouped, *data.concept_names]
    write_csv(folder / TABLE, [*header, *masked], rows)
