"""YOLO's files: the names of the classes, and the shapes in a label file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from data_pipelines.errors import InputError, listing
from data_pipelines.files import Json
from data_pipelines.images.shapes import Shares
from data_pipelines.readers.region_names import Named
from data_pipelines.readers.text import read_text

SUFFIXES = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", "obj.names")
_OVERHANG = 0.05  # Exporters round, and some let a shape run a little past the edge.


def shapes(path: Path) -> Iterator[Named]:
    """As regions for another table: a folder of label files, with their classes in or beside it."""
    folder = path if path.is_dir() else path.parent
    lists = (
        [path]
        if path.is_file()
        else [
            f
            for f in (*sorted(folder.rglob("*")), *sorted(folder.parent.glob("*")))
            if f.name in _CLASS_LISTS or f.suffix in SUFFIXES
        ]
    )
    if not lists:
        raise InputError(
            f"{path} holds no XML file, nor YOLO's classes.txt, obj.names or data.yaml."
        )
    content = (
        read_content(lists[0], None)
        if lists[0].suffix in SUFFIXES
        else {"names": [n.strip() for n in read_text(lists[0]).strip().splitlines()]}
    )
    names = read_names(lists[0], content)
    for file in sorted(folder.rglob("[!.]*.txt")):
        if not re.fullmatch(r"classes|train|val|valid|test|readme.*|licen[cs]e", file.stem, re.I):
            for j, numbers in read_objects(file, len(names), "kpt_shape" in content):
                yield Named(
                    str(file.relative_to(folder).with_suffix(".*")),
                    names[j],
                    Shares((numbers,)),
                    str(file),
                )


def read_content(path: Path, encoding: str | None) -> Mapping[str, Json]:
    try:  # This loader makes only text, lists and mappings, so a class `no` keeps its name.
        content = yaml.load(read_text(path, encoding), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict) or not {"train", "names"} <= content.keys():
        raise InputError(f"{path} is not a YOLO dataset, which has `train:` and `names:`.")
    return content


def read_names(path: Path, content: Mapping[str, Json]) -> tuple[str, ...]:
    names = content["names"]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: `names:` must list the classes, or number them from 0.")
    if content.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path}: `nc:` is {content['nc']}, and there are {len(names)} names.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: `names:` lists {listing(repeated)} more than once.")
    return tuple(names)


def read_objects(
    file: Path, classes: int, keypoints: bool
) -> Iterator[tuple[int, tuple[float, ...]]]:
    """Each line's class, and its shape as `Shares` takes it."""
    for number, line in enumerate(read_text(file).splitlines() if file.is_file() else (), 1):
        if fields := line.split():
            try:
                yield _object([float(field) for field in fields], classes, keypoints)
            except ValueError as error:
                problem = error if isinstance(error, InputError) else "it must hold only numbers"
                raise InputError(
                    f"{file}, line {number}: {problem}. It is {line[:80]!r}."
                ) from None


def _object(
    fields: Sequence[float], classes: int, keypoints: bool
) -> tuple[int, tuple[float, ...]]:
    index, *numbers = fields
    if index not in range(classes):
        raise InputError(f"the class must be from 0 to {classes - 1}, as `names:` has them")
    if keypoints or len(numbers) == 5:  # The fifth is a detector's confidence.
        numbers = numbers[:4]
    if len(numbers) < 4 or len(numbers) % 2:
        raise InputError("a class must be followed by a box's x, y, width and height, or by points")
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in numbers):
        raise InputError("coordinates must be shares of the image's sides, from 0 to 1")
    if len(numbers) == 4:
        x, y, width, height = numbers
        numbers = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return int(index), tuple(numbers)
