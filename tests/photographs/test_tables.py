"""Photographs from a frame, with numbers as concepts, and with patch features from elsewhere."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

import cbm_jax
from cbm_jax import InputError
from cbm_jax.encoders.weights import to_state_dict
from cbm_jax.registry import ENCODERS
from data_pipelines.files import write_json
from tests.photographs.conftest import MEASURES
from tests.rooms import COLOURS, HEIGHT, WIDTH
from tests.support import ROOT, read_csv
from tests.test_manual import follow
from tests.tiny_encoders import random_variables

SMALL = {"seeds": 0, "modes": "independent", "measures": MEASURES}


def outcomes(out, repair="none"):
    rows = read_csv(out / "verdicts.csv")
    return {r["concept"]: r["outcome"] for r in rows if r.get("repair", "none") == repair}


def opened(path):
    return Image.open(io.BytesIO(path.read_bytes()))


@pytest.mark.parametrize(
    "form",
    [
        lambda path: path.name,
        lambda path: path.read_bytes(),
        opened,
        lambda path: {"bytes": path.read_bytes(), "path": path.name},
    ],
    ids=["path", "bytes", "PIL", "Hugging Face"],
)
def test_a_frame_is_read_as_its_table_is(rooms, monkeypatch, tmp_path, form):
    monkeypatch.chdir(rooms)
    frame, plain = pd.read_csv("labels.csv"), cbm_jax.load_dataset("labels.csv", image_size=32)
    frame["image"] = [form(rooms / name) for name in frame["image"]]
    assert cbm_jax.load_dataset(frame, image_size=32).fingerprint == plain.fingerprint
    if form is not opened and not isinstance(frame["image"][0], str):
        for split, own in frame.groupby("split"):
            for part, rows in enumerate((own[:10], own[10:])):
                rows.drop(columns="split").to_parquet(
                    tmp_path / f"{split}-0000{part}-of-00002.parquet", index=False
                )
        assert cbm_jax.load_dataset(tmp_path, image_size=32).fingerprint == plain.fingerprint


def test_numbers_from_a_frame_are_judged_moved_resumed_and_repaired(rooms, command, tmp_path):
    frame = pd.read_csv(rooms / "labels.csv")
    frame["image"] = [
        {"bytes": (rooms / name).read_bytes(), "path": name} for name in frame["image"]
    ]
    frame[["sofa", "lamp"]] = (frame[["sofa", "lamp"]] == "present") * [40, 0.02]
    cbm_jax.run(frame, out=tmp_path / "first", continuous="sofa,lamp", **SMALL)
    out = shutil.move(tmp_path / "first", tmp_path / "run")
    assert outcomes(out) == {"sofa": "distrust", "lamp": "distrust", "door": "unsettled"}
    assert read_csv(out / "to_mark.csv")
    command("report", f"--out={out}")
    before = (out / "results.csv").read_text()
    command("run", f"--flagfile={out}/run.flags", f"--out={out}")
    assert (out / "results.csv").read_text() == before
    command("repair", f"--out={out}", f"--regions={rooms}/boxes.csv", "--marked_images=20")
    each = {
        (r["concept"], r["repair"]): float(r["mean"] or 0)
        for r in read_csv(out / "concepts.csv")
        if r["metric"] == "concept_correlation"
    }
    assert each["sofa", "auto"] > each["sofa", "none"] + 0.1


def grids_of(rooms):
    """What another backbone might give: each patch's colour, mixed and with noise."""
    rng, files = np.random.default_rng(0), pd.read_csv(rooms / "labels.csv")["image"]
    shown = (np.rot90(np.asarray(opened(rooms / name)), -1) for name in files)
    cells = np.array([x.reshape(HEIGHT // 8, 8, WIDTH // 8, 8, 3).mean((1, 3)) for x in shown])
    near = np.linalg.norm(cells[..., None, :] - list(COLOURS.values()), axis=-1) < 40
    return near @ rng.standard_normal((3, 16)) + rng.normal(0, 0.1, (*near.shape[:3], 16))


def test_patch_features_from_elsewhere_are_judged_and_repaired(rooms, command, tmp_path):
    np.save(tmp_path / "grids.npy", grids := grids_of(rooms))
    out = cbm_jax.run(
        rooms / "labels.csv", vectors=tmp_path / "grids.npy", out=tmp_path / "run", **SMALL
    )
    assert outcomes(out)["lamp"] == "distrust"
    cbm_jax.repair_run(out, regions=pd.read_csv(rooms / "boxes.csv"), marked_images=20)
    assert set(outcomes(out, "auto").values()) == {"trust"}
    truth = pd.read_csv(rooms / "labels.csv")[list(COLOURS)] == "present"
    model = cbm_jax.load_model(out, repair="auto")
    assert ((model.predict(grids).concepts > 0.5) == truth).to_numpy().mean() > 0.97
    assert command("predict", f"--run={out}", tmp_path / "grids.npy").count("<-") == len(grids)
    with pytest.raises(InputError, match="patch features"):
        model.predict(np.zeros((1, 32, 32, 3), np.uint8))


def test_tokens_need_no_images_and_lose_their_class_token(rooms, tmp_path):
    grids = grids_of(rooms)[:, :, :8].astype(np.float16)
    np.save(tmp_path / "tokens.npy", np.pad(grids.reshape(-1, 64, 16), ((0, 0), (1, 0), (0, 0))))
    frame = pd.read_csv(rooms / "labels.csv").drop(columns="image")
    data = cbm_jax.load_dataset(frame, vectors=tmp_path / "tokens.npy")
    np.testing.assert_array_equal(data.splits["train"].extras["patches"], grids[:120])
    np.save(tmp_path / "turned.npy", grids.transpose(0, 3, 1, 2))
    with pytest.raises(InputError, match="rows, columns, width"):
        cbm_jax.load_dataset(frame, vectors=tmp_path / "turned.npy")


def test_the_guide_to_other_backbones_runs(rooms, command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(rooms, tmp_path / "rooms"))
    fields = {"depths": (1,), "width": 8, "patch": 32, "registers": 4}
    tensors = to_state_dict(
        random_variables(ENCODERS["dinov2_small"].build(0, **fields), (224, 224))
    )
    sizes = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "patch_size": 32}
    folder = tmp_path / "rooms/facebook/dinov2-with-registers-small"
    write_json(folder / "config.json", sizes | {"model_type": "dinov2_with_registers"})
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    np.save("patches.npy", grids_of(rooms))
    page = (ROOT / "docs/weights.md").read_text().partition("## Training")[0]
    follow(page, lambda *words: command(*words, "--seeds=0", "--modes=joint", "--epochs=1"))
    plan = cbm_jax.load_model("runs/named").blueprint.architecture
    assert (dict(plan.fields), plan.padding, plan.name) == (fields, 32, folder.name)
    assert cbm_jax.load_model("runs/theirs").blueprint.architecture.input_shape == (8, 12, 16)
    write_json(folder / "config.json", {"model_type": "swin"})
    assert "--vectors" in command("train", "--data=labels.csv", f"--encoder={folder}", fails=True)
