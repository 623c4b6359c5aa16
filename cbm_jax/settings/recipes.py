"""How one stage is trained."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Random changes to training images. Each number is the most either way."""

    flip_left_right: bool = False
    flip_up_down: bool = False
    shift: float = 0.0  # share of the side
    rotation: float = 0.0  # degrees
    zoom: float = 0.0
    least_crop: float = 1.0  # the smallest share of the area that a random resized crop keeps
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0  # turns of the colour wheel
    greyscale: float = 0.0  # probability


AUGMENTATIONS = {
    "none": Augmentation(),
    "shift": Augmentation(shift=1 / 16),
    "cards": Augmentation(
        flip_left_right=True,
        flip_up_down=True,
        brightness=0.3,
        contrast=0.3,
        saturation=0.3,
        hue=0.3,
        greyscale=0.1,
    ),
    "birds": Augmentation(
        flip_left_right=True, least_crop=0.08, brightness=32 / 255, saturation=0.5
    ),
    "medical": Augmentation(rotation=15, shift=0.05, zoom=0.05),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The rate, decay, concept weight and patience are defaults, which a member may replace.

    With `r_j` a concept's balance weight and `b_j` its mean cross entropy over a batch of `B`, the
    concept loss is `sum(r_j b_j)` divided by what `concept_scale` names:

    - `concepts`: their number `k`;
    - `batch`: `B`, as for the thesis's card encoders;
    - `koh`: nothing, but the whole joint loss is divided by `1 + concept_weight * k`.
    """

    optimizer: str
    learning_rate: float
    epochs: int
    schedule: str = "plateau"
    patience: int = 15
    weight_decay: float = 0.0
    momentum: float = 0.0
    batch_size: int = 32
    concept_weight: float = 1.0
    concept_scale: str = "concepts"
    concept_balance: str = "none"
    keep_best: str = "loss"
    augmentation: Augmentation = AUGMENTATIONS["none"]
