"""A user's table and images, as people really have them."""

import unicodedata

import numpy as np
import pytest

from cbm_jax import Dataset, InputError, load_dataset
from data_pipelines.splitting import SHARES, stratified_split
from tests.miniatures import picture

ROWS = [
    f"img/é{i}.png,{('gull', 'tern')[i % 2]},"
    f"{('train', 'train', 'val', 'test')[i // 2]},{i % 2},{int(i < 3)}"
    for i in range(8)
]
CLEAN = "\n".join(["image,label,split,wing,béak", *ROWS]) + "\n"


@pytest.fixture
def load(tmp_path):
    for i in range(8):
        picture(tmp_path / f"img/é{i}.png", (20 + i, 30))

    def load(text, **settings):
        (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_dataset(tmp_path / "labels.csv", image_size=16, **settings)

    return load


VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(";1", ";1,0"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and blank rows": "Birds, 2024\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
    "case and spaces": CLEAN.replace("image,label", " Image , LABEL")
    .replace("tern,test", " Tern ,TEST")
    .replace("img/", "IMG/"),
    "numbers and words": CLEAN.replace(",1,", ",1.0,")
    .replace(",0\n", ",No\n")
    .replace(",1\n", ",TRUE\n"),
    "Windows paths": CLEAN.replace("img/é1", "C:\\Users\\me\\img\\é1").replace("/", "\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "a quoted note": CLEAN.replace("béak", "béak,note")
    .replace("1\n", "1,\n")
    .replace("0\n", '0,"Wet, cold, grey, dull,\nand then, at 5, sun"\n'),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_the_same(load, variant):
    clean, other = load(CLEAN), load(VARIANTS[variant])
    assert (other.concept_names, other.class_names) == (("wing", "béak"), ("gull", "tern"))
    assert other.splits["train"].concepts.tolist() == [[0, 1], [1, 1], [0, 1], [1, 0]]
    assert other.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ("アジサシ", "カモメ")),
        ("cp1251", ("крачка", "чайка")),
        ("utf-16", ("m2", "㎡")),
        ("cp1252", ("año", "niño")),
        ("cp1252", ("5µm", "£5")),
        ("cp1252", ("naïve", "œil")),
    ],
)
def test_names_stay_as_typed(load, tmp_path, caplog, encoding, names):
    for file in list(tmp_path.glob("img/*")):
        file.rename(file.with_name(file.name[1:]))
    text = CLEAN.replace("é", "").replace("gull", names[0]).replace("tern", names[1])
    assert load(text.encode(encoding), encoding=encoding).class_names == names
    if encoding in ("utf-16", "cp1252"):
        assert load(text.encode(encoding)).class_names == names
    if encoding == "cp1251":
        load(text.encode(encoding))
        assert "If that garbles it, give --encoding" in caplog.text
    with pytest.raises(InputError, match="Save it as UTF-8, or name"):
        load(text.encode(encoding), encoding="utf-8")


def test_parquet(load, tmp_path):
    csv, parquet = pytest.importorskip("pyarrow.csv"), pytest.importorskip("pyarrow.parquet")
    clean = load(CLEAN)
    parquet.write_table(csv.read_csv(tmp_path / "labels.csv"), tmp_path / "labels.parquet")
    assert load_dataset(tmp_path / "labels.parquet", image_size=16).fingerprint == clean.fingerprint


MISTAKES = {
    "no column 'image'.*--image_column": CLEAN.replace("image", "file"),
    "line 3: column 'wing' is mostly yes or no, but holds '2'": CLEAN.replace(
        "tern,train,1,1", "tern,train,2,1"
    ),
    "line 2: the header has 5 columns, but this row has 6": CLEAN.replace("0,1\n", "0,1,1\n", 1),
    "line 2: column 'label' is blank": CLEAN.replace("gull", "", 1),
    "line 6: the split must be train, val or test, got 'later'": CLEAN.replace(",val", ",later"),
    "line 2: the label '#N/A' is not a class": CLEAN.replace("gull", "#N/A", 1),
    "share a name: wing, Wing": CLEAN.replace("béak", "Wing"),
    "line 2: a quotation mark is never closed": CLEAN.replace("gull", '"gull', 1),
    "line 2: a quotation mark is not closed in its row": CLEAN.replace(
        ",gull", ',"gull', 1
    ).replace(",tern", ',tern"', 1),
    "Cannot read .* as text.*--encoding=cp932": CLEAN.replace("é", "e")
    .replace("gull", "カモメ")
    .encode("cp932"),
    "no concept column": "image,label\na.png,x\n",
    "at least two classes": CLEAN.replace("tern", "gull"),
    "header but no rows": "image,label,wing\n",
    "is empty": "",
    "workbook": b"PK\x03\x04",
    "the limit is 2048 concepts": "image,label,"
    + ",".join(map(str, range(5000)))
    + "\na,b"
    + ",1" * 5000,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(load, message):
    with pytest.raises(InputError, match=message):
        load(MISTAKES[message])


def test_blanks_masks_and_other_columns(load, tmp_path):
    picture(tmp_path / "mask.png", (20, 30), bright=np.s_[:15])
    lines = [
        "image,label,split,wing,béak,age,wing_mask",
        ROWS[0][:-1] + ",31,mask.png",
        *(f"{row},4{i}," for i, row in enumerate(ROWS[1:])),
    ]
    data = load("\n".join(lines))
    train = data.splits["train"]
    assert np.isnan(train.concepts).tolist() == [[False, True]] + [[False, False]] * 3
    assert data.description.notes == (
        "Columns left out, not being yes or no: age.",
        "For concepts that are numbers, add --continuous=age.",
    )
    expected = np.zeros((16, 16), bool)
    expected[:8, 2:13] = True  # The image is padded to a square, and the mask with it.
    np.testing.assert_array_equal(train.regions.masks([0], [0])[0], expected)
    np.testing.assert_array_equal(train.images[0].any((0, 2)), expected.any(0))
    assert train.regions.present.sum() == 1


def test_bad_images_are_listed_together_or_skipped(load, tmp_path):
    clean = load(CLEAN).splits["train"]
    (tmp_path / "img/é0.png").unlink()
    (tmp_path / "img/é2.png").write_text("<html>Not found</html>")
    kept = load(CLEAN, skip_bad_images=True)
    np.testing.assert_array_equal(kept.splits["train"].images, clean.images[[1, 3]])
    np.testing.assert_array_equal(kept.splits["train"].concepts, clean.concepts[[1, 3]])
    assert (kept.splits["train"].labels.tolist(), len(kept.description.dropped)) == ([1, 1], 2)
    with pytest.raises(
        InputError,
        match=(
            r"(?s)é0.png: no such file \(line 2\).*é2.png: not an image \(line "
            r"4\).*--skip_bad_images"
        ),
    ):
        load(CLEAN)


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_stratified_and_keep_groups(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 600, p=[0.7, 0.25, 0.05])
    splits = stratified_split(labels, None, SHARES, seed)
    for label, (name, share) in ((label, item) for label in range(3) for item in SHARES.items()):
        assert abs(np.sum(splits[labels == label] == name) - share * np.sum(labels == label)) < 2
    for groups in (np.array(list("AABBCC")), rng.integers(40, size=600)):
        splits = stratified_split(labels[: len(groups)], groups, SHARES, seed)
        assert set(splits) == set(SHARES)
        assert len(set(zip(groups, splits, strict=True))) == len(set(groups))


def test_groups_of_every_size_are_as_likely_in_each_split():
    """Sizes have a long tail, as patients' visits do."""
    sizes = np.random.default_rng(0).geometric(0.3, 300)
    groups, chances = np.repeat(np.arange(300), sizes), np.zeros(300)
    for seed in range(60):
        chances[
            np.unique(groups[stratified_split(groups % 2, groups, SHARES, seed) == "train"])
        ] += 1
    for chosen in (sizes == 1, sizes == 3, sizes > 8):
        assert chances[chosen].mean() / 60 == pytest.approx(0.7, abs=0.03)


def test_labels_invent_no_class():
    data = Dataset.from_arrays(**ARRAYS | {"labels": [1, 2, 3, 1, 2, 3]})
    assert (data.class_names, set(data.splits["train"].labels)) == (("1", "2", "3"), {0, 1, 2})


ARRAYS = {"images": np.zeros((6, 8, 8), np.uint8), "concepts": np.eye(6), "labels": list("xyxyxy")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"groups": list("AABBCC"), "splits": ["train"] * 3 + ["val", "test", "test"]},
            "more than one split: B",
        ),
        ({"images": np.zeros((6, 8, 8))}, "must be uint8"),
        ({"images": np.zeros((6, 3, 8, 8), np.uint8)}, r"height, width, 3"),
        ({"concepts": np.eye(6) * 2}, "got 2 in row 0, column 0"),
        ({"labels": [0, 1]}, r"6 images, but labels is \(2,\)"),
        ({"labels": [0, 1, 0.5, 1, 0, 1]}, "whole numbers"),
        ({"masks": np.zeros((6, 8, 8))}, "masks must have shape"),
        ({"concept_names": "aabbcc"}, "6 different names"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**ARRAYS | change)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_label_is_no_class(missing):
    with pytest.raises(InputError, match=f"labels holds {missing} in row 2"):
        Dataset.from_arrays(np.eye(4), np.eye(4), ["cat", "dog", missing, "cat"])


def test_an_images_rows_stay_together_when_validation_is_taken_from_training(load):
    rows = [f"img/é{i}.png,{'ab'[i % 2]},{'test' if i > 5 else 'train'},1" for i in range(8)] * 3
    train, val, _ = load("\n".join(["image,label,split,wing", *rows])).splits.values()
    assert val.files
    assert not set(val.files) & set(train.files)
