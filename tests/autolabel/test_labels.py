"""Phrases, thresholds and agreement. `tests/parity` compares SigLIP itself with transformers."""

import numpy as np
import pytest
from skimage.filters import threshold_otsu
from sklearn import metrics

import cbm_jax
from cbm_jax.autolabel.agreement import agreements
from cbm_jax.autolabel.labels import decide, otsu_threshold
from cbm_jax.autolabel.phrases import read_phrases
from cbm_jax.encoders import siglip_text
from tests.tiny_encoders import write_tokenizer

PHRASES = read_phrases(["c=r: red", "a lamp", "c=g: green", "c=b: blue"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    text = (
        "# Birds\r\n\r\n a  beak \r\nsize = big : a large bird\r\nsize=tiny: très petit: 5 cm\r\n"
    )
    (tmp_path / "phrases.txt").write_bytes(f"{text}size=big:an eagle".encode(encoding))
    names, texts, schema = read_phrases(tmp_path / "phrases.txt")
    assert (names, schema.groups) == (("a beak", "size=big", "size=tiny"), ((1, 2),))
    assert texts == (("a beak",), ("a large bird", "an eagle"), ("très petit: 5 cm",))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["# nothing"], "has 0 concepts"),
        (["a beak", "wing:"], "line 2: write a phrase"),
        (["size=: large"], "line 1: write a phrase"),
        (["size=big: large", "sise=small: tiny"], "'size=big' is the only value"),
        (["a: a bird", "b: A bird"], "line 2: 'b' has the same phrase as 'a'"),
        ([["red", "blue"]], "must be a string"),
        ("a beak", "Cannot read a beak"),
    ],
)
def test_mistakes_in_phrases(lines, message):
    with pytest.raises(cbm_jax.InputError, match=message):
        read_phrases(lines)


def test_a_phrase_is_padded_and_never_cut(tmp_path):
    write_tokenizer(tmp_path)
    tokenize = siglip_text._tokenizer(str(tmp_path), 4)
    assert (tokenize("<Red/>"), tokenize("a red lamp")) == ([3, 1, 1, 1], [2, 3, 6, 1])
    with pytest.raises(cbm_jax.InputError, match="reads 4 tokens, and 'a red red lamp' has 5"):
        tokenize("a red red lamp")


@pytest.mark.parametrize("seed", range(4))
def test_the_threshold_is_otsus(seed):
    scores = np.random.default_rng(seed).gamma(2, 10, 200).astype(int)
    assert ((scores > otsu_threshold(scores)) == (scores > threshold_otsu(scores))).all()


def test_labels_ignore_each_phrases_level_and_the_other_held_out_images():
    rng = np.random.default_rng(0)
    truth = np.insert(np.eye(3)[rng.integers(3, size=90)], 1, rng.random(90) < 0.2, axis=1)
    scores = 3 * truth + rng.normal(0, 0.2, truth.shape) + [-20, -9, -3, -11]
    found = decide(PHRASES, scores, scores[:60])
    np.testing.assert_array_equal(found.labels, truth)
    np.testing.assert_array_equal(found.margins > 0, truth)
    alone = decide(PHRASES, scores[-1:], scores[:60])
    np.testing.assert_array_equal(alone.margins, found.margins[-1:])


def test_agreement_is_scikit_learns():
    rng = np.random.default_rng(0)
    value, lamp = rng.integers(4, size=80), rng.integers(2, size=80)  # No phrase has value 3.
    truth = np.column_stack([lamp, np.eye(4)[value]])
    scores = truth[:, [1, 0, 2, 3]] + rng.normal(0, 0.6, (80, 4))
    _, labels, margins, _ = decide(PHRASES, scores, scores)
    truth[:10] = np.nan
    names = ["a lamp", "c=r", "c=g", "c=b", "c=y"]
    found = agreements(PHRASES, labels, margins, names, truth)
    assert [row[:2] for row in found] == [("c", 70), ("a lamp", 70)]
    pairs = (value, labels[:, [0, 2, 3]].argmax(1), [0, 2, 3]), (lamp, labels[:, 1], [1])
    for row, (true, said, columns) in zip(found, pairs, strict=True):
        true, said = true[10:], said[10:]
        one_hot = truth[10:, [names.index(PHRASES.names[j]) for j in columns]]
        assert row[2:] == pytest.approx(
            (
                metrics.accuracy_score(true, said),
                metrics.f1_score(true, said, average="macro"),
                metrics.cohen_kappa_score(true, said),
                metrics.roc_auc_score(one_hot, margins[10:, columns]),
            )
        )
    assert not agreements(PHRASES, labels, margins, list("vwxyz"), truth)


def test_cubs_names_keep_their_colons():
    lines = ["has_wing::black: black wings", "has_wing::brown: brown wings"]
    assert read_phrases(lines).names == ("has_wing::black", "has_wing::brown")


def test_a_value_that_no_true_label_has_leaves_the_others_compared():
    labels = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], float)
    truth = np.array([[1, 0, np.nan], [0, 1, np.nan], [0, 1, np.nan]])
    [found] = agreements(PHRASES, labels, labels, ["c=r", "c=g", "c=b"], truth)
    assert found[:3] == ("c", 3, pytest.approx(2 / 3))
