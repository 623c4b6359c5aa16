"""Decoding image files as people have them."""

from __future__ import annotations

import contextlib
import re
import struct
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from data_pipelines.errors import InputError

MAX_PIXELS = 80_000_000
FULL_SCALE = 2**16 - 1
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
# Pillow hands some other formats to outside programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_PHOTOMETRIC = ExifTags.Base.PhotometricInterpretation
_STRAY_SHARE = 0.04  # Of an image's pixels, this many may be brighter than white.
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


class View(NamedTuple):
    """The size of an upright image, and the EXIF orientation that its file has."""

    width: int
    height: int
    orientation: int = 1


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ImageFile]:
    """Yields the image, not yet decoded. Any failure becomes an error that names the file.

    Given a path, Pillow would map the file into memory, which scrambles a sideways TIFF.
    """
    too_large = f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image") from error
    except (OSError, ValueError, SyntaxError, TypeError, IndexError, struct.error) as error:
        raise InputError(f"{path}: cannot be decoded ({error})") from error


def read_image(path: Path, white_level: int = FULL_SCALE) -> Image.Image:
    """Returns upright 8-bit RGB, with transparency laid over white.

    In a file of more than 8 bits, `white_level` becomes 255. A dataset's `Description` has its own.
    """
    return read_with_view(path, white_level)[0]


def read_with_view(
    path: Path, white_level: int = FULL_SCALE, least: int = 0
) -> tuple[Image.Image, View]:
    """A JPEG is decoded at a reduced size if that leaves its longer side `least` pixels.

    That is several times quicker. The view has its full size.
    """
    with opened(path) as file:
        full = file.size
        across, down = (-(-side * least // max(full)) for side in full)
        reduced = least and file.draft(None, (across, down))
        deep_colour = white_level < FULL_SCALE and _layout(file)
        zero_is_white = isinstance(file, TiffImageFile) and file.tag_v2.get(_PHOTOMETRIC) == 0
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1)  # It may decode the file.
        image = upright(file)
        if image.mode == "F" or image.mode.startswith("I"):
            top = 1 if image.mode == "F" else white_level
            image = _scaled(path, np.asarray(image), top)
            if zero_is_white:  # Pillow heeds that tag only up to 8 bits.
                image = ImageOps.invert(image)
        elif deep_colour:
            image.paste(_with_alpha(_scaled(path, _colours(path, image), white_level), image))
        width, height = (
            (full[::-1] if orientation in range(5, 9) else full) if reduced else image.size
        )
        view = View(width, height, orientation if orientation in range(1, 9) else 1)
        return _opaque(image), view


def as_shown(given: Image.Image, white_level: int = FULL_SCALE) -> Image.Image:
    """As `read_image`, for an image that Pillow has opened already."""
    image = upright(given)
    if image.mode == "F" or image.mode.startswith("I"):
        top = 1 if image.mode == "F" else white_level
        image = _scaled("A PIL image", np.asarray(image), top)
    return _opaque(image)


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def upright(file: Image.Image) -> Image.Image:
    """Pillow's own function writes the tags anew, which fails on those of many cameras."""
    file.load()  # This turns a TIFF, and removes its tag.
    turn = _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    return file.copy() if turn is None else file.transpose(turn)


def white_levels_of(path: Path) -> tuple[int, int] | None:
    """For a 16-bit file: the top of the fewest bits that hold its bulk, and that hold its peak.

    A few pixels at the very top are dead, or are lettering, and say nothing of the scale.
    """
    with contextlib.suppress(InputError), opened(path) as file:
        if file.mode.startswith("I") or _layout(file):
            image = upright(file)
            values = np.asarray(image) if file.mode.startswith("I") else _colours(path, image)
            if 0 <= values.min() <= values.max() <= FULL_SCALE:
                bulk = int(np.quantile(values, 1 - _STRAY_SHARE, method="higher"))
                peak = int(values.max(where=values < FULL_SCALE, initial=bulk)) or values.max()
                return _top(bulk), _top(int(peak))
    return None


def _top(value: int) -> int:
    return 2 ** max(8, value.bit_length()) - 1


def _scaled(path: Path | str, values: np.ndarray, top: int) -> Image.Image:
    values, most = values.astype(np.float32), FULL_SCALE if top > 1 else top
    if not 0 <= values.min() <= values.max() <= most or np.mean(values > top) > _STRAY_SHARE:
        raise InputError(f"{path}: has values outside 0 to {top}, so its scale is unknown")
    return Image.fromarray(np.rint(values.clip(max=top) * (255 / top)).astype(np.uint8))


def _with_alpha(image: Image.Image, source: Image.Image) -> Image.Image:
    if source.mode == "RGBA":
        image.putalpha(source.getchannel("A"))
    return image


def _layout(file: ImageFile) -> re.Match[str] | None:
    """How an undecoded file lays out its colours, if they have 16 bits."""
    arguments = file.tile[0].args if file.tile else None
    return _DEEP_COLOUR.fullmatch(str(arguments[0] if isinstance(arguments, tuple) else arguments))


def _colours(path: Path, high_bytes: Image.Image) -> np.ndarray:
    """Pillow keeps each 16-bit colour's high byte. Told the other byte order, it keeps the low."""
    with opened(path) as file:
        layout = _layout(file)
        assert layout
        big = layout[2] == "B" or (layout[2] == "N" and sys.byteorder == "big")
        other = layout[1] + "BL"[big]
        file.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in file.tile
        ]
        low_bytes = np.asarray(upright(file))
    return (np.asarray(high_bytes).astype(np.uint16) * 256 + low_bytes)[..., :3]
