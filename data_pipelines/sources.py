"""From what `--data` says to a dataset."""

from __future__ import annotations

import dataclasses
import unicodedata
from pathlib import Path

import numpy as np

from data_pipelines.adapting import resized
from data_pipelines.buckets import in_bucket, locate, resolve
from data_pipelines.dataset import SPLITS, Dataset, Split
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.examples import Photo, Source
from data_pipelines.generators import blackjack, cards
from data_pipelines.images.placement import on_patches
from data_pipelines.limits import check_disk, check_memory
from data_pipelines.options import Options
from data_pipelines.readers import (
    chexpert,
    cub,
    published_cards,
    skincon,
    tfds,
    user_table,
    vectors,
    yolo,
    yolo_labels,
)
from data_pipelines.readers.region_files import read_regions_file
from data_pipelines.readers.region_names import region_owners
from data_pipelines.readers.spelling import tidy
from data_pipelines.readers.split_tables import tables_in
from data_pipelines.splitting import split_sizes
from data_pipelines.storage.cache import ELSEWHERE
from data_pipelines.storage.local import cache_folder
from data_pipelines.storage.preparing import prepared
from data_pipelines.storage.store import is_stored, open_dataset
from data_pipelines.tasks import CLASS

GENERATORS = {
    **dict.fromkeys(cards.KINDS, cards.generate),
    **dict.fromkeys(("blackjack", "mixed_blackjack"), blackjack.generate),
}
TAKES_DIALS = ("random_cards", "poker_cards")
_BYTES_PER_EXAMPLE = 1000  # Of memory, for its labels and recipe, as measured.
# By prefix. Each has `kind(folder)` and `read(folder, options)`.
_READERS = {
    "cub": cub,
    "chexpert": chexpert,
    "skincon": skincon,
    "cards": published_cards,
    "tfds": tfds,
}


def _parse(spec: str) -> tuple[str, Path]:
    prefix, colon, rest = spec.partition(":")
    known = colon and prefix in _READERS
    return prefix if known else "", resolve(rest if known else spec)


def absolute(spec: str) -> str:
    """The same source, named so that it is found from any folder. Checks that it is there."""
    if spec in GENERATORS:
        return spec
    prefix, path = _parse(spec)
    if in_bucket(path) and (prefix or not is_stored(path)):
        raise InputError(
            f"{spec} is no stored dataset, and only those are read from a bucket. Make one with: "
            "cbm-jax generate --data=TABLE --format=stored --out=gs://BUCKET/NAME"
        )
    if prefix and not path.is_dir():
        raise InputError(f"{spec}: there is no folder {path}.")
    if not prefix and is_stored(path):
        return str(path)
    if not prefix and path.is_dir() and not {"train", "test"} & set(tables_in(path).values()):
        if found := [
            file for file in path.iterdir() if file.suffix.lower() in yolo_labels.SUFFIXES
        ]:
            raise InputError(f"{spec} is a folder. For a YOLO dataset, give --data={found[0]}.")
        raise InputError(
            f"{spec} is a folder, and has no table whose name ends in train, such as "
            "birds_train.csv. Name a table in it, or say what it holds with a prefix: "
            f"{listing(f'{name}:' for name in _READERS)}."
        )
    if not prefix and path.suffix.lower() in vectors.SUFFIXES:
        raise InputError(f"{spec} holds no labels. Give a table as --data, and --vectors={spec}.")
    if not path.exists():
        if path.suffix or "/" in spec:
            raise InputError(f"Cannot read {spec}: there is no such file.")
        raise InputError(f"There is no dataset or file {spec!r}. {suggestion(spec, GENERATORS)}")
    return f"{prefix}:{path}" if prefix else str(path)


def kind_of(spec: str) -> str:
    """The dataset's `Description.kind`, without reading it."""
    if spec in GENERATORS:
        return cards.KINDS.get(spec, "blackjack")
    prefix, path = _parse(spec)
    if not prefix and is_stored(path):
        return open_dataset(path).description.kind
    return _READERS[prefix].kind(path) if prefix else "images"


def find_source(spec: str, options: Options) -> Source:
    prefix, path = _parse(absolute(spec))
    reader = _READERS.get(
        prefix, yolo if path.suffix.lower() in yolo_labels.SUFFIXES else user_table
    )
    if options.vectors and (reader is not user_table or spec in GENERATORS):
        raise InputError(f"--vectors goes with a table, and {spec} is none.")
    if (options.continuous or options.task != CLASS) and (
        reader is not user_table or spec in GENERATORS
    ):
        raise InputError(f"--continuous and --task go with a table, and {spec} is none.")
    source = GENERATORS[spec](spec, options) if spec in GENERATORS else reader.read(path, options)
    if not options.makes_splits and prefix in ("cub", "skincon"):  # Their val is ours.
        unsplit = [e._replace(split=e.split.replace("val", "train")) for e in source.examples]
        source = source._replace(examples=unsplit)
    if options.patch and source.description.fit == "pad":
        fitted = dataclasses.replace(source.description, fit=on_patches(options.patch))
        source = source._replace(description=fitted)
    if options.class_names and options.task == CLASS:
        source = _with_classes(source, options.class_names)
    return _with_regions(source, options) if options.regions else source


def load(spec: str, options: Options) -> Dataset:
    """Checks that the dataset fits before it makes any of it."""
    if spec in GENERATORS:
        _check_generated(spec, options)
    elif is_stored(locate(spec)):
        if options.regions or options.vectors:
            raise InputError(f"{spec} is a finished dataset, and takes no --regions or --vectors.")
        return resized(open_dataset(locate(spec)), options.size)
    source = find_source(spec, options)
    if not source.description.has_pixels:
        return _of_vectors(source)
    return prepared(source, skip=options.skip_bad_images, white=options.white_level)


def _check_generated(name: str, options: Options) -> None:
    """Even dealing the hands takes long. The set may be in the cache, which cannot be told yet."""
    count, side, folder = options.num_samples, options.image_size, cache_folder() / "datasets"
    sizes = [3 * side * side * samples for samples in split_sizes(count).values()]
    if not any(file.stat().st_size == sizes[0] for file in folder.glob("[!.]*/train.images")):
        what = f"{name}, as {count:,} images of {side}x{side},"
        check_disk(folder, sizes, what, f"{ELSEWHERE[:-1]} or --num_samples.")
    what = f"The labels of {count:,} samples"
    check_memory(count * _BYTES_PER_EXAMPLE, what, "Lower --num_samples.")


def _with_classes(source: Source, names: tuple[str, ...]) -> Source:
    """Numbers and spells the classes as `names` does, if it has them all."""

    def plain(name: str) -> str:
        return tidy(unicodedata.normalize("NFKC", name)).casefold()

    places = {plain(name): c for c, name in enumerate(names)} | {n: c for c, n in enumerate(names)}
    new = [places.get(n, places.get(plain(n), -1)) for n in source.description.class_names]
    if min(new, default=-1) < 0:
        return source
    examples = [example._replace(label=new[example.label]) for example in source.examples]
    return Source(dataclasses.replace(source.description, class_names=names), examples)


def _with_regions(source: Source, options: Options) -> Source:
    """Adds the regions of `--regions`. They replace any that the same concepts had on an image."""
    description = source.description
    photos = [e.recipe for e in source.examples if isinstance(e.recipe, Photo)]
    if not photos or not description.has_pixels:
        raise InputError(
            f"--regions needs images that lie in files, and {description.name} has none."
        )
    marks, notes = read_regions_file(
        Path(str(options.regions)).expanduser(),
        [str(photo.path) for photo in photos],
        region_owners(description.concept_names, description.concept_groups),
        options.point_radius,
    )
    examples = list(source.examples)
    for row, photo in enumerate(photos):
        if new := marks.get(str(photo.path)):
            taken = {j for owners, _ in new for j in owners}
            old = ((tuple(j for j in who if j not in taken), shape) for who, shape in photo.regions)
            regions = (*(mark for mark in old if mark[0]), *new)
            examples[row] = examples[row]._replace(
                recipe=dataclasses.replace(photo, regions=regions)
            )
    noted = dataclasses.replace(description, notes=(*description.notes, *notes))
    return source._replace(description=noted, examples=examples)


def _of_vectors(source: Source) -> Dataset:
    """Vectors need no decoding, and so no cache."""
    about = source.description

    def split(name: str) -> Split:
        own, keys = [e for e in source.examples if e.split == name], source.examples[0].extras
        return Split(
            np.array([e.vector for e in own], np.float32).reshape(-1, *about.input_shape),
            np.array([e.concepts for e in own], np.float32).reshape(-1, len(about.concept_names)),
            about.as_labels([example.label for example in own]),
            extras={key: np.array([example.extras[key] for example in own]) for key in keys},
        )

    return Dataset(about, {name: split(name) for name in SPLITS})
