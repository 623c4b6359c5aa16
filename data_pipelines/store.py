"""Datasets on disk, ready to be mapped into memory, and the cache that holds them.

A folder has `dataset.json` and, for each split, `SPLIT.images` (raw uint8), `SPLIT.masks` (raw
packed bits) and `SPLIT.npz` (everything small).
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock
import joblib
import numpy as np

from data_pipelines.dataset import SPLITS, Dataset, Description, Regions, Split
from data_pipelines.errors import InputError, check_format, listing
from data_pipelines.examples import Example, Picture, Recipe, Source
from data_pipelines.files import read_json, remove, whole, write_json
from data_pipelines.progress import progress_bar

FORMAT = 1
_PIXELS_PER_TASK = 1_000_000


def cache_folder() -> Path:
    """`$CBM_JAX_CACHE`, or `cbm_jax` in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("CBM_JAX_CACHE") or Path(home, "cbm_jax")).absolute()


def cached(source: Source, *, skip_bad_images: bool = False) -> Dataset:
    """Draws or decodes every picture once. Any change to a label or a file makes a new entry."""
    folder = cache_folder() / "datasets" / _cache_key(source)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            with contextlib.suppress(InputError):
                dataset = open_dataset(folder)
                if skip_bad_images or not dataset.description.dropped:
                    return dataset
        for stale in [folder, *folder.parent.glob(f".{folder.name}.*")]:
            remove(stale)
        with whole(folder) as draft:
            _build(source, draft, skip_bad_images)
    return open_dataset(folder)


def save_dataset(dataset: Dataset, folder: Path) -> None:
    with whole(folder) as draft:
        draft.mkdir()
        for name, split in dataset.splits.items():
            split.images.tofile(draft / f"{name}.images")
            if split.regions:
                split.regions.bits.tofile(draft / f"{name}.masks")
            index = split.regions.index if split.regions else np.full(split.concepts.shape, -1)
            _write_arrays(draft / f"{name}.npz", split.concepts, split.labels, index, split.extras)
        _write_description(draft, dataset.description, dataset.fingerprint)


def open_dataset(folder: Path) -> Dataset:
    stored = read_json(folder / "dataset.json")
    check_format(stored.get("format"), FORMAT, folder)
    description = Description.from_json(stored["description"])
    try:
        splits = {name: _open_split(folder, name, description.image_size) for name in SPLITS}
    except Exception as error:  # NumPy and zipfile raise many kinds for a damaged file.
        raise InputError(f"The dataset in {folder} is damaged: {error}.") from error
    return Dataset(description, splits, stored["fingerprint"])


def _cache_key(source: Source) -> str:
    digest = hashlib.sha256(repr((FORMAT, source.description)).encode())
    for example in source.examples:
        digest.update(repr((example.recipe, example.concepts.tobytes(), *example[2:])).encode())
    for path in dict.fromkeys(f for example in source.examples for f in example.recipe.files):
        with contextlib.suppress(OSError, ValueError):
            status = path.stat()
            digest.update(repr((path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:24]


def _draw(recipes: Sequence[Recipe], description: Description) -> list[Picture | str]:
    """Each recipe's picture, or what is wrong with its files."""
    pictures: list[Picture | str] = []
    for recipe in recipes:
        try:
            pictures.append(recipe.draw(description))
        except InputError as error:
            pictures.append(str(error))
    return pictures


def draw_all(examples: Sequence[Example], description: Description) -> Iterator[Picture | str]:
    """Draws on every core, in order, holding only a few tasks' pictures at a time."""
    step = max(8, _PIXELS_PER_TASK // math.prod(description.image_size))
    starts = range(0, len(examples), step)
    workers = min(joblib.cpu_count(), max(1, len(starts) // 4))
    task = joblib.delayed(_draw)
    with (
        # Idle workers would hold memory, and delay a parent process's exit, for five minutes.
        joblib.Parallel(workers, idle_worker_timeout=10) as pool,
        progress_bar(f"Preparing {description.name}", len(examples)) as bar,
    ):
        for first in range(0, len(starts), 8 * workers):
            batches = (examples[i : i + step] for i in starts[first : first + 8 * workers])
            for pictures in pool(task([e.recipe for e in b], description) for b in batches):
                bar.update(len(pictures))
                yield from pictures


def _build(source: Source, folder: Path, skip_bad_images: bool) -> None:
    folder.mkdir()
    description = source.description
    examples = sorted(source.examples, key=lambda example: SPLITS.index(example.split))
    problems: list[str] = []

    def usable() -> Iterator[tuple[Example, Picture]]:
        for example, picture in zip(examples, draw_all(examples, description), strict=True):
            if isinstance(picture, str):
                problems.append(f"{picture} ({example.origin})" if example.origin else picture)
            else:
                yield example, picture

    for name, pairs in itertools.groupby(usable(), key=lambda pair: pair[0].split):
        _write_split(folder, name, pairs)
    empty = [name for name in SPLITS if not (folder / f"{name}.npz").exists()]
    if problems and (empty or not skip_bad_images):
        advice = "" if empty else "\nMend them, or pass --skip_bad_images to leave them out."
        raise InputError(
            f"{description.name}: {len(problems)} of {len(examples)} images cannot be read:\n  "
            + listing(problems, most=30, separator="\n  ")
            + advice
        )
    if empty:
        raise InputError(
            f"{description.name} has {len(examples)} samples, and none for its {empty[0]} split."
        )
    description = dataclasses.replace(description, dropped=tuple(problems))
    splits = {name: _open_split(folder, name, description.image_size) for name in SPLITS}
    _write_description(folder, description, Dataset(description, splits).fingerprint)


def _write_split(folder: Path, name: str, pairs: Iterable[tuple[Example, Picture]]) -> None:
    examples, index, extras = [], [], []
    rows = itertools.count()
    with (
        (folder / f"{name}.images").open("wb") as images,
        (folder / f"{name}.masks").open("wb") as masks,
    ):
        for example, picture in pairs:
            images.write(picture.image.tobytes())
            index.append(np.full(len(example.concepts), -1, np.int32))
            for concepts, mask in picture.regions:
                if mask.any():
                    masks.write(np.packbits(mask).tobytes())
                    index[-1][list(concepts)] = next(rows)
            points = {} if picture.points is None else {"points": picture.points}
            extras.append({**example.extras, **points})
            examples.append(example)
    _write_arrays(
        folder / f"{name}.npz",
        np.array([example.concepts for example in examples], np.float32),
        np.array([example.label for example in examples], np.int32),
        np.array(index),
        {key: np.array([row[key] for row in extras]) for key in extras[0]},
    )


def _write_arrays(
    path: Path,
    concepts: np.ndarray,
    labels: np.ndarray,
    index: np.ndarray,
    extras: Mapping[str, np.ndarray],
) -> None:
    np.savez(path, allow_pickle=False, concepts=concepts, labels=labels, regions=index, **extras)


def _write_description(folder: Path, description: Description, fingerprint: str) -> None:
    fields = dataclasses.asdict(description)
    write_json(
        folder / "dataset.json",
        {"format": FORMAT, "fingerprint": fingerprint, "description": fields},
    )


def _open_split(folder: Path, name: str, size: tuple[int, int]) -> Split:
    def mapped(suffix: str, *shape: int) -> np.ndarray:
        return np.asarray(np.memmap(folder / f"{name}.{suffix}", np.uint8, "r", shape=shape))

    with np.load(folder / f"{name}.npz") as file:
        arrays = dict(file)
    concepts, labels, index = (arrays.pop(key) for key in ("concepts", "labels", "regions"))
    regions = None
    if count := int(index.max()) + 1:
        regions = Regions(index, mapped("masks", count, -(-math.prod(size) // 8)), size)
    return Split(mapped("images", len(labels), *size, 3), concepts, labels, regions, arrays)
