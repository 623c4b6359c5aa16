"""The rules of reading that have changed, by `Options.reader_version`.

A stored run reads its source again, and must find the split, classes and pixels that it was
trained on. So it keeps the rules of its own version, faults included.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from data_pipelines.dataset import Description
from data_pipelines.errors import InputError, check_format
from data_pipelines.examples import Photo
from data_pipelines.images.decoding import View, opened, read_with_view
from data_pipelines.images.marking import Mark
from data_pipelines.images.shapes import MaskFile, same_shape
from data_pipelines.options import Options
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.region_columns import RegionColumn, read_regions
from data_pipelines.readers.spelling import tidy
from data_pipelines.readers.tables import Table
from data_pipelines.regions import OBJECT
from data_pipelines.splitting import Splitter, deal, shuffled_groups, stratified_split


class Rules(NamedTuple):
    split: Splitter = stratified_split
    spell: Callable[[str], str] = tidy
    finder: type[FileFinder] = FileFinder
    photo: type[Photo] = Photo
    regions: Callable[..., list[tuple[Mark, ...]]] = read_regions
    classes: Callable[[np.ndarray], np.ndarray] = np.unique  # Given labels that have no names.
    strict: bool = True  # Whether to refuse rows lost in a quote, missing labels, unclear masks.
    presence: bool = True  # Whether a column of `present` and `absent` is a yes/no concept.


def _split_1(
    labels: np.ndarray, groups: np.ndarray | None, shares: Mapping[str, float], seed: int
) -> np.ndarray:
    """Weighs each group by its size, which sends the large ones to training."""
    group_of, classes, sizes = shuffled_groups(labels, groups, np.random.default_rng(seed))
    return deal(classes, sizes, shares)[group_of]


class _Finder1(FileFinder):
    """Looks no further than the first folder that fits, and takes a leading slash literally."""

    def _candidates(self, path: PureWindowsPath) -> list[Path]:
        return super()._candidates(path) if path.drive or not path.root else []

    def _children(self, folder: Path, name: str) -> list[Path]:
        found = super()._children(folder, name)
        return [folder / name] if folder / name in found else found[: len(found) == 1]


class _Photo1(Photo):
    """Divides all 16-bit values by 257, and is itself bad if one of its mask files is."""

    @property
    def files(self) -> Sequence[Path]:
        return [self.path, *(s.path for _, s in self.regions if isinstance(s, MaskFile))]

    @property
    def may_be_deep(self) -> bool:
        return False

    def read(self, description: Description) -> tuple[Image.Image, View]:
        image, view = read_with_view(self.path, plainly=True)
        for path in self.files[1:]:
            with opened(path, mapped=True) as mask:
                if not same_shape(ImageOps.exif_transpose(mask).size, image.size):
                    raise InputError(f"{path}: a mask of another shape than its image")
        return image, view


def _regions_1(
    table: Table, columns: Sequence[RegionColumn], find: Callable[[str], Path], _: float
) -> list[tuple[Mark, ...]]:
    """Leaves out all but single concepts' masks, since other columns could hold anything."""
    masks = [(who, place) for who, kind, place in columns if kind == "mask" and who != (OBJECT,)]
    return [
        tuple((who, MaskFile(find(row[i]))) for who, i in masks if row[i] and len(who) == 1)
        for row in table.rows
    ]


_VERSION_1 = Rules(
    regions=_regions_1,
    photo=_Photo1,
    split=_split_1,
    spell=lambda cell: tidy(unicodedata.normalize("NFKC", cell)),
    finder=_Finder1,
    classes=lambda labels: np.arange(labels.max() + 1),
    strict=False,
    presence=False,
)


def rules_of(options: Options) -> Rules:
    check_format(options.reader_version, Options.reader_version, "The record of this dataset")
    return {1: _VERSION_1, 2: Rules(presence=False)}.get(options.reader_version, Rules())
