"""The attribution methods that `--method` can name. `cbm_jax.registry.METHODS` lists them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

import jax

from cbm_jax.attribution import gradients
from cbm_jax.attribution.cam import grad_cam, guided_grad_cam
from cbm_jax.attribution.explainer import Explainer, Function
from cbm_jax.attribution.guided import guided_backprop
from cbm_jax.attribution.occluding import occlusion
from cbm_jax.attribution.patches import patch_explainer
from cbm_jax.attribution.relevance import lrp


@dataclasses.dataclass(frozen=True)
class Method:
    """An attribution method under a name. Pass your own to `run(method=[...])`.

    Attributes:
      name: What results and files call it.
      title: What figures and reports call it.
      explainer: Takes a function from a batch to `(batch, outputs)`, and returns another that is
        called as `explain(x, target, key=key)` and gives maps shaped like `x`.
      gallery: Whether the report shows its example maps even when it is not scored.
      takes_layer: Whether `explainer` accepts `layer=`, the encoder's layer for Grad-CAM.
      shares_work: Whether it is quicker to give `explain` several targets for each image, as
        `(batch, targets)`, and gives the same maps.
      of_patches: Whether `explainer` takes `Model.patch_scores`, in place of the logits.
    """

    name: str
    title: str
    explainer: Callable[..., Callable[..., jax.Array]]
    gallery: bool = False
    takes_layer: bool = False
    shares_work: bool = False
    of_patches: bool = False


def _smoothed(
    inner: Callable[[Function], Explainer], *, squared: bool = False
) -> Callable[[Function], Explainer]:
    return lambda fn: gradients.noise_tunnel(inner(fn), squared=squared)


THESIS = Method(
    "thesis", "LRP (default rules)", partial(lrp, rules="thesis"), gallery=True, shares_work=True
)
LRP0 = Method("lrp0", "LRP-0", partial(lrp, rules="lrp0"), gallery=True, shares_work=True)
Z_PLUS = Method("z_plus", "LRP z+", partial(lrp, rules="z_plus"), shares_work=True)
GRADIENT = Method("gradient", "Gradient", gradients.gradient)
INTEGRATED_GRADIENTS = Method(
    "integrated_gradients", "Integrated gradients", gradients.integrated_gradients, gallery=True
)
SMOOTHGRAD = Method("smoothgrad", "SmoothGrad", _smoothed(gradients.gradient))
SMOOTHGRAD_SQUARED = Method(
    "smoothgrad_squared", "SmoothGrad squared", _smoothed(gradients.gradient, squared=True)
)
SMOOTHGRAD_IG = Method(
    "smoothgrad_ig", "Integrated gradients, SmoothGrad", _smoothed(gradients.integrated_gradients)
)
SMOOTHGRAD_SQUARED_IG = Method(
    "smoothgrad_squared_ig",
    "Integrated gradients, SmoothGrad squared",
    _smoothed(gradients.integrated_gradients, squared=True),
)
GUIDED_BACKPROP = Method("guided_backprop", "Guided backprop", guided_backprop)
GRAD_CAM = Method("grad_cam", "Grad-CAM", grad_cam, takes_layer=True)
GUIDED_GRAD_CAM = Method(
    "guided_grad_cam", "Guided Grad-CAM", guided_grad_cam, gallery=True, takes_layer=True
)
OCCLUSION = Method("occlusion", "Occlusion", occlusion)
PATCHES = Method("patches", "Patch scores", patch_explainer, of_patches=True)
