"""Boxes, points and COCO JSON, on a few of the images."""

import json

import numpy as np
import pytest
from PIL import Image

from cbm_jax import Dataset, InputError, load_dataset
from data_pipelines.adapting import aligned, resized
from data_pipelines.storage.store import open_dataset, save_dataset
from data_pipelines.storage.table import write_table
from tests.miniatures import picture, run_lengths, write

NAMES = ["wing", "colour=blue", "colour=red"]
FILES = [f"{'ab'[i % 2]}/bird {i // 2}.png" for i in range(6)]
SPLITS = ["train"] * 4 + ["val", "test"]
# The images are 80 by 40. At a size of 40 they are halved, and get 10 rows of padding above.
BOX, PLACE = [20, 8, 60, 24], np.s_[14:22, 10:30]
ORIGINAL = np.zeros((40, 80), bool)
ORIGINAL[8:24, 20:60] = True


@pytest.fixture
def load(tmp_path):
    for file in FILES:
        picture(tmp_path / file, (80, 40))

    def load(columns=None, coco=None, **settings):
        """`columns` maps a name to the cells of some rows."""
        columns = columns or {}
        lines = ["\t".join(["image", "label", "split", "wing", "colour", *columns])]
        for i, (file, split) in enumerate(zip(FILES, SPLITS, strict=True)):
            cells = (column.get(i, "") for column in columns.values())
            lines.append("\t".join([file, file[0], split, "1", ("red", "blue")[i % 2], *cells]))
        write(tmp_path / "birds.tsv", lines)
        if coco is not None:
            write(tmp_path / "coco.json", [json.dumps(coco)])
            settings["regions"] = tmp_path / "coco.json"
        return load_dataset(tmp_path / "birds.tsv", image_size=40, categorical="colour", **settings)

    return load


def mask(data, row=0, concept=0):
    return data.splits["train"].regions.masks([row], [concept])[0]


def assert_box(found, place=PLACE, slack=0):
    expected = np.zeros(found.shape, bool)
    expected[place] = True
    assert np.sum(found != expected) <= slack


def assert_disc(found, x, y, radius):
    assert np.argwhere(found).mean(0) + 0.5 == pytest.approx([y, x], abs=0.3)
    assert np.sqrt(found.sum() / np.pi) == pytest.approx(radius, abs=0.3)


@pytest.mark.parametrize(
    "cell",
    ["20 8 60 24", "20,8,60,24", "[20.0, 8.0, 60.0, 24.0]", "20,0 8,0 60,0 24,0", "20,8 60,24"],
)
def test_a_box_follows_its_image(load, cell):
    assert_box(mask(load({"Wing box": {0: cell}})))


def test_marks_on_a_few_images(load, monkeypatch):
    bare = load()
    monkeypatch.delattr("data_pipelines.examples.read_with_view")  # Nothing is decoded again.
    data = load(
        {
            "wing_point": {0: "40 20", 1: "20 10; 60 30"},
            "wing_box": {1: "0 0 20 10; 60 30 80 40"},
            "colour_box": {2: "20 8 60 24"},
            "object_box": {5: "20 8 60 24"},
        },
        point_radius=0.25,
    )
    train, val, test = data.splits.values()
    assert (data.fingerprint, data.description.notes) == (bare.fingerprint, ())
    assert data.content_key != bare.content_key
    assert train.marked.tolist() == [[1, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 0]]
    assert_disc(mask(data), 20, 20, 5)
    assert mask(data, 1).sum() == 2 * 50
    assert_box(mask(data, 2, 1))
    assert (train.objects, val.regions, test.regions, test.marked.any()) == (None,) * 3 + (False,)
    assert_box(test.objects.masks([0], [0])[0])
    assert test.files[0].endswith(FILES[5])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("20 8 60", "line 2: column 'wing_box' must hold x0 y0 x1 y1, got '20 8 60'"),
        ("50 20 10 10", "line 2: column 'wing_box': the box 50 20 10 10 .* not its size"),
        ("0.1 0.2 0.5 0.6", "not shares of it"),
        ("70 30 200 100", r"outside the 80x40 image \(line 2\)"),
    ],
)
def test_bad_boxes_are_named(load, cell, message):
    with pytest.raises(InputError, match=message):
        load({"wing_box": {0: cell}})


def test_a_bad_region_is_skipped_without_its_image(load):
    data = load({"wing_mask": {0: "gone.png"}, "wnig_box": {}}, skip_bad_images=True)
    assert data.fingerprint == load().fingerprint
    assert "gone.png: no such file" in data.description.notes[-1]
    assert "'wnig_box' is named after no concept. Did you mean wing?" in data.description.notes


def coco(annotation, name="a/bird 0.png", category=None, size=(80, 40), **more):
    return {
        "images": [{"id": 7, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 3, "name": "Wing"} | (category or {})],
        "annotations": [{"image_id": 7, "category_id": 3, "segmentation": []} | annotation],
        **more,
    }


BBOX = {"bbox": [20, 8, 40, 16]}
WHOLE = {"bbox": [0, 0, 80, 40]}
RUNS = np.diff(np.flatnonzero(np.diff(np.r_[2, ORIGINAL.T.ravel(), 2]))).tolist()
SHAPES = {
    "box": coco(BBOX),
    "box on a larger copy": coco({"bbox": [40, 16, 80, 32]}, size=(160, 80)),
    "turned box": coco({"bbox": [32, -4, 16, 40], "attributes": {"rotation": 90.0}}),
    "polygon": coco(WHOLE | {"segmentation": [[20, 8, 60, 8, 60, 24, 20, 24]]}),
    "runs": coco(WHOLE | {"segmentation": {"counts": RUNS, "size": [40, 80]}}),
    "compressed": coco(
        WHOLE | {"segmentation": {"counts": run_lengths(ORIGINAL), "size": [40, 80]}}
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_coco_shapes(load, shape):
    assert_box(mask(load(coco=SHAPES[shape])), slack=30 * (shape in ("polygon", "turned box")))


def test_coco_keypoints(load):
    own = coco({"keypoints": [40, 20, 2], "bbox": [40, 20, 0, 0]})
    assert_disc(mask(load(coco=own, point_radius=0.25)), 20, 20, 5)
    named = coco(
        {"keypoints": [0, 0, 0, 20, 20, 2, 60, 22, 2], "bbox": [20, 20, 40, 2]},
        category={"name": "default", "keypoints": ["wing", "colour", "object"]},
    )
    data = load(coco=named, point_radius=0.25)
    assert (data.splits["train"].marked[0].tolist(), data.description.notes) == ([0, 1, 1], ())
    assert_disc(mask(data, 0, 2), 10, 20, 5)
    assert_disc(data.splits["train"].objects.masks([0], [0])[0], 30, 21, 5)


@pytest.mark.parametrize(
    "name",
    [
        "b/bird 0.png",
        "C:\\marking\\B\\Bird 0.PNG",
        "/data/local-files/?d=set/b/bird%200.png",
        "https://example.org/b/bird%200.png?signature=1",
        "images/0a1b2c3d-own_name.png",
        "images/9f8e7d6c__0a1b2c3d-own_name.png",
        "../../media/upload/3/0a1b2c3d-own_name.png",
    ],
)
def test_coco_names(tmp_path, name):
    files = ["a/bird 0.png", "b/bird 0.png", "a/own name.png", "c.png"]
    write(tmp_path / "coco.json", [json.dumps(coco(BBOX, name))])
    data = arrays(regions=tmp_path / "coco.json", files=[*files, "d.png", "e.png"])
    assert np.argwhere(data.splits["train"].marked).tolist() == [[1 + ("own" in name), 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"annotations": []}], "is not as Label Studio"),
        (coco(BBOX, "bird 0.png"), "could be .*a/bird 0.png or .*b/bird 0.png"),
        (coco(BBOX, "fish.png"), "no region for this dataset.*not in the dataset.*fish.png"),
        (coco(BBOX, category={"name": "wings"}), "name no concept.*Did you mean wing"),
        (coco(BBOX, size=(80, 80)), "annotation 1 on a/bird 0.png: a 80x80 mask for a 80x40 image"),
        (coco({"bbox": [1, 2]}), "annotation 1 on a/bird 0.png is not as COCO has it"),
        (coco({"bbox": [0.1, 0.2, 0.4, 0.4]}), "not shares of it"),
        (
            coco(BBOX) | {"images": [{"id": 7, "file_name": name} for name in FILES[:2]]},
            "gives the id 7 to both 'a/bird 0.png' and 'b/bird 0.png'",
        ),
        (coco({}), "no box, outline or point"),
        (
            coco({"segmentation": {"counts": [5], "size": [40, 80]}}),
            "does not fill its 80x40 frame",
        ),
    ],
)
def test_bad_coco_is_named(load, content, message):
    with pytest.raises(InputError, match=message):
        load(coco=content)


def test_regions_on_a_sideways_photograph(load, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(np.rot90(ORIGINAL) * np.uint8(255))
    stored.save(tmp_path / FILES[0], exif=exif)
    stored.save(tmp_path / "stored.png")
    studio = {"size": (40, 80), "info": {"contributor": "Label Studio"}}
    for data in (
        load({"wing_box": {0: "20 8 60 24"}}),
        load({"wing_mask": {0: "stored.png"}}),
        load(coco=coco(BBOX)),
        load(coco=coco({"bbox": [8, 20, 16, 40]}, size=(40, 80))),
        load(coco=coco(BBOX, **studio)),
        load(coco=coco({"segmentation": [[10, 16, 30, 16, 30, 48, 10, 48]]}, **studio)),
    ):
        assert_box(data.splits["train"].images[0, ..., 0] > 127)
        assert_box(mask(data), slack=30)
        assert "orientation tag" in data.description.notes[-1]


def arrays(**regions):
    concepts = [[1, i % 2, 1 - i % 2] for i in range(6)]
    given = {"concept_names": NAMES, "splits": SPLITS, "categorical": "auto"}
    images = np.zeros((6, 40, 80), np.uint8)
    return Dataset.from_arrays(images, concepts, list("ababab"), **given, **regions)


def test_regions_from_python(tmp_path):
    dense = np.full((6, 3, 4), np.nan)
    dense[0, 0] = BOX
    np.testing.assert_array_equal(mask(arrays(boxes=dense)), ORIGINAL)
    data = arrays(
        masks={"object": {3: ORIGINAL}},
        boxes={"colour": [None, BOX, *[None] * 4]},
        points={"wing": {0: (40, 20)}},
    )
    assert data.splits["train"].marked.tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]]
    assert data.fingerprint == arrays().fingerprint
    assert_disc(mask(data), 40, 20, 4)
    save_dataset(data, tmp_path / "stored")
    assert open_dataset(tmp_path / "stored").content_key == data.content_key
    moved = aligned(resized(data, (40, 40)), NAMES[::-1], ["b", "a"])
    assert_box(mask(moved, 1, 0))
    assert_box(moved.splits["train"].objects.masks([3], [0])[0])


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({"boxes": {"wings": {}}}, "Did you mean wing"),
        ({"boxes": {"wing": {6: BOX}}}, "has the row 6, of 6"),
        ({"boxes": {"wing": {1: BOX[::-1]}}}, "boxes, row 1: the box 24 60 8 20 must be"),
        ({"points": {"wing": {1: (90, 3)}}}, "Row 1: the point 90 3 lies outside"),
        ({"masks": {"wing": {1: ORIGINAL.T}}}, r"must have shape \(40, 80\), got \(80, 40\)"),
        ({"boxes": {"wing": {0: (0.1, 0.2, 0.5, 0.6)}}}, "not shares of it"),
        ({"regions": "coco.json"}, "needs files"),
    ],
)
def test_bad_regions_from_python(regions, message):
    with pytest.raises(InputError, match=message):
        arrays(**regions)


def test_a_region_all_round_the_object_is_written_so_that_it_reads_back(tmp_path):
    write_table(arrays(masks={"wing": {0: ~ORIGINAL}}), tmp_path)
    back = load_dataset(tmp_path / "labels.csv", image_size=80)
    np.testing.assert_array_equal(mask(back)[20:60], ~ORIGINAL)


def test_commas_in_points_are_never_guessed(load):
    two = mask(load({"wing_point": {0: "20 10; 60 30"}}))
    for cell in ("(20,10) (60,30)", "(20,10);(60,30)", "20,10;60,30", "20,0 10,0; 60,0 30,0"):
        np.testing.assert_array_equal(mask(load({"wing_point": {0: cell}})), two)
    with pytest.raises(InputError, match=r"line 2: .* could part numbers or begin fractions"):
        load({"wing_point": {0: "20,10 60,30"}})


def test_a_bbox_is_not_taken_for_corners(load):
    data = load({"wing_bbox": {0: "20 8 40 16"}})
    assert not data.splits["train"].marked.any()
    assert "a corner and a size" in data.description.notes[0]


def test_a_mask_from_python_may_hold_probabilities_or_an_ignored_border():
    bordered = ORIGINAL.astype(np.uint8)
    bordered[7, 20:60] = 255
    for given in (0.001 + 0.9 * ORIGINAL, bordered):
        np.testing.assert_array_equal(mask(arrays(masks={"wing": {0: given}})), ORIGINAL)
