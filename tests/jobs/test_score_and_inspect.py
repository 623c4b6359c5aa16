import json

import numpy as np
import pytest
from scipy import special

import cbm_jax
from tests.support import read_csv


def predictions():
    rng = np.random.default_rng(0)
    true = (rng.random((100, 2)) < 0.5).astype(int)
    predicted = special.expit(4 * true - 2 + rng.normal(size=true.shape))
    return {
        "predicted_concepts": predicted,
        "true_concepts": true,
        "labels": true[:, 0],
        "predicted_task": predicted[:, 0].round(),
    }


def values(out):
    return {
        (row["metric"], row["variant"]): float(row["value"])
        for row in read_csv(out / "results.csv")
    }


def test_npz_csv_and_logits_score_alike(tmp_path, command):
    arrays = predictions()
    np.savez(tmp_path / "a.npz", **arrays)
    np.savez(
        tmp_path / "b.npz",
        **arrays | {"predicted_concepts": special.logit(arrays["predicted_concepts"])},
    )
    rows = np.c_[
        arrays["labels"],
        arrays["predicted_task"],
        arrays["true_concepts"],
        arrays["predicted_concepts"],
    ]
    np.savetxt(
        tmp_path / "c.csv",
        rows,
        "%.12g",
        ";",
        header="label;label_predicted;a;b;a_predicted;b_predicted",
        comments="",
    )
    assert "--logits" in command("score", tmp_path / "b.npz", f"--out={tmp_path}/b", fails=True)
    for file, *more in (["a.npz"], ["b.npz", "--logits"], ["c.csv"]):
        assert command("score", tmp_path / file, *more, f"--out={tmp_path / file[0]}").endswith(
            "report.html\n"
        )
        assert values(tmp_path / file[0]) == pytest.approx(values(tmp_path / "a"), abs=1e-3)
    expected = cbm_jax.metrics.oracle_impurity(
        arrays["predicted_concepts"], arrays["true_concepts"]
    ).score
    assert values(tmp_path / "a")["ois", ""] == pytest.approx(expected, abs=1e-6)
    assert values(tmp_path / "a")["task_accuracy", ""] == np.mean(
        arrays["predicted_task"] == arrays["labels"]
    )


def test_maps_and_masks_give_a_verdict(tmp_path):
    masks = np.broadcast_to(np.eye(2, dtype=bool)[None, :, None], (100, 2, 2, 2))
    for maps, words in ((masks, "0 to distrust"), (~masks, "2 to distrust")):
        cbm_jax.score(
            [predictions() | {"maps": maps * 1.0, "masks": masks}] * 2,
            out=tmp_path,
            measures="saliency",
        )
        assert words in (tmp_path / "report.html").read_text().split("<h1>")[1].split("</h1>")[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.arange(3)}, "100 samples, but labels has shape"),
        ({"labels": np.array([{}] * 100)}, "pickled objects are never loaded"),
        ({"map": np.zeros(3)}, "Did you mean maps"),
        ({"true_concepts": np.full((100, 2), 2)}, "must be 0, 1"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_written(tmp_path, command, change, message):
    np.savez(tmp_path / "a.npz", **predictions() | change)
    said = command("score", tmp_path / "a.npz", f"--out={tmp_path}/out", fails=True)
    assert message in said
    assert "a.npz" in said
    assert not (tmp_path / "out").exists()


def test_scores_do_not_replace_a_trained_run(lamp_run):
    with pytest.raises(cbm_jax.InputError, match="holds a trained run"):
        cbm_jax.score(predictions(), out=lamp_run)


def test_inspect_finds_the_cards_that_always_come_together(tmp_path, command):
    def inspect(name, *more):
        return command(
            "inspect",
            f"--data={name}",
            "--num_samples=1000",
            "--image_size=16",
            f"--out={tmp_path}",
            *more,
        )

    fixed, varied = (
        json.loads(inspect(name, "--json")) for name in ("class_level_cards", "random_cards")
    )
    assert [pair["concepts"] for pair in fixed["always_together"]] == [["2H", "4H"], ["6D", "9D"]]
    assert (fixed["class_level"], fixed["best_task_accuracy"], fixed["region_share"]) == (
        True,
        1,
        1,
    )
    assert (varied["always_together"], varied["class_level"]) == ([], False)
    assert "2H with 4H" in inspect("class_level_cards")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["correlation.png", "samples.png"]
