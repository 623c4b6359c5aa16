"""A loss that asks for a concept from its region alone, and for no opinion without that region."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.core.training import Forward
from cbm_jax.repair.base import Cutouts, RegionRepair, Sampler
from cbm_jax.repair.marked import Marked


@dataclasses.dataclass(frozen=True)
class Guide(RegionRepair):
    """Each step shows some marked images twice: with only one region, and with all but that.

    Without its region a yes-or-no concept is absent, and an attribute's values are equally likely.
    So it also suits attributes that cannot be absent.

    Attributes:
      weight: Multiplies the mean cross entropy of those attributes.
    """

    name: str = "guide"
    weight: float = 0.1

    def sampler(self, marked: Marked) -> Sampler:
        choices = np.eye(marked.concepts.shape[1], dtype=np.float32)
        siblings = marked.description.schema.siblings(len(choices))

        def sample(rng: np.random.Generator, usual: np.ndarray) -> tuple[np.ndarray, Cutouts]:
            images, concepts = marked.pick(rng, self.count(len(usual)))
            shown, others = choices[concepts], siblings[concepts]
            values = shown + others
            undecided = values * others.any(1, keepdims=True) / values.sum(1, keepdims=True)
            truths = [
                marked.in_units(images, np.where(values, x, np.nan)) for x in (shown, undecided)
            ]
            return usual, Cutouts(images, marked.masks(images, concepts), np.stack(truths, 1))

        return sample

    def penalty(self, forward: Forward, cutouts: Cutouts) -> jax.Array:
        images, masks, truths = cutouts  # The last is `(cutouts, 2, concepts)`, with NaN for none.
        # The paint is another image's mean colour, so that it tells nothing of this one.
        paint, inside = jnp.roll(images, 1, 0).mean((1, 2), keepdims=True), masks[..., None]
        outputs = forward(jnp.where(jnp.concatenate([inside, ~inside]), *_twice(images, paint)))
        truth = jnp.concatenate([truths[:, 0], truths[:, 1]])
        losses = outputs.schema.cross_entropies(outputs.concepts, jnp.nan_to_num(truth))
        # A random crop may have left the region out.
        counted = ~jnp.isnan(truth) & _twice(masks.any((1, 2))[:, None])[0]
        return self.weight * (losses * counted).sum() / len(losses)

    @property
    def extra_memory(self) -> float:
        return 2 * self.share


def _twice(*arrays: jax.Array) -> list[jax.Array]:
    return [jnp.concatenate([array, array]) for array in arrays]


GUIDE = Guide()
