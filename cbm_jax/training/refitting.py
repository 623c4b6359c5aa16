"""Gives its final weights to each predictor that is fitted after training, such as a sparse one."""

from __future__ import annotations

import time
from collections.abc import Sequence

import jax
import numpy as np

from cbm_jax.models.model import Model, decoder_of, encoders_of
from cbm_jax.models.sparse import Labelled
from cbm_jax.ops.agreement import wait_for_all_hosts
from cbm_jax.registry import PREDICTORS
from cbm_jax.runs.trained import Entry, TrainedRun
from cbm_jax.training.inputs import true_concepts
from data_pipelines.dataset import Dataset
from data_pipelines.progress import log


def refit_predictors(run: TrainedRun, predictor_data: Sequence[Dataset]) -> None:
    """There is a dataset for each experiment. Whatever is fitted already is skipped."""
    entries, began, done = [e for e in run.entries if e.is_refitted], time.monotonic(), 0
    for entry in entries[jax.process_index() :: jax.process_count()]:
        if run.is_sound(entry) and run.later(entry) is None:
            model, data = run.load_as_trained(entry), predictor_data[entry.index]
            train, val = (_received(entry, model, data, split) for split in ("train", "val"))
            refit = PREDICTORS[entry.variant.predictor].refit
            assert refit
            run.save_later(entry, refit(train, val, len(model.class_names)))
            done += 1
    if entries:
        wait_for_all_hosts()
    if done:
        log.info(
            "Refitted %d predictor%s in %.0f s.", done, "s" * (done > 1), time.monotonic() - began
        )


def _received(entry: Entry, model: Model, data: Dataset, name: str) -> Labelled:
    """What the predictor saw of a split in its own stage, but for any augmentation."""
    stage, split = entry.experiment.stage(entry.variant.predictor_stage), data.splits[name]
    if stage.inputs == "concepts":
        return Labelled(true_concepts(split, data), split.labels)
    corrections = None
    if name == "train" and stage.recipe.train_interventions:
        rng = np.random.default_rng(stage.members[entry.member].seed)
        places = model.schema.attribute_of(len(model.concept_names))
        chosen = rng.random((len(split), places.max() + 1)) < stage.recipe.train_interventions
        corrections = np.where(chosen[:, places], split.concepts, np.nan)
    values = decoder_of(model).representation(encoders_of([model])(split.inputs)[0], corrections)
    return Labelled(values, split.labels)
