"""TensorFlow Datasets in ArrayRecord form, written without TensorFlow or a network."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import Image

from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError, import_extra
from data_pipelines.progress import progress_bar
from data_pipelines.tasks import CLASS

_Examples = Iterator[tuple[int, dict[str, object]]]
FORMAT = 3
OWN_FEATURES = ("image", "concepts", "label", "regions", "region_of_concept", "object")


@contextlib.contextmanager
def library() -> Iterator[ModuleType]:
    """TFDS, kept from asking Google's bucket about a dataset, and from printing."""
    tfds = import_extra("tensorflow_datasets", "tfds", "A TFDS dataset")
    gcs, bars = tfds.core.utils.gcs_utils, tfds.core.utils.tqdm_utils
    logger = logging.getLogger("absl")
    before, level = (gcs._is_gcs_disabled, bars._active), logger.level
    logger.setLevel(logging.ERROR)
    gcs._is_gcs_disabled, bars._active = True, False
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield tfds
    finally:
        gcs._is_gcs_disabled, bars._active = before
        logger.setLevel(level)


def write_tfds(data: Dataset, folder: Path) -> None:
    """Builds `folder/NAME/1.0.0`, for `tfds.data_source(NAME, data_dir=folder)`."""
    if not data.has_pixels or data.description.scales or data.description.task != CLASS:
        raise InputError(
            f"{data.name} holds vectors, numbers or several labels, which only --format=table and "
            "--format=stored can write."
        )
    count, size = len(data.concept_names), data.description.image_size

    def examples(split: Split) -> _Examples:
        for i in range(len(split)):
            bar.update()
            rows = split.regions.index[i] if split.regions else np.full(count, -1)
            distinct, firsts = np.unique(rows[rows >= 0], return_index=True)
            owners = np.flatnonzero(rows >= 0)[firsts]
            masks = (
                split.regions.masks([i] * len(owners), owners)
                if split.regions and len(owners)
                else np.zeros((1, *size), bool)
            )
            places = np.where(rows >= 0, np.searchsorted(distinct, rows), -1).astype(np.int32)
            values = (
                Image.fromarray(split.images[i]),
                split.concepts[i],
                int(split.labels[i]),
                masks,
                places,
                split.objects.masks([i], [0])[0] if split.objects else np.zeros(size, bool),
            )
            yield (
                i,
                dict(zip(OWN_FEATURES, values, strict=True))
                | {k: v[i] for k, v in split.extras.items()},
            )

    total = sum(map(len, data.splits.values()))
    with library() as tfds, progress_bar(f"Writing {data.name}", total) as bar:
        kinds, extras = tfds.features, data.splits["train"].extras
        classes = [" ".join(name.split()) for name in data.class_names]
        features = {
            "image": kinds.Image(shape=(*size, 3), encoding_format="png"),
            "concepts": kinds.Tensor(shape=(count,), dtype=np.float32),
            "label": kinds.ClassLabel(names=classes or ["none"]),
            "regions": kinds.Tensor(shape=(None, *size), dtype=np.bool_, encoding="zlib"),
            "region_of_concept": kinds.Tensor(shape=(count,), dtype=np.int32),
            "object": kinds.Tensor(shape=size, dtype=np.bool_, encoding="zlib"),
            **{k: kinds.Tensor(shape=v.shape[1:], dtype=v.dtype.type) for k, v in extras.items()},
        }
        metadata = tfds.core.MetadataDict(
            format=FORMAT, description=dataclasses.asdict(data.description)
        )

        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[name-defined,call-arg]
            name = re.sub(r"^(?=[^a-z])", "data_", re.sub(r"[^a-z0-9]+", "_", data.name.lower()))
            VERSION = tfds.core.Version("1.0.0")

            def _info(self) -> object:
                return tfds.core.DatasetInfo(
                    builder=self,
                    features=kinds.FeaturesDict(features),
                    metadata=metadata,
                    disable_shuffling=True,
                )

            def _split_generators(self, _: object) -> dict[str, _Examples]:
                names = {"train": "train", "val": "validation", "test": "test"}
                return {
                    names[name]: self._generate_examples(split)
                    for name, split in data.splits.items()
                }

            def _generate_examples(self, split: Split) -> _Examples:
                return examples(split)

        Builder(data_dir=folder, file_format="array_record").download_and_prepare()
