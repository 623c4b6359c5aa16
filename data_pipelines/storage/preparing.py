"""From a source to a dataset, through the cache.

Images and the regions that were marked on them are separate entries, so that marking a few more
decodes no image again.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.dataset import SPLITS, Dataset
from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.examples import Example, Photo, Picture, Source
from data_pipelines.files import read_json, write_json
from data_pipelines.images.decoding import FULL_SCALE, View, white_levels_of
from data_pipelines.images.marking import Mark, draw_marks
from data_pipelines.images.shapes import MaskFile
from data_pipelines.limits import check_disk
from data_pipelines.regions import Drawn, Regions
from data_pipelines.storage.cache import ELSEWHERE, cache_key, entry
from data_pipelines.storage.drawing import draw_all, in_parallel
from data_pipelines.storage.local import cache_folder
from data_pipelines.storage.regions import open_regions, write_regions
from data_pipelines.storage.store import (
    open_dataset,
    open_split,
    read_arrays,
    write_arrays,
    write_description,
)

_DROPPED = View(0, 0, 0)
Marked = tuple[Example, Sequence[Mark], View]


def prepared(source: Source, *, skip: bool = False, white: int = 0) -> Dataset:
    """Draws or decodes each picture and region once. Bad ones are an error, or are skipped.

    `white` is the brightest value of 16-bit images, or 0 to find it from them.
    """
    examples = sorted(source.examples, key=lambda example: SPLITS.index(example.split))
    unnoted = dataclasses.replace(source.description, notes=())
    own = (((e.recipe, e.concepts.tobytes(), *e[2:-1]), e.recipe.files) for e in examples)
    key = cache_key(itertools.chain([((unnoted, white), ())], own))

    def read(folder: Path) -> tuple[Dataset, np.ndarray]:
        stored = open_dataset(folder)
        if stored.description.dropped and not skip:
            raise InputError(f"{folder} lacks the images that were skipped.")
        return stored, read_arrays(folder / "views.npz")["views"]

    build = functools.partial(_build_images, source.description, examples, skip, white)
    data, views = entry(cache_folder() / "datasets" / key, build, read)
    splits, notes = dict(data.splits), list(source.description.notes)
    photos = [
        (example, example.recipe, View(*view))
        for example, view in zip(examples, views.tolist(), strict=True)
        if isinstance(example.recipe, Photo) and View(*view) != _DROPPED
    ]
    for name, split in splits.items():
        files = tuple(str(photo.path) for example, photo, _ in photos if example.split == name)
        splits[name] = dataclasses.replace(split, files=files)
    fingerprint, patches = data.fingerprint, data.description.patches
    for name, split in splits.items() if patches else ():
        kept = (
            e for e, view in zip(examples, views, strict=True) if view.any() and e.split == name
        )
        grids = np.array([example.vector for example in kept], np.float16).reshape(-1, *patches[:3])
        splits[name] = dataclasses.replace(split, extras={**split.extras, "patches": grids})
        fingerprint = f"{data.fingerprint}-{patches[3]:x}"
    if any(photo.regions for _, photo, _ in photos):
        marked = [(example, photo.regions, view) for example, photo, view in photos]
        found, more = _regions(key, data.description, marked, skip)
        notes += more
        for name, (regions, objects) in found.items():
            splits[name] = dataclasses.replace(splits[name], regions=regions, objects=objects)
    if not white and (level := data.description.white_level) != FULL_SCALE:
        notes.append(f"The 16-bit images use {level.bit_length()} bits, so {level} is white.")
    description = dataclasses.replace(data.description, notes=tuple(notes))
    return Dataset(description, splits, fingerprint)


def _located(problem: str, example: Example) -> str:
    return f"{problem} ({example.origin})" if example.origin else problem


def _white_level(examples: Sequence[Example], description: Description) -> int:
    """One for the whole set, so that a dark image stays darker than a bright one.

    It holds the bulk of every image, and the brightest pixels of nine images in ten.
    """
    recipes = (example.recipe for example in examples)
    paths = [r.path for r in recipes if isinstance(r, Photo) and r.may_be_deep]
    found = in_parallel(white_levels_of, paths, f"Checking {description.name}", (64, 64))
    levels = np.array([own for own in found if own])
    if not len(levels):
        return FULL_SCALE
    return int(max(levels[:, 0].max(), np.quantile(levels[:, 1], 0.9, method="lower")))


def _build_images(
    description: Description, examples: Sequence[Example], skip: bool, white: int, folder: Path
) -> None:
    height, width = description.image_size
    sizes = [3 * height * width * n for n in Counter(e.split for e in examples).values()]
    what = f"{description.name}, as {len(examples):,} images of {height}x{width},"
    check_disk(folder.parent, sizes, what, ELSEWHERE)
    white = white or _white_level(examples, description)
    description = dataclasses.replace(description, white_level=white)
    problems: list[str] = []
    views = []

    def usable() -> Iterator[tuple[Example, Picture]]:
        for example, picture in zip(examples, draw_all(examples, description), strict=True):
            if isinstance(picture, str):
                problems.append(_located(picture, example))
                views.append(_DROPPED)
            else:
                views.append(picture.view or View(width, height))
                yield example, picture

    for name, pairs in itertools.groupby(usable(), key=lambda pair: pair[0].split):
        _write_split(folder, name, pairs, description)
    used = [name for name in SPLITS if any(example.split == name for example in examples)]
    empty = [name for name in used if not (folder / f"{name}.npz").exists()]
    if problems and (empty or not skip):
        advice = "" if empty else "\nMend them, or pass --skip_bad_images to leave them out."
        if all(": no such file" in problem for problem in problems) and empty == used:
            advice = "\nIf a table's paths start in another folder, name it with --image_root."
        raise InputError(
            f"{description.name}: {len(problems)} of {len(examples)} images cannot be read:\n  "
            + listing(problems, most=30, separator="\n  ")
            + advice
            + "".join(f"\n{note}" for note in description.notes if note.startswith("Paths"))
        )
    for name in set(SPLITS) - set(used):
        _write_split(folder, name, (), description)
    np.savez(folder / "views.npz", views=np.array(views, np.int32))
    description = dataclasses.replace(description, dropped=tuple(problems))
    splits = {name: open_split(folder, name, description) for name in SPLITS}
    write_description(folder, description, Dataset(description, splits).fingerprint)


def _write_split(
    folder: Path, name: str, pairs: Iterable[tuple[Example, Picture]], description: Description
) -> None:
    examples, extras = [], []

    def drawn() -> Iterator[Sequence[Drawn]]:
        with (folder / f"{name}.images").open("wb") as images:
            for example, picture in pairs:
                images.write(picture.image.tobytes())
                points = {} if picture.points is None else {"points": picture.points}
                extras.append({**example.extras, **points})
                examples.append(example)
                yield picture.regions

    indices = write_regions(folder, name, drawn(), description)
    write_arrays(
        folder / f"{name}.npz",
        np.array([e.concepts for e in examples], np.float32).reshape(
            -1, len(description.concept_names)
        ),
        description.as_labels([example.label for example in examples]),
        indices
        | {key: np.array([row[key] for row in extras]) for own in extras[:1] for key in own},
    )


def _regions(
    images_key: str, description: Description, marked: Sequence[Marked], skip: bool
) -> tuple[dict[str, tuple[Regions | None, Regions | None]], list[str]]:
    """Each split's regions and objects, and notes on them."""
    own = (
        (marks, [shape.path for _, shape in marks if isinstance(shape, MaskFile)])
        for _, marks, _ in marked
    )
    key = cache_key(itertools.chain([(images_key, ())], own))

    def read(folder: Path) -> tuple[dict[str, tuple[Regions | None, Regions | None]], list[str]]:
        arrays = {name: read_arrays(folder / f"{name}.npz") for name in SPLITS}
        try:
            found = {n: open_regions(folder, n, arrays[n], description.image_size) for n in SPLITS}
        except (OSError, ValueError) as error:
            raise InputError(f"The regions in {folder} are damaged: {error}.") from error
        return found, read_json(folder / "problems.json")

    build = functools.partial(_build_regions, description, marked)
    found, problems = entry(cache_folder() / "regions" / key, build, read)
    if problems and not skip:
        raise InputError(
            f"{description.name}: {len(problems)} of its regions cannot be used:\n  "
            + listing(problems, most=30, separator="\n  ")
            + "\nMend them, or pass --skip_bad_images to leave them out."
        )
    notes = [f"Regions left out: {listing(problems, separator='; ')}."] * bool(problems)
    if turned := [e.origin for e, marks, view in marked if marks and view.orientation != 1]:
        notes.append(
            "These images have an orientation tag, and their regions are taken to be drawn on them "
            f"as a viewer shows them, unless only the stored shape fits: {listing(turned, most=4)}."
        )
    return found, notes


def _draw(
    size: tuple[int, int], fit: str, pair: tuple[Sequence[Mark], View]
) -> tuple[list[Drawn], list[str]]:
    return draw_marks(*pair, size, fit)


def _build_regions(description: Description, marked: Sequence[Marked], folder: Path) -> None:
    size, pairs = description.image_size, [(marks, view) for _, marks, view in marked if marks]
    count = sum(len(dict(marks)) for marks, _ in pairs)
    check_disk(folder.parent, [count * math.prod(size) // 8], f"{count:,} regions", ELSEWHERE)
    draw, problems = functools.partial(_draw, size, description.fit), list[str]()
    results = in_parallel(draw, pairs, f"Regions of {description.name}", size)

    def drawn(split: str) -> Iterator[list[Drawn]]:
        for example, marks, _ in marked:
            if example.split == split:
                regions, wrong = next(results) if marks else ([], [])
                problems.extend(_located(problem, example) for problem in wrong)
                yield regions

    for name in SPLITS:
        indices = write_regions(folder, name, drawn(name), description)
        np.savez(folder / f"{name}.npz", **indices)  # type: ignore[arg-type]
    next(results, None)  # Lets the workers and the progress bar end.
    write_json(folder / "problems.json", problems)
