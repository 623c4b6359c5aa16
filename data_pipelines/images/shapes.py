"""Regions as datasets store them: mask files, boxes, points, polygons, discs and run lengths.

Each draws itself over an image of a given width and height: 255 inside, and 0 outside.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from data_pipelines.errors import InputError
from data_pipelines.images.decoding import MAX_PIXELS
from data_pipelines.images.masks import read_mask

Size = tuple[int, int]
Point = tuple[float, float]


class Shape(Protocol):
    def mask(self, size: Size) -> Image.Image:
        """Over an upright image of this width and height, or in a frame of the shape's own."""


def same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.05


@dataclasses.dataclass(frozen=True)
class MaskFile:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def mask(self, size: Size) -> Image.Image:
        return read_mask(self.path)


@dataclasses.dataclass(frozen=True)
class Framed:
    """A shape that was drawn on a copy of the image, whose width and height are `frame`.

    Where the frame lies `sideways` to the image, `keep` leaves it so, `swap` turns the frame but
    not the shape, and `stretch` takes the shape's coordinates as shares of the frame.
    """

    shape: Shape
    frame: Size | None
    origin: str
    sideways: str = "keep"

    def __str__(self) -> str:
        return self.origin

    def mask(self, size: Size) -> Image.Image:
        frame = self.frame or size
        turned = frame[::-1] == size or (
            not same_shape(frame, size) and same_shape(frame[::-1], size)
        )
        try:
            if frame[0] * frame[1] > MAX_PIXELS:
                raise InputError(f"its image is over {MAX_PIXELS // 10**6} megapixels")
            mask = self.shape.mask(frame[::-1] if turned and self.sideways == "swap" else frame)
            if isinstance(self.shape, Polygons) and not mask.getbbox():
                raise InputError(f"its outline lies outside the {frame[0]}x{frame[1]} image")
        except InputError as error:
            raise InputError(f"{self}: {error}") from error
        return mask.resize(size) if turned and self.sideways == "stretch" else mask


def _shown(numbers: tuple[float, ...]) -> str:
    return " ".join(f"{number:g}" for number in numbers)


@dataclasses.dataclass(frozen=True)
class Boxes:
    boxes: tuple[tuple[float, ...], ...]  # Left, top, right and bottom, on the pixels' edges.

    def __post_init__(self) -> None:
        for box in self.boxes:
            if not (np.isfinite(box).all() and box[0] < box[2] and box[1] < box[3]):
                raise InputError(
                    f"the box {_shown(box)} must be x0 y0 x1 y1: its top left corner, and then "
                    "its bottom right, not its size"
                )

    def mask(self, size: Size) -> Image.Image:
        cover = np.zeros(size[::-1], np.float32)
        for box in self.boxes:
            across, down = (
                np.diff(np.arange(side + 1).clip(box[axis], box[axis + 2])).astype(np.float32)
                for axis, side in enumerate(size)
            )
            if across.sum() * down.sum() < (box[2] - box[0]) * (box[3] - box[1]) / 2:
                raise InputError(
                    f"most of the box {_shown(box)} lies outside the {size[0]}x{size[1]} image"
                )
            np.maximum(cover, np.outer(down, across), out=cover)
        return Image.fromarray(np.ceil(cover * 255).astype(np.uint8))


@dataclasses.dataclass(frozen=True)
class Points:
    points: tuple[tuple[float, ...], ...]  # x and y
    radius: float  # Of each one's disc, as a share of the image's shorter side.

    def mask(self, size: Size) -> Image.Image:
        inside = np.zeros(size[::-1], bool)
        down, across = np.ogrid[: size[1], : size[0]]
        for x, y in self.points:
            if not (0 <= x <= size[0] and 0 <= y <= size[1]):
                raise InputError(
                    f"the point {_shown((x, y))} lies outside the {size[0]}x{size[1]} image"
                )
            reach = max(0.75, self.radius * min(size))
            inside |= (across + 0.5 - x) ** 2 + (down + 0.5 - y) ** 2 <= reach**2
        return Image.fromarray(inside * np.uint8(255))


@dataclasses.dataclass(frozen=True)
class Polygons:
    outlines: tuple[tuple[Point, ...], ...]
    frame: Size | None = None  # The width and height that the points refer to, if not the image's.

    def mask(self, size: Size) -> Image.Image:
        inside, scale = np.zeros(size[::-1], bool), np.divide(size, self.frame or size)
        for outline in self.outlines:
            if len(outline) > 2:
                _fill(inside, np.array(outline) * scale)
        return Image.fromarray(inside * np.uint8(255))


def _fill(inside: np.ndarray, points: np.ndarray) -> None:
    """Sets the pixels whose centres the outline encloses. Pillow would add those that it touches.

    An outline that is too thin to enclose any gets the pixels at its corners.
    """
    (height, width), (x0, y0), (x1, y1) = inside.shape, points.T, np.roll(points, -1, 0).T
    top, bottom = np.clip([np.floor(y0.min()), np.ceil(y0.max())], 0, height).astype(int)
    centres = np.arange(top, bottom)[:, None] + 0.5
    row, edge = np.nonzero((y0 <= centres) != (y1 <= centres))
    x = x0[edge] + (centres[row, 0] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    crossings = np.zeros((bottom - top, width + 1), bool)
    np.logical_xor.at(crossings, (row, np.ceil(x - 0.5).clip(0, width).astype(int)), True)
    enclosed = np.logical_xor.accumulate(crossings, 1)[:, :-1]
    inside[top:bottom] |= enclosed
    if not enclosed.any():
        corners = points[((points >= 0) & (points < (width, height))).all(1)].astype(int)
        inside[corners[:, 1], corners[:, 0]] = True


@dataclasses.dataclass(frozen=True)
class Shares:
    """Shapes whose coordinates are shares of the image's sides, and so can be drawn at any size.

    Four numbers are a box's two corners, and more are the x and y of an outline's points.
    """

    shapes: tuple[tuple[float, ...], ...]

    def mask(self, size: Size) -> Image.Image:
        inside = np.zeros(size[::-1], bool)
        for numbers in self.shapes:
            points = np.reshape(numbers, (-1, 2)) * size
            if len(points) > 2:
                _fill(inside, points)
            elif (points[0] < points[1]).all():
                start, end = points.round().astype(int)
                (left, top), (right, bottom) = np.clip([start, np.maximum(end, start + 1)], 0, None)
                inside[top:bottom, left:right] = True
        return Image.fromarray(inside * np.uint8(255))


@dataclasses.dataclass(frozen=True)
class Discs:
    discs: tuple[tuple[float, float, float], ...]  # x, y and radius

    def mask(self, size: Size) -> Image.Image:
        mask = Image.new("L", size)
        for x, y, radius in self.discs:
            ImageDraw.Draw(mask).ellipse((x - radius, y - radius, x + radius, y + radius), 255)
        return mask


@dataclasses.dataclass(frozen=True)
class RunLengths:
    """COCO's runs of outside and inside, down each column in turn: numbers, or compressed text."""

    counts: str | tuple[int, ...]
    frame: Size

    def runs(self) -> list[int]:
        """Each is signed, five bits to a character; from the fourth, relative to two runs before.

        >>> RunLengths("PVWX6", (2828, 2320)).runs() == [2828 * 2320]
        True
        """
        if not isinstance(self.counts, str):
            return list(self.counts)
        runs: list[int] = []
        number = shift = 0
        for code in (ord(character) - 48 for character in self.counts):
            number, shift = number | (code & 31) << shift, shift + 5
            if not code & 32:
                number -= (1 << shift) if code & 16 else 0
                runs.append(number + (runs[-2] if len(runs) > 2 else 0))
                number = shift = 0
        return runs

    def mask(self, size: Size) -> Image.Image:
        runs, (width, height) = self.runs(), self.frame
        if sum(runs) != width * height or min(runs, default=-1) < 0 or width * height > MAX_PIXELS:
            raise InputError(f"a run-length mask does not fill its {width}x{height} frame")
        pixels = np.repeat(np.resize(np.array([0, 255], np.uint8), len(runs)), runs)
        return Image.fromarray(pixels.reshape(width, height).T).resize(
            size, Image.Resampling.BILINEAR
        )


def check_pixels(shapes: Iterable[Shape], where: str) -> None:
    """Refuses coordinates that all lie between 0 and 1, as YOLO's and other tools' do."""
    largest = []
    for shape in shapes:
        match shape.shape if isinstance(shape, Framed) else shape:
            case Boxes(numbers) | Points(numbers):
                largest.append(np.max(numbers))
            case Polygons(outlines):
                largest += map(np.max, outlines)
    if largest and max(largest) <= 1:
        raise InputError(
            f"{where} holds no number above 1. Give pixels of the original image, and not shares "
            "of it."
        )


def turned(
    corners: np.ndarray, degrees: float, about: np.ndarray | None = None
) -> tuple[Point, ...]:
    """The outline of a box that is turned clockwise about its centre, or about another point."""
    (left, top), (right, bottom) = corners
    points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return _turned(points, degrees, corners.mean(0) if about is None else about)


def oval(centre: np.ndarray, radii: np.ndarray, degrees: float) -> tuple[Point, ...]:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    return _turned(centre + radii * np.c_[np.cos(angles), np.sin(angles)], degrees, centre)


def _turned(points: np.ndarray, degrees: float, about: np.ndarray) -> tuple[Point, ...]:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return tuple((x, y) for x, y in (about + (points - about) @ [[cos, sin], [-sin, cos]]).tolist())


@dataclasses.dataclass(frozen=True)
class Bitmap:
    """A mask with a frame of its own, as packed bits."""

    bits: bytes
    frame: Size

    @classmethod
    def of(cls, inside: np.ndarray) -> Bitmap:
        return cls(np.packbits(inside, axis=1).tobytes(), (inside.shape[1], inside.shape[0]))

    def mask(self, size: Size) -> Image.Image:
        return Image.frombytes("1", self.frame, self.bits).convert("L")
