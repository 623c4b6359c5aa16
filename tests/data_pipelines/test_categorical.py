"""Categorical concepts, and a folder with one table for each split."""

import dataclasses
import json
import shlex

import numpy as np
import pytest

from cbm_jax import Dataset, InputError, load_dataset
from data_pipelines.adapting import aligned
from data_pipelines.storage.store import open_dataset, save_dataset
from tests.miniatures import picture, write

COLOURS = ("red", "light blue", "none")
NAMES = ("colour=light blue", "colour=none", "colour=red", "round", "size=big", "size=small")
GROUPS = ((0, 1, 2), (4, 5))
ROWS = {"train": range(12), "valid": range(12, 15), "Test": range(15, 21)}


@pytest.fixture
def folder(tmp_path):
    """The tables spell their paths in another case than the disk, with Windows' slashes."""
    for split, rows in ROWS.items():
        lines = ["img_name,label,colour,round,size,patient,image"]
        for i in rows:
            picture(tmp_path / f"cells/Photos/C{i}.png", (8, 8))
            size = "" if i == 1 else ("big", "small")[i // 2 % 2]
            cells = f"{'ab'[i % 2]},{COLOURS[i % 3]},{('no', 'yes')[i % 5 == 0]},{size},p{i // 3}"
            lines.append(f"C{i}.png,{cells},photos\\c{i}.PNG")
        write(tmp_path / f"cells/cells_v1_{split}.csv", lines)
    return tmp_path / "cells"


def load(folder, **settings):
    return load_dataset(folder, **{"image_size": 8, "categorical": "auto"} | settings)


def test_a_folder_of_tables_with_categorical_columns(folder):
    data = load(folder, group_column="patient")
    assert (data.concept_names, data.description.exclusive_groups) == (NAMES, GROUPS)
    assert [len(split) for split in data.splits.values()] == [12, 3, 6]
    np.testing.assert_array_equal(
        data.splits["train"].concepts[:3],
        [[0, 0, 1, 1, 1, 0], [1, 0, 0, 0, np.nan, np.nan], [0, 1, 0, 0, 0, 1]],
    )
    assert data.splits["test"].extras["group"].tolist() == [5, 5, 5, 6, 6, 6]
    assert load(folder, categorical="colour").concept_names == NAMES[:4]


def test_without_the_flag_a_note_offers_it(folder):
    data = load(folder, categorical=())
    assert data.concept_names == ("round",)
    assert "add --categorical=colour,size or" in " ".join(data.description.notes)


def test_images_under_another_root(folder, tmp_path):
    before = load(folder).fingerprint
    (folder / "Photos").rename(tmp_path / "Photos")
    with pytest.raises(InputError, match="name it with --image_root"):
        load(folder)
    assert load(folder, image_root=tmp_path).fingerprint == before


def test_a_path_that_fits_two_files_is_not_guessed(folder):
    picture(folder / "Photos/c3.png")
    with pytest.raises(InputError, match=r"could be Photos/C3\.png or Photos/c3\.png"):
        load(folder)


def test_mistakes_in_a_folder_are_named(folder):
    with pytest.raises(InputError, match=r"no column 'color'\. Did you mean colour"):
        load(folder, categorical="color")
    table = folder / "cells_v1_valid.csv"
    table.write_text(table.read_text().replace("size", "bulk"))
    with pytest.raises(InputError, match=r"cells_v1_train\.csv lacks bulk"):
        load(folder)
    table.rename(folder / "more_train.csv")
    with pytest.raises(InputError, match="several train tables"):
        load(folder)


@pytest.mark.parametrize("format", ["table", "tfds", "store"])
def test_groups_outlive_each_format(folder, tmp_path, command, format):
    before, out = load(folder, group_column="patient"), tmp_path / "out"
    if format == "store":
        save_dataset(before, out)
        after = open_dataset(out)
        assert after.content_key == before.content_key
    else:
        if format == "tfds":
            pytest.importorskip("tensorflow_datasets")
        flags = "--categorical=auto", "--group_column=patient", "--image_size=8"
        said = command("generate", f"--data={folder}", f"--out={out}", f"--format={format}", *flags)
        advised = dict(flag[2:].split("=") for flag in shlex.split(said.split("it with ")[1]))
        after = load_dataset(**advised | {"image_size": int(advised["image_size"])})
    assert (after.concept_names, after.description.exclusive_groups) == (NAMES, GROUPS)
    assert after.fingerprint == before.fingerprint
    assert after.splits["test"].extras["group"].tolist() == [5, 5, 5, 6, 6, 6]


def test_aligned_keeps_attributes_one_hot(folder):
    names = ["size=small", "size=huge", "size=big", "colour=red", "colour=none"]
    data = aligned(load(folder), names, ["b", "a"])
    assert data.description.exclusive_groups == ((0, 1, 2), (3, 4))
    np.testing.assert_array_equal(
        data.splits["train"].concepts[:3], [[0, 0, 1, 1, 0], [np.nan] * 5, [1, 0, 0, 0, 1]]
    )


def arrays(**changes):
    first = np.arange(20) % 2
    given = {
        "images": np.arange(20 * 64).reshape(20, 8, 8).astype(np.uint8),
        "concepts": np.stack([first, 1 - first, first], 1),
        "labels": np.arange(20) // 10,
        "concept_names": ["size=big", "size=small", "heavy"],
        "splits": ["train", "train", "train", "val", "test"] * 4,
        "masks": np.ones((20, 3, 8, 8)),
        "groups": np.arange(20),
        "categorical": "auto",
    }
    return Dataset.from_arrays(**given | changes)


def test_categorical_arrays():
    assert arrays().description.exclusive_groups == ((0, 1),)
    with pytest.raises(InputError, match="Row 0: the columns of 'size' hold 1, 1"):
        arrays(concepts=np.ones((20, 3)))
    with pytest.raises(InputError, match="'colour=value'"):
        arrays(categorical="colour")


@pytest.mark.parametrize(
    ("change", "same_fingerprint"),
    [
        ({"images": np.zeros((20, 8, 8), np.uint8)}, False),
        ({"labels": np.arange(20) % 2}, False),
        ({"masks": np.broadcast_to(np.eye(8), (20, 3, 8, 8))}, True),
        ({"masks": None}, True),
        ({"groups": np.arange(20) % 5}, True),
        ({"categorical": ()}, True),
        ({"concept_names": ["size=big", "size=small", "light"]}, True),
        ({"class_names": ["x", "y"]}, True),
    ],
)
def test_the_content_key_covers_every_input(change, same_fingerprint):
    first, second = arrays(), arrays(**change)
    assert first.content_key != second.content_key
    assert (first.fingerprint == second.fingerprint) == same_fingerprint
    noted = dataclasses.replace(first.description, notes=("A note changes no result.",))
    assert Dataset(noted, first.splits).content_key == first.content_key


def test_inspect_leaves_out_pairs_within_an_attribute(folder, tmp_path, command):
    flags = f"--data={folder}", "--categorical=auto", "--image_size=8", f"--out={tmp_path}/out"
    found = json.loads(command("inspect", *flags, "--json"))
    assert found["attributes"]["size"] == ["size=big", "size=small"]
    assert (len(found["attributes"]), found["always_together"]) == (3, [])


def test_the_unnamed_index_of_pandas_and_r_changes_nothing(folder):
    before = load(folder)
    for table in folder.glob("*.csv"):
        header, *rows = table.read_text().splitlines()
        write(table, [f",{header}", *(f"{i + 2},{row}" for i, row in enumerate(rows))])
    assert (load(folder).concept_names, load(folder).fingerprint) == (NAMES, before.fingerprint)


def test_none_is_a_value_beside_yes_where_the_column_is_named(folder):
    for table in folder.glob("*.csv"):
        table.write_text(table.read_text().replace(",no,", ",none,"))
    assert load(folder, categorical="round").concept_names == ("round=none", "round=yes")
