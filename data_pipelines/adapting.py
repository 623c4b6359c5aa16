"""Making a dataset fit a model that was built for another."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from data_pipelines.categorical import check_one_hot, columns_by_attribute, shared_regions
from data_pipelines.dataset import Dataset, Regions, Split
from data_pipelines.errors import InputError, listing
from data_pipelines.images import Placement
from data_pipelines.limits import check_memory
from data_pipelines.progress import log
from data_pipelines.schema import ConceptSchema, Scale, attribute_name
from data_pipelines.tasks import CLASS, MULTILABEL


def aligned(
    data: Dataset,
    concept_names: Sequence[str],
    class_names: Sequence[str],
    exclusive_groups: Sequence[Sequence[int]] | None = None,
    scales: Sequence[Scale] = (),
    task: str = CLASS,
) -> Dataset:
    """Reorders concepts and classes by name. A concept that `data` lacks becomes unknown.

    A categorical attribute stays one-hot: a value that `data` lacks is absent, and a sample whose
    value is not among `concept_names` is unknown. The result has `exclusive_groups`, the model's;
    by default, it has those of `data`'s attributes. It also has the model's `scales` and `task`.
    """
    schema = data.description.schema
    sources = {attribute_name(data.concept_names[group[0]]): group for group in schema.groups}
    if exclusive_groups is None:
        exclusive = tuple(c for a, c in columns_by_attribute(concept_names).items() if a in sources)
    else:
        exclusive = tuple(map(tuple, exclusive_groups))
    if class_names and data.class_names and data.description.task != task:
        raise InputError(
            f"The task of {data.name} is {data.description.task}, and the model's is {task}."
        )
    wanted = tuple(concept_names), tuple(class_names), exclusive, tuple(scales)
    if (data.concept_names, data.class_names, schema.groups, schema.scales) == wanted:
        return data
    own = {name: i for i, name in enumerate(data.concept_names)}
    columns = np.array([own.get(name, -1) for name in concept_names])
    if (columns < 0).all():
        raise InputError(f"{data.name} has none of the model's concepts: {listing(concept_names)}.")
    numbers = ConceptSchema(scales=tuple(scales)).numbers(len(columns))
    if (odd := (columns >= 0) & (schema.numbers(len(own))[columns] != numbers)).any():
        raise InputError(
            f"Only one of {data.name} and the model takes these for numbers: "
            f"{listing(np.array(concept_names)[odd])}."
        )
    if class_names and not data.class_names:
        raise InputError(f"{data.name} has no labels, and the model has a task.")
    if data.class_names and not class_names:
        data = without_task(data)
    if foreign := [name for name in data.class_names if name not in class_names]:
        raise InputError(f"{data.name} has classes that the model lacks: {listing(foreign)}.")
    classes = np.array([class_names.index(name) for name in data.class_names] or [0], np.int32)

    attributes = {attribute_name(concept_names[group[0]]): group for group in exclusive}
    if strange := [
        data.concept_names[j]
        for attribute in attributes
        for j in sources.get(attribute, ())
        if j not in columns
    ]:
        log.warning("%s: the model lacks %s, which count as unknown.", data.name, listing(strange))

    def convert(split: Split) -> Split:
        regions = split.regions
        if regions:
            index = np.where(columns >= 0, regions.index[:, columns], -1)
            regions = dataclasses.replace(regions, index=shared_regions(index, exclusive))
        concepts = np.where(columns >= 0, split.concepts[:, columns], np.nan)
        for attribute, group in attributes.items():
            chosen = concepts[:, group] == 1
            concepts[:, group] = np.where(chosen.any(1, keepdims=True), chosen, np.nan)
            check_one_hot(attribute, concepts[:, group], lambda row: f"{data.name}, row {row}")
        labels = classes[split.labels] if task == CLASS else split.labels
        if task == MULTILABEL:
            labels = np.full((len(split), len(class_names)), np.nan, np.float32)
            labels[:, classes] = split.labels
        return dataclasses.replace(split, concepts=concepts, labels=labels, regions=regions)

    groups, parts = data.description.concept_groups, data.description.concept_parts
    description = dataclasses.replace(
        data.description,
        concept_names=tuple(concept_names),
        class_names=tuple(class_names),
        exclusive_groups=exclusive,
        scales=tuple(scales),
        concept_groups=tuple(groups[i] if i >= 0 else "" for i in columns) if groups else (),
        concept_parts=tuple(parts[i] if i >= 0 else () for i in columns) if parts else (),
    )
    splits = {name: convert(split) for name, split in data.splits.items()}
    return Dataset(description, splits, data.fingerprint)


def without_task(data: Dataset) -> Dataset:
    splits = {n: dataclasses.replace(s, labels=0 * s.classes) for n, s in data.splits.items()}
    description = dataclasses.replace(data.description, class_names=(), task=CLASS)
    return Dataset(description, splits, data.fingerprint)


def as_yes_no(split: Split, schema: ConceptSchema) -> Split:
    """With a number present where it is above its mean. `extras["values"]` keeps the original."""
    if not schema.scales:
        return split
    extras = {**split.extras, "values": split.concepts}
    return dataclasses.replace(split, concepts=schema.as_yes_no(split.concepts), extras=extras)


def resized(data: Dataset, size: tuple[int, int]) -> Dataset:
    """The same dataset at another size, in memory."""
    if data.description.image_size == size or data.description.patches:
        return data
    if not data.has_pixels:
        raise InputError(f"{data.name} holds vectors, and not images of {size[0]}x{size[1]}.")
    if not min(size):
        raise InputError(f"{data.name} holds images, where vectors are needed.")
    count = sum(map(len, data.splits.values()))
    what = f"{data.name}, as {count:,} images of {size[0]}x{size[1]},"
    check_memory(3 * count * size[0] * size[1], what, "Lower --image_size.")
    first = Image.fromarray(data.splits["train"].images[0])
    placement = Placement.of(first, size, data.description.fit)

    def moved(regions: Regions | None) -> Regions | None:
        if regions is None:
            return None
        masks = (Image.fromarray(mask * np.uint8(255)) for mask in regions.each_mask())
        return Regions(
            regions.index, np.stack([np.packbits(placement.mask(m)) for m in masks]), size
        )

    def convert(split: Split) -> Split:
        images = np.stack([placement.image(Image.fromarray(image)) for image in split.images])
        regions, objects, extras = moved(split.regions), moved(split.objects), dict(split.extras)
        if "points" in extras:
            extras["points"] = np.stack([placement.points(row) for row in extras["points"]])
        return Split(images, split.concepts, split.labels, regions, extras, objects, split.files)

    splits = {name: convert(split) for name, split in data.splits.items()}
    return Dataset(dataclasses.replace(data.description, image_size=size), splits)
