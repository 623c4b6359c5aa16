"""Paints over regions of marked images, and clears their concepts."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.config.augmentations import AUGMENTATIONS
from cbm_jax.core import Batch
from cbm_jax.core.losses import unlabelled
from cbm_jax.ops.augmentation import augment
from cbm_jax.repair.base import Cutouts, RegionRepair, Sampler
from cbm_jax.repair.marked import Marked
from data_pipelines.errors import InputError


@dataclasses.dataclass(frozen=True)
class Erase(RegionRepair):
    """A `share` of each batch is marked images, with some regions painted in a random colour.

    A painted concept becomes absent, and the others stay as they were. A categorical attribute
    cannot be absent, so it becomes unknown. So do the class, and any concept that may be hidden.
    """

    name: str = "erase"

    def sampler(self, marked: Marked) -> Sampler:
        rows = marked.rows
        apart = any(len(set(row[row >= 0].tolist())) > 1 for row in marked.index[rows])
        if not (apart or marked.located[:, marked.lone].any()):
            raise InputError(
                f"--repair={self.name} can teach nothing on {marked.description.name}: only "
                "categorical attributes are marked, which cannot be absent, and no image has two "
                "regions. Use --repair=guide."
            )
        siblings = marked.description.schema.siblings(len(marked.lone))

        def sample(rng: np.random.Generator, usual: np.ndarray) -> tuple[np.ndarray, Cutouts]:
            images, first = marked.pick(rng, self.count(len(usual)))
            masks = marked.masks(images, first)
            for mask, index in zip(masks, marked.index[images], strict=True):
                regions = np.unique(index[index >= 0])
                for more in regions[rng.random(len(regions)) < 1 / (len(regions) + 1)]:
                    mask |= marked.bits[more]
            painted = marked.within(images, masks)
            concepts = marked.concepts[images] * (1 - painted)
            lost = (painted != 0) & ~marked.lone
            concepts[lost | (lost @ siblings)] = np.nan
            return usual, Cutouts(images, masks, marked.in_units(images, concepts))

        return sample

    def edit(self, key: jax.Array, batch: Batch, cutouts: Cutouts) -> Batch:
        (images, masks, concepts), (colour_key, shift_key) = cutouts, jax.random.split(key)
        colours = jax.random.bits(colour_key, (len(images), 1, 1, 3), jnp.uint8)
        painted = jnp.where(masks[..., None], colours, images)
        # The same few images come back at every step, so they are also moved a little.
        moved = jnp.rint(255 * augment(painted, AUGMENTATIONS["shift"], key=shift_key))
        edited = slice(len(images))
        return Batch(
            batch.inputs.at[edited].set(moved.astype(jnp.uint8)),
            batch.concepts.at[edited].set(concepts),
            unlabelled(batch.labels, edited),
        )


ERASE = Erase()
