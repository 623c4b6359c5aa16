"""Cuts regions from marked images, and lays them on any others."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core import Batch
from cbm_jax.core.losses import unlabelled
from cbm_jax.ops.gathering import apart
from cbm_jax.repair.base import Cutouts, RegionRepair, Sampler
from cbm_jax.repair.marked import Marked
from data_pipelines.errors import InputError


@dataclasses.dataclass(frozen=True)
class Paste(RegionRepair):
    """A `share` of each batch gets a region of a marked image, at a random place.

    The concepts inside the region become present, and those that neither image shows stay absent.
    The rest are unknown, as is the class: the patch may hide whatever was there. So the image
    underneath needs no regions of its own.

    Attributes:
      zoom: The most by which a patch grows or shrinks, as a share of its size.
      rotation: The most by which it turns, in degrees.
    """

    name: str = "paste"
    share: float = 0.5
    zoom: float = 0.1
    rotation: float = 10.0

    def sampler(self, marked: Marked) -> Sampler:
        yes_no = marked.lone & ~marked.numbers
        if not marked.located[:, yes_no].any():
            raise InputError(
                f"--repair={self.name} can teach nothing on {marked.description.name}: only "
                "categorical attributes or numbers are marked, and an image with a patch would "
                "show two values of one. Use --repair=guide."
            )

        def sample(rng: np.random.Generator, usual: np.ndarray) -> tuple[np.ndarray, Cutouts]:
            images, concepts = marked.pick(rng, self.count(len(usual)), yes_no)
            masks = marked.masks(images, concepts)
            brought = np.where(yes_no, marked.within(images, masks), np.nan)
            return usual, Cutouts(images, masks, brought.astype(np.float32))

        return sample

    def edit(self, key: jax.Array, batch: Batch, cutouts: Cutouts) -> Batch:
        edited, brought = slice(len(cutouts.images)), cutouts.concepts
        draws = jax.random.uniform(key, (len(brought), 4))
        patches = self._moved(cutouts.images, cutouts.masks, draws)
        images = jnp.where(patches[..., 3:] > 0, patches[..., :3], batch.inputs[edited])
        settled = (brought == 1) | (batch.concepts[edited] == 0)
        return Batch(
            batch.inputs.at[edited].set(images),
            batch.concepts.at[edited].set(jnp.where(settled, brought, jnp.nan)),
            unlabelled(batch.labels, edited),
        )

    def _moved(self, images: jax.Array, masks: jax.Array, draws: jax.Array) -> jax.Array:
        """The images with their masks as a fourth channel. `draws` are uniform from 0 to 1."""
        count, height, width = masks.shape
        places, inside = jax.vmap(self._sources)(masks, draws)
        places += height * width * jnp.arange(count)[:, None, None]
        both = jnp.concatenate([images, masks[..., None].astype(jnp.uint8)], -1).reshape(-1, 4)
        return apart(lambda x, i: x[i], both, places) * inside[..., None]

    def _sources(self, mask: jax.Array, draws: jax.Array) -> tuple[jax.Array, jax.Array]:
        """For each pixel, the nearest one that it is read from, and whether that is in view."""
        size = np.array(mask.shape)
        spans = mask.any(1), mask.any(0)
        low = jnp.stack([span.argmax() for span in spans])
        high = size - 1 - jnp.stack([span[::-1].argmax() for span in spans])
        half = (high - low) / 2
        target = half + draws[:2] * (size - 1 - 2 * half)
        step = 1 / (1 + self.zoom * (2 * draws[2] - 1))
        angle = jnp.radians(self.rotation * (2 * draws[3] - 1))
        cos, sin = step * jnp.cos(angle), step * jnp.sin(angle)
        y, x = (jnp.indices(mask.shape)[i] - target[i] for i in (0, 1))
        row = jnp.floor(low[0] + half[0] + y * cos + x * sin + 0.5).astype(int)
        column = jnp.floor(low[1] + half[1] + x * cos - y * sin + 0.5).astype(int)
        inside = (row >= 0) & (row < size[0]) & (column >= 0) & (column < size[1])
        return jnp.where(inside, row * size[1] + column, 0), inside


PASTE = Paste()
