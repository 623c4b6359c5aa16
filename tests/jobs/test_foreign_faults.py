"""What a model from elsewhere may get wrong, or be wronged by."""

import numpy as np
import pandas as pd
import pytest

import cbm_jax
from cbm_jax import InputError
from data_pipelines.schema import ConceptSchema
from tests.support import lamps, read_csv


def read_lamps(images):
    return 0.05 + 0.9 * (images[:, 4::8, 4::8, 0].reshape(-1, 4) > 120)


def audited(predict, data, out, **settings):
    folder = cbm_jax.audit_model(predict, data, out=out, **{"measures": "accuracy"} | settings)
    return read_csv(folder / "results.csv")


@pytest.fixture
def table(lamp_table, tmp_path):
    def write(change):
        change(pd.read_csv(lamp_table)).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return write


def test_no_split_is_invented(table, lamp_table, tmp_path):
    reading = {"image_root": lamp_table.parent, "image_size": 16}
    with pytest.raises(InputError, match="which images are new to the model"):
        audited(read_lamps, table(lambda t: t.drop(columns="split")), tmp_path / "a", **reading)
    seen = []

    def watched(images):
        seen.extend(image.tobytes() for image in images)
        return read_lamps(images)

    audited(watched, table(lambda t: t[t.split != "val"]), tmp_path / "a", **reading)
    assert set(seen) == {image.tobytes() for image in lamps().splits["test"].images}


def test_a_test_split_alone_is_audited_and_not_trained_on(table, lamp_table, tmp_path):
    file = table(lambda t: t.assign(split="test"))
    reading = {"image_root": lamp_table.parent, "image_size": 16}
    measures = "shortcuts,saliency,removal,ois"
    rows = audited(read_lamps, file, tmp_path / "a", measures=measures, audit_samples=20, **reading)
    assert {row["split"] for row in rows} == {"test"}
    assert next(row["value"] for row in rows if row["metric"] == "concept_auc") == "1.0"
    with pytest.raises(InputError, match="none is in its train split"):
        cbm_jax.train(file, out=tmp_path / "b", **reading)


def test_scikit_learns_list_for_two_concepts(tmp_path):
    test = lamps().splits["test"]
    data = cbm_jax.Dataset.from_arrays(
        test.images, test.concepts[:, :2], test.labels % 2, splits=["test"] * len(test)
    )
    rows = audited(lambda x: [np.c_[1 - p, p] for p in read_lamps(x).T[:2]], data, tmp_path)
    assert next(row["value"] for row in rows if row["metric"] == "concept_accuracy") == "1.0"


def test_a_model_in_training_mode_is_noticed(tmp_path):
    def normalised_by_batch(images):
        found = read_lamps(images)
        return 0.5 + (found - found.mean(0)) / 2

    with pytest.raises(InputError, match="training mode"):
        audited(normalised_by_batch, lamps(), tmp_path)


def test_regions_of_training_images_are_not_called_test(tmp_path):
    whole = lamps().splits
    images, concepts = (
        np.concatenate([getattr(whole[n], part) for n in ("train", "test")])
        for part in ("images", "concepts")
    )
    splits = ["train"] * len(whole["train"]) + ["test"] * len(whole["test"])
    boxes = {"0": dict.fromkeys(range(20), (1, 1, 7, 7))}
    data = cbm_jax.Dataset.from_arrays(
        images, concepts, splits=splits, boxes=boxes, concept_names=list("0123")
    )
    rows = audited(read_lamps, data, tmp_path, measures="saliency")
    assert {row["split"] for row in rows if row["metric"].startswith("relevance")} == {"train+val"}


def test_large_logits_keep_their_order_and_come_back():
    logits = np.array([[40, 0, 50, -3], [41, 0, 51, -3], [900, 0, 90, -3], [-80, 2, 1, 0]], float)
    schema = ConceptSchema([[1, 2, 3]])
    found = schema.probabilities(logits)
    assert (np.diff(found[:3, [0, 2]], axis=0) > 0).all()
    back = schema.logits_of(found)
    back[:, 1:] += logits[:, 1:2] - back[:, 1:2]
    np.testing.assert_allclose(back, logits, rtol=0.01, atol=1e-6)


def test_a_seed_that_gives_one_class_is_named(tmp_path, capsys):
    def lazy(images):
        return read_lamps(images), np.tile([0.2, 0.7, 0.1], (len(images), 1))

    audited(lazy, lamps(), tmp_path)
    for text in (" ".join(capsys.readouterr().out.split()), (tmp_path / "report.html").read_text()):
        assert "seed 0 of" in text and "gives every test image the class" in text
