"""Saliency maps of models' concepts, by any attribution method."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from cbm_jax.attribution import Method
from cbm_jax.attribution.patches import patch_maps
from cbm_jax.auditing.evidence import CohortExplain, Explain
from cbm_jax.models.assembly import entry_of, normalise
from cbm_jax.models.batching import in_calls, map_batch_size, over_batches
from cbm_jax.models.model import Model, heads_of, scores_patches
from cbm_jax.ops.stacking import Stack
from cbm_jax.registry import ENCODERS, METHODS
from data_pipelines.dataset import Split
from data_pipelines.errors import InputError

_MOST_TARGETS = 4


@functools.partial(jax.jit, static_argnums=(0, 1))
def _maps(method: Method, of_task: bool, models: Stack, *batches: jax.Array) -> jax.Array:
    def one(model: Model, images: jax.Array, targets: jax.Array) -> jax.Array:
        architecture, options = model.blueprint.architecture, {}
        if method.takes_layer and architecture.encoder in ENCODERS:
            options["layer"] = entry_of(architecture).grad_cam_layer
        logits = model.task_logits if of_task else model.concept_logits
        explain = method.explainer(model.patch_scores if method.of_patches else logits, **options)
        return explain(normalise(images / 255, architecture), targets, key=jax.random.key(0))

    return over_batches(one, models, *batches)


def _batch_size(model: Model) -> int:
    return map_batch_size(model.blueprint.network, model.blueprint.architecture)


def methods_for(model: Model, asked: Sequence[str | Method]) -> dict[str, Method]:
    """Those that were asked for, or else the model's usual one."""
    if model.blueprint.architecture.patches:
        if set(asked) - {"patches"}:
            raise InputError("A model of patch features has only --method=patches.")
        return METHODS.named(["patches"] * scores_patches(model))
    return METHODS.named(asked or ["patches" if scores_patches(model) else "thesis"])


def saliency_maps(
    model: Model,
    method: str | Method,
    images: np.ndarray,
    targets: np.ndarray,
    *,
    of_task: bool = False,
    batch_size: int | None = None,
) -> np.ndarray:
    """A map for each uint8 image and its concept, or with `of_task` its class."""
    size = batch_size or min(len(images), _batch_size(model))
    chosen = METHODS[method] if isinstance(method, str) else method
    program = functools.partial(_maps, chosen, of_task, Stack.of([model]))
    return in_calls(program, size, images, targets.astype(np.int32))[0]


def concepts_an_image(split: Split) -> int:
    """How many of an image's maps to make in one pass."""
    return int(np.clip(np.rint((split.concepts == 1).sum(1).mean()), 1, _MOST_TARGETS))


def explainer(
    model: Model, method: Method, images: np.ndarray, targets_an_image: int | None = None
) -> Explain:
    """Given `targets_an_image`, one compiled program serves any number of maps."""
    if targets_an_image is None:
        return lambda rows, concepts: saliency_maps(model, method, images[rows], concepts)
    explain = cohort_explainer([model], method, images, targets_an_image)
    return lambda rows, concepts: explain(rows, concepts)[0]


def cohort_explainer(
    models: Sequence[Model], method: Method, images: np.ndarray, targets_an_image: int
) -> CohortExplain:
    """As `explainer`, in one program for models of one blueprint."""
    if method.of_patches and models[0].blueprint.architecture.frozen:
        return functools.partial(_from_features, heads_of(models, "patch_scores"), images)
    size = _batch_size(models[0])
    program = functools.partial(_maps, method, False, Stack.of(models))

    def one_by_one(rows: np.ndarray, concepts: np.ndarray) -> np.ndarray:
        return in_calls(program, size, images[rows], concepts.astype(np.int32))

    def together(rows: np.ndarray, concepts: np.ndarray) -> np.ndarray:
        starts = np.maximum.accumulate(np.arange(len(rows)) * (np.diff(rows, prepend=-1) != 0))
        slots = (np.arange(len(rows)) - starts) % targets_an_image
        passes = np.cumsum(slots == 0) - 1
        targets = np.zeros((passes[-1] + 1, targets_an_image), np.int32)
        targets[passes, slots] = concepts
        maps = in_calls(program, max(1, size // 2), images[rows[slots == 0]], targets)
        return np.stack([own[passes, slots] for own in maps])

    return together if method.shares_work and targets_an_image > 1 else one_by_one


def _from_features(
    heads: Callable[[np.ndarray], np.ndarray],
    images: np.ndarray,
    rows: np.ndarray,
    concepts: np.ndarray,
) -> np.ndarray:
    distinct, places = np.unique(rows, return_inverse=True)
    scores = np.moveaxis(heads(images[distinct]), -1, 2)[:, places, concepts]
    return patch_maps(scores, images.shape[1:3])[..., None]
