"""CUB-200-2011 (Wah et al., 2011), with the 112 concepts of Koh et al. (2020)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.images.marking import Mark
from data_pipelines.images.shapes import Boxes, Discs
from data_pipelines.options import Options
from data_pipelines.readers.records import lines_of, nearby
from data_pipelines.regions import OBJECT
from data_pipelines.splitting import stratified_split

# Koh et al.'s selection, pinned because recomputing it depends on the split. Each is an id less 1.
_SELECTION = """
    1 4 6 7 10 14 15 20 21 23 25 29 30 35 36 38 40 44 45 50 51 53 54 56 57 59 63 64 69 70 72 75 80
    84 90 91 93 99 101 106 110 111 116 117 119 125 126 131 132 134 145 149 151 152 153 157 158 163
    164 168 172 178 179 181 183 187 188 193 194 196 198 202 203 208 209 211 212 213 218 220 221 225
    235 236 238 239 240 242 243 244 249 253 254 259 260 262 268 274 277 283 289 292 293 294 298 299
    304 305 308 309 310 311"""
ATTRIBUTES = tuple(map(int, _SELECTION.split()))
_NOT_VISIBLE = 1
_PARTS = 15
# A word of a group's name, and the ids of the parts that it covers. Size and shape cover none.
_PARTS_BY_WORD = {
    **{"back": (1,), "bill": (2,), "belly": (3,), "breast": (4,), "crown": (5,), "forehead": (6,)},
    **{
        "eye": (7, 11),
        "leg": (8, 12),
        "wing": (9, 13),
        "nape": (10,),
        "tail": (14,),
        "throat": (15,),
    },
    **{"upperparts": (1, 9, 10, 13), "underparts": (3, 4), "head": (5, 6, 7, 10, 11, 15)},
    "primary": tuple(range(1, _PARTS + 1)),
}


def kind(path: Path) -> str:
    return "cub"


def vote(present: np.ndarray, certainty: np.ndarray) -> np.ndarray:
    """A class's concepts, by vote. "Absent, not visible" abstains; ties are present."""
    return (present == 1).sum(0) >= ((present == 0) & (certainty != _NOT_VISIBLE)).sum(0)


def read(path: Path, options: Options) -> Source:
    index_file = nearby(path, "images.txt")
    if index_file is None:
        raise InputError(f"{path} has no images.txt, so it is not CUB-200-2011.")
    root = index_file.parent
    files = dict(lines_of(index_file, lambda i, *name: (int(i), " ".join(name))))
    row_of = {image: row for row, image in enumerate(files)}
    classes = _named(root / "classes.txt", options.encoding)
    class_of = {class_id: index for index, class_id in enumerate(classes)}
    labels = _per_image(root / "image_class_labels.txt", row_of, lambda text: class_of[int(text)])
    in_train = _per_image(root / "train_test_split.txt", row_of, ("0", "1").index).astype(bool)
    splits = np.full(len(files), "test", "U5")
    splits[in_train] = stratified_split(
        labels[in_train], None, {"train": 0.8, "val": 0.2}, options.data_seed
    )

    names, concepts, certainty = _attributes(root, row_of)
    if options.cub_concepts == "class":
        for label in np.unique(labels):
            voters = (labels == label) & (splits == "train")
            if not voters.any():
                raise InputError(
                    f"{root}: the class {list(classes.values())[label]} has no training image."
                )
            concepts[labels == label] = vote(concepts[voters], certainty[voters])

    groups = tuple(name.partition("::")[0] for name in names)
    concept_parts = tuple(
        tuple(part - 1 for word in group.split("_") for part in _PARTS_BY_WORD.get(word, ()))
        for group in groups
    )
    points, birds, examples = _points(root, row_of), _birds(root), []
    for row, (image, file) in enumerate(files.items()):
        regions = _regions(points[row], concepts[row], concept_parts, options.cub_radius)
        photo = Photo(
            root / "images" / file,
            regions + birds.get(image, ()),
            tuple(map(tuple, points[row].tolist())),
        )
        examples.append(
            Example(photo, concepts[row], int(labels[row]), str(splits[row]), f"image {image}")
        )
    description = Description(
        "cub" if options.cub_concepts == "class" else "cub_instance",
        names,
        tuple(classes.values()),
        options.size,
        kind="cub",
        fit="crop",
        concept_groups=groups,
        part_names=tuple(_named(root / "parts" / "parts.txt").values()),
        concept_parts=concept_parts,
    )
    return Source(description, examples)


def _named(path: Path, encoding: str | None = None) -> dict[int, str]:
    return dict(sorted(lines_of(path, lambda i, *name: (int(i), " ".join(name)), encoding)))


def _per_image(path: Path, row_of: dict[int, int], parse: Callable[[str], int]) -> np.ndarray:
    found = dict(lines_of(path, lambda image, value: (int(image), parse(value))))
    if missing := [image for image in row_of if image not in found]:
        raise InputError(f"{path} has no line for image {missing[0]}.")
    return np.array([found[image] for image in row_of])


def _attributes(
    root: Path, row_of: dict[int, int]
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The selected attributes' names, and each image's votes and certainties."""
    places = [folder / "attributes.txt" for folder in (root / "attributes", root, root.parent)]
    names_file = next((place for place in places if place.exists()), places[0])
    names = _named(names_file)
    if lacking := [index + 1 for index in ATTRIBUTES if index + 1 not in names]:
        raise InputError(f"{names_file} has no attribute {lacking[0]}.")
    column_of = {str(index + 1): column for column, index in enumerate(ATTRIBUTES)}
    present, certainty = np.full((2, len(row_of), len(ATTRIBUTES)), np.nan, np.float32)

    # Some lines have a stray field after the fourth.
    def note(image: str, attribute: str, value: str, sureness: str, *_: str) -> None:
        if attribute in column_of and int(image) in row_of:
            place = row_of[int(image)], column_of[attribute]
            present[place], certainty[place] = ("0", "1").index(value), int(sureness)

    votes_file = root / "attributes" / "image_attribute_labels.txt"
    lines_of(votes_file, note)
    if np.isnan(present).any():
        row, column = np.argwhere(np.isnan(present))[0]
        raise InputError(
            f"{votes_file} has no line for image {list(row_of)[row]}, attribute "
            f"{ATTRIBUTES[column] + 1}."
        )
    return tuple(names[index + 1] for index in ATTRIBUTES), present, certainty


def _points(root: Path, row_of: dict[int, int]) -> np.ndarray:
    points = np.full((len(row_of), _PARTS, 2), np.nan)

    def note(image: str, part: str, x: str, y: str, visible: str) -> None:
        if int(visible) and int(image) in row_of:
            points[row_of[int(image)], int(part) - 1] = float(x), float(y)

    lines_of(root / "parts" / "part_locs.txt", note)
    return points


def _birds(root: Path) -> dict[int, tuple[Mark]]:
    """Each image's bounding box, as the region of the whole object."""

    def bird(image: str, *box: str) -> tuple[int, tuple[Mark]]:
        x, y, width, height = map(float, box)
        return int(image), (((OBJECT,), Boxes(((x, y, x + width, y + height),))),)

    file = root / "bounding_boxes.txt"
    return dict(lines_of(file, bird)) if file.exists() else {}


def _regions(
    points: np.ndarray,
    concepts: np.ndarray,
    concept_parts: tuple[tuple[int, ...], ...],
    share: float,
) -> tuple[tuple[tuple[int, ...], Discs], ...]:
    """A part's disc reaches `share` of the way to the nearest other visible part."""
    distances = np.linalg.norm(points[:, None] - points[None], axis=-1)
    radii = share * np.where(distances > 0, distances, np.inf).min(1)
    owners: dict[Discs, list[int]] = {}
    for j in np.flatnonzero(concepts).tolist():
        parts = [part for part in concept_parts[j] if np.isfinite(radii[part])]
        discs = np.column_stack([points[parts], radii[parts]]).tolist()
        if discs:
            owners.setdefault(Discs(tuple(map(tuple, discs))), []).append(j)
    return tuple((tuple(indices), discs) for discs, indices in owners.items())
