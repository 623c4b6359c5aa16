"""From a table and phrases to a trained model, with a stand-in for SigLIP that sees colours."""

import csv
import json

import numpy as np
import pytest
import safetensors
from PIL import Image

import cbm_jax
from cbm_jax.cli.main import main
from cbm_jax.encoders.siglip_text import Siglip

COLOURS = ["red", "green", "blue"]
PHRASES = ["left=red: red", "left=green: green", "a lamp: blue"]


class SeesColours:
    scale, bias = 10.0, -20.0

    def embed_texts(self, texts):
        return np.eye(3)[[COLOURS.index(text) for text in texts]]

    def embed_images(self, images, title):
        return images.mean((1, 2)) / 255


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(Siglip, "load", lambda _: SeesColours())


@pytest.fixture
def scenes():
    rng = np.random.default_rng(0)
    red, lamp = rng.integers(2, size=(2, 60))
    truth = np.column_stack([red, 1 - red, lamp])
    noise = rng.integers(40, size=(60, 8, 8, 3))
    return (noise + 200 * truth[:, None, None]).astype(np.uint8), truth


def test_images_alone(scenes):
    images, truth = scenes
    found = cbm_jax.label_images(images, PHRASES, train=np.arange(60) < 40)
    np.testing.assert_array_equal(found.labels, truth)
    assert (found.names[2], found.exclusive) == ("a lamp", ((0, 1),))
    for train, message in [([0, 1], "at least 10"), ([60], "some of the 60 images")]:
        with pytest.raises(cbm_jax.InputError, match=message):
            cbm_jax.label_images(images, PHRASES, train=train)


def test_true_labels_are_compared_and_their_regions_kept(scenes, tmp_path):
    images, truth = scenes
    masks = np.zeros((60, 2, 8, 8), bool)
    masks[:, 1, :2] = True
    wrong = np.column_stack([truth[:, 0], 1 - truth[:, 2]])
    data = cbm_jax.Dataset.from_arrays(
        images, wrong, truth[:, 0], concept_names=["other", "a lamp"], masks=masks
    )
    made = cbm_jax.label(data, PHRASES, tmp_path / "made")
    rows = list(csv.DictReader((tmp_path / "made/agreement.csv").read_text().splitlines()))
    assert [(r["split"], r["concept"], float(r["accuracy"]), float(r["auc"])) for r in rows] == [
        (split, "a lamp", 0, 0) for split in ("train", "val", "test")
    ]
    regions = made.splits["test"].regions
    assert regions.masks([0, 0, 0], [0, 1, 2]).sum((1, 2)).tolist() == [0, 0, 16]
    with pytest.raises(cbm_jax.InputError, match="already holds something"):
        cbm_jax.label(data, PHRASES, tmp_path / "made")
    cbm_jax.label(made, PHRASES, tmp_path / "again")  # Model labels are not taken for true ones.
    assert not (tmp_path / "again/agreement.csv").exists()


def test_a_table_with_no_concepts_trains_and_says_model_labelled(
    scenes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for row, image in enumerate(scenes[0]):
        Image.fromarray(image).save(f"{row}.png")
    lines = [f"{row}.png,{COLOURS[green]},0 0 4 8" for row, (_, green, _) in enumerate(scenes[1])]
    (tmp_path / "lamps.csv").write_text("\n".join(["image,label,a lamp_box", *lines]))
    (tmp_path / "phrases.txt").write_text("\n".join(PHRASES))

    def output(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    said = output("label --data=lamps.csv --phrases=phrases.txt --image_size=24 --out=made")
    assert "Model-labelled" in said and said.endswith("--data=made\n")
    for row in csv.DictReader((tmp_path / "made/margins.csv").read_text().splitlines()):
        number = int((tmp_path / row["image"]).stem)
        assert (float(row["a lamp"]) > 0) == scenes[1][number, 2]

    made = cbm_jax.load_dataset("made", image_size=24).splits["test"]
    assert made.regions.masks([0, 0], [0, 2]).mean((1, 2)).tolist() == [0, 0.5]
    assert "model-labelled" in output("inspect --data=made")
    small = "--image_size=16 --epochs=1 --seeds=0 --modes=joint --measures=accuracy"
    assert "lamps_model-labelled" in output(f"run --data=made --out=run {small}")
    assert (
        "The concepts are model-labelled, by google" in (tmp_path / "run/report.html").read_text()
    )
    cbm_jax.load_model("run").export("model.safetensors")
    with safetensors.safe_open("model.safetensors", "np") as file:
        assert json.loads(file.metadata()["cbm_jax"])["concept_labels"]["kind"] == "model-labelled"
    model = cbm_jax.import_model("model.safetensors")
    assert "3 model-labelled concepts" in repr(model) and model.schema.groups == ((0, 1),)
