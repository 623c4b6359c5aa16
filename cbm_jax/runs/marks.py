"""`marks.json`: the regions that were drawn for a run, as COCO, with every answer in order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from cbm_jax.config.records import from_json, to_json
from cbm_jax.runs.folder import RunFolder
from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError, check_format
from data_pipelines.files import read_json, write_json
from data_pipelines.images.decoding import View
from data_pipelines.images.marking import draw_marks
from data_pipelines.images.shapes import Shares
from data_pipelines.regions import Regions

FORMAT = 1
MARKED, NOT_HERE = "marked", "not here"  # The third kind of answer is "cannot tell".


@dataclasses.dataclass(frozen=True)
class Question:
    """Where is this attribute, in this image?"""

    dataset: str
    split: str
    row: int
    attribute: str


@dataclasses.dataclass(frozen=True)
class Answer:
    question: Question
    kind: str
    file: str
    size: tuple[int, int]  # The upright image's width and height.
    boxes: tuple[tuple[float, float, float, float], ...] = ()  # Corners, as shares of those.


def read_answers(folder: RunFolder) -> list[Answer]:
    if not folder.marks.exists():
        return []
    stored = read_json(folder.marks)
    info = stored.get("info") if isinstance(stored, dict) else None
    if not isinstance(info, dict) or "cbm_jax_format" not in info:
        raise InputError(
            f"cbm-jax mark did not write {folder.marks}. Move it, and give it as --regions."
        )
    check_format(info["cbm_jax_format"], FORMAT, folder.marks)
    return from_json(list[Answer], stored.get("answers"), folder.marks)


def write_answers(folder: RunFolder, answers: Sequence[Answer]) -> None:
    images = {(a.file, a.size): None for a in answers if a.boxes}
    places = {key: i + 1 for i, key in enumerate(images)}
    names = sorted({a.question.attribute for a in answers})
    annotations: list[dict[str, object]] = []
    for answer in answers:
        for corners in answer.boxes:
            left, top, right, bottom = np.round(np.multiply(corners, answer.size * 2), 1).tolist()
            box = [left, top, round(right - left, 1), round(bottom - top, 1)]
            who = {
                "image_id": places[answer.file, answer.size],
                "category_id": 1 + names.index(answer.question.attribute),
            }
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    **who,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                }
            )
    content = {
        "info": {"cbm_jax_format": FORMAT},
        "images": [
            {"id": i, "file_name": f, "width": w, "height": h} for (f, (w, h)), i in places.items()
        ],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(names)],
        "annotations": annotations,
        "answers": list(map(to_json, answers)),
    }
    write_json(folder.marks, content)


def with_answers(data: Dataset, answers: Sequence[Answer]) -> Dataset:
    """The marks replace any region that the same attribute had on an image."""
    own = [answer for answer in answers if answer.boxes and answer.question.dataset == data.name]
    splits = {
        n: _marked(data, s, [a for a in own if a.question.split == n])
        for n, s in data.splits.items()
    }
    return Dataset(data.description, splits, data.fingerprint) if own else data


def _marked(data: Dataset, split: Split, answers: Sequence[Answer]) -> Split:
    if not answers:
        return split
    about, names = data.description, data.concept_names
    columns = dict(
        zip(about.schema.attribute_names(names), about.schema.attributes(len(names)), strict=True)
    )
    index = (
        split.regions.index.copy() if split.regions else np.full(split.concepts.shape, -1, np.int32)
    )
    bits = list(split.regions.bits) if split.regions else []
    for answer in answers:
        if answer.question.attribute not in columns:
            raise InputError(
                f"marks.json has {answer.question.attribute!r}, which {data.name} now lacks."
            )
        fit = (
            about.fit if split.files else "stretch"
        )  # With no file, the model's own view was marked.
        [(_, mask)], _ = draw_marks(
            [((), Shares(answer.boxes))], View(*answer.size), about.image_size, fit
        )
        if mask.any():
            index[answer.question.row, list(columns[answer.question.attribute])] = len(bits)
            bits.append(np.packbits(mask))
    return (
        dataclasses.replace(split, regions=Regions(index, np.array(bits), about.image_size))
        if bits
        else split
    )
