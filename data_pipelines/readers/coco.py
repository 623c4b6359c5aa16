"""Regions from COCO JSON, as CVAT, Label Studio and COCO itself write it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.files import Json
from data_pipelines.images.shapes import Boxes, Framed, Points, Polygons, RunLengths, Shape, turned
from data_pipelines.readers.region_names import Named, Owners, region_key


def shapes(path: Path, content: Json, owners: Owners, radius: float) -> Iterator[Named]:
    try:
        images = _by_id(path, content["images"], "file_name")
        categories = _by_id(path, content["categories"], "name")
        annotations = list(content["annotations"])
        label_studio = (content.get("info") or {}).get("contributor") == "Label Studio"
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not COCO JSON, with images, categories and annotations. Export it as COCO."
        ) from error

    for place, annotation in enumerate(annotations):
        where = f"{path}, annotation {place + 1}"
        try:
            image, category = images[annotation["image_id"]], categories[annotation["category_id"]]
            where += f" on {image['file_name']}"
            for name, shape in list(_shapes(annotation, category, owners, radius)):
                yield Named(
                    image["file_name"], name, _framed(shape, image, where, label_studio), where
                )
        except InputError as error:
            raise InputError(f"{where}: {error}.") from error
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise InputError(f"{where} is not as COCO has it: {error!r}.") from error


def _by_id(path: Path, entries: Sequence[Json], name: str) -> dict[object, dict[str, Json]]:
    found: dict[object, dict[str, Json]] = {}
    for entry in entries:
        if (first := found.setdefault(entry["id"], entry)).get(name) != entry.get(name):
            raise InputError(
                f"{path} gives the id {entry['id']!r} to both {first.get(name)!r} and "
                f"{entry.get(name)!r}. If it joins two exports, number the second one anew."
            )
    return found


def _shapes(
    annotation: Mapping[str, Json], category: Mapping[str, Json], owners: Owners, radius: float
) -> Iterator[tuple[str, Shape]]:
    """Each keypoint that is named after a concept, and the category's most exact shape."""
    keypoints = np.reshape(np.array(annotation.get("keypoints") or [], float), (-1, 3))
    names = [str(name) for name in category.get("keypoints") or ()]
    named = any(region_key(name) in owners for name in names)
    if named and len(keypoints) not in (0, len(names)):
        raise InputError(
            f"it has {len(keypoints)} keypoints for {len(names)} names, so they cannot be matched. "
            "If it is from Label Studio, give that tool's own JSON export"
        )
    for name, (x, y, visible) in zip(names * named, keypoints.tolist(), strict=False):
        if visible > 0:
            yield name, Points(((x, y),), radius)

    name, points = str(category["name"]), keypoints[keypoints[:, 2] > 0, :2]
    x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    corners = np.array([[x, y], [x + width, y + height]])
    # The tools give points a box that merely encloses them.
    enclosing = len(points) and np.abs([points.min(0), points.max(0)] - corners).max() <= 1
    if segmentation := annotation.get("segmentation"):
        if isinstance(segmentation, dict):
            counts, (rows, columns) = segmentation["counts"], segmentation["size"]
            runs = counts if isinstance(counts, str) else tuple(map(int, counts))
            yield name, RunLengths(runs, (int(columns), int(rows)))
            return
        lists = segmentation if isinstance(segmentation[0], list) else [segmentation]
        outlines = [np.reshape(np.array(flat, float), (-1, 2)) for flat in lists if len(flat) > 4]
        if outlines:
            yield name, _polygons(outlines)
            return
    if min(width, height) > 0 and max(width, height) > 1 and not enclosing:  # Else it is a point.
        degrees = float((annotation.get("attributes") or {}).get("rotation") or 0)
        yield (
            name,
            Polygons((turned(corners, degrees),))
            if degrees
            else Boxes(((x, y, x + width, y + height),)),
        )
    elif len(points) and not named:
        yield name, Points(tuple(map(tuple, points.tolist())), radius)
    elif not len(keypoints):
        if not annotation.get("bbox"):
            raise InputError("it has no box, outline or point")
        yield name, Points(((x + width / 2, y + height / 2),), radius)


def _polygons(outlines: Sequence[np.ndarray]) -> Polygons:
    if not all(np.isfinite(outline).all() for outline in outlines):
        raise InputError("its outline holds something that is not a number")
    return Polygons(tuple(tuple(map(tuple, outline.tolist())) for outline in outlines))


def _framed(shape: Shape, image: Mapping[str, Json], where: str, label_studio: bool) -> Framed:
    frame = int(image.get("width") or 0), int(image.get("height") or 0)
    if isinstance(shape, RunLengths):
        return Framed(shape, shape.frame, where)
    # Label Studio shows an image upright, but reports the size that it is stored in. It scales
    # outlines to that size, and leaves boxes and points as they were drawn.
    sideways = ("stretch" if isinstance(shape, Polygons) else "swap") if label_studio else "keep"
    return Framed(shape, frame if min(frame) > 0 else None, where, sideways)
