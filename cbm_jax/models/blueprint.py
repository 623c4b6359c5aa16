"""All of a model but its numbers."""

from __future__ import annotations

import dataclasses

from cbm_jax import core
from cbm_jax.config.plan import Architecture
from data_pipelines.images.decoding import FULL_SCALE


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """Models with equal blueprints share compiled code."""

    network: core.CBM
    architecture: Architecture
    bottleneck: str  # its name
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    fit: str = "pad"
    equalize: bool = False
    labelled_by: str = ""  # The model that gave the concept labels, if one did.
    white_level: int = FULL_SCALE  # In a 16-bit image file.
