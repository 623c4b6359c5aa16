"""Gathering the models and the data that a study file names. Only this part needs JAX."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cbm_jax.config.groups import TrainSettings
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.own import OwnParts
from cbm_jax.runs.datasets import load_beside, reload
from cbm_jax.runs.folder import DataRecord, RunFolder
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.study import materials, samples
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.setup import Round, check_names
from data_pipelines import sources
from data_pipelines.adapting import aligned
from data_pipelines.dataset import Split
from data_pipelines.errors import InputError
from data_pipelines.images.placement import patch_of
from data_pipelines.tasks import CLASS


def prepare(
    database: Database, study: Study, folder: Path, encoder: object, bottleneck: object
) -> None:
    """The study's paths start at `folder`. The last two are modules of the user's own, or None."""
    parts = OwnParts.of(TrainSettings.pick({"encoder": encoder, "bottleneck": bottleneck}))
    models, origins = {}, []
    for name, columns in study.models.items():
        run = TrainedRun(RunFolder(folder / columns["run"]), parts)
        entry = run.pick({key: value for key, value in columns.items() if key != "run"})
        models[name] = run.load(entry)
        origins.append((run, run.config.dataset(entry.experiment.predictor_dataset)))
    (run, record), model = origins[0], next(iter(models.values()))
    description = dataclasses.replace(
        record.description, fit=model.blueprint.fit, equalize=model.blueprint.equalize
    )
    expected = description.concept_names, description.class_names, description.image_size
    for one in models.values():
        if not one.blueprint.architecture.reads_images:
            raise InputError("A study shows people images, so it cannot use a model of vectors.")
        if not one.class_names:
            raise InputError("A study asks people for a label, so its models need a task.")
        if one.schema.scales or one.blueprint.network.task_type.kind != CLASS:
            raise InputError("A study needs a label that is one class, and no continuous concept.")
        if (one.concept_names, one.class_names, one.blueprint.architecture.image_size) != expected:
            raise InputError("The models must share their concepts, classes and image size.")
        if _preparation(one.blueprint) != _preparation(model.blueprint):
            raise InputError("The models must fit, equalise and scale their images alike.")
    check_names(study, description.concept_names, description.class_names, description.schema)

    own = {image["path"]: samples.from_file(image, folder, description) for image in study.images}
    rounds: list[Round] = []
    shown: dict[int | str, samples.Sample] = {}
    if study.samples or study.design == "blackjack":
        if study.data:
            with contextlib.chdir(folder):
                record, data = load_beside(study.data, record)
        else:
            data = reload(run.folder, run.config, description.name)
        split = aligned(data, model.concept_names, model.class_names).splits[study.split]
        rounds, shown = samples.from_split(study, split, _for_people(record, study.split, split))
    rounds += [{"rows": [path]} for path in own]
    materials.prepare(database, study, description, models, rounds, shown | own)


def _preparation(blueprint: Blueprint) -> tuple[object, ...]:
    return blueprint.fit, blueprint.equalize, blueprint.white_level


def _for_people(record: DataRecord, name: str, split: Split) -> Callable[[int], np.ndarray]:
    """Draws or decodes an image again, larger than the model saw it, where that can be done."""
    if record.source is None:
        return lambda row: split.images[row]
    size, fit = samples.for_screen(record.description)
    options = dataclasses.replace(record.options, image_size=max(size), patch=patch_of(fit))
    description, examples = sources.find_source(record.source, options)
    description = dataclasses.replace(description, white_level=record.description.white_level)
    dropped = {problem.rpartition(" (")[2][:-1] for problem in record.description.dropped}
    kept = [e for e in examples if e.split == name and e.origin not in dropped]
    if len(kept) != len(split):
        return lambda row: split.images[row]
    return lambda row: kept[row].recipe.draw(description).image
