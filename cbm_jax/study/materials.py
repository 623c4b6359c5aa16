"""What a study shows, made once: pictures, and each model's concepts, maps and predictor."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from cbm_jax.auditing.maps import saliency_maps
from cbm_jax.models.model import Model, decoder_of, encode, scores_patches
from cbm_jax.reporting.drawing import map_colours
from cbm_jax.study.adviser import StoredAdviser, stored_adviser
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from cbm_jax.study.samples import Sample
from cbm_jax.study.setup import Materials, Round
from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.progress import progress_bar

_LARGEST_PICTURE = 1024
_LARGEST_MAP = 256


def prepare(
    database: Database,
    study: Study,
    description: Description,
    models: Mapping[str, Model],
    rounds: Sequence[Round],
    samples: Mapping[int | str, Sample],
) -> None:
    images = np.stack([sample.image for sample in samples.values()])
    keys = list(map(str, samples))
    advisers = {name: _adviser(name, model, keys, images) for name, model in models.items()}
    mapped = {group["model"] for group in study.groups if group["interface"] == "maps"}
    every = np.arange(len(description.concept_names))
    with (
        database.writing() as connection,
        progress_bar("Preparing the study", len(samples)) as bar,
    ):

        def keep(name: str, pixels: np.ndarray, most: int) -> None:
            picture, buffer = Image.fromarray(pixels), io.BytesIO()
            picture.thumbnail((most, most))
            picture.save(buffer, "jpeg", quality=92, subsampling=0)
            connection.execute("INSERT INTO pictures VALUES (?, ?)", [name, buffer.getvalue()])

        for key, sample in samples.items():
            keep(f"image/{key}", sample.for_people(), _LARGEST_PICTURE)
            for name in sorted(mapped):
                copies = np.stack([sample.image] * len(every))
                usual = "patches" if scores_patches(models[name]) else "guided_grad_cam"
                maps = saliency_maps(models[name], study.method or usual, copies, every)
                for concept, relevance in enumerate(maps.sum(-1)):
                    colours = (255 * map_colours(relevance, None)).round().astype(np.uint8)
                    keep(f"map/{key}/{concept}/{name}", colours, _LARGEST_MAP)
            bar.update()
    materials: Materials = {
        "concepts": description.concept_names,
        "classes": description.class_names,
        "concept_groups": description.concept_groups,
        "exclusive_groups": description.exclusive_groups,
        "bare_maps": True,  # The page lays them over the large picture, which stays sharp.
        "rounds": rounds,
        "truths": {
            str(key): (sample.label, np.nan_to_num(sample.concepts, nan=-1).tolist())
            for key, sample in samples.items()
        },
        "advisers": advisers,
    }
    database.set_fact("materials", materials)
    database.set_fact("study", dataclasses.asdict(study))


def _adviser(name: str, model: Model, keys: Sequence[str], images: np.ndarray) -> StoredAdviser:
    try:
        return stored_adviser(decoder_of(model), keys, encode(model, images))
    except InputError as error:
        raise InputError(f"models.{name} cannot advise: {error}.") from error
