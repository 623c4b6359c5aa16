"""CheXpert (Irvin et al., 2019), with the regions of CheXlocalize (Saporta et al., 2022)."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from data_pipelines.dataset import SPLITS
from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.files import Json, read_json
from data_pipelines.images.shapes import Polygons, RunLengths, Shape
from data_pipelines.options import Options
from data_pipelines.readers.records import nearby
from data_pipelines.readers.tables import key, number, read_table
from data_pipelines.splitting import assign_splits, group_numbers

CONCEPT_NAMES = (
    *("Enlarged Cardiomediastinum", "Cardiomegaly", "Lung Opacity", "Lung Lesion", "Edema"),
    *("Consolidation", "Pneumonia", "Atelectasis", "Pneumothorax", "Pleural Effusion"),
    *("Pleural Other", "Fracture", "Support Devices"),
)
CLASS_NAMES = ("finding", "no_finding")
CLASS_LEVEL = {"class3": (2, 9, 12), "class4": (2, 4, 9, 12), "class5": (2, 5, 7, 9, 12)}
_UNCERTAIN = {"present": 1.0, "absent": 0.0, "unknown": np.nan}
# For each split: its table's names, and its image folder's.
_FILES = {
    "train": (("train.csv",), ("train",)),
    "val": (("valid.csv", "val_labels.csv"), ("valid", "val")),
    "test": (("test_labels.csv", "test.csv"), ("test",)),
}
_TAIL = re.compile(r"(patient\d+)[/\\](study\d+)[/\\]([^/\\]+)$")
_CONCEPT_OF = {key(name): j for j, name in enumerate(CONCEPT_NAMES)} | {"airspace opacity": 2}


def kind(path: Path) -> str:
    return "chexpert"


def read(path: Path, options: Options) -> Source:
    rows: list[tuple[Path, str, str, str]] = []  # image, split, patient, origin
    values, batched = [], _batched(path)
    for split, (tables, folders) in _FILES.items():
        file = nearby(path, *tables)
        if file is None:
            if split == "train":
                raise InputError(f"{path} has no train.csv, so it is not CheXpert.")
            continue
        table = read_table(
            file,
            ("Path", "No Finding", *CONCEPT_NAMES),
            encoding=options.encoding,
        )
        images = nearby(file.parent, *folders) or nearby(path, *folders) or file.parent / folders[0]
        for row, written in enumerate(table.column("Path")):
            if not (tail := _TAIL.search(written)):
                raise table.error(row, f"{written!r} does not end in patientN/studyN/FILE.")
            rows.append(
                (
                    batched.get(tail[1], images / tail[1]).joinpath(tail[2], tail[3]),
                    split,
                    tail[1],
                    f"{file.name}, {table.places[row]}",
                )
            )
        values.append(
            np.stack(
                [
                    table.parsed_column(name, _finding, "1, 0, -1 or a blank")
                    for name in ("No Finding", *CONCEPT_NAMES)
                ],
                1,
            )
        )

    healthy, findings = np.concatenate(values)[:, 0] == 1, np.concatenate(values)[:, 1:]
    labels, (_, given, patients, _) = healthy.astype(int), map(np.array, zip(*rows, strict=True))
    splits, notes = assign_splits(path, labels, given, patients, options)
    groups = group_numbers(patients).tolist()
    kept = np.arange(len(rows))
    if options.chexpert_concepts == "instance":
        concepts = np.where(findings == -1, _UNCERTAIN[options.chexpert_uncertain], findings)
    else:
        vector = np.isin(range(len(CONCEPT_NAMES)), CLASS_LEVEL[options.chexpert_concepts])
        ill = (findings[:, vector] == 1).all(1) & ~healthy
        kept = _balanced(ill, healthy, splits, options.data_seed)
        concepts = ill[:, None] & vector

    shapes, examples = _shapes(path, "val") | _shapes(path, "test"), []
    for row in kept.tolist():
        image, _, _, origin = rows[row]
        own = shapes.get("_".join((*image.parts[-3:-1], image.stem)), {})
        photo = Photo(
            image, tuple(((j,), shape) for j, shape in own.items() if concepts[row, j] == 1)
        )
        examples.append(
            Example(
                photo,
                concepts[row].astype("f"),
                int(labels[row]),
                str(splits[row]),
                origin,
                {"group": groups[row]},
            )
        )
    name = "chexpert" + f"_{options.chexpert_concepts}" * (options.chexpert_concepts != "instance")
    description = Description(
        name,
        CONCEPT_NAMES,
        CLASS_NAMES,
        options.size,
        kind="chexpert",
        equalize=True,
        notes=tuple(notes),
    )
    return Source(description, examples)


def _batched(root: Path) -> dict[str, Path]:
    """Stanford's download spreads the training patients over folders called `... batch N ...`."""
    batches = [*root.glob("*batch*(train*)"), *root.glob("*/*batch*(train*)")]
    patterns = ("patient*", "train/patient*")
    return {p.name: p for batch in batches for pattern in patterns for p in batch.glob(pattern)}


def _finding(cell: str) -> float | None:
    value = number(cell or "0")
    return value if value in (1, 0, -1) else None


def _balanced(ill: np.ndarray, healthy: np.ndarray, splits: np.ndarray, seed: int) -> np.ndarray:
    """In each split, as many rows of either kind as the rarer has."""
    rng, kept = np.random.default_rng(seed), []
    for split in SPLITS:
        sides = [
            rng.permutation(np.flatnonzero(side & (splits == split))) for side in (ill, healthy)
        ]
        if not (count := min(map(len, sides))):
            raise InputError(
                f"--chexpert_concepts: the {split} split has {len(sides[0])} rows with all those "
                f"findings and {len(sides[1])} with none, so it cannot be balanced."
            )
        kept += [side[:count] for side in sides]
    return np.sort(np.concatenate(kept))


def _shapes(root: Path, split: str) -> dict[str, dict[int, Shape]]:
    """CheXlocalize's regions by image and concept: its masks, or else its polygons."""
    file = nearby(root, f"gt_segmentations_{split}.json") or nearby(
        root, f"gt_annotations_{split}.json"
    )

    def shape(record: dict[str, Json], finding: Json) -> Shape:
        if isinstance(finding, dict):
            height, width = finding["size"]
            return RunLengths(finding["counts"], (width, height))
        height, width = record["img_size"]
        outlines = tuple(tuple((float(x), float(y)) for x, y in polygon) for polygon in finding)
        return Polygons(outlines, (width, height))

    records = read_json(file) if file else {}
    try:
        return {
            image: {
                _CONCEPT_OF[key(name)]: shape(record, found)
                for name, found in record.items()
                if key(name) in _CONCEPT_OF
            }
            for image, record in records.items()
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not in CheXlocalize's format: {error!r}.") from error
