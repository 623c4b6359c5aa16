"""Images that lie inside a table, as bytes, PIL images or arrays. They are written out as files."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from data_pipelines.errors import InputError
from data_pipelines.files import atomic

_FOR_PNG = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def extracted(cell: object, folder: Path) -> object:
    """The path of the image that a cell holds, named by its content; or else the cell."""
    name = ""
    if isinstance(cell, Mapping) and cell.keys() == {"bytes", "path"}:  # As Hugging Face has it.
        name, cell = PureWindowsPath(cell["path"] or "").name, cell["bytes"] or cell["path"]
    if isinstance(cell, np.ndarray) and cell.ndim > 1 and min(cell.shape[:2]) > 4:
        pixels = cell
        try:
            cell = Image.fromarray(pixels)
        except TypeError as error:
            raise InputError(
                f"An image must be uint8 with its channels last, "
                f"got {pixels.dtype} of {pixels.shape}."
            ) from error
    if isinstance(cell, Image.Image):
        name, buffer = Path(getattr(cell, "filename", "")).stem or "image", io.BytesIO()
        name += ".png" if cell.mode in _FOR_PNG else ".tiff"
        cell.save(buffer, Path(name).suffix[1:], exif=cell.getexif(), compress_level=1)
        cell = buffer.getvalue()
    if not isinstance(cell, bytes):
        return cell
    path = folder / hashlib.sha256(cell).hexdigest()[:20] / (name.strip(".") or "image")
    if not path.exists():
        with atomic(path) as draft:
            draft.write_bytes(cell)
    return path
