"""What `score` makes of files as people write them: the right value, or a message."""

import numpy as np
import pytest
from scipy import special

import cbm_jax
from cbm_jax import InputError, metrics
from cbm_jax.foreign.arrays import check_arrays, read_seeds
from tests.support import read_csv

RNG = np.random.default_rng(0)
TRUE = (RNG.random((30, 3)) < 0.5).astype(float)
PREDICTED = special.expit(2 * TRUE - 1 + RNG.normal(size=TRUE.shape))
LABELS = np.arange(30) % 3
GUESSES = np.where(np.arange(30) < 24, LABELS, (LABELS + 1) % 3)  # 80 % are right.
ARRAYS = {"predicted_concepts": PREDICTED, "true_concepts": TRUE, "labels": LABELS}
NAMES = np.array(["dog", "cat", "eel"])


def table(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_text(text)
    return read_seeds(tmp_path / name, **options)[0]


@pytest.mark.parametrize(
    ("labels", "predicted", "names"),
    [
        (NAMES[LABELS], NAMES[GUESSES], None),
        (NAMES[LABELS].astype("S"), NAMES[GUESSES].astype(object), None),
        (NAMES[LABELS], GUESSES, NAMES),
        (LABELS, NAMES[GUESSES], NAMES),
        (NAMES[LABELS], np.eye(3)[GUESSES], NAMES),
        (LABELS + 1, GUESSES + 1.0, None),
        (LABELS + 1, GUESSES + 1, [1, 2, 3]),
        (LABELS + 1, np.eye(3)[GUESSES], None),
        (LABELS + 1, np.eye(3)[GUESSES], ["1", "2", "3"]),
        ((LABELS + 1).astype(str), GUESSES, ["1", "2", "3"]),
        (LABELS.astype(str), GUESSES * 1.0, None),
        (LABELS * 5, np.eye(3)[GUESSES], None),
    ],
)
def test_any_spelling_of_the_classes_gives_the_true_accuracy(labels, predicted, names):
    more = {"labels": labels, "predicted_task": predicted, "class_names": names}
    given = check_arrays(ARRAYS | more, "")
    assert metrics.task_accuracy(given.task, given.labels) == 0.8
    assert len(given.description.class_names) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": NAMES[LABELS], "predicted_task": GUESSES}, "name the classes alike"),
        ({"labels": LABELS + 1, "predicted_task": GUESSES}, "name the classes alike"),
        ({"predicted_task": GUESSES + 1}, "name the classes alike"),
        ({"labels": NAMES[LABELS], "predicted_task": np.eye(3)[GUESSES]}, "class_names must name"),
        ({"predicted_task": PREDICTED[:, 0]}, "a column for every class"),
        ({"predicted_task": PREDICTED[:, :1]}, "two for a yes-or-no task"),
        ({"labels": LABELS - 1}, "whole numbers from 0"),
        ({"class_names": ["a", "b"]}, "nor all indices"),
        ({"predicted_concepts": PREDICTED * 100}, "does not hold probabilities"),
        ({"maps": np.zeros((30, 4, 4, 3))}, "maps must have shape"),
        ({"maps": np.zeros((30, 3, 3, 8, 8))}, "channels to the last axis"),
        ({"groups": [1, 2]}, "groups has shape"),
    ],
)
def test_arrays_that_do_not_agree_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        check_arrays(ARRAYS | change, "")


def test_logits_that_look_like_something_else_get_a_note():
    for values, words in ((PREDICTED, "like probabilities"), (np.log(PREDICTED), "same sign")):
        given = check_arrays(ARRAYS | {"predicted_concepts": values}, "", logits=True)
        assert words in given.description.notes[0]
    logits = ARRAYS | {"predicted_concepts": special.logit(PREDICTED)}
    given = check_arrays(logits, "", logits=True)
    np.testing.assert_allclose(given.probabilities, PREDICTED)
    assert not given.description.notes


@pytest.mark.parametrize("column", ["b_predcted", "pred_b", "b_pred", "bb_predicted"])
def test_a_misspelt_partner_is_named(tmp_path, column):
    with pytest.raises(InputError, match=column):
        table(tmp_path, f"label,a,a_predicted,b,{column}\nx,1,0.9,0,0.2\n")


def test_stray_cells_do_not_become_values_in_silence(tmp_path):
    with pytest.raises(InputError, match=r"line 3: .* got 'maybe'"):
        table(tmp_path, "label,a,a_predicted\nx,1,1\ny,maybe,0\n", categorical=["auto"])
    given = table(tmp_path, "label,c,c_predicted\nx,red,red\nNaN,red.,red\n", categorical=["auto"])
    assert "holds 'red.'. Check" in given.description.notes[0]
    assert "NaN was scored as a class" in given.description.notes[1]


def test_other_columns_are_listed(tmp_path):
    given = table(tmp_path, "id,label,a,a_predicted,b,group\n7,x,1,0.9,0,p\n8,y,1,0.9,0,p\n")
    assert given.description.notes[0].endswith("not scored: id, b.")
    assert given.groups.tolist() == [0, 0]


@pytest.mark.parametrize("named", [True, False])
def test_seeds_may_order_their_columns_differently(named):
    masks = np.eye(3, dtype=bool)[None, :, None].repeat(30, 0)
    first = ARRAYS | {"masks": masks, "maps": masks * 2.0}
    second = {k: v[:, [2, 0, 1]] if v.ndim > 1 else v for k, v in first.items()}
    if named:
        first["concept_names"], second["concept_names"] = ["a", "b", "c"], ["C", "a", "b"]
    a, b = read_seeds([first, second])
    for name in ("probabilities", "truth", "maps"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name))
    np.testing.assert_array_equal(b.regions.masks([0, 0, 0], [0, 1, 2]), masks[0])
    with pytest.raises(InputError, match=r"Arrays 1: .* other concepts"):
        read_seeds([first, second | {"concept_names": ["a", "b", "d"]}])


def test_any_damage_to_an_npz_gets_a_message(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, **ARRAYS)
    whole, refusals = path.read_bytes(), []
    for place in range(0, len(whole), 23):
        flipped = whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            path.write_bytes(content)
            try:
                np.testing.assert_array_equal(read_seeds(path)[0].probabilities, PREDICTED)
            except InputError as error:
                refusals.append(str(error))
    assert refusals
    assert all("a.npz" in said for said in refusals)


def test_three_ways_to_write_an_attribute_agree(tmp_path):
    one_hot = (
        "label,c=a,c=b,c=d,c=a_predicted,c=b_predicted,c=d_predicted\n"
        "x,1,0,0,.4,.3,.3\ny,0,0,1,.3,.4,.3\ny,,,,.1,.1,.8\n"
    )
    text = (
        "label,c,c=a_predicted,c=b_predicted,c=d_predicted\n"
        "x,a,.4,.3,.3\ny,D,.3,.4,.3\ny,,.1,.1,.8\n"
    )
    for content in (one_hot, text, "label,c,c_predicted\nx,a,a\ny,d,b\ny,,d\n"):
        given = table(tmp_path, content, categorical=["auto"])
        assert given.description.concept_names == ("c=a", "c=b", "c=d")
        np.testing.assert_array_equal(given.truth, [[1, 0, 0], [0, 0, 1], [np.nan] * 3])
        assert given.description.schema.present(given.probabilities).tolist() == np.eye(3).tolist()
    assert "--categorical" in table(tmp_path, one_hot).description.notes[0]
    with pytest.raises(InputError, match="no two concepts are called e=VALUE"):
        table(tmp_path, one_hot, categorical=["e"])


def test_an_attribute_counts_once_and_nothing_old_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr("cbm_jax.concluding.write_report", lambda *_: None)
    arrays = ARRAYS | {
        "true_concepts": np.eye(3)[LABELS],
        "predicted_concepts": np.eye(3)[GUESSES] - 3,  # No sigmoid of these reaches one half.
        "concept_names": ["c=a", "c=b", "c=d"],
    }
    settings = {"out": tmp_path, "logits": True, "categorical": "c", "measures": "saliency"}
    cbm_jax.score([arrays] * 2, **settings)
    (tmp_path / "figures").mkdir(exist_ok=True)
    (tmp_path / "figures/maps-0.png").touch()
    cbm_jax.score(arrays, **settings)
    found = {row["metric"]: float(row["value"]) for row in read_csv(tmp_path / "results.csv")}
    assert found["concept_accuracy"] == 0.8
    assert not [*tmp_path.glob("figures/*"), *tmp_path.glob("arrays/external-1*")]
