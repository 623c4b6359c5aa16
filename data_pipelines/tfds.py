"""TensorFlow Datasets in ArrayRecord form, written and read without TensorFlow or a network."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.arrays import as_concept_names, as_concepts
from data_pipelines.dataset import Dataset, Description
from data_pipelines.errors import InputError, check_format, import_extra, listing
from data_pipelines.examples import Example, Picture, Source
from data_pipelines.files import read_json
from data_pipelines.images import Placement
from data_pipelines.options import Options
from data_pipelines.splitting import assign_splits

FORMAT = 1
_SPLIT_NAMES = {"train": "train", "validation": "val", "val": "val", "test": "test"}
_OWN = ("image", "concepts", "label", "regions", "region_of_concept")


@contextlib.contextmanager
def _library() -> Iterator[Any]:
    """TFDS, kept from asking Google's bucket about a dataset and off standard output."""
    tfds = import_extra("tensorflow_datasets", "tfds", "A TFDS dataset")
    gcs = tfds.core.utils.gcs_utils
    before, gcs._is_gcs_disabled = gcs._is_gcs_disabled, True
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield tfds
    finally:
        gcs._is_gcs_disabled = before


def write_tfds(data: Dataset, folder: Path) -> None:
    """Builds `folder/NAME/1.0.0`, for `tfds.data_source(NAME, data_dir=folder)`."""
    count, size = len(data.concept_names), data.description.image_size

    def examples(split: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        for i in range(len(split)):
            rows = split.regions.index[i] if split.regions else np.full(count, -1)
            distinct, firsts = np.unique(rows[rows >= 0], return_index=True)
            owners = np.flatnonzero(rows >= 0)[firsts]
            masks = (
                split.regions.masks([i] * len(owners), owners)
                if len(owners)
                else np.zeros((1, *size), bool)
            )
            places = np.where(rows >= 0, np.searchsorted(distinct, rows), -1).astype(np.int32)
            values = (
                Image.fromarray(split.images[i]),
                split.concepts[i],
                int(split.labels[i]),
                masks,
                places,
            )
            yield (
                i,
                dict(zip(_OWN, values, strict=True)) | {k: v[i] for k, v in split.extras.items()},
            )

    with _library() as tfds:
        kinds, extras = tfds.features, data.splits["train"].extras
        features = {
            "image": kinds.Image(shape=(*size, 3), encoding_format="png"),
            "concepts": kinds.Tensor(shape=(count,), dtype=np.float32),
            "label": kinds.ClassLabel(names=[" ".join(name.split()) for name in data.class_names]),
            "regions": kinds.Tensor(shape=(None, *size), dtype=np.bool_, encoding="zlib"),
            "region_of_concept": kinds.Tensor(shape=(count,), dtype=np.int32),
            **{k: kinds.Tensor(shape=v.shape[1:], dtype=v.dtype.type) for k, v in extras.items()},
        }
        metadata = tfds.core.MetadataDict(
            format=FORMAT, description=dataclasses.asdict(data.description)
        )

        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined,call-arg]
            name = re.sub(r"^(?=[^a-z])", "data_", re.sub(r"[^a-z0-9]+", "_", data.name.lower()))
            VERSION = tfds.core.Version("1.0.0")

            def _info(self) -> Any:
                return tfds.core.DatasetInfo(
                    builder=self,
                    features=kinds.FeaturesDict(features),
                    metadata=metadata,
                    disable_shuffling=True,
                )

            def _split_generators(self, _: Any) -> dict[str, Any]:
                names = {"train": "train", "val": "validation", "test": "test"}
                return {
                    names[name]: self._generate_examples(split)
                    for name, split in data.splits.items()
                }

            def _generate_examples(self, split: Any) -> Any:
                return examples(split)

        Builder(data_dir=folder, file_format="array_record").download_and_prepare()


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
def _open(folder: Path, stamp: int) -> tuple[Any, dict[str, Any]]:
    """The features, and each split's records. `stamp` tells a rebuilt dataset from the old one."""
    with _library() as tfds:
        builder = tfds.builder_from_directory(folder)
        if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            raise InputError(
                f"{folder} is not in ArrayRecord form. Build it with file_format='array_record'."
            )
        return builder.info.features, builder.as_data_source()


@dataclasses.dataclass(frozen=True)
class Record:
    folder: Path
    stamp: int
    split: str
    index: int

    @property
    def files(self) -> Sequence[Path]:
        return []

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
        points = placement.points(record["points"]) if "points" in record else None
        return Picture(placement.image(image), regions, points)


def read(path: Path, options: Options) -> Source:
    folder = _version_folder(path)
    stamp, stored = (
        max(file.stat().st_mtime_ns for file in folder.iterdir()),
        _stored_description(folder),
    )
    examples = []
    try:
        features, sources = _open(folder, stamp)
        if lacking := [name for name in _OWN[:3] if name not in features]:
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
                    k: np.asarray(v).tolist() for k, v in record.items() if stored and k not in _OWN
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
    splits, notes = assign_splits(folder, labels, given, None, options.data_seed)
    description = stored or Description(
        folder.parent.name,
        as_concept_names(None, len(examples[0].concepts)),
        tuple(getattr(features["label"], "names", None) or map(str, range(labels.max() + 1))),
        options.size,
    )
    description = dataclasses.replace(description, image_size=options.size, notes=tuple(notes))
    return Source(
        description, [e._replace(split=str(s)) for e, s in zip(examples, splits, strict=True)]
    )
