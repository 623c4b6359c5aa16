"""Generated photographs of 4:3, for timing. Two objects never part in the training split."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

PHOTOGRAPHS, MARKED = 1000, 20
_WIDTH, _HEIGHT, _CELL = 640, 480, 160
_OBJECTS = [
    (colour, sides) for sides in (3, 30) for colour in ("red", "lime", "blue", "yellow", "white")
]
NAMES = [f"{colour}_{'disc' if sides > 3 else 'triangle'}" for colour, sides in _OBJECTS]


def write_album(folder: Path) -> Path:
    """Writes `labels.csv`, and `boxes.csv` with the pair's marks for training and for the check."""
    if folder.exists():
        return folder
    folder.mkdir(parents=True)
    rng, rows, boxes = np.random.default_rng(0), [], []
    splits = np.repeat(["train", "val", "test"], np.array([7, 1, 2]) * PHOTOGRAPHS // 10)
    for row, split in enumerate(splits):
        shown = rng.random(len(NAMES)) < 0.4
        shown[1] = shown[1] if split == "test" else shown[0]
        image = _background(rng)
        for j, cell in zip(np.flatnonzero(shown), rng.permutation(12), strict=False):
            (x, y), radius = (np.array([cell % 4, cell // 4]) + 0.5) * _CELL, rng.integers(45, 75)
            (colour, sides), turn = _OBJECTS[j], int(rng.integers(360))
            ImageDraw.Draw(image).regular_polygon((x, y, int(radius)), sides, turn, colour)
            if j < 2 and shown[:2].all():
                corners = x - radius, y - radius, x + radius, y + radius
                boxes.append([f"{row}.jpg", split == "train", NAMES[j], *corners])
        image.save(folder / f"{row}.jpg", quality=90)
        rows.append([f"{row}.jpg", split, "yes" if shown[2:5].sum() > 1 else "no", *shown * 1])
    labels = pd.DataFrame(rows, columns=["image", "split", "label", *NAMES])
    labels.to_csv(folder / "labels.csv", index=False)
    marks = pd.DataFrame(boxes, columns=["image", "train", "concept", "x0", "y0", "x1", "y1"])
    marks = marks.groupby(["train", "concept"]).head(MARKED).drop(columns="train")
    marks.to_csv(folder / "boxes.csv", index=False)
    return folder


def _background(rng: np.random.Generator) -> Image.Image:
    """Blotches and grain, so that a file takes as long to decode as a camera's."""
    blotches = Image.fromarray(rng.integers(40, 170, (9, 12, 3), np.uint8))
    smooth = np.asarray(blotches.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))
    return Image.fromarray(smooth + rng.integers(0, 24, (_HEIGHT, _WIDTH, 1), np.uint8))


def cold_start(work: Path, module: str, *arguments: str) -> None:
    """Runs a new process with its cache in the folder `work`, and notes its seconds there."""
    work.mkdir(exist_ok=True)
    began, cache = time.perf_counter(), {"XDG_CACHE_HOME": str(work / "cache")}
    command = [sys.executable, "-m", module, *arguments]
    subprocess.run(command, env=os.environ | cache, check=True, stdout=subprocess.DEVNULL)
    (work / "seconds").write_text(str(time.perf_counter() - began))


def run_flags(album: Path, weights: Path, work: Path) -> list[str]:
    """The default backbone from a file, five seeds, and the measures that a verdict reads."""
    return [
        *("run", f"--data={album / 'labels.csv'}", f"--out={work / 'run'}", f"--weights={weights}"),
        *("--encoder=dinov2_small", "--freeze_encoder", "--modes=independent", "--seeds=0-4"),
        "--measures=accuracy,shortcuts,evidence,removal",
    ]


def after_first(first: Path, run: Callable[[Path], None]) -> tuple[Path, float]:
    """A copy of what a first run left, and that run's seconds. It is made if there is none."""
    if not (first / "seconds").exists():
        run(first)
    copy = shutil.copytree(first, Path(tempfile.mkdtemp(dir=first.parent), "copy"))
    return copy, float((first / "seconds").read_text())


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder
