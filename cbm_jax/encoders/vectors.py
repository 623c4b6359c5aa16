"""Encoders of vectors, such as stored embeddings, and of patch features from elsewhere."""

from __future__ import annotations

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike

from cbm_jax.encoders.backbone import Backbone, Features, of_grid
from cbm_jax.encoders.entry import EncoderEntry
from cbm_jax.encoders.layers import dense


class Perceptron(nn.Module):
    """Dense layers with leaky ReLUs between. With no `hidden` layers it is linear."""

    outputs: int
    hidden: tuple[int, ...] = ()
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for depth, width in enumerate(self.hidden):
            x = nn.leaky_relu(dense(width, f"hidden.{depth}", self.dtype)(x))
        return dense(self.outputs, "fc")(x)


def _entry(*hidden: int) -> EncoderEntry:
    module = functools.partial(Perceptron, hidden=hidden)
    return EncoderEntry(module, "fc", "", smallest_image=0, published=False, reads_pixels=False)


LINEAR, MLP = _entry(), _entry(128, 128)


class GivenPatches(Backbone):
    """Its input is the grid of features itself. Its fields say how that lies on an image."""

    patch: int = 1
    patches: tuple[int, ...] = ()
    last_layer: ClassVar[str] = "head"

    @nn.nowrap
    def features(self, x: jax.Array, train: bool, seen: jax.Array | None) -> Features:
        return of_grid(x.astype(np.float32), seen)


PATCH_FEATURES = EncoderEntry(
    functools.partial(GivenPatches, depths=()),
    GivenPatches.last_layer,
    "",
    smallest_image=0,
    published=False,
    reads_pixels=False,
    given=True,
)
