"""Photographs in miniature, and a tiny backbone that stands in for the default one."""

import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
import safetensors.numpy
from PIL import Image

from cbm_jax.encoders import dinov2
from cbm_jax.encoders.weights import to_state_dict
from tests.tiny_encoders import random_variables, tiny

WIDTH, HEIGHT, SIDE = 96, 64, 24
COLOURS = {"sofa": (230, 30, 30), "lamp": (30, 230, 30), "door": (30, 30, 230)}
SPLITS = np.repeat(["train", "val", "test"], [120, 30, 90])
_SMALL = tiny("dinov2_small")
TINY = dataclasses.replace(
    _SMALL, module=functools.partial(_SMALL.module, patch=14), image_size=112
)
_TURNED = Image.Exif()
_TURNED[0x0112] = 6


def use_tiny_backbone(monkeypatch, folder):
    if not (file := folder / "backbone.safetensors").exists():
        variables = random_variables(TINY.build(0), (112, 112))
        # Weak blocks, so that a patch's features say more of it than of the others.
        variables = jax.tree_util.tree_map_with_path(
            lambda path, x: x * (1 if "norm" in str(path) else 0.2),
            variables,
        )
        safetensors.numpy.save_file(to_state_dict(variables), file)
    monkeypatch.setattr(dinov2, "DINOV2_SMALL", dataclasses.replace(TINY, weights=str(file)))


def write_rooms(folder):
    """Stored sideways, with a tag that turns them. Sofas and lamps part only in the test split.

    Writes `labels.csv`, which has no regions, and `boxes.csv`.
    """
    folder.mkdir(parents=True)
    rng, rows, boxes = np.random.default_rng(0), [], []
    for row, split in enumerate(SPLITS):
        shown = rng.random(3) < 0.5
        shown[1] = shown[1] if split == "test" else shown[0]
        pixels = rng.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8)
        for name, cell, there in zip(COLOURS, rng.permutation(8), shown, strict=False):
            x, y = cell % 4 * SIDE, 8 + cell // 4 * SIDE
            if there:
                pixels[y : y + SIDE, x : x + SIDE] = COLOURS[name]
                boxes.append([f"{row}.png", name, x, y, x + SIDE, y + SIDE])
        Image.fromarray(np.rot90(pixels)).save(folder / f"{row}.png", exif=_TURNED)
        words = np.where(shown, "present", "absent")
        rows.append([f"{row}.png", split, "yes" if shown[2] else "no", *words])
    pd.DataFrame(rows, columns=["image", "split", "label", *COLOURS]).to_csv(
        folder / "labels.csv", index=False
    )
    pd.DataFrame(boxes, columns=["image", "concept", "x0", "y0", "x1", "y1"]).to_csv(
        folder / "boxes.csv", index=False
    )
