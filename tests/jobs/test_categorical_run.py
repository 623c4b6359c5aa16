"""Categorical concepts, from a folder of tables to the report."""

import csv

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics as sk

import cbm_jax
from tests.conftest import once
from tests.support import flags, read_csv

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "pale blue": (130, 160, 250)}
MEASURES = "shortcuts,evidence,ois,interventions"
READING = {"categorical": "auto", "image_size": 16}


def write_tiles(folder):
    """The left half has a colour, and the right half may be lit. The label counts red and lit."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for split, count in {"train": 160, "val": 24, "test": 60}.items():
        rows = [["image", "label", "colour", "lit", "group"]]
        for row in range(count):
            colour, lit = list(COLOURS)[rng.integers(3)], rng.random() < 0.5
            pixels = rng.integers(30, size=(16, 16, 3))
            pixels[:, :8] += np.array(COLOURS[colour]) * 220 // 250
            pixels[4:12, 10:] += 200 * lit
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{split}{row}.png")
            # A few labels are wrong, so that the scores are not all 1.
            said = "green" if split == "test" and row < 6 else colour
            rows.append(
                [f"{split}{row}.png", (colour == "red") + lit, said, int(lit), f"{split}{row // 6}"]
            )
        with (folder / f"tiles_{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


@pytest.fixture(scope="module")
def tiles():
    def make(folder):
        write_tiles(folder / "tiles")
        settings = {"seeds": 0, "epochs": 10, "predictor_epochs": 30, "measures": MEASURES}
        cbm_jax.run(folder / "tiles", out=folder / "run", object_crop=0.9, **READING, **settings)

    return once("tiles", make)


def split_of(tiles):
    return cbm_jax.load_dataset(tiles / "tiles", **READING).splits["test"]


@pytest.mark.parametrize("mode", ["independent", "sequential", "joint"])
def test_each_mode_names_one_value_and_is_scored_as_scikit_learn_would(tiles, mode):
    model, test = cbm_jax.load_model(tiles / "run", mode=mode), split_of(tiles)
    found, [group] = model.predict(test.images), model.schema.groups
    np.testing.assert_allclose(found.concepts[:, group].sum(1), 1)
    lit = model.concept_names.index("lit")
    pairs = {
        "colour": (test.concepts[:, group].argmax(1), found.concepts[:, group].argmax(1)),
        "lit": (test.concepts[:, lit] == 1, found.concepts[:, lit] >= 0.5),
    }
    f1 = {name: sk.f1_score(*pair, average="macro") for name, pair in pairs.items()}
    assert 0.85 < f1["colour"] < 1
    expected = {
        "concept_f1": np.mean(list(f1.values())),
        "concept_balanced_accuracy": np.mean(
            [sk.balanced_accuracy_score(*p) for p in pairs.values()]
        ),
        "task_f1": sk.f1_score(test.labels, found.task.argmax(1), average="macro"),
    }
    rows = {r["metric"]: r for r in read_csv(tiles / "run/summary.csv") if r["mode"] == mode}
    assert {name: float(rows[name]["mean"]) for name in expected} == pytest.approx(
        expected, abs=1e-5
    )
    assert f1 == pytest.approx(
        {
            row["concept"]: float(row["mean"])
            for row in read_csv(tiles / "run/concepts.csv")
            if (row["mode"], row["metric"]) == (mode, "concept_f1")
        },
        abs=1e-5,
    )


def test_one_seed_has_intervals_over_groups_and_never_zero(tiles):
    rows = {r["metric"]: r for r in read_csv(tiles / "run/summary.csv") if r["mode"] == "joint"}
    assert float(rows["task_accuracy"]["margin"]) == pytest.approx(1 - 0.025**0.1)  # Ten groups.
    assert (rows["ois"]["margin"], rows["ois"]["std"]) == ("", "")
    assert "±0.000" not in (tiles / "run/report.html").read_text()


def test_a_correction_sets_the_whole_attribute(tiles, tmp_path, command):
    model, test = cbm_jax.load_model(tiles / "run", mode="independent"), split_of(tiles)
    red, lit = map(model.concept_names.index, ("colour=red", "lit"))
    corrections = np.full(test.concepts.shape, np.nan)
    corrections[:, red] = 1
    found = model.predict(test.images, corrections=corrections)
    assert (np.sort(found.concepts[:, model.schema.groups[0]]) == [0, 0, 1]).all()
    np.testing.assert_array_equal(found.task.argmax(1), 1 + test.concepts[:, lit])
    with pytest.raises(cbm_jax.InputError, match="values of colour add up to 3"):
        model.predict_from_concepts(np.ones((1, 4)))

    model.export(tmp_path / "model.safetensors")
    image, run = tiles / "tiles/test9.png", f"--run={tmp_path}/model.safetensors"
    assert "colour=pale blue 1.00" in command("predict", run, image, "--set=colour=pale blue")
    assert "Did you mean colour=red" in command(
        "predict", run, image, "--set=colour=rde", fails=True
    )


def test_contributions_name_the_concepts_that_make_the_label(tiles):
    model, test = cbm_jax.load_model(tiles / "run", mode="independent"), split_of(tiles)
    found = model.contributions(test.images)
    strongest = {model.concept_names[j] for j in np.argsort(-found.by_class[2])[:2]}
    assert strongest == {"colour=red", "lit"}
    np.testing.assert_allclose(np.abs(found.by_sample).sum(1), 1)


def test_without_regions_there_is_a_verdict_and_a_list_to_mark(tiles, command):
    verdicts = [row for row in read_csv(tiles / "run/verdicts.csv") if row["mode"] == "joint"]
    assert sorted(row["concept"] for row in verdicts) == ["colour", "lit"]
    assert "own_pixels" not in {row["verdict"] for row in verdicts}
    listed = read_csv(tiles / "run/to_mark.csv")
    assert len({row["image"] for row in listed}) >= 20
    assert {name for row in listed for name in row["concepts"].split("; ")} <= {"colour", "lit"}
    # The report's commands start from this file, so it must resume the run.
    again = flags(flagfile=tiles / "run/run.flags", out=tiles / "run")
    assert "Plan:" in command("run", *again, "--dry_run")
