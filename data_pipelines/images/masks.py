"""Which pixels a mask file marks, however its tool drew them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from data_pipelines.errors import InputError
from data_pipelines.images.decoding import opened, upright

_MOST_IDS = 32  # Values up to this are nearly black, so they number things rather than shade them.
_NEAR = 24  # How far compression may move black or white.
_IGNORE = (255, 65535)  # Among ids, as in Pascal VOC, these mean neither inside nor outside.
_IGNORE_COLOUR = (224, 224, 192)


class _AmbiguousError(Exception):
    pass


def read_mask(path: Path) -> Image.Image:
    """Returns 255 where the file marks something, and 0 elsewhere."""
    with opened(path) as file:
        try:
            inside = _marked(upright(file), lossy=file.format in ("JPEG", "MPO"))
        except _AmbiguousError as error:
            raise InputError(
                f"{path}: an ambiguous mask, since {error}. Save it as a PNG, white on black"
            ) from None
    return Image.fromarray(inside * np.uint8(255))


def marked_in(array: np.ndarray) -> np.ndarray:
    """The pixels that a mask from Python marks. It holds booleans, probabilities or ids."""
    values = np.nan_to_num(array)
    if values.min() >= 0 and values.max() <= 1:
        return values >= 0.5
    if values.max() not in _IGNORE or np.isin(values, (0, values.max())).all():
        return values > 0
    try:
        return _from_levels(values.clip(min=0), lossy=False)
    except _AmbiguousError as error:
        raise InputError(f"an ambiguous mask, since {error}. Give True and False") from None


def surrounds(inside: np.ndarray) -> bool:
    """Whether it runs along so much of the border that it may be the background."""
    return _border(inside) > 0.75


def _marked(image: Image.Image, lossy: bool) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_levels(np.nan_to_num(np.asarray(image)).clip(min=0), lossy)
    pixels = np.asarray(image.convert("RGBA"))
    colours, alpha = pixels[..., :3].astype(np.int16), pixels[..., 3]
    if not alpha.any():
        return alpha > 0
    if alpha.min() < alpha.max() / 2:
        return _from_transparency(colours, alpha > alpha.max() / 2)
    if image.mode == "P":
        ids = np.asarray(image)
        if ids.min() < ids.max() and (colours == colours[0, 0]).all():
            return _from_levels(ids, lossy)  # The palette was never filled in.
    coloured = np.ptp(colours, axis=-1) > (_NEAR if colours.max() > _MOST_IDS else 0)
    if colours[coloured].max(initial=0) > colours.max() / 4:  # Darker colours are noise.
        return _from_colours(colours)
    return _from_levels(colours.sum(-1) // 3, lossy)


def _border(inside: np.ndarray) -> float:
    return float(np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]]).mean())


def _from_transparency(colours: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """What is painted is marked, unless that is a whole mask with a clear margin."""
    bright = colours.max(-1) > _NEAR
    if bright[painted].any() and not bright[painted].all():
        return _marked(Image.fromarray((colours * painted[..., None]).astype(np.uint8)), False)
    if surrounds(painted):
        raise _AmbiguousError("either its transparent hole or all around it could be meant")
    return painted


def _from_colours(colours: np.ndarray) -> np.ndarray:
    """Every colour that stands on a black or a white background is marked."""
    black, white = colours.max(-1) <= _NEAR, colours.min(-1) >= 255 - _NEAR
    if (colours == colours[0, 0]).all():
        return np.ones_like(black)
    if not black.any() and not white.any():
        raise _AmbiguousError("it has neither a black nor a white background")
    if black.any() and _border(white) > _border(black):
        raise _AmbiguousError("it has black and colours on white")
    distance = colours.max(-1) if black.any() else 255 - colours.min(-1)
    ignored = (colours == _IGNORE_COLOUR).all(-1)
    if distance[~ignored].any():
        distance = np.where(ignored, 0, distance)
    if distance.max() <= _MOST_IDS:
        return distance > 0
    return distance > (0.05 * distance.max() if _has_plateaus(distance) else distance.max() / 2)


def _from_levels(values: np.ndarray, lossy: bool) -> np.ndarray:
    """Tells ids, which all count, from soft edges, which count from half the brightest value."""
    levels = np.unique(values)
    ids = levels[(levels > 0) & ~np.isin(levels, _IGNORE)]
    numbered = 0 < ids.max(initial=0) <= _MOST_IDS and not (ids % 1).any()
    if len(levels) == 1:
        return values > (_NEAR if lossy else 0)
    if levels[0] > levels[-1] / 4 or (numbered and levels[0] > 0):
        raise _AmbiguousError(
            f"its values run from {levels[0]:g} to {levels[-1]:g}, with no 0 for the background"
        )
    if lossy and levels[-1] <= _MOST_IDS:
        raise _AmbiguousError("JPEG does not keep values as small as its own")
    if numbered and not lossy:
        return np.isin(values, ids)
    # Exact ids may be of any size, as are Cityscapes' 26 for cars and 26,001 for one of them.
    exact = not (lossy or levels[0] or levels[-1] in _IGNORE or (ids % 1).any())
    are_few = len(ids) <= _MOST_IDS or levels[-1] > 255
    if not _has_plateaus(values, darkest=0 if exact and are_few else 0.05):
        inside = values > levels[-1] / 2
        if _border(inside) == 1:
            raise _AmbiguousError("it is black on white (if all the white is meant, give it as 1)")
        return inside
    if lossy or levels[-1] in _IGNORE or (ids % 1).any():
        raise _AmbiguousError("it has areas of grey, which could be inside or outside")
    return values > 0


def _has_plateaus(values: np.ndarray, darkest: float = 0.05) -> bool:
    """Whether the values between the darkest and brightest fill areas, and not only edges."""
    between = (values > darkest * values.max()) & (values < 0.95 * values.max())
    flat = between[:-1, :-1].copy()
    for neighbour in (values[1:, :-1], values[:-1, 1:], values[1:, 1:]):
        flat &= neighbour == values[:-1, :-1]
    plateaus = bool(flat.sum() > between.sum() / 5)
    if not plateaus and between.mean() > 0.6:
        raise _AmbiguousError("it is shaded like a photograph")
    return plateaus
