"""Vectors, such as embeddings, in place of images."""

import json

import numpy as np
import pytest

from cbm_jax import Dataset, InputError, load_dataset
from data_pipelines.storage.store import open_dataset, save_dataset
from tests.miniatures import write

VECTORS = np.random.default_rng(0).normal(size=(8, 5))
ROWS = {"train": range(5), "val": range(5, 6), "test": range(6, 8)}
NAMES = [f"photos/{i}.jpg" for i in range(8)]


def table(path, splits=ROWS, images=False):
    rows = (
        f"{NAMES[i]}," * images + f"{'ab'[i % 2]},{split},{i % 2}"
        for split in splits
        for i in ROWS[split]
    )
    write(path, ["image," * images + "label,split,c", *rows])
    return path


def assert_holds_the_vectors(data):
    assert (data.has_pixels, data.input_shape) == (False, (5,))
    for name, rows in ROWS.items():
        np.testing.assert_array_equal(data.splits[name].inputs, VECTORS[rows].astype(np.float32))
        assert data.splits[name].concepts[:, 0].tolist() == [i % 2 for i in rows]


def test_from_arrays_and_through_the_store(tmp_path):
    splits, odd = [name for name, rows in ROWS.items() for _ in rows], np.arange(8) % 2
    data = Dataset.from_arrays(VECTORS, odd[:, None], odd, splits=splits)
    assert "5/1/2 vectors of 5" in repr(data)
    save_dataset(data, tmp_path / "stored")
    assert_holds_the_vectors(open_dataset(tmp_path / "stored"))
    with pytest.raises(InputError, match="got nan in row 0, column 0"):
        Dataset.from_arrays(VECTORS * np.nan, odd[:, None], odd)
    with pytest.raises(InputError, match="cannot have regions"):
        Dataset.from_arrays(VECTORS, odd[:, None], odd, boxes={})


def test_beside_a_table_or_each_splits_table(tmp_path):
    np.save(tmp_path / "all.npy", VECTORS)
    assert_holds_the_vectors(load_dataset(table(tmp_path / "all.csv")))
    for split, rows in ROWS.items():
        table(tmp_path / f"parts/{split}.csv", [split])
        np.savez(tmp_path / f"parts/{split}.npz", VECTORS[rows])
    assert_holds_the_vectors(load_dataset(tmp_path / "parts"))
    np.savez(tmp_path / "one.npz", **{f"x_{split}": VECTORS[rows] for split, rows in ROWS.items()})
    assert_holds_the_vectors(load_dataset(tmp_path / "parts", vectors=tmp_path / "one.npz"))
    with pytest.raises(InputError, match="does not say which vector is whose"):
        load_dataset(tmp_path / "parts", vectors=tmp_path / "all.npy")


def test_named_vectors_may_come_in_any_order(tmp_path):
    path, file = table(tmp_path / "t.csv", images=True), tmp_path / "e.npz"
    names = [f"/elsewhere/{name}" for name in NAMES[::-1]]
    np.savez(file, features=VECTORS[::-1], logits=VECTORS[:, :2], paths=names)
    assert_holds_the_vectors(load_dataset(path, vectors=file))
    np.savez(file, features=VECTORS[1:], paths=NAMES[1:])
    with pytest.raises(InputError, match=r"has no vector for photos/0\.jpg"):
        load_dataset(path, vectors=file)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": VECTORS.T}, r"has shape \(5, 8\), and its table has 8 rows"),
        ({"a": VECTORS, "b": VECTORS}, r"It holds a \(8, 5\), b \(8, 5\)"),
        ({"a": VECTORS[:, None]}, r"must be \(samples, features\)"),
        ({"a": VECTORS * 1e300}, "finite in float32"),
        ({"a": VECTORS.astype(object)}, "pickled objects are never loaded"),
    ],
)
def test_bad_vectors_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "t.npz", **arrays)
    with pytest.raises(InputError, match=rf"t\.npz.*{message}"):
        load_dataset(table(tmp_path / "t.csv"))


def test_inspect_and_generate(tmp_path, command):
    np.save(tmp_path / "e.npy", VECTORS)
    flags = f"--data={table(tmp_path / 't.csv')}", f"--vectors={tmp_path}/e.npy"
    assert "2 test vectors of 5 features" in command("inspect", *flags, f"--out={tmp_path}/seen")
    found = json.loads(command("inspect", *flags, f"--out={tmp_path}/seen", "--json"))
    assert (found["input_shape"], len(found["figures"])) == ([5], 1)
    command("generate", *flags, f"--out={tmp_path}/out")
    assert_holds_the_vectors(load_dataset(tmp_path / "out/labels.csv"))


@pytest.mark.parametrize("saved", ["/elsewhere/{}/{}.jpg", "{}/{}"])
def test_vectors_of_one_file_name_are_told_apart_by_their_folders(tmp_path, saved):
    path, file = table(tmp_path / "t.csv", images=True), tmp_path / "e.npz"
    places = [("ab"[i % 2], i // 2) for i in range(8)]
    for name, place in zip(NAMES, places, strict=True):
        path.write_text(path.read_text().replace(name, "{}/{}.jpg".format(*place)))
    np.savez(file, features=VECTORS[::-1], paths=[saved.format(*p) for p in places[::-1]])
    assert_holds_the_vectors(load_dataset(path, vectors=file))
    np.savez(file, features=VECTORS, paths=[f"{number}.jpg" for _, number in places])
    with pytest.raises(InputError, match=r"has several vectors for 0\.jpg"):
        load_dataset(path, vectors=file)


def test_ids_and_classes_are_not_taken_for_the_images_names(tmp_path):
    path, file = table(tmp_path / "t.csv", images=True), tmp_path / "e.npz"
    stems = [name.rpartition(".")[0] for name in NAMES]
    np.savez(file, features=VECTORS[::-1], ids=stems, paths=NAMES[::-1])
    assert_holds_the_vectors(load_dataset(path, vectors=file))
    np.savez(file, features=VECTORS, classes=stems[:2] * 4)
    assert_holds_the_vectors(load_dataset(path, vectors=file))


def test_a_vector_that_is_saved_twice_is_one_vector(tmp_path):
    path, file = table(tmp_path / "t.csv", images=True), tmp_path / "e.npz"
    np.savez(file, features=VECTORS[[3, *range(8)]], paths=[NAMES[3], *NAMES])
    assert_holds_the_vectors(load_dataset(path, vectors=file))
