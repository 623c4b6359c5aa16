"""Backgrounds, and laying a card on one."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from PIL import Image

from data_pipelines.generators.decks import ASPECT, card_face
from data_pipelines.images import Placement, read_image

_OVERSAMPLE = 2


def noise(rng: np.random.Generator, size: int, cells: tuple[int, int]) -> np.ndarray:
    """Smooth noise, roughly from 0 to 1, with this many bumps down and across."""
    coarse = Image.fromarray(rng.random(cells, np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def texture(rng: np.random.Generator, size: int) -> Image.Image:
    """Clouds, grain, stripes or checks, in two random colours."""
    y, x = np.indices((size, size), np.float32, sparse=True)
    angle, frequency = rng.uniform(0, math.pi), rng.uniform(12, 60) / size
    along = (x * math.cos(angle) + y * math.sin(angle)) * frequency
    across = (y * math.cos(angle) - x * math.sin(angle)) * frequency
    clouds = noise(rng, size, (4, 4))
    match rng.integers(4):
        case 0:
            pattern = 0.6 * clouds + 0.4 * noise(rng, size, (12, 12))
        case 1:
            pattern = noise(rng, size, (3, 28) if rng.random() < 0.5 else (28, 3))
        case 2:
            pattern = 0.5 + 0.5 * np.sin(along + 5 * clouds)
        case _:
            pattern = 0.5 + np.clip(2 * np.sin(along) * np.sin(across), -0.5, 0.5)
    pattern = 0.8 * pattern + 0.2 * noise(rng, size, (32, 32))
    first, second = rng.uniform(10, 220, (2, 3)).astype(np.float32)
    return Image.fromarray((first + pattern[..., None] * (second - first)).clip(0, 255).astype("B"))


def photograph(rng: np.random.Generator, size: int, path: Path) -> Image.Image:
    """A random square of an image file."""
    image = read_image(path)
    side = min(image.size) * rng.uniform(0.5, 1)
    left, top = (rng.uniform(0, length - side) for length in image.size)
    placement = Placement((left, top, left + side, top + side), (0, 0, size, size), (size, size))
    return Image.fromarray(placement.image(image))


def lay_card(
    scene: Image.Image,
    deck: str,
    card: int,
    centre: tuple[float, float],
    width: float,
    angle: float,
) -> np.ndarray:
    """Paints a card, turned clockwise by `angle` radians. Returns the pixels it half covers."""
    face = card_face(deck, card, max(2, round(width * _OVERSAMPLE)))
    reach = math.ceil(width * math.hypot(1, ASPECT) / 2) + 1
    left, top = int(centre[0]) - reach, int(centre[1]) - reach

    # Pillow wants the map from an oversampled square around the card to the face's pixels.
    scale = face.width / width
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    x, y = left - centre[0], top - centre[1]
    to_face = (
        *(cos / _OVERSAMPLE, sin / _OVERSAMPLE, cos * x + sin * y + face.width / 2),
        *(-sin / _OVERSAMPLE, cos / _OVERSAMPLE, cos * y - sin * x + face.height / 2),
    )
    side = 2 * reach * _OVERSAMPLE
    turned = face.transform(
        (side, side), Image.Transform.AFFINE, to_face, Image.Resampling.BILINEAR
    )
    turned = turned.reduce(_OVERSAMPLE)
    scene.paste(turned, (left, top), turned)
    cover = Image.new("L", scene.size)
    cover.paste(turned.getchannel("A"), (left, top))
    return np.asarray(cover) > 127
