"""A detection dataset in Ultralytics' YOLO layout. Its classes are concepts, and it has no task."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np

from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.files import Json
from data_pipelines.images import SUFFIXES as IMAGE_SUFFIXES
from data_pipelines.images.shapes import Shares
from data_pipelines.options import Options
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.text import read_text
from data_pipelines.readers.yolo_labels import read_content, read_names, read_objects
from data_pipelines.splitting import assign_splits, rarest_concepts

_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NOTHING = ("", "~", "null", "Null", "NULL", "None")
# Roboflow gives each augmented copy of a photograph the same name up to here.
_COPY = re.compile(r"\.rf\.[0-9a-zA-Z]+$")


def read(path: Path, options: Options) -> Source:
    content = read_content(path, options.encoding)
    names = read_names(path, content)
    given, notes = _images(path, content, options)
    labelled = {image: _label_file(image) for image in given}
    for split in dict.fromkeys(given.values()):
        own = [image for image in given if given[image] == split]
        missing = [image for image in own if not labelled[image].is_file()]
        if len(missing) == len(own):
            problem = f"No {split} image has a label file, such as {labelled[own[0]]}"
            if split == "train":
                raise InputError(f"{path}: {problem}.")
            notes.append(f"{problem}, so those images are left out.")
            given = {image: other for image, other in given.items() if other != split}
        elif missing:
            notes.append(
                f"{len(missing)} {split} images have no label file, so they show none of the "
                f"objects: {listing((image.name for image in missing), most=3)}."
            )

    concepts, photos = np.zeros((len(given), len(names)), np.float32), []
    for row, image in enumerate(given):
        shapes: dict[int, list[tuple[float, ...]]] = {}
        for j, numbers in read_objects(labelled[image], len(names), "kpt_shape" in content):
            concepts[row, j] = 1
            shapes.setdefault(j, []).append(numbers)
        photos.append(Photo(image, tuple(((j,), Shares(tuple(own))) for j, own in shapes.items())))

    copies = np.array([f"{split}/{_COPY.sub('', image.stem)}" for image, split in given.items()])
    groups = copies if any(_COPY.search(image.stem) for image in given) else None
    splits, split_notes = assign_splits(
        path, rarest_concepts(concepts), np.array(list(given.values())), groups, options
    )
    name = path.resolve().parent.name if path.stem in ("data", "dataset") else path.stem
    return Source(
        Description(name, names, (), options.size, notes=(*notes, *split_notes)),
        [
            Example(photo, row, 0, str(split), photo.path.name)
            for photo, row, split in zip(photos, concepts, splits, strict=True)
        ],
    )


def _images(
    path: Path, content: Mapping[str, Json], options: Options
) -> tuple[dict[Path, str], list[str]]:
    """Each image's split. One that is listed under two keeps the first."""
    entries: dict[str, list[str]] = {}
    for key, split in _KEYS.items():
        value = content.get(key, "")
        listed = value if isinstance(value, list) else [value]
        entries.setdefault(split, []).extend(str(e) for e in listed if e not in _NOTHING)
    if not entries["train"]:
        raise InputError(f"{path}: `train:` is empty.")
    roots = _roots(path, str(content.get("path", "")), options.image_root)
    root = next((root for root in roots if _under(root, entries["train"][0])), roots[0])

    found: dict[Path, str] = {}
    notes = []
    for split, own in entries.items():
        places = [(entry, _under(root, entry)) for entry in own]
        if lost := [entry for entry, place in places if place is None]:
            problem = f"`{split}:` names {lost[0]}, which is not in {root}"
            if split != "test":
                raise InputError(f"{path}: {problem}. Name the dataset's folder with --image_root.")
            notes.append(f"{problem}, so it is left out.")
        images = [image for _, place in places if place for image in _listed(place, root)]
        if not images and split == "train":
            raise InputError(f"{path}: there is no image in {listing(own)}.")
        if shared := sum(image in found for image in images):
            notes.append(f"{shared} {split} images are in an earlier split too, and stay there.")
        found = found | {image: split for image in images if image not in found}
    return found, notes


def _roots(path: Path, stated: str, chosen: str | None) -> list[Path]:
    """Where the splits may start. `path:` is often a folder of the author's own machine."""
    here, stated = path.absolute().parent, stated.replace("\\", "/")
    if chosen:
        return [Path(chosen).expanduser()]
    return [here / stated, here, here / "datasets" / stated, here / PureWindowsPath(stated).name]


def _under(root: Path, entry: str) -> Path | None:
    """Roboflow writes `../train/images` for a folder that lies beside the YAML file."""
    find = FileFinder(root)
    places = (find(re.sub(r"^(\.\.?[/\\])+", "", entry)), find(entry))
    return next((place for place in places if os.path.exists(place)), None)  # noqa: PTH110 (never raises)


def _listed(place: Path, root: Path) -> list[Path]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        files = (file for file in sorted(place.rglob("[!.]*")) if "__MACOSX" not in file.parts)
        return [_plain(file) for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    beside, at_root = FileFinder(place.parent), FileFinder(root)
    lines = filter(None, map(str.strip, read_text(place).splitlines()))
    return [_plain(beside(line) if beside(line).is_file() else at_root(line)) for line in lines]


def _plain(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _label_file(image: Path) -> Path:
    """Beside the image, if it is there; or else in the `labels` twin of its `images` folder."""
    parts = list(image.with_suffix(".txt").parts)
    if "images" in parts[:-1]:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    beside, twin = image.with_suffix(".txt"), Path(*parts)
    return beside if beside.is_file() and not twin.is_file() else twin
