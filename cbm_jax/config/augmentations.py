"""The named sets of random changes to training images."""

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
    "photos": Augmentation(flip_left_right=True, shift=1 / 16),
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
