"""TensorFlow Datasets in ArrayRecord form, read without TensorFlow or a network."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from data_pipelines.arrays import as_concept_names, as_concepts
from data_pipelines.description import Description
from data_pipelines.errors import InputError, check_format, listing
from data_pipelines.examples import Example, Picture, Source
from data_pipelines.files import read_json
from data_pipelines.images import Placement
from data_pipelines.options import Options
from data_pipelines.regions import OBJECT
from data_pipelines.splitting import assign_splits
from data_pipelines.storage.tfds import FORMAT, OWN_FEATURES, library

if TYPE_CHECKING:
    from tensorflow_datasets.core.data_sources.array_record import ArrayRecordDataSource
    from tensorflow_datasets.core.features import FeaturesDict

_SPLIT_NAMES = {"train": "train", "validation": "val", "val": "val", "test": "test"}


def _version_folder(path: Path) -> Path:
    patterns = ("dataset_info.json", "*/dataset_info.json", "*/*/dataset_info.json")
    found = sorted(file.parent for pattern in patterns for file in path.glob(pattern))
    if len(found) != 1:
        raise InputError(
            f"{path} must hold one TFDS dataset, and holds {listing(found) or 'none'}."
        )
    return found[0]


def _stored_description(folder: Path) -> Description | None:
    metadata = read_json(folder / "metadata.json") if (folder / "metadata.json").exists() else {}
    if not isinstance(metadata.get("description"), dict):
        return None
    check_format(metadata.get("format"), FORMAT, folder)
    return Description.from_json(metadata["description"])


def kind(path: Path) -> str:
    stored = _stored_description(_version_folder(path))
    return stored.kind if stored else "images"


@functools.lru_cache(maxsize=4)
def _open(folder: Path, stamp: int) -> tuple[FeaturesDict, dict[str, ArrayRecordDataSource]]:
    """The features, and each split's records. `stamp` tells a rebuilt dataset from the old one."""
    with library() as tfds:
        builder = tfds.builder_from_directory(folder)
        if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            raise InputError(
                f"{folder} is not in ArrayRecord form. Build it with file_format='array_record'."
            )
        sources = builder.as_data_source()
        for source in filter(len, sources.values()):
            source[0]  # TFDS recommends OpenCV on its first decoding, which is unheard here.
        return builder.info.features, sources


@dataclasses.dataclass(frozen=True)
class Record:
    folder: Path
    stamp: int
    split: str
    index: int

    @property
    def files(self) -> Sequence[Path]:
        return [] if self.index else sorted(self.folder.iterdir())  # Once for each split.

    def draw(self, description: Description) -> Picture:
        record = _open(self.folder, self.stamp)[1][self.split][self.index]
        pixels = record["image"]
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("RGB")
        placement = Placement.of(image, description.image_size, description.fit)
        owners = record.get("region_of_concept", np.zeros(0))
        regions = [
            (
                np.flatnonzero(owners == i).tolist(),
                placement.mask(Image.fromarray(mask * np.uint8(255))),
            )
            for i, mask in enumerate(record.get("regions", ()))
        ]
        if "object" in record:
            outline = Image.fromarray(record["object"] * np.uint8(255))
            regions.append(([OBJECT], placement.mask(outline)))
        points = placement.points(record["points"]) if "points" in record else None
        return Picture(placement.image(image), regions, points)


def read(path: Path, options: Options) -> Source:
    folder = _version_folder(path)
    stamp = max(file.stat().st_mtime_ns for file in folder.iterdir())
    stored = _stored_description(folder)
    examples = []
    try:
        features, sources = _open(folder, stamp)
        if lacking := [name for name in OWN_FEATURES[:3] if name not in features]:
            raise InputError(
                f"{folder} has no feature {listing(lacking)}. It has {listing(features)}."
            )
        for split in filter(sources.__contains__, _SPLIT_NAMES):
            for index in range(len(sources[split])):
                record = sources[split][index]
                concepts = as_concepts(
                    [record["concepts"]], f"{folder}, {split} record {index}: concepts"
                )[0]
                extras = {
                    k: np.asarray(v).tolist()
                    for k, v in record.items()
                    if stored and k not in OWN_FEATURES
                }
                recipe = Record(folder, stamp, split, index)
                examples.append(
                    Example(
                        recipe, concepts, int(record["label"]), _SPLIT_NAMES[split], extras=extras
                    )
                )
    except (OSError, RuntimeError, IndexError) as error:
        raise InputError(f"Cannot read the TFDS dataset in {folder}: {error}") from error

    labels, given = np.array([e.label for e in examples]), np.array([e.split for e in examples])
    if (labels < 0).any():
        raise InputError(f"{folder}: its {given[labels.argmin()]} split has unlabelled records.")
    splits, notes = assign_splits(folder, labels, given, None, options)
    classes = stored.class_names if stored else tuple(getattr(features["label"], "names", ()))
    if not classes and not stored:
        numbers = np.unique(labels)
        classes, labels = tuple(map(str, numbers)), np.searchsorted(numbers, labels)
    description = stored or Description(
        folder.parent.name, as_concept_names(None, len(examples[0].concepts)), classes, options.size
    )
    return Source(
        dataclasses.replace(description, image_size=options.size, notes=tuple(notes)),
        [
            example._replace(label=int(label), split=str(split))
            for example, label, split in zip(examples, labels, splits, strict=True)
        ],
    )
