"""`audit_model`, on models whose faults are planted, so that the right verdict is known."""

import numpy as np
import pytest
from PIL import Image

import cbm_jax
from tests.conftest import once
from tests.support import read_csv

QUICK = {"measures": "shortcuts,saliency,removal,evidence,interventions"}


def scenes(regions=None):
    """The four lamps, but b is lit just when a is. `regions` picks the masks that are kept."""
    rng = np.random.default_rng(0)
    concepts = rng.random((400, 4)) < 0.5
    concepts[:, 1] = concepts[:, 0]
    masks = np.zeros((400, 4, 16, 16), bool)
    for j in range(4):
        masks[concepts[:, j], j, j // 2 * 8 + 2 : j // 2 * 8 + 6, j % 2 * 8 + 2 : j % 2 * 8 + 6] = 1
    images = (rng.integers(30, size=(400, 16, 16, 3)) + 200 * masks.any(1)[..., None]).astype(
        "uint8"
    )
    splits = np.repeat(["train", "val", "test"], [260, 20, 120])
    return cbm_jax.Dataset.from_arrays(
        *(images, concepts, concepts[:, 2].astype(int)),
        concept_names=list("abcd"),
        splits=splits,
        masks=regions and regions(masks),
    )


def cheat(images):
    """Reads b from a's lamp."""
    light = images[..., 0].reshape(-1, 2, 8, 2, 8)[:, :, 2:6, :, 2:6].mean((2, 4)).reshape(-1, 4)
    return 1 / (1 + np.exp((170 - light[:, [0, 0, 2, 3]]) / 10))


def from_concepts(concepts):
    return np.stack([1 - concepts[:, 2], concepts[:, 2]], 1)


def verdicts(out):
    return {row["concept"]: row["words"] for row in read_csv(out / "verdicts.csv")}


def values(out):
    rows = (r for r in read_csv(out / "results.csv") if r["split"] == "test")
    return {(r["metric"], r["variant"]): float(r["value"]) for r in rows}


@pytest.fixture(scope="module")
def unmarked():
    return once(
        "unmarked",
        lambda out: cbm_jax.audit_model(
            cheat, scenes(), out=out, predict_from_concepts=from_concepts, **QUICK
        ),
    )


def test_without_regions_the_pair_is_found_and_nothing_is_cleared(unmarked, page):
    assert verdicts(unmarked) == {
        "a": "Shares evidence with b",
        "b": "Shares evidence with a",
        "c": "Not settled",  # It is the class, which may stand for it.
        "d": "Not settled",  # These images are too few to clear it of every other.
    }
    assert values(unmarked)["task_accuracy_intervened", ""] == 1
    page.goto((unmarked / "report.html").as_uri())
    assert page.inner_text("h1").endswith("4 concepts: 0 to trust, 2 to distrust and 2 unsettled.")
    assert "local" not in page.inner_text("body").lower()
    assert "a with b (100%)" in page.text_content("body")  # The risk that inspect finds.


@pytest.mark.parametrize("as_file", [False, True])
def test_a_place_can_be_declared_shared(tmp_path, as_file):
    places = [["a", "b"]]
    if as_file:
        places = tmp_path / "places.txt"
        places.write_text('# One lamp\r\n\r\na, "b" ,\r\n', encoding="utf-16")
    cbm_jax.audit_model(cheat, scenes(), out=tmp_path, measures="shortcuts", shared_places=places)
    assert "Shares evidence with b" not in verdicts(tmp_path).values()


def test_a_slip_in_the_shared_places_is_named(tmp_path):
    (tmp_path / "places.txt").write_text("a, b\nc, e\n")
    with pytest.raises(cbm_jax.InputError, match=r"places.txt, line 2: arrays has no concept 'e'"):
        cbm_jax.audit_model(cheat, scenes(), out=tmp_path, shared_places=tmp_path / "places.txt")


def test_a_few_marked_training_images_settle_it(tmp_path):
    data = scenes(lambda masks: masks & (np.arange(400) < 24)[:, None, None, None])
    cbm_jax.audit_model(cheat, data, out=tmp_path, **QUICK)
    found = verdicts(tmp_path)
    assert (found["b"], found["c"]) == ("Read from the wrong pixels", "Read from its own pixels")
    count = data.splits["train"].marked.any(1).sum()
    assert f"Regions were scored on {count} train images" in (tmp_path / "report.html").read_text()
    listed = read_csv(tmp_path / "to_mark.csv")
    assert {row["split"] for row in listed} == {"train", "test"}
    assert all(int(row["row"]) >= 24 for row in listed if row["split"] == "train")


def test_one_box_for_all_tells_nothing_and_says_so(tmp_path):
    data = scenes(lambda masks: np.broadcast_to(np.pad(np.ones((14, 14), bool), 1), masks.shape))
    cbm_jax.audit_model(cheat, data, out=tmp_path, **QUICK)
    page = (tmp_path / "report.html").read_text()
    assert "cannot tell these concepts apart" in page
    assert "chance is 100%" not in page
    assert (verdicts(tmp_path)["b"], verdicts(tmp_path)["c"]) == (
        "Shares evidence with a",
        "Not settled",
    )


def test_evidence_on_the_background_is_caught(tmp_path):
    def explain(images, concept):  # Coarse, and with channels first.
        maps = np.zeros((len(images), 1, 8, 8), "f")
        maps[:, :, 0 if concept == 3 else 4, 2 + concept] = 1
        return maps

    settings = {"measures": "evidence", "object_crop": 0.75, "shared_places": [list("abcd")]}
    cbm_jax.audit_model(cheat, scenes(), out=tmp_path, explain=explain, **settings)
    found = verdicts(tmp_path)
    assert [name for name in found if "background" in found[name]] == ["d"]


def test_a_model_that_knows_only_the_class_is_told_so(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1500)
    concepts = (labels ^ (rng.random(1500) < 0.15))[:, None]
    images = (100 * labels + rng.integers(60, size=1500)).astype("uint8")[:, None, None]
    data = cbm_jax.Dataset.from_arrays(np.tile(images, (1, 8, 8)), concepts, labels)
    cbm_jax.audit_model(lambda x: x[:, 0, 0, :1] / 160, data, out=tmp_path, measures="shortcuts")
    assert list(verdicts(tmp_path).values()) == ["Guessed from the class"]
    found = values(tmp_path)
    assert found["concept_auc", ""] > 0.75 > 0.6 > found["concept_auc_within_class", ""]
    assert found["class_lookup_f1", ""] == pytest.approx(found["concept_f1", ""])


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"predict": lambda x: cheat(x) * 9}, "apply a sigmoid"),
        ({"predict": lambda x: cheat(x)[:, :3]}, r"shape \(20, 4\).*from 'a' to 'd'"),
        ({"predict": lambda x: (cheat(x), cheat(x))}, r"classes must have shape \(20, 2\)"),
        ({"explain": lambda x, concept: x[:, 0, 0]}, "a map for each image"),
        ({"predict": [cheat] * 2, "explain": print}, "one for each seed"),
    ],
)
def test_a_wrong_function_gets_one_message(tmp_path, functions, message):
    with pytest.raises(cbm_jax.InputError, match=message):
        cbm_jax.audit_model(data=scenes(), out=tmp_path / "out", **{"predict": cheat} | functions)
    assert not list(tmp_path.iterdir())


def test_score_draws_maps_that_come_without_masks(tmp_path):
    test = scenes().splits["test"]
    maps = cbm_jax.attribution.occlusion_maps(cheat, test.images)
    arrays = {"predicted_concepts": cheat(test.images), "true_concepts": test.concepts}
    cbm_jax.score(arrays | {"labels": test.labels, "maps": maps}, out=tmp_path, **QUICK)
    with Image.open(tmp_path / "figures/saliency-0.png") as picture:
        pixels = np.asarray(picture.convert("RGB"), int)
    assert (pixels[..., 0] - pixels[..., 1] > 150).any()
    assert values(tmp_path)["evidence_overlap", "strongest"] > 0.4
