"""Loading the datasets that settings name, and finding a run's datasets again."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from cbm_jax.config.choosing import preset_for, task_kind
from cbm_jax.config.fields import check_names
from cbm_jax.config.groups import DataSettings, TrainSettings
from cbm_jax.models.given import keep_patches
from cbm_jax.runs.folder import Config, DataRecord, RunFolder
from cbm_jax.runs.marks import read_answers, with_answers
from data_pipelines import sources
from data_pipelines.adapting import resized
from data_pipelines.buckets import in_bucket, resolve
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError, listing
from data_pipelines.frames import is_frame, write_frame
from data_pipelines.images.decoding import FULL_SCALE
from data_pipelines.options import Options
from data_pipelines.progress import log
from data_pipelines.storage.local import cache_folder
from data_pipelines.storage.store import open_dataset

Data: TypeAlias = str | os.PathLike[str] | Dataset | pd.DataFrame  # Or a Hugging Face `Dataset`.
_TAKE_TABLES = ("predictor_data", "score_on", "regions")


class Loaded(NamedTuple):
    record: DataRecord
    dataset: Dataset


def load_dataset(data: Data, **settings: object) -> Dataset:
    """Draws or reads a dataset, and caches it.

    Args:
      data: Anything that `--data` takes, such as `"poker_cards"` or a table's path; a pandas
        `DataFrame`; or a Hugging Face `Dataset` or `DatasetDict`.
      **settings: The data flags, such as `image_size` and `num_samples`; `task`; and `preset`.
        Photographs come at the default backbone's size, which is 224 pixels.
    """
    preset = TrainSettings.pick({name: settings.pop(name, None) for name in ("preset", "task")})
    check_names(settings, [DataSettings])
    data, settings = with_tables(data, settings)
    found = load_all(
        [data if isinstance(data, Dataset) else os.fspath(data)],
        DataSettings.pick(settings),
        preset,
    )
    if len(found) > 1:
        raise InputError("load_dataset loads one dataset, so each dial takes one value.")
    return found[0].dataset


def with_tables(
    data: object, settings: Mapping[str, Any], run: RunFolder | None = None
) -> tuple[Any, dict[str, Any]]:
    """With a table's path in place of each frame. A `run` keeps them, so the commands find them."""
    if run:
        run.check_is_ours()
    folder = run.path if run and not in_bucket(run.path) else cache_folder()

    def written(value: object, has_images: bool = True) -> object:
        if type(value) is list or type(value) is tuple:
            return [written(item) for item in value]
        if not is_frame(value):
            return value
        column, root = settings.get("image_column") or "image", settings.get("image_root")
        return str(write_frame(value, folder, column * has_images, root))

    tables = {n: written(settings[n], n != "regions") for n in _TAKE_TABLES if n in settings}
    return written(data), {**settings, **tables}


def as_list(data: Data | Sequence[Data]) -> list[str | Dataset]:
    if isinstance(data, str) and not os.path.exists(data):  # noqa: PTH110 (never raises)
        data = [part.strip() for part in data.split(",") if part.strip()]
    items = [data] if isinstance(data, str | os.PathLike | Dataset) else list(data)
    if not items or not all(isinstance(item, str | os.PathLike | Dataset) for item in items):
        raise InputError(
            "data must be a dataset's name, a path, a Dataset, a DataFrame, or a list of those."
        )
    return [i if isinstance(i, Dataset) else sources.absolute(os.fspath(i)) for i in items]


def options_for(spec: str, settings: DataSettings, train: TrainSettings) -> list[Options]:
    """One for each setting of the dials, where the dataset has them."""
    preset = preset_for(train, sources.kind_of(spec), settings.image_size)
    given: dict[str, Any] = dataclasses.asdict(settings) | {
        "image_size": settings.image_size or preset["image_size"],
        "num_samples": settings.num_samples or preset["num_samples"],
        "task": task_kind(train),
        "patch": preset.get("patch", 0),
        "deck": settings.deck or preset["deck"],
        "backgrounds": settings.backgrounds and os.path.abspath(settings.backgrounds),  # noqa: PTH100
        "image_root": settings.image_root and os.path.abspath(settings.image_root),  # noqa: PTH100
        "vectors": settings.vectors and os.path.abspath(settings.vectors),  # noqa: PTH100
        "regions": settings.regions and os.path.abspath(settings.regions),  # noqa: PTH100
    }
    dials = itertools.product(settings.cooccurrence, settings.missing_cards)
    return [
        dataclasses.replace(Options(**given), cooccurrence=cooccurrence, missing_cards=missing)
        for cooccurrence, missing in (dials if spec in sources.TAKES_DIALS else [(0.0, 0.0)])
    ]


def load_all(
    data: Data | Sequence[Data],
    settings: DataSettings,
    train: TrainSettings,
    kept: Sequence[Mapping[str, Any]] = (),
) -> list[Loaded]:
    """For a run that has begun, `kept` replaces some `Options` of each dataset in turn."""
    items, found, each = as_list(data), [], itertools.chain(kept, itertools.repeat({}))
    dialled = any((*settings.cooccurrence, *settings.missing_cards))
    if dialled and not any(item in sources.TAKES_DIALS for item in items):
        raise InputError("--cooccurrence and --missing_cards need random_cards or poker_cards.")
    for item in items:
        if isinstance(item, Dataset):
            side = settings.image_size
            dataset = resized(item, (side, side)) if side else item
            options = Options(
                max(dataset.description.image_size),
                deck=item.description.deck or Options.deck,
                **{
                    k: v
                    for k, v in next(each).items()
                    if k in ("large_groups_train", "finds_groups")
                },
            )
            found.append(_loaded(None, options, dataset))
        else:
            found += [
                load_one(item, dataclasses.replace(options, **next(each)))
                for options in options_for(item, settings, train)
            ]
    return found


def load_one(spec: str, options: Options) -> Loaded:
    return _loaded(spec, options, sources.load(spec, options))


def load_beside(spec: str, own: DataRecord) -> Loaded:
    """Loads another dataset at the size, and with the options, of a model's own; dials at zero."""
    white = own.description.white_level
    options = dataclasses.replace(
        own.options,
        cooccurrence=0.0,
        missing_cards=0.0,
        vectors=None,
        regions=None,
        concept_names=(),
        class_names=(),
        finds_groups=True,
        white_level=0 if white == FULL_SCALE else white,  # A model of 8-bit images has no scale.
    )
    dataset = sources.load(sources.absolute(spec), options)
    found, wanted = dataset.description.features, own.description.features
    if found and wanted and found != wanted:
        raise InputError(f"{spec} has vectors of {found} features, and the model reads {wanted}.")
    return _loaded(sources.absolute(spec), options, resized(dataset, own.description.image_size))


def _loaded(spec: str | None, options: Options, dataset: Dataset) -> Loaded:
    description = dataset.description
    for note in description.notes:
        log.warning("%s: %s", dataset.name, note)
    if description.dropped:
        log.warning(
            "%s: skipped %d images that cannot be read.", dataset.name, len(description.dropped)
        )
    return Loaded(
        DataRecord(spec, options, dataset.fingerprint, description), keep_patches(dataset)
    )


def reload(folder: RunFolder, config: Config, name: str) -> Dataset:
    """One of a run's own datasets, with any marks that were drawn for it."""
    return with_answers(keep_patches(_unmarked(folder, config, name)), read_answers(folder))


def _unmarked(folder: RunFolder, config: Config, name: str) -> Dataset:
    record = config.dataset(name)
    if record.source is None:
        return open_dataset(folder.stored_dataset(config.datasets.index(record)))
    dataset = resized(sources.load(record.source, record.options), record.description.image_size)
    if dataset.fingerprint != record.fingerprint:
        if record.source not in sources.GENERATORS:
            raise InputError(
                f"{record.source} or its images have changed since {folder.shown} was trained, so "
                "its test split may no longer be held out."
            )
        log.warning("%s is drawn a little differently here than where it was trained on.", name)
    for kind in ("concept_names", "class_names"):
        before, now = getattr(record.description, kind), getattr(dataset.description, kind)
        if moved := [a for a, b in zip(before, now, strict=False) if a != b and a in now]:
            raise InputError(
                f"In {record.source}, these names have changed places since {folder.shown} was "
                f"trained: {listing(moved)}. Change them back, or train into another --out."
            )
    return Dataset(record.description, dataset.splits, dataset.fingerprint)


def with_regions(config: Config, regions: str | None) -> Config:
    """The datasets that were trained on take these regions, in place of any file that they had."""
    if regions is None:
        return config
    records, path = list(config.datasets), str(resolve(regions))
    for record in (config.dataset(plan.dataset) for plan in config.experiments):
        if record.source is None:
            raise InputError(
                "This run's data came as arrays. Give their regions to Dataset.from_arrays."
            )
        options = dataclasses.replace(record.options, regions=path)
        description = load_one(record.source, options).record.description
        noted = dataclasses.replace(record.description, notes=description.notes)
        records[records.index(record)] = dataclasses.replace(
            record, options=options, description=noted
        )
    return dataclasses.replace(config, datasets=tuple(records))
