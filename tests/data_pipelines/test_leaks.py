"""Rows that are not independent stay on one side of a split, and count as one in an interval."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from cbm_jax import Dataset, InputError, load_dataset
from tests.support import lamps

PATIENTS = np.repeat(np.arange(30), 4)


def scans(patients, alike=True):
    rng = np.random.default_rng(0)
    bases = rng.integers(30, 200, (len(patients), 6, 6, 3), np.uint8)
    for row, patient in enumerate(patients):
        image = Image.fromarray(bases[patient if alike else row]).resize((48, 48))
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.9, 1.1))
        yield (np.asarray(image) + rng.integers(8, size=(48, 48, 3))).clip(0, 255).astype("u1")


def table(folder, alike, **columns):
    for row, pixels in enumerate(scans(PATIENTS, alike)):
        Image.fromarray(pixels).save(folder / f"{row}.jpg")
    usual = {"image": [f"{row}.jpg" for row in range(120)], "label": PATIENTS % 2}
    pd.DataFrame(usual | {"spot": PATIENTS % 3 // 2} | columns).to_csv(
        folder / "t.csv", index=False
    )
    return folder / "t.csv"


def assert_parted(data, owner):
    sides = [{owner[int(f.split("/")[-1][:-4])] for f in s.files} for s in data.splits.values()]
    assert sum(map(len, sides)) == len(set(owner))
    assert [len(set(s.extras["group"])) for s in data.splits.values()] == list(map(len, sides))


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "Subject", "lesion id"])
def test_a_column_that_names_patients_is_a_group(tmp_path, name):
    file = table(tmp_path, False, **{name: [f"P{p}" for p in PATIENTS]})
    assert_parted(load_dataset(file, image_size=16), PATIENTS)


def test_near_copies_are_found_with_no_column(tmp_path):
    assert_parted(load_dataset(table(tmp_path, True), image_size=16), PATIENTS)
    data = Dataset.from_arrays(list(scans(PATIENTS)), PATIENTS[:, None] % 2)
    assert sum(len(set(split.extras["group"])) for split in data.splits.values()) == 30


def test_images_that_share_only_their_concepts_are_no_copies(tmp_path):
    assert "group" not in lamps().splits["test"].extras
    assert "group" not in load_dataset(table(tmp_path, False), image_size=16).splits["test"].extras


def test_a_row_for_each_rater_counts_as_one_image(tmp_path):
    data = load_dataset(table(tmp_path, False, image=[f"{p}.jpg" for p in PATIENTS]), image_size=16)
    assert_parted(data, np.arange(30))


def test_a_given_split_that_parts_a_patient_is_refused(tmp_path):
    file = table(tmp_path, False, patient_id=PATIENTS + 7, split=["train", "val", "test"] * 40)
    with pytest.raises(InputError, match=r"'patient_id' lie in more.*--ignore_columns=patient_id"):
        load_dataset(file, image_size=16)
    assert len(load_dataset(file, image_size=16, ignore_columns="patient_id").splits["test"]) == 40
