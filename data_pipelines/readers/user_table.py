"""The user's own table of images, labels and concepts, or a folder with one for each split."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import numpy as np

from data_pipelines.copies import merged_groups
from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.options import Options
from data_pipelines.readers.concept_columns import Concepts, read_concepts
from data_pipelines.readers.grouping import by_column, by_likeness, group_columns
from data_pipelines.readers.label_columns import label_columns, read_labels
from data_pipelines.readers.patches import with_patches
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.region_columns import read_regions
from data_pipelines.readers.spelling import canonical
from data_pipelines.readers.split_tables import SPLIT_WORDS, read_folder, tables_in
from data_pipelines.readers.tables import Table, key, number, read_table
from data_pipelines.readers.vectors import beside, joined, read_vectors
from data_pipelines.splitting import SPLITS, assign_splits, group_numbers, rarest_concepts
from data_pipelines.tasks import CLASS, MULTILABEL, scales_of, strata_of


def read(path: Path, options: Options) -> Source:
    ignored = set(map(key, options.ignore_columns))

    named_labels = label_columns(options)

    def read_one(file: Path) -> Table:
        advice = "Name other columns with --image_column and --label_column, or give --vectors."
        if "," in options.label_column and options.task != MULTILABEL:
            advice = "For several labels, pass --task=multilabel."
        needs_images = not options.vectors and not beside(file)
        required = [options.image_column] * needs_images + named_labels
        return read_table(file, required, advice, options.encoding)

    table, by_file = read_folder(path, read_one, ignored) if path.is_dir() else (read_one(path), [])
    for name in options.ignore_columns:
        table.column(name)

    def optional(named: str | None, usual: str) -> str | None:
        return named or (usual if table.find(usual) is not None and usual not in ignored else None)

    split_column = optional(options.split_column, "split")
    group_column = optional(options.group_column, "group")
    columns = named_labels or list(filter(None, [optional(None, options.label_column)]))
    special = (options.image_column, *columns, split_column, group_column)
    taken = ignored | {key(name) for name in special if name}
    concepts = read_concepts(table, taken, table.column(columns[0]) if columns else (), options)
    labels, class_names, label_notes = read_labels(table, columns, options)
    strata = strata_of(labels, options.task) if class_names else rarest_concepts(concepts.values)

    root = Path(options.image_root or (path if by_file else path.parent)).expanduser()
    if not root.is_dir():
        raise InputError(f"--image_root: there is no folder {root}.")
    find = FileFinder(root)
    named = table.find(options.image_column) is not None
    cells = table.filled_column(options.image_column) if named else []
    vectors = _vectors(path, options, len(table), cells, by_file)
    grids = vectors if vectors is not None and vectors.ndim > 2 else None
    has_images = vectors is None or (
        grids is not None and any(map(os.path.isfile, map(find, cells)))
    )
    if has_images:
        images = list(map(find, cells))
        regions = read_regions(table, concepts.regions, find, options.point_radius)
    else:
        images, regions = list(map(Path, cells or table.places)), [()] * len(table)
    given = _given_splits(table, split_column, by_file)
    others = group_columns(table, taken | set(map(key, concepts.names)))
    # Copies on both sides of a test split that the user made are for `inspect` to report.
    by_pixels = has_images and (given is None or set(given) == {"train"})
    compared = concepts.values if by_pixels else None
    groups, group_notes = _groups(table, group_column, others, images, compared, given, options)
    splits, split_notes = assign_splits(path, strata, given, groups, options)
    numbers = group_numbers(groups) if group_column or len(set(groups)) < len(groups) else None

    examples = [
        Example(
            Photo(images[row], regions[row]),
            concepts.values[row],
            labels[row].tolist(),
            str(splits[row]),
            table.places[row],
            {} if numbers is None else {"group": int(numbers[row])},
            None if vectors is None else vectors[row],
        )
        for row in range(len(table))
    ]

    notes = [*table.notes, *label_notes, *split_notes, *concepts.notes, *find.notes]
    notes += group_notes
    if repeated := [image.name for image, count in Counter(images).items() if count > 1]:
        notes.append(f"Images that are listed more than once: {listing(repeated)}.")
    train = splits == "train"
    classes = labels if options.task == CLASS else np.zeros(len(table), int)
    if train.any() and (unseen := _unseen(concepts, class_names, classes, train)):
        notes.append(f"Never seen in training, so not learnable: {listing(unseen)}.")
    scales, label_scale = scales_of(concepts.values, concepts.numbers, labels, options.task, splits)
    description = Description(
        path.resolve().name if by_file else path.stem,
        concepts.names,
        class_names,
        options.size if vectors is None else (0, 0),
        features=0 if vectors is None else vectors.shape[1],
        notes=tuple(notes),
        exclusive_groups=concepts.groups,
        scales=scales,
        task=options.task,
        label_scale=label_scale,
    )
    source = Source(description, examples)
    return source if grids is None else with_patches(source, grids, has_images)


def _groups(
    table: Table,
    named: str | None,
    others: list[str],
    images: list[Path],
    compared: np.ndarray | None,
    given: np.ndarray | None,
    options: Options,
) -> tuple[np.ndarray, list[str]]:
    """Rows that must share a split, by the `named` column or else by all that can be found.

    Near copies are sought if there are concepts by which the images can be `compared`.
    """
    if named:
        return np.array(canonical(table.filled_column(named))[0]), []
    shown = [f"{image} {'' if given is None else given[row]}" for row, image in enumerate(images)]
    groupings, notes = [np.array(shown)], []
    if options.finds_groups:
        groupings += [by_column(table, name, given) for name in others]
        notes += [f"Rows with the same {name!r} count as one group." for name in others]
        if compared is not None:
            copies, more = by_likeness(images, compared)
            groupings, notes = [*groupings, copies], notes + more
    return merged_groups(*groupings), notes


def _vectors(
    path: Path, options: Options, count: int, images: list[str], by_file: list[str]
) -> np.ndarray | None:
    """Those of `--vectors`; or, for a table without images, those in a file of its own name."""
    if options.vectors:
        return read_vectors(Path(options.vectors).expanduser(), count, images, by_file)
    if images:
        return None
    tables = {split: file for file, split in tables_in(path).items()} if by_file else {"": path}
    sizes = Counter(by_file or [""] * count)
    files = {file: size for split, size in sizes.items() if (file := beside(tables[split]))}
    return joined({file.name: read_vectors(file, size, (), ()) for file, size in files.items()})


def _unseen(
    concepts: Concepts, class_names: tuple[str, ...], labels: np.ndarray, train: np.ndarray
) -> list[str]:
    """The classes and categorical values that no training row has."""
    seen = (concepts.values[train] == 1).any(0)
    return [
        *(f"the class {class_names[c]!r}" for c in np.setdiff1d(labels, labels[train])),
        *(concepts.names[j] for group in concepts.groups for j in group if not seen[j]),
    ]


def _given_splits(table: Table, column: str | None, by_file: list[str]) -> np.ndarray | None:
    if not column:
        return np.array(by_file) if by_file else None
    cells = table.filled_column(column)
    if set(map(number, cells)) == {0, 1, 2}:  # As in CelebA. Two numbers could be either way round.
        cells = [SPLITS[int(number(cell) or 0)] for cell in cells]
    for row, cell in enumerate(cells):
        if key(cell) not in SPLIT_WORDS:
            raise table.error(row, f"the split must be train, val or test, got {cell!r}.")
        if by_file and SPLIT_WORDS[key(cell)] != by_file[row]:
            raise table.error(
                row,
                f"column {column!r} says {cell!r}, in the {by_file[row]} table. Mend it, or pass "
                f"--ignore_columns={column}.",
            )
    return np.array([SPLIT_WORDS[key(cell)] for cell in cells])
