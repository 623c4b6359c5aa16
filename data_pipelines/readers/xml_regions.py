"""Regions from Pascal VOC's XML, and from CVAT's own export, "CVAT for images"."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.images.decoding import MAX_PIXELS
from data_pipelines.images.shapes import (
    Bitmap,
    Boxes,
    Framed,
    Points,
    Polygons,
    Shape,
    Size,
    oval,
    turned,
)
from data_pipelines.readers.region_names import Named
from data_pipelines.readers.text import read_bytes


def shapes(path: Path, radius: float) -> Iterator[Named]:
    try:
        root = ElementTree.fromstring(read_bytes(path))
        if root.tag not in ("annotation", "annotations") or root.find("track") is not None:
            raise InputError("it is neither Pascal VOC nor 'CVAT for images'")
        yield from _voc(path, root) if root.tag == "annotation" else _cvat(path, root, radius)
    except (ElementTree.ParseError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the regions in {path}: {error}.") from error


def _voc(path: Path, root: ElementTree.Element) -> Iterator[Named]:
    width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
    # Tools that rename an image and its XML file together often leave the old name inside.
    written = (root.findtext("filename") or "").strip().replace("\\", "/")
    image = (
        written if Path(written).stem == path.stem and Path(written).suffix else f"{path.stem}.*"
    )
    for thing in (*root.iter("object"), *root.iter("part")):
        box = [
            float(thing.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
        ]
        shape = Boxes(((max(box[0] - 1, 0), max(box[1] - 1, 0), *box[2:]),))  # It counts from 1.
        framed = Framed(shape, (width, height) if width and height else None, str(path))
        yield Named(image, thing.findtext("name", "").strip(), framed, str(path))


def _cvat(path: Path, root: ElementTree.Element, radius: float) -> Iterator[Named]:
    for image in root.iter("image"):
        name = image.attrib["name"]
        frame = (int(image.attrib["width"]), int(image.attrib["height"]))
        for element in image.iter():
            if element.get("outside") != "1" and (shape := _drawn(element, frame, radius)):
                where = f"{path}, image {name}"
                yield Named(name, element.attrib["label"], Framed(shape, frame, where), where)


def _drawn(element: ElementTree.Element, frame: Size, radius: float) -> Shape | None:
    def numbers(*names: str) -> np.ndarray:
        return np.array([element.attrib[name] for name in names], float)

    degrees = float(element.get("rotation", 0))
    match element.tag:
        case "box" if not degrees:
            return Boxes((tuple(numbers("xtl", "ytl", "xbr", "ybr").tolist()),))
        case "box":
            return Polygons((turned(numbers("xtl", "ytl", "xbr", "ybr").reshape(2, 2), degrees),))
        case "ellipse":
            return Polygons((oval(numbers("cx", "cy"), numbers("rx", "ry"), degrees),))
        case "polygon" | "polyline" | "points":
            pairs = (pair.split(",") for pair in element.attrib["points"].split(";"))
            points = tuple((float(x), float(y)) for x, y in pairs)
            return Polygons((points,)) if element.tag == "polygon" else Points(points, radius)
        case "mask" if frame[0] * frame[1] <= MAX_PIXELS:
            left, top, width, height = numbers("left", "top", "width", "height").astype(int)
            runs = np.array(element.attrib["rle"].split(","), int)
            inside = np.zeros(frame[::-1], bool)
            if runs.sum() != inside[top : top + height, left : left + width].size:
                raise ValueError("a mask's runs do not fill its box")
            own = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            inside[top : top + height, left : left + width] = own
            return Bitmap.of(inside)
    return None
