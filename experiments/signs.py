"""Does a predictor with no sigmoid give present concepts negative relevance, as in the thesis?"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cbm_jax import attribution, metrics
from cbm_jax.models.model import Model, decoder_of, encode
from cbm_jax.reporting.summary import Spread
from cbm_jax.runs.datasets import reload
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.trained import TrainedRun
from data_pipelines.schema import PRESENT

SAMPLES = 600
RULES = ("lrp0", "z_plus", "positive_weights")
KEYS = ("dataset", "mode", "bottleneck", "rule")
COLUMNS = ("present_negative", "absent_positive", "mass_on_absent", "iou")


@functools.partial(jax.jit, static_argnums=0)
def _relevance(rule: str, model: Model, values: jax.Array, classes: jax.Array) -> jax.Array:
    return attribution.task_relevance(model.predictor_logits, rule)(values, classes).relevance


def measure(folder: Path) -> dict[tuple[str, ...], dict[str, Spread]]:
    """The `COLUMNS` over seeds, for each value of the `KEYS`."""
    run = TrainedRun(RunFolder(folder))
    data = functools.cache(functools.partial(reload, run.folder, run.config))
    found: dict[tuple[str, ...], list[tuple[Any, ...]]] = {}
    for entry in run.entries:
        model, test = run.load(entry), data(entry.experiment.predictor_dataset).splits["test"]
        prediction = model.predict(test.images[:SAMPLES])
        values, present = (
            decoder_of(model).representation(encode(model, test.images[:SAMPLES])),
            prediction.concepts >= PRESENT,
        )
        for rule in RULES:
            relevance = np.asarray(_relevance(rule, model, values, prediction.task.argmax(1)))
            key = entry.experiment.dataset, entry.variant.mode, entry.variant.bottleneck, rule
            found.setdefault(key, []).append(
                (
                    np.mean(relevance[present] < 0),
                    np.mean(relevance[~present] > 0),
                    np.abs(relevance[~present]).sum() / np.abs(relevance).sum(),
                    metrics.task_relevance_iou(relevance, test.concepts[:SAMPLES]).value,
                )
            )
    return {
        key: dict(zip(COLUMNS, map(Spread, np.transpose(seeds)), strict=True))
        for key, seeds in found.items()
    }
