"""`label`: gives a dataset model-labelled concepts, from phrases."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from cbm_jax.autolabel.agreement import Agreement, agreements
from cbm_jax.autolabel.labels import Labeller, ModelLabels, check_enough, decide
from cbm_jax.autolabel.phrases import Lines, Phrases, read_phrases
from cbm_jax.config.fields import check_names
from cbm_jax.config.groups import DataSettings, TrainSettings
from cbm_jax.reporting.text import aligned_rows
from cbm_jax.runs.datasets import Data, as_list, load_one, options_for, with_tables
from data_pipelines.buckets import children, resolve
from data_pipelines.categorical import shared_regions
from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError
from data_pipelines.files import atomic, write_csv, write_text
from data_pipelines.storage.store import DESCRIPTION, open_dataset, save_dataset

Labels = Mapping[str, ModelLabels]  # By split.
Agreements = Mapping[str, list[Agreement]]  # Likewise.
T = TypeVar("T")
_IMAGE_SIZE = 224


def label(
    data: Data,
    phrases: Lines,
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    **settings: object,
) -> Dataset:
    """Has SigLIP label a dataset's concepts, and writes a folder that `run` takes as `data`.

    Where `data` has concepts of the same names, `agreement.csv` there compares the two.

    Args:
      data: Anything that `--data` takes, or a `Dataset`. A table needs no concept columns.
      phrases: As for `label_images`.
      out: A new folder.
      model: As for `label_images`.
      **settings: The data flags, such as `image_column`; and `preset`.
    """
    return _label(data, phrases, out, model, settings)[0]


def label_command(
    data: str, phrases: str, out: str, model: str | None = None, **flags: object
) -> str:
    labelled, concepts, found = _label(data, phrases, out, model, flags)
    train, schema = labelled.splits["train"].concepts, concepts.schema
    known = {row.concept: row for row in found["train"]}
    rows = [["concept", "share of images", *["accuracy", "macro F1", "kappa", "AUC"] * bool(known)]]
    attributes = schema.attributes(len(concepts.names))
    for name, columns in zip(schema.attribute_names(concepts.names), attributes, strict=True):
        figures = known[name][2:] if name in known else [np.nan] * 4 * bool(known)
        shares = " / ".join(f"{train[:, j].mean():.2f}" for j in columns)
        rows.append([name, shares, *("-" if np.isnan(x) else f"{x:.2f}" for x in figures)])
    ending = (
        ", and their agreement with the true ones:" if known else ". No true label has their names."
    )
    return (
        f"Model-labelled concepts of the training split{ending}\n{aligned_rows(rows, 2)}\n\n"
        f"Wrote {labelled!r}. Train on it with " + shlex.quote(f"--data={out}")
    )


def _label(
    data: Data,
    phrases: Lines,
    out: str | os.PathLike[str],
    model: str | os.PathLike[str] | None,
    settings: dict[str, object],
) -> tuple[Dataset, Phrases, Agreements]:
    folder = resolve(out)
    if folder.is_file() or children(folder):
        raise InputError(f"{out} already holds something. Choose a new --out.")
    reading = DataSettings.pick({"encoding": settings.get("encoding")})
    concepts = read_phrases(phrases, reading.encoding)
    source = _load(data, concepts.names, settings)
    check_enough(len(source.splits["train"]))
    with atomic(folder, DESCRIPTION) as draft:
        labeller = Labeller(concepts, model)
        scores = {
            name: labeller.scores(split.images, f"Labelling {source.name}, {name}")
            for name, split in source.splits.items()
        }
        labels = {name: decide(concepts, own, scores["train"]) for name, own in scores.items()}
        found = {name: _agreements(concepts, own, source, name) for name, own in labels.items()}
        save_dataset(_relabelled(source, labels, labeller.source, found["train"]), draft)
        _write_tables(draft, source, concepts, labels, found)
    return open_dataset(folder), concepts, found


def _agreements(phrases: Phrases, own: ModelLabels, data: Dataset, split: str) -> list[Agreement]:
    if data.description.labelled_by:  # Another model's labels are not true ones.
        return []
    truth = data.description.schema.as_yes_no(data.splits[split].concepts)
    return agreements(phrases, own.labels, own.margins, data.concept_names, truth)


def _load(data: Data, names: tuple[str, ...], settings: dict[str, object]) -> Dataset:
    preset = TrainSettings.pick({name: settings.pop(name, None) for name in ("preset", "task")})
    check_names(settings, [DataSettings])
    data, settings = with_tables(data, settings)
    [item, *others] = as_list(data)
    if others:
        raise InputError("label takes one dataset at a time.")
    if not isinstance(item, Dataset):
        settings["image_size"] = settings.get("image_size") or _IMAGE_SIZE
        options, *more = options_for(item, DataSettings.pick(settings), preset)
        if more:
            raise InputError("label takes one dataset at a time, so each dial takes one value.")
        item = load_one(item, dataclasses.replace(options, to_label=names)).dataset
    elif settings.keys() - {"encoding"}:
        raise InputError("A Dataset is labelled as it is, so it takes no data settings.")
    if not item.has_pixels:
        raise InputError(f"{item.name} holds vectors, and SigLIP labels images.")
    return item


def _relabelled(data: Dataset, labels: Labels, model: str, found: list[Agreement]) -> Dataset:
    """A concept that has the name of a true one keeps its regions, so that it can be audited."""
    old, (names, _, _, exclusive) = data.description, labels["train"]
    same = np.array([old.concept_names.index(n) if n in old.concept_names else -1 for n in names])

    def carried(values: tuple[T, ...], default: T) -> tuple[T, ...]:
        return tuple(values[j] if j >= 0 else default for j in same) if values else ()

    def convert(split: Split, concepts: np.ndarray) -> Split:
        regions = None
        if (
            split.regions
            and (index := np.where(same >= 0, split.regions.index[:, same], -1)).max() >= 0
        ):
            regions = dataclasses.replace(split.regions, index=shared_regions(index, exclusive))
        return dataclasses.replace(split, concepts=concepts, regions=regions)

    note = f"The concepts are model-labelled, by {model} from phrases, in the test split too."
    if kappas := [row.kappa for row in found if not np.isnan(row.kappa)]:
        note += (
            f" For the {len(kappas)} that have true labels, the mean kappa with those is "
            f"{np.mean(kappas):.2f} on the training split."
        )
    description = dataclasses.replace(
        old,
        name=old.name if old.labelled_by else f"{old.name}_model-labelled",
        concept_names=names,
        exclusive_groups=exclusive,
        scales=(),
        concept_groups=carried(old.concept_groups, ""),
        concept_parts=carried(old.concept_parts, ()),
        notes=(note,),
        labelled_by=model,
    )
    return Dataset(description, {n: convert(s, labels[n].labels) for n, s in data.splits.items()})


def _write_tables(
    folder: Path, data: Dataset, phrases: Phrases, labels: Labels, found: Agreements
) -> None:
    lines = (f"{n}: {t}\n" for n, ts in zip(phrases.names, phrases.texts, strict=True) for t in ts)
    write_text(folder / "phrases.txt", "".join(lines))
    rows = (
        [name, row, split.files[row] if split.files else "", *margins.round(3).tolist()]
        for name, split in data.splits.items()
        for row, margins in enumerate(labels[name].margins)
    )
    write_csv(folder / "margins.csv", ["split", "row", "image", *phrases.names], rows)
    if compared := [[name, *row] for name, own in found.items() for row in own]:
        write_csv(folder / "agreement.csv", ["split", *Agreement._fields], compared)
