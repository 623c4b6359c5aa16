"""A split's regions on disk: raw packed bits in `SPLIT.masks`, and in `SPLIT.objects`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from data_pipelines.description import Description
from data_pipelines.regions import Drawn, Regions, index_regions


def write_regions(
    folder: Path, split: str, drawn: Iterable[Iterable[Drawn]], description: Description
) -> dict[str, np.ndarray]:
    """Takes each image's regions. Returns the indices that `open_regions` needs."""
    with (
        (folder / f"{split}.masks").open("wb") as masks,
        (folder / f"{split}.objects").open("wb") as objects,
    ):
        count, groups = len(description.concept_names), description.exclusive_groups
        index, of_objects = index_regions(drawn, count, groups, masks, objects)
    return {"regions": index, "objects": of_objects}


def open_regions(
    folder: Path, split: str, arrays: dict[str, np.ndarray], size: tuple[int, int]
) -> tuple[Regions | None, Regions | None]:
    """The concepts' regions and the objects'. Takes their indices out of `arrays`."""

    def mapped(suffix: str, index: np.ndarray | None) -> Regions | None:
        if index is None or index.max(initial=-1) < 0:
            return None
        shape = int(index.max()) + 1, -(-math.prod(size) // 8)
        bits = np.memmap(folder / f"{split}.{suffix}", np.uint8, "r", shape=shape)
        return Regions(index, np.asarray(bits), size)

    return mapped("masks", arrays.pop("regions")), mapped("objects", arrays.pop("objects", None))
