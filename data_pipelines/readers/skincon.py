"""SkinCon (Daneshjou et al., 2022): concepts for the images of Fitzpatrick17k and DDI."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.images import SUFFIXES
from data_pipelines.options import Options
from data_pipelines.readers.records import nearby
from data_pipelines.readers.tables import key, read_table, truth
from data_pipelines.splitting import SHARES, stratified_split

CONCEPT_NAMES = (
    *("Papule", "Plaque", "Pustule", "Bulla", "Patch", "Nodule", "Ulcer", "Crust", "Erosion"),
    *("Atrophy", "Exudate", "Telangiectasia", "Scale", "Scar", "Friable", "Dome-shaped"),
    *(
        "Brown(Hyperpigmentation)",
        "White(Hypopigmentation)",
        "Purple",
        "Yellow",
        "Black",
        "Erythema",
    ),
)
CLASS_NAMES = ("not_malignant", "malignant")
_EXCLUDED = "Do not consider this image"
_PARTITIONS = {"malignant": 1.0, "benign": 0.0, "non neoplastic": 0.0}


def kind(path: Path) -> str:
    return "skincon"


def read(path: Path, options: Options) -> Source:
    # Images may lie in any folder, and are often saved under another extension than the table's.
    files = {p.stem: p for p in sorted(path.rglob("*")) if p.suffix.lower() in SUFFIXES}
    table_at = functools.partial(read_table, encoding=options.encoding)

    def collection(
        annotations: str,
        metadata: str,
        columns: tuple[str, str],
        parse: Callable[[str], float | None],
    ) -> list[Example]:
        labels_table = table_at(nearby(path, metadata) or path / metadata, columns)
        names = (Path(name).stem for name in labels_table.column(columns[0]))
        labels = dict(
            zip(names, labels_table.parsed_column(columns[1], parse, "a diagnosis"), strict=True)
        )
        table = table_at(
            nearby(path, annotations) or path / annotations, ("ImageID", *CONCEPT_NAMES)
        )
        concepts = np.stack(
            [table.parsed_column(name, truth, "0 or 1") for name in CONCEPT_NAMES], 1
        )
        flagged = (
            table.find(_EXCLUDED) is not None
            and table.parsed_column(_EXCLUDED, truth, "0 or 1") == 1
        )
        excluded, examples = np.broadcast_to(flagged, len(concepts)), []
        for row, image in enumerate(map(Path, table.filled_column("ImageID"))):
            if excluded[row]:
                continue
            if labels.get(image.stem) not in (0, 1):
                raise table.error(row, f"{metadata} has no diagnosis for {image}.")
            photo = Photo(files.get(image.stem, path / image))
            origin = f"{annotations}, {table.places[row]}"
            examples.append(Example(photo, concepts[row], int(labels[image.stem]), "test", origin))
        return examples

    atlas = collection(
        "annotations_fitzpatrick17k.csv",
        "fitzpatrick17k.csv",
        ("md5hash", "three_partition_label"),
        lambda cell: _PARTITIONS.get(key(cell)),
    )
    if not atlas:
        raise InputError(f"{path}: every row of annotations_fitzpatrick17k.csv is flagged.")
    shares = SHARES
    clinic = []
    notes = ["DDI is absent, so the test split comes from Fitzpatrick17k."]
    if nearby(path, "annotations_ddi.csv"):
        clinic = collection(
            "annotations_ddi.csv", "ddi_metadata.csv", ("DDI_file", "malignant"), truth
        )
        shares, notes = {"train": 0.8, "val": 0.2}, []
    splits = stratified_split(np.array([e.label for e in atlas]), None, shares, options.data_seed)
    examples = [e._replace(split=str(split)) for e, split in zip(atlas, splits, strict=True)]
    description = Description(
        "skincon",
        CONCEPT_NAMES,
        CLASS_NAMES,
        options.size,
        kind="skincon",
        fit="stretch",
        notes=tuple(notes),
    )
    return Source(description, examples + clinic)
