"""Finding near copies among images, so that a split can keep them on one side."""

from __future__ import annotations

import numpy as np
from PIL import Image
from scipy import sparse
from scipy.sparse import csgraph

SIDE = 12
_NEAR = 0.25  # Of the usual distance between two images.
_LEAST_UNEXPLAINED = 0.1
_LARGEST_SHARE = 0.2  # More images than this are no copies of one photograph, but merely alike.
_CELLS_AT_ONCE = 2**24


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX))


def near_copies(thumbnails: np.ndarray, concepts: np.ndarray) -> np.ndarray:
    """A number for each image, which it shares with its copies, whatever their brightness.

    Drawn scenes look alike wherever their concepts are. So distances are measured against the
    differences that the concepts do not explain.
    """
    x = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    x -= x.mean(1, keepdims=True)
    x /= np.maximum(x.std(1, keepdims=True), 8)
    x -= x.mean(0)
    known = np.c_[np.nan_to_num(concepts, nan=0.5), np.ones(len(x))]
    known = known if len(x) > 2 * known.shape[1] else known[:, -1:]
    rest = x - known @ np.linalg.lstsq(known, x, rcond=None)[0]
    rest *= np.sqrt(len(x) / max(len(x) - known.shape[1], 1))  # A fit also takes some of the noise.
    if np.square(rest).sum() > _LEAST_UNEXPLAINED * np.square(x).sum():
        usual = np.sqrt(2 * np.median(np.square(rest).sum(1)))
        for reach in usual * _NEAR / np.array([1, 2, 4, 16]):
            numbers = _within(x, reach)
            if np.bincount(numbers).max() <= max(2, _LARGEST_SHARE * len(x)):
                return numbers
    return np.arange(len(x))


def _within(x: np.ndarray, reach: float) -> np.ndarray:
    """The connected groups of rows that lie within `reach` of each other."""
    count, squares = len(x), np.square(x).sum(1)
    numbers, step = np.arange(count), max(1, _CELLS_AT_ONCE // count)
    for first in range(0, count, step):
        rows, later = slice(first, first + step), slice(first, None)
        near = squares[rows, None] + squares[later] - 2 * x[rows] @ x[later].T < reach**2
        pairs = numbers[first + np.argwhere(near).T]
        links = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (count, count))
        numbers = csgraph.connected_components(links, directed=False)[1][numbers]
    return numbers


def merged_groups(*groupings: np.ndarray) -> np.ndarray:
    """For each row, the first that is in a group with it by any of these, directly or not."""
    count = len(groupings[0])
    found = (np.unique(own, return_index=True, return_inverse=True) for own in groupings)
    ends = np.concatenate([first[inverse] for _, first, inverse in found])
    starts = np.resize(np.arange(count), len(ends))
    links = sparse.coo_array((np.ones(len(ends), bool), (starts, ends)), (count, count))
    numbers = csgraph.connected_components(links, directed=False)[1]
    return np.unique(numbers, return_index=True)[1][numbers]


def copies_note(numbers: np.ndarray) -> list[str]:
    copies = len(numbers) - len(np.unique(numbers))
    note = f"{copies} of the images are near copies of others, and share their splits."
    return [note] * bool(copies)
