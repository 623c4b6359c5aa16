"""The work of each case, which both sides share. This file imports neither framework."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CONCEPTS, RATE = 52, 0.01
SWEEP_SEEDS, SWEEP_EPOCHS = 5, 4
SAMPLED_PAIRS = [(i, (7 * i + 3) % CONCEPTS) for i in range(0, CONCEPTS, 4)]


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str  # The name of the function that each side has for it.
    peer: str
    ways: tuple[str, ...]  # The peer's settings. The fastest is the one that counts.
    target: float | None
    encoder: str = "vgg11_bn"
    size: int = 64
    batch: int = 32
    seeds: int = 1
    steps: int = 1
    rounds: int = 2  # in turns, after one timing of each way
    tolerance: float = 1e-3  # on the norm of the difference, relative to the peer's


_TRAINING = ("channels_last", "contiguous", "compiled")
_SWEEP = Case(
    "sweep", "PyTorch", ("channels_last", "threads"), 1.5, "compact", rounds=0, tolerance=0.25
)
CASES = {
    "train_vgg11": Case(
        "train",
        "PyTorch",
        (*_TRAINING, "vmap"),
        2,
        "vgg11_convolutions",
        seeds=4,
        steps=2,
        tolerance=0.02,
    ),
    "train_vgg11_299": Case("train", "PyTorch", _TRAINING, 1.5, size=299, batch=8, steps=2),
    "sweep_compact": _SWEEP,
    "lrp_vgg11": Case(
        "lrp", "Zennit", ("copies", "copies_channels_last", "one_forward"), 3, batch=2
    ),
    "ig_vgg11": Case(
        "ig",
        "Captum",
        ("50_rows", "50_rows_channels_last", "all_rows_channels_last"),
        1.5,
        batch=4,
        tolerance=0.01,
    ),
    "ois_52": Case("ois", "PyTorch", ("one_thread", "all_threads"), 100, "", tolerance=0.01),
}
MORE_CASES = {
    f"train_{name}": Case(
        "train", "PyTorch", _TRAINING[:2], None, name, size=128, batch=16, steps=4
    )
    for name in ("resnet18", "resnet50", "densenet121")
} | {"sweep_compiled": dataclasses.replace(_SWEEP, ways=("compiled",), target=None)}


class Side(NamedTuple):
    """One way of doing a case. `run` is timed, and its first call gives what both must agree on."""

    run: Callable[[], Any]
    evidence: Callable[[Any], np.ndarray] = np.asarray
    scale: float = 1.0  # From the time of a sample of the work to that of all of it.


def weights_file(folder: Path, case: Case) -> Path:
    return folder / f"{case.encoder}.safetensors"


def training_data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and concepts, for `steps` batches."""
    rng, count = np.random.default_rng(0), case.steps * case.batch
    images = rng.integers(256, size=(count, case.size, case.size, 3), dtype=np.uint8)
    return images, (rng.random((count, CONCEPTS)) < 3 / CONCEPTS).astype(np.float32)


def normalised_images(case: Case) -> np.ndarray:
    return (training_data(case)[0][: case.batch] / np.float32(255) - 0.5) * 4


def leaky_concepts() -> tuple[np.ndarray, np.ndarray]:
    """Predicted and true concepts of 3,000 hands."""
    rng = np.random.default_rng(0)
    true = (rng.random((3000, CONCEPTS)).argsort(1) < 3).astype(np.float32)
    logits = 8 * true - 5 + np.roll(true, 1, axis=1) + rng.normal(size=true.shape)
    return (1 / (1 + np.exp(-logits))).astype(np.float32), true
