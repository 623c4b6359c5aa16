"""Decoding image files as people have them, and bringing them to a model's size."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from data_pipelines.errors import InputError

MAX_PIXELS = 80_000_000
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
# Pillow hands some other formats to outside programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Yields the image, upright. Any failure to decode it becomes an error that names the file."""
    too_large = f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield ImageOps.exif_transpose(image)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: cannot be decoded ({error})") from error


def read_image(path: Path) -> Image.Image:
    """Returns 8-bit RGB. 16-bit values are scaled down, and transparency is laid over white."""
    with _opened(path) as image:
        if image.mode == "F" or image.mode.startswith("I"):
            values, top = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
            if not 0 <= values.min() <= values.max() <= top:
                raise InputError(f"{path}: has values outside 0 to {top}, so its scale is unknown")
            return Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8)).convert("RGB")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def read_mask(path: Path) -> Image.Image:
    """Returns 255 where the file is over half of its own brightest value, and 0 elsewhere."""
    with _opened(path) as image:
        if image.mode in ("RGBA", "LA"):
            colour, alpha = np.asarray(image.convert("RGB")).max(-1), np.asarray(image)[..., -1]
            values = colour * (alpha / 255) if colour.any() or alpha.all() else alpha
        else:
            values = np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
            values = values.max(-1) if values.ndim == 3 else values
        return Image.fromarray(np.where(values > values.max() / 2, 255, 0).astype(np.uint8))


class Placement(NamedTuple):
    """How an image goes onto the model's canvas. Its masks and points go the same way."""

    source: tuple[float, float, float, float]  # left, top, right, bottom in the original
    target: tuple[int, int, int, int]  # the same on the canvas
    size: tuple[int, int]  # the canvas's height and width

    @classmethod
    def of(cls, image: Image.Image, size: tuple[int, int], fit: str) -> Placement:
        """`fit` is `pad` (all of the image, on black), `crop` (its centre) or `stretch`."""
        height, width = size
        source, target = (0.0, 0.0, float(image.width), float(image.height)), (0, 0, width, height)
        scales = width / image.width, height / image.height
        if fit == "pad":
            w, h = (max(1, round(side * min(scales))) for side in image.size)
            left, top = (width - w) // 2, (height - h) // 2
            target = (left, top, left + w, top + h)
        elif fit == "crop":
            x = max(0.0, (image.width - width / max(scales)) / 2)
            y = max(0.0, (image.height - height / max(scales)) / 2)
            source = (x, y, image.width - x, image.height - y)
        return cls(source, target, size)

    def image(self, image: Image.Image) -> np.ndarray:
        left, top, right, bottom = self.target
        canvas = Image.new(image.mode, self.size[::-1])
        resized = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, self.source)
        canvas.paste(resized, (left, top))
        return np.asarray(canvas)

    def mask(self, mask: Image.Image) -> np.ndarray:
        """The pixels that the region half covers; or, if it is too thin for any, the best ones."""
        cover = self.image(mask.convert("F"))
        return cover > min(255, cover.max()) / 2

    def points(self, points: np.ndarray) -> np.ndarray:
        """Moves `(count, 2)` points given as x, y. One that is cropped away becomes NaN."""
        source, target = np.reshape(self.source, (2, 2)), np.reshape(self.target, (2, 2))
        share = (points - source[0]) / (source[1] - source[0])
        inside = ((share >= 0) & (share <= 1)).all(1, keepdims=True)
        return np.where(inside, target[0] + share * (target[1] - target[0]), np.nan).astype("f")


def prepare(image: Image.Image, size: tuple[int, int], fit: str, equalize: bool) -> np.ndarray:
    """What a model sees of an RGB image, before normalising."""
    return Placement.of(image, size, fit).image(ImageOps.equalize(image) if equalize else image)
