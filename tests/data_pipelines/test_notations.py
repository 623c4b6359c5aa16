"""Other ways in which published tables, images and regions say the same thing."""

import json

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from PIL import Image

from cbm_jax import InputError, load_dataset
from data_pipelines.files import as_text
from data_pipelines.images.decoding import read_image
from data_pipelines.images.masks import read_mask
from data_pipelines.images.shapes import Polygons
from data_pipelines.places import shared_columns
from tests.miniatures import picture
from tests.support import lamps

SPLITS = ["train"] * 6 + ["val"] * 3 + ["test"] * 3
WING = [1, 0, 0] * 4


@pytest.fixture
def load(tmp_path):
    for i in range(12):
        picture(tmp_path / f"{i}.png", (20 + i, 30))

    def load(settings=(), text=None, **given):
        columns = {"image": [f"{i}.png" for i in range(12)], "split": SPLITS, "wing": WING} | given
        rows = [columns, *zip(*columns.values(), strict=True)]
        text = text or "".join(",".join(map(str, row)) + "\n" for row in rows)
        (tmp_path / "t.csv").write_text(text)
        return load_dataset(tmp_path / "t.csv", image_size=16, **dict(settings))

    return load


CELEBA = "12\nsplit  wing \n" + "".join(
    f"{i}.png  {i // 3 - (i > 2)} {2 * WING[i] - 1:2}\n" for i in range(12)
)
SAME = {
    "signs": {"wing": [1, -1, -1] * 4},
    "crosses": {"wing": ["X", "", ""] * 4},
    "numbered splits": {"split": [0] * 6 + [1] * 3 + [2] * 3},
    "no suffix": {"image": range(12)},
    "spaces under a count": {"text": CELEBA},
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table_in_another_notation(load, name):
    assert load(**SAME[name]).fingerprint == load().fingerprint


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"beak": [1, 0, -1] * 4}, "holds '-1'"),
        ({"split": [0, 1] * 6}, "must be train, val or test"),
        ({"label": ["BB", "Bb", "bb"] * 4}, "--letter_case=keep"),
        (
            {"part": ["wing", "beak", "wing|beak"] * 4, "settings": {"categorical": "part"}},
            "line 4: 'wing.beak' lists several",
        ),
        ({"text": "image," + ",".join(map(str, range(100_000))) + "\n"}, "100001 columns"),
    ],
)
def test_where_two_readings_are_possible_the_message_says_so(load, given, message):
    with pytest.raises(InputError, match=message):
        load(**given)


def test_case_can_be_kept_or_ignored(load):
    genes = ["BB", "Bb", "bb"] * 4
    assert load({"letter_case": "keep"}, label=genes).class_names == ("BB", "Bb", "bb")
    assert len(load({"letter_case": "ignore"}, label=[*genes[:-1], "x"]).class_names) == 2


def test_a_backslash_in_a_files_own_name(load, tmp_path):
    expected = load().fingerprint
    (tmp_path / "0.png").rename(tmp_path / "a\\b.png")
    assert load(image=["a\\b.png", *(f"{i}.png" for i in range(1, 12))]).fingerprint == expected


def test_a_negative_class_keeps_its_name():
    assert (as_text("-1"), as_text("-1+A2")) == ("-1", "'-1+A2")


def test_a_few_saturated_pixels_do_not_darken_a_set(load, tmp_path):
    for i in range(12):
        scan = np.random.default_rng(i).integers(1024, size=(16, 16), dtype=np.uint16)
        scan[:3, :3] = 65535 if i == 0 else 0
        Image.fromarray(scan).save(tmp_path / f"{i}.png")
    images = load().splits["train"].images
    assert images.max((1, 2, 3)).min() > 245 and (images[0, :3, :3] == 255).all()


def test_a_resolution_tag_that_is_text(tmp_path):
    tags = Image.Exif()
    tags.update({0x0112: 6, 0x0110: "72 dpi"})
    content = tags.tobytes().replace(b"\x01\x10\x00\x02", b"\x01\x1a\x00\x02")
    assert content != tags.tobytes()
    Image.new("RGB", (30, 20)).save(tmp_path / "a.jpg", exif=content)
    assert read_image(tmp_path / "a.jpg").size == (20, 30)


@pytest.mark.parametrize("ids", [np.uint16([26, 26001]), np.uint8([1, 200])])
def test_ids_of_very_different_sizes_all_count(tmp_path, ids):
    mask = np.zeros((20, 20), ids.dtype)
    mask[2:8, 2:8], mask[10:18, 10:18] = ids
    Image.fromarray(mask).save(tmp_path / "m.png")
    np.testing.assert_array_equal(np.asarray(read_mask(tmp_path / "m.png")) > 0, mask > 0)


def test_a_white_mask_along_most_of_the_border(tmp_path):
    mask = np.full((20, 20), 255, np.uint8)
    mask[8:, 8:12] = 0
    Image.fromarray(mask).save(tmp_path / "m.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "m.png"), mask)


@pytest.mark.parametrize("seed", range(5))
def test_a_polygon_holds_the_pixels_whose_centres_it_encloses(seed):
    corners = np.random.default_rng(seed).uniform(-5, 35, (3, 2))
    centres = np.mgrid[:30, :20].T.reshape(-1, 2) + 0.5
    found = np.asarray(Polygons((corners,)).mask((30, 20))) > 0
    np.testing.assert_array_equal(found.ravel(), Outline(corners).contains_points(centres))
    square = Polygons((((2, 2), (8, 2), (8, 8), (2, 8)),))
    assert np.count_nonzero(square.mask((30, 20))) == 36


def coco(folder, *annotations, names=("0.png",), **category):
    content = {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(names)],
        "categories": [{"id": 1, "name": "wing"} | category],
        "annotations": [{"image_id": 0, "category_id": 1} | own for own in annotations],
    }
    (folder / "r.json").write_text(json.dumps(content))
    return {"regions": folder / "r.json", "point_radius": 0.3}


def test_a_box_of_one_pixel_is_a_point(load, tmp_path):
    regions = load(coco(tmp_path, {"bbox": [10, 15, 1, 1]})).splits["train"].regions
    assert regions.masks([0], [0]).sum() > 20


def test_keypoints_must_be_as_many_as_their_names(load, tmp_path):
    with pytest.raises(InputError, match="1 keypoints for 2 names"):
        load(coco(tmp_path, {"keypoints": [5, 5, 2]}, keypoints=["beak", "wing"]))


def test_a_file_of_the_same_name_in_another_folder_is_another_image(load, tmp_path):
    picture(tmp_path / "a/0.png", (20, 30))
    boxes = {"bbox": [0, 0, 8, 8]}, {"bbox": [10, 20, 8, 8], "image_id": 1}
    images = ["a/0.png", *(f"{i}.png" for i in range(1, 12))]
    data = load(coco(tmp_path, *boxes, names=("a/0.png", "b/0.png")), image=images)
    assert not data.splits["train"].regions.masks([0], [0])[0, 8:].any()


@pytest.mark.parametrize("text", ["a,b\rc,d\r", "A; B\nC;d", "a\tb\r\nc\td"])
def test_shared_places_are_read_as_a_table_is(tmp_path, text):
    (tmp_path / "places.csv").write_bytes(text.encode())
    assert shared_columns(tmp_path / "places.csv", lamps().description) == ((0, 1), (2, 3))
