"""What a repair is: a choice of samples on the host, and an edit or a penalty on the device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from cbm_jax.config.plan import Architecture
from cbm_jax.core import Batch
from cbm_jax.core.training import Forward
from cbm_jax.repair.marked import Marked
from data_pipelines.errors import InputError


class Cutouts(NamedTuple):
    """The regions that one step uses.

    Attributes:
      images: The images that they lie in. A sampler gives rows of the training split, and the
        device receives those rows' pixels.
      masks: A sampler gives them packed as in `Regions.bits`, and the device receives booleans of
        shape `(cutouts, height, width)`.
      concepts: `(cutouts, concepts)`. Each repair has its own use for them.
    """

    images: Any
    masks: Any
    concepts: Any


# From a step's own generator and its usual rows, to the rows and regions that it trains on.
Sampler = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, Cutouts | None]]


@dataclasses.dataclass(frozen=True)
class Repair:
    """By itself it changes nothing. A subclass overrides the methods that it needs.

    Attributes:
      name: What results and files call it.
    """

    name: str = "none"
    needs_regions: ClassVar[bool] = False
    needs_trained: ClassVar[bool] = False  # Whether it can only amend a model, in `repair_run`.

    def suited(self, architecture: Architecture, marked: Marked) -> tuple[Repair, ...]:
        """The repairs to make in its place and in turn, for one that only chooses."""
        return (self,)

    def refusal(self, architecture: Architecture) -> str:
        """Why it cannot serve such a model, or nothing if it can. It follows the repair's name."""
        if self.needs_regions and not architecture.has_pixels:
            return "needs images, and these inputs are vectors"
        if self.needs_regions and architecture.frozen:
            return "works on pixels at every step, and a frozen encoder reads each image only once"
        return ""

    def sampler(self, marked: Marked) -> Sampler | None:
        """Called once, before training. Raises `InputError` if the data cannot serve."""
        return None

    def remarks(self, marked: Marked) -> list[str]:
        """What the user should know of its limits on this data."""
        return []

    def edit(self, key: jax.Array, batch: Batch, cutouts: Cutouts) -> Batch:
        """Changes a batch of uint8 images, before the usual augmentation."""
        return batch

    def penalty(self, forward: Forward, cutouts: Cutouts) -> jax.Array | None:
        """Is added to the concept loss. Here the images are augmented, and ready for `forward`."""
        return None

    @property
    def extra_memory(self) -> float:
        """What its step needs besides, as a share of what a usual step works in."""
        return 0.0


@dataclasses.dataclass(frozen=True)
class RegionRepair(Repair):
    """A repair that uses a region for each of `share` of a batch's images."""

    share: float = 0.25
    needs_regions: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError(f"A repair's share must be above 0 and at most 1, got {self.share}.")

    def count(self, batch_size: int) -> int:
        return max(1, round(self.share * batch_size))


NONE = Repair()
