"""YOLO datasets, and one box as each marking tool writes it."""

import json

import numpy as np
import pytest
from PIL import Image

import cbm_jax
from data_pipelines.errors import InputError
from data_pipelines.readers import box_table

BOX = (8, 4, 24, 12)  # In an image of 32 by 16.
YOLO = "1 0.5 0.5 0.5 0.5\n"
CORNERS = "<xmin>9</xmin><ymin>5</ymin><xmax>24</xmax><ymax>12</ymax>"
TASK = {
    "data": {"image": "/data/upload/1/0a1b2c3d-0.png"},
    "annotations": [
        {
            "result": [
                {
                    "type": "rectanglelabels",
                    "original_width": 32,
                    "original_height": 16,
                    "value": {
                        "x": 25,
                        "y": 25,
                        "width": 50,
                        "height": 50,
                        "rectanglelabels": ["b"],
                    },
                }
            ]
        }
    ],
}
EXPORTS = {
    "boxes.csv": {"boxes.csv": "filename,class,xmin,ymin,xmax,ymax\n0.png,b,8,4,24,12\n"},
    "sized.csv": {"sized.csv": "image;label;x;y;width;height\r\n0.png;B;8;4;16;8\r\n"},
    "studio.json": {"studio.json": json.dumps([TASK])},
    "cvat.xml": {
        "cvat.xml": '<annotations><image name="0.png" width="64" height="32">'
        '<box label="b" xtl="16" ytl="8" xbr="48" ybr="24"/></image></annotations>'
    },
    "voc": {
        "voc/0.xml": "<annotation><filename>old.jpg</filename><object><name>b</name>"
        f"<bndbox>{CORNERS}</bndbox></object></annotation>"
    },
    "yolo": {"yolo/classes.txt": "a\nb\n", "yolo/0.txt": YOLO},
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".png"):
            Image.new("RGB", (32, 16), (text, 99, 99)).save(folder / name)
        else:
            (folder / name).write_text(text)


def box_of(data, file):
    for split in data.splits.values():
        for row in (row for row, name in enumerate(split.files) if name.endswith(file)):
            assert split.marked[row].tolist() == [False, True]
            rows, columns = np.nonzero(split.regions.masks([row], [1])[0][8:])  # Less the padding.
            return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return None


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_region(tmp_path, name):
    table = "image,a,b\n" + "".join(f"{i}.png,{i % 2},1\n" for i in range(10))
    write(tmp_path, {f"{i}.png": i for i in range(10)} | {"labels.csv": table} | EXPORTS[name])
    data = cbm_jax.load_dataset(tmp_path / "labels.csv", image_size=32, regions=tmp_path / name)
    assert box_of(data, "/0.png") == BOX


@pytest.fixture
def yolo(tmp_path):
    files = {"data.yaml": "path: D:\\lost\ntrain: images/train\nval: images/val\ntest:\n"}
    files["data.yaml"] += "names:\n  0: no\n  1: b\n"
    for i in range(24):
        split = "val" if i > 19 else "train"
        files |= {f"images/{split}/{i}.png": i, f"labels/{split}/{i}.txt": "0 0.5 0.5 1 1\n"}
    files["labels/train/0.txt"] = YOLO
    files["labels/train/1.txt"] = "1 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75\r\n"
    del files["labels/train/2.txt"]
    write(tmp_path, files)
    return tmp_path / "data.yaml"


def test_a_yolo_dataset_with_a_stale_path_and_no_test_split(yolo):
    data = cbm_jax.load_dataset(yolo, image_size=32)
    assert (data.concept_names, data.class_names, len(data.splits["test"])) == (("no", "b"), (), 4)
    assert sum(split.concepts.sum(0) for split in data.splits.values()).tolist() == [21, 2]
    assert box_of(data, "/0.png") == BOX
    assert box_of(data, "/1.png") == pytest.approx(BOX, abs=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [("2 .5 .5 1 1", "from 0 to 1, as"), ("0 16 8 4 4", "shares of"), ("b .5 .5 1 1", "numbers")],
)
def test_a_bad_label_names_its_file_and_line(yolo, line, message):
    (yolo.parent / "labels/train/3.txt").write_text(f"{YOLO}{line}\n")
    with pytest.raises(cbm_jax.InputError, match=rf"3\.txt, line 2: .*{message}"):
        cbm_jax.load_dataset(yolo, image_size=32)


def test_a_thousands_comma_does_not_move_a_box_to_the_corner(tmp_path):
    (file := tmp_path / "boxes.csv").write_text('image,name,x,y,w,h\n0.png,b,"1,020",4,16,8\n')
    with pytest.raises(InputError, match="line 2: in column 'x', the comma of '1,020'"):
        list(box_table.shapes(file, 0.03))
