"""The risks that lie in a dataset's splits."""

import json

import numpy as np

from cbm_jax import Dataset
from cbm_jax.auditing.risks import findings
from cbm_jax.reporting.inspection import risks_in_words
from tests.miniatures import picture, write


def risks(change=lambda given: None):
    rng = np.random.default_rng(0)
    concepts = (rng.random((124, 2)) < 0.5).astype(float)
    given = {
        "images": rng.integers(256, size=(124, 8, 8), dtype=np.uint8),
        "concepts": concepts,
        "labels": concepts[:, 0].astype(int),
        "splits": ["train"] * 90 + ["val"] * 10 + ["test"] * 24,
    }
    change(given)
    return " ".join(risks_in_words(findings(Dataset.from_arrays(**given))))


def test_a_sound_dataset_has_no_risk():
    assert risks() == ""


def test_copies_across_splits():
    def copy(given):
        given["images"][100:115] = given["images"][:15]

    assert "15 of 24 test images are copies of train images" in risks(copy)


def test_a_class_absent_from_training():
    assert "no training image, so not learnable: 2." in risks(lambda g: g["labels"].put(-1, 2))


def test_a_concept_that_is_never_known_is_not_called_constant():
    said = risks(lambda given: given["concepts"][:, 1].fill(np.nan))
    assert "Unknown in every image, so neither learned nor scored: concept_1." in said
    assert "Constant" not in said


def test_one_path_in_two_groups(tmp_path, command):
    for i in range(9):
        picture(tmp_path / f"{i}.png")
    rows = (f"{i % 9}.png,{'ab'[i % 9 % 2]},p{i},{i % 2}" for i in range(10))
    write(tmp_path / "t.csv", ["image,label,group,c", *rows])
    flags = f"--data={tmp_path}/t.csv", f"--out={tmp_path}/out", "--image_size=8", "--json"
    assert json.loads(command("inspect", *flags))["images_in_several_groups"] == 1
