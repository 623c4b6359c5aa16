"""Repairs as members of a run: what they learn, and that no way of running them changes it."""

import dataclasses

import numpy as np
import pytest

import cbm_jax
from cbm_jax.repair import Guide, Paste
from cbm_jax.reporting.summary import Summary
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from data_pipelines.errors import InputError
from data_pipelines.marking import choose_images_to_mark
from tests.conftest import once
from tests.support import SGD, assert_close, finish, lamps, read_csv, start, weights

SETTINGS = SGD | {"seeds": 0, "predictor_epochs": 1, "marked_images": 6, "modes": "sequential"}
FROZEN = {"encoder": "resnet18", "weights": "absent.pt", "freeze_encoder": True, "image_size": 32}
EVERY = ["none", "erase", "paste", "guide", "reweight"]


@pytest.fixture(scope="module")
def repaired():
    settings = SETTINGS | {"modes": "independent,sequential", "measures": "accuracy"}
    return once("repaired", lambda out: cbm_jax.run(lamps(), out=out, repair=EVERY, **settings))


def with_regions_on(rows):
    data = lamps()
    train = data.splits["train"]
    index = np.where(np.isin(np.arange(len(train)), rows)[:, None], train.regions.index, -1)
    train = dataclasses.replace(train, regions=dataclasses.replace(train.regions, index=index))
    return dataclasses.replace(data, splits=data.splits | {"train": train})


def test_each_repair_is_a_model_of_the_run(repaired, lamp_table, command):
    rows = read_csv(repaired / "results.csv")
    assert {(row["mode"], row["repair"]) for row in rows} == {
        (mode, repair) for mode in ("independent", "sequential") for repair in EVERY
    }
    assert len({weights(repaired, mode="independent", repair=r).tobytes() for r in EVERY}) == 5
    [panel] = Summary(read_results(RunFolder(repaired))).panels
    assert [group.cards[0].identity["repair"] for group in panel.encoders] == EVERY

    arguments = ("predict", f"--run={repaired}", "--mode=sequential")
    image = next(lamp_table.parent.rglob("*.png"))
    assert "repair=guide" in command(*arguments, image, fails=True)
    assert " <- " in command(*arguments, "--repair=paste", image)


def test_an_unrepaired_model_is_exactly_that_of_a_plain_run(repaired, tmp_path):
    cbm_jax.train(lamps(), out=tmp_path, **SETTINGS | {"marked_images": None})
    expected = weights(repaired, mode="sequential", repair="none")
    np.testing.assert_array_equal(weights(tmp_path), expected)


def test_only_the_chosen_images_regions_are_seen_and_a_run_resumes(repaired, tmp_path):
    def stop(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    train = lamps().splits["train"]
    chosen = choose_images_to_mark(train.concepts, train.labels, 6)
    settings = SETTINGS | {"marked_images": None, "repair": "paste", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        cbm_jax.train(with_regions_on(chosen), out=tmp_path, callbacks=[stop], **settings)
    with pytest.raises(InputError, match=r"training regions of lamps was \w+ \(on 6 .*\(on 5 "):
        cbm_jax.train(with_regions_on(chosen[:5]), out=tmp_path, **settings)
    cbm_jax.train(with_regions_on(chosen), out=tmp_path, **settings)
    expected = weights(repaired, mode="sequential", repair="paste")
    np.testing.assert_array_equal(weights(tmp_path), expected)


def test_streaming_on_four_devices_changes_nothing(tmp_path):
    pytest.importorskip("grain")
    script = (
        "import sys, cbm_jax; from tests.support import lamps;"
        "cbm_jax.train(lamps(), out=sys.argv[1], repair='paste,guide', stream='always',"
        f"devices_per_member=2, **{SETTINGS | {'seeds': '0,2'}})"
    )
    finish(start("-c", script, tmp_path / "four", devices=4))
    # Seed 0 has a tie that rounding decides, as `SGD` explains.
    one = cbm_jax.train(
        lamps(), out=tmp_path / "one", repair="paste,guide", **SETTINGS | {"seeds": 2}
    )
    for repair in ("paste", "guide"):
        expected = weights(one, repair=repair)
        assert_close(weights(tmp_path / "four", seed=2, repair=repair), expected, 1e-4)


def test_joint_training_parts_lamps_that_were_always_lit_together(tmp_path):
    def tinted(lit):
        masks = np.zeros((len(lit), 2, 16, 16), bool)
        masks[:, 0, 1:7, 1:7], masks[:, 1, 9:15, 9:15] = lit.T[..., None, None]
        noise = np.random.default_rng(0).integers(60, size=(len(lit), 16, 16, 3))
        return (noise + np.tensordot(masks, 180 * np.eye(3)[:2], (1, 0))).astype(np.uint8), masks

    lit = np.tile([[False, False], [True, True]], (80, 1))
    images, masks = tinted(lit)
    data = cbm_jax.Dataset.from_arrays(images, lit, lit[:, 0].astype(int), masks=masks)
    repairs = ["none", Paste(name="upright", rotation=0)]
    settings = {"modes": "joint", "seeds": 0, "epochs": 30, "head": "local", "marked_images": 2}
    cbm_jax.train(data, out=tmp_path, repair=repairs, **settings)
    alone = np.tile([[True, False], [False, True]], (20, 1))
    right = {}
    for name in ("none", "upright"):
        model = cbm_jax.load_model(tmp_path, repair=name)
        assert (model.predict(images).task.argmax(1) == lit[:, 0]).all()
        right[name] = ((model.predict(tinted(alone)[0]).concepts > 0.5) == alone).all(1).mean()
    assert right["none"] < 0.2
    assert right["upright"] > 0.9
    cbm_jax.audit(tmp_path, measures="removal,shortcuts")
    page = cbm_jax.report(tmp_path).read_text()
    assert "0 to trust, 2 to distrust" in page and "Now trusted: concept_0" in page
    with pytest.raises(InputError, match=r"repair upright was .*rotation=0.*rotation=5"):
        cbm_jax.train(data, out=tmp_path, repair=["none", Paste("upright", rotation=5)], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"repair": "erase", "data": lambda: with_regions_on([])}, "val, test split.*to_mark.csv"),
        ({"repair": "guide", "data": lambda: lamps(masks=None)}, "has none. .*to_mark.csv"),
        ({"repair": "reweight", "marked_images": 3}, "--marked_images needs one of"),
        ({"repair": "paste", "modes": "standard"}, "only with a mode that learns concepts"),
        ({"repair": "past"}, "paste"),
        ({"repair": [Guide(weight=3)]}, "Give yours another name"),
        (
            FROZEN | {"repair": "paste"},
            "a frozen encoder reads each image only once",
        ),
    ],
)
def test_what_cannot_be_repaired_is_refused_before_anything_is_written(settings, message, tmp_path):
    data = settings.get("data", lamps)()
    with pytest.raises(InputError, match=message):
        cbm_jax.train(**settings | {"data": data}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
