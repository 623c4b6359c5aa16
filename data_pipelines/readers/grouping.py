"""Which rows of a table are not independent: one patient's, one image's, or near copies."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.copies import SIDE, copies_note, merged_groups, near_copies, thumbnail
from data_pipelines.errors import InputError, listing
from data_pipelines.images.decoding import read_with_view
from data_pipelines.readers.spelling import canonical
from data_pipelines.readers.tables import BLANK, Table, key
from data_pipelines.storage.cache import cache_key, entry
from data_pipelines.storage.drawing import in_parallel
from data_pipelines.storage.local import cache_folder
from data_pipelines.storage.store import read_arrays

_ID = r"(id|uid|uuid|no|nr|num|number|code|name)"
_NAMES_A_GROUP = re.compile(
    rf"(.* )?(patient|participant|donor)( ?{_ID})?|subject|mrn|pid|(.* )?"
    rf"(subject|person|individual|animal|lesion|case|study|exam|slide|specimen|video) ?{_ID}"
)


def group_columns(table: Table, taken: Collection[str]) -> list[str]:
    """Those with a name such as `patient_id`, but for any whose key is `taken`."""
    named = (name for name in table.header if key(name) not in taken)
    return [
        n for n in named if _NAMES_A_GROUP.fullmatch(key(re.sub("([a-z])([A-Z])", r"\1 \2", n)))
    ]


def by_column(table: Table, column: str, given: np.ndarray | None) -> np.ndarray:
    """A row with a blank stands alone. No group may lie in two of the `given` splits."""
    names = np.array(canonical(table.column(column))[0])
    known = ~np.isin(np.char.lower(names), BLANK)
    if given is not None:
        pairs = np.unique(np.c_[names, given][known], axis=0)
        groups, counts = np.unique(pairs[:, 0], return_counts=True)
        if (counts > 1).any():
            raise InputError(
                f"{table.path}: these values of {column!r} lie in more than one split, so held-out "
                f"images are not new to the model: {listing(groups[counts > 1])}. Remove the split "
                f"to have one made, or, if that is meant, pass --ignore_columns={column}."
            )
    return np.where(known, np.unique(names, return_inverse=True)[1], -1 - np.arange(len(names)))


def by_likeness(images: Sequence[Path], concepts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Near copies, and a note on them. An image that cannot be read stands alone."""
    files, first, rows = np.unique(np.array(images, object), return_index=True, return_inverse=True)

    def build(folder: Path) -> None:
        small = list(in_parallel(_thumbnail, list(files), "Looking for copies", (128, 128)))
        read = np.flatnonzero([one is not None for one in small])
        pixels = np.reshape([small[i] for i in read], (-1, SIDE, SIDE, 3))
        np.savez(folder / "thumbnails.npz", read=read, pixels=pixels)

    folder = cache_folder() / "thumbnails" / cache_key([(SIDE, files)])
    stored = entry(folder, build, lambda folder: read_arrays(folder / "thumbnails.npz"))
    read, numbers = stored["read"], -1 - np.arange(len(files))
    if len(read):
        numbers[read] = near_copies(stored["pixels"], concepts[first[read]])
    return merged_groups(numbers[rows]), copies_note(numbers)


def _thumbnail(path: Path) -> np.ndarray | None:
    try:
        return thumbnail(read_with_view(path, least=4 * SIDE)[0])
    except InputError:
        return None
