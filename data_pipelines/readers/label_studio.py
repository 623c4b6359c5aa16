"""Regions from Label Studio's own JSON export. Its numbers are percentages of the image's sides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.files import Json
from data_pipelines.images import SUFFIXES
from data_pipelines.images.decoding import MAX_PIXELS
from data_pipelines.images.shapes import (
    Bitmap,
    Boxes,
    Framed,
    Points,
    Polygons,
    Shape,
    oval,
    turned,
)
from data_pipelines.readers.region_names import Named


def shapes(path: Path, tasks: Sequence[Json], radius: float) -> Iterator[Named]:
    for place, task in enumerate(tasks):
        where = f"{path}, task {place + 1}"
        try:
            sources = [text for text in task["data"].values() if isinstance(text, str)]
            image = next(
                (s for s in sources if any(end in s.lower() for end in SUFFIXES)), sources[0]
            )
            results = [
                r
                for own in task["annotations"]
                if not own.get("was_cancelled")
                for r in own["result"]
            ]
            # A shape and its label are one result, or two that share an id.
            names: dict[object, list[str]] = {}
            for result in results:
                if result["type"].endswith("labels"):
                    names.setdefault(result.get("id", id(result)), []).extend(
                        result["value"][result["type"]]
                    )
            for result in results:
                if shape := _shape(result, radius):
                    for name in dict.fromkeys(names.get(result.get("id", id(result)), ())):
                        frame = result["original_width"], result["original_height"]
                        yield Named(image, name, Framed(shape, frame, where), where)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise InputError(
                f"{where} is not as Label Studio's JSON export has it: {error!r}. Export JSON or "
                "COCO, and not JSON-MIN."
            ) from error


def _shape(result: Mapping[str, Json], radius: float) -> Shape | None:
    kind, value = result["type"].removesuffix("labels"), result.get("value", {})
    if kind not in ("rectangle", "polygon", "ellipse", "keypoint", "brush"):
        return None
    width, height = result["original_width"], result["original_height"]

    def pixels(*pair: str) -> np.ndarray:
        return np.array([value[name] for name in pair], float) * (width, height) / 100

    if kind == "brush":
        return Bitmap.of(_brush(value["rle"]).reshape(height, width, 4)[..., 3] > 127)
    if kind == "polygon":
        return Polygons((tuple((x * width / 100, y * height / 100) for x, y in value["points"]),))
    start, degrees = pixels("x", "y"), value.get("rotation", 0)
    if kind == "keypoint":
        return Points((tuple(start.tolist()),), radius)
    if kind == "ellipse":
        return Polygons((oval(start, pixels("radiusX", "radiusY"), degrees),))
    corners = np.array([start, start + pixels("width", "height")])
    if not degrees:
        return Boxes((tuple(corners.ravel().tolist()),))
    return Polygons((turned(corners, degrees, start),))


def _brush(encoded: Sequence[int]) -> np.ndarray:
    """A stream of bits: a header, and then runs that each repeat one value or list their own."""
    bits, at = "".join(f"{byte:08b}" for byte in encoded), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    total, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total > 4 * MAX_PIXELS:
        raise ValueError("its brush is larger than any image")
    values, done = np.zeros(total, np.uint8), 0
    while done < total:
        repeats, length = take(1), take(widths[take(2)]) + 1
        values[done : done + length] = (
            take(word) if repeats else [take(word) for _ in range(length)]
        )
        done += length
    return values
