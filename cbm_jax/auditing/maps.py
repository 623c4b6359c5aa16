"""Saliency maps of a model's concepts, by a method's name."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import numpy as np

from cbm_jax import attribution
from cbm_jax.attribution.explainer import Explainer, Function
from cbm_jax.models.model import Model, batch_size_for, in_batches
from cbm_jax.models.network import normalise

EXPLAINERS: dict[str, Callable[[Function], Explainer]] = {
    "thesis": functools.partial(attribution.lrp, rules="thesis"),
    "lrp0": functools.partial(attribution.lrp, rules="lrp0"),
    "z_plus": functools.partial(attribution.lrp, rules="z_plus"),
    "gradient": attribution.gradient,
    "integrated_gradients": attribution.integrated_gradients,
    "smoothgrad": lambda fn: attribution.noise_tunnel(attribution.gradient(fn)),
    "smoothgrad_squared": lambda fn: attribution.noise_tunnel(
        attribution.gradient(fn), squared=True
    ),
    "guided_backprop": attribution.guided_backprop,
    "grad_cam": attribution.grad_cam,
    "guided_grad_cam": attribution.guided_grad_cam,
}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _maps(
    method: str, of_task: bool, model: Model, images: jax.Array, targets: jax.Array
) -> jax.Array:
    explain = EXPLAINERS[method](model.task_logits if of_task else model.concept_logits)
    x = normalise(images / 255, model.blueprint.architecture)
    return explain(x, targets, key=jax.random.key(0))


def saliency_maps(
    model: Model,
    method: str,
    images: np.ndarray,
    targets: np.ndarray,
    *,
    of_task: bool = False,
    batch_size: int | None = None,
) -> np.ndarray:
    """A map for each uint8 image and its concept, or with `of_task` its class."""
    size = batch_size or min(len(images), batch_size_for(model.blueprint.architecture))
    function = functools.partial(_maps, method, of_task, model)
    return in_batches(function, size, images, targets.astype(np.int32))
