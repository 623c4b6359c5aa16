"""The user's own table of images, labels and concepts, or a folder with one for each split."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np

from data_pipelines.copies import merged_groups
from data_pipelines.dataset import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.options import Options
from data_pipelines.readers.concept_columns import Concepts, read_concepts
from data_pipelines.readers.grouping import by_column, by_likeness, group_columns
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.region_columns import read_regions
from data_pipelines.readers.spelling import canonical, in_order
from data_pipelines.readers.split_tables import SPLIT_WORDS, read_folder, tables_in
from data_pipelines.readers.tables import Table, key, number, read_table
from data_pipelines.readers.vectors import beside, joined, read_vectors
from data_pipelines.splitting import SPLITS, assign_splits, group_numbers, rarest_concepts

_NO_VALUE = re.compile(r"nan|inf|n/a|null|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)


def read(path: Path, options: Options) -> Source:
    ignored = set(map(key, options.ignore_columns))

    names_label = options.label_column != Options.label_column

    def read_one(file: Path) -> Table:
        advice = "Name other columns with --image_column and --label_column, or give --vectors."
        needs_images = not options.vectors and not beside(file)
        required = [options.image_column] * needs_images + [options.label_column] * names_label
        return read_table(file, required, advice, options.encoding)

    table, by_file = read_folder(path, read_one, ignored) if path.is_dir() else (read_one(path), [])
    for name in options.ignore_columns:
        table.column(name)

    def optional(named: str | None, usual: str) -> str | None:
        return named or (usual if table.find(usual) is not None and usual not in ignored else None)

    split_column = optional(options.split_column, "split")
    group_column = optional(options.group_column, "group")
    label_column = optional(options.label_column if names_label else None, options.label_column)
    special = (options.image_column, label_column, split_column, group_column)
    taken = ignored | {key(name) for name in special if name}
    labelled = table.column(label_column) if label_column else ()
    concepts = read_concepts(table, taken, labelled, options)
    labels, class_names, label_notes = _labels(table, label_column, options.letter_case)
    strata = labels if class_names else rarest_concepts(concepts.values)

    root = Path(options.image_root or (path if by_file else path.parent)).expanduser()
    if not root.is_dir():
        raise InputError(f"--image_root: there is no folder {root}.")
    find = FileFinder(root)
    named = table.find(options.image_column) is not None
    cells = table.filled_column(options.image_column) if named else []
    vectors = _vectors(path, options, len(table), cells, by_file)
    if vectors is None:
        images = list(map(find, cells))
        regions = read_regions(table, concepts.regions, find, options.point_radius)
    else:
        images, regions = list(map(Path, cells or table.places)), [()] * len(table)
    given = _given_splits(table, split_column, by_file)
    others = group_columns(table, taken | set(map(key, concepts.names)))
    # Copies on both sides of a test split that the user made are for `inspect` to report.
    by_pixels = vectors is None and (given is None or set(given) == {"train"})
    compared = concepts.values if by_pixels else None
    groups, group_notes = _groups(table, group_column, others, images, compared, given, options)
    splits, split_notes = assign_splits(path, strata, given, groups, options)
    numbers = group_numbers(groups) if group_column or len(set(groups)) < len(groups) else None

    examples = [
        Example(
            Photo(images[row], regions[row]),
            concepts.values[row],
            int(labels[row]),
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
    if train.any() and (unseen := _unseen(concepts, class_names, labels, train)):
        notes.append(f"Never seen in training, so not learnable: {listing(unseen)}.")
    description = Description(
        path.resolve().name if by_file else path.stem,
        concepts.names,
        class_names,
        options.size if vectors is None else (0, 0),
        features=0 if vectors is None else vectors.shape[1],
        notes=tuple(notes),
        exclusive_groups=concepts.groups,
    )
    return Source(description, examples)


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


def _labels(
    table: Table, column: str | None, letter_case: str | None
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    if column is None:
        note = (
            "There is no label column, so only the concepts are learned. If a column holds the "
            "classes, name it with --label_column."
        )
        return np.zeros(len(table), int), (), [note]
    cells, merged = canonical(table.filled_column(column), letter_case, f"{table.path}, {column!r}")
    if len(set(cells)) == 1:
        raise InputError(
            f"{table.path} needs at least two classes, and has only {cells[0]!r}. To learn the "
            f"concepts alone, pass --ignore_columns={column}."
        )
    for name in dict.fromkeys(cells):
        if _NO_VALUE.fullmatch(name):
            raise table.error(cells.index(name), f"the label {name!r} is not a class.")
    index = {name: i for i, name in enumerate(in_order(cells))}
    notes = [f"Labels read in another spelling: {listing(merged)}."] if merged else []
    for name in (name for name in index if name in ("NA", "?", "-")):
        notes.append(f"The label {name!r} is read as a class. Remove its rows if it means unknown.")
    if lone := [repr(name) for name, count in Counter(cells).items() if count == 1]:
        notes.append(f"Classes with one image each, which may be slips: {listing(lone)}.")
    return np.array([index[cell] for cell in cells]), tuple(index), notes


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
