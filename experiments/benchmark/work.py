"""The work of each case, which both sides share. This file imports neither framework."""

from __future__ import annotations

import dataclasses
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CONCEPTS, RATE = 52, 0.01
SWEEP_SEEDS, SWEEP_EPOCHS = 5, 4
SAMPLED_SOURCES = list(range(0, CONCEPTS, 4))
HEADS: dict[str, Any] = {
    "epochs": 5,
    "learning_rate": 0.004,
    "weight_decay": 0.1,
    "concept_weight": 30.0,
}
AUDITED = ("relevance_share_positive", "removal_own", "isolation_other", "ois", "icl")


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
    precision: str = "float32"


_TRAINING = ("channels_last", "contiguous", "compiled")
_PHOTOS = Case("", "PyTorch", (), None, "published_dinov2", rounds=0, tolerance=0.05)
CASES = {
    "verdict_photos": dataclasses.replace(
        _PHOTOS, kind="verdict", ways=("threads", "compiled"), target=1.5
    ),
    "repair_photos": dataclasses.replace(_PHOTOS, kind="repair", ways=("threads",)),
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
    "train_vgg11_299": Case("train", "PyTorch", _TRAINING, 2, size=299, batch=8, steps=2),
    "sweep_compact": Case(
        "sweep",
        "PyTorch",
        ("channels_last", "threads", "compiled"),
        2,
        "compact",
        rounds=0,
        tolerance=0.25,
    ),
    **{
        f"train_{name}": Case("train", "PyTorch", _TRAINING, 1.2, name, size=128, batch=16, steps=4)
        for name in ("resnet18", "resnet50", "densenet121")
    },
    "lrp_vgg11": Case(
        "lrp", "Zennit", ("copies", "copies_channels_last", "one_forward"), 10, batch=2
    ),
    "ig_vgg11": Case(
        "ig",
        "Captum",
        ("50_rows", "50_rows_channels_last", "all_rows_channels_last"),
        2,
        batch=4,
        tolerance=0.01,
    ),
    "ois_52": Case("ois", "PyTorch", ("batched", "compiled"), 5, "", tolerance=0.01),
    "sweep_heads": Case(
        "heads",
        "PyTorch",
        ("256_at_once", "16_at_once", "16_in_threads", "loop"),
        1.3,
        "",
        batch=128,
        seeds=256,
        rounds=0,
        tolerance=0.02,
    ),
    "features_vit": Case(
        "features",
        "timm",
        ("batch", "one_by_one", "threads", "compiled"),
        1.1,
        "dinov2_small",
        size=224,
        batch=16,
    ),
    "audit_sweep": Case(
        "audit",
        "PyTorch and Zennit",
        ("compiled",),
        5,
        "",
        seeds=SWEEP_SEEDS,
        rounds=0,
        tolerance=0.02,
    ),
}
# These join the others on a CPU that has instructions for it.
BFLOAT16_CASES = {
    f"{name}_bfloat16": dataclasses.replace(
        case,
        precision="bfloat16",
        target=1,
        tolerance={"train_vgg11": 0.5, "features_vit": 0.03}.get(name, case.tolerance),
    )
    for name, case in CASES.items()
    if case.kind in ("train", "features") and name != "train_vgg11_299"
}


def cpu() -> tuple[str, bool]:
    """Its name, and whether it has bfloat16 instructions."""
    file = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", file.read_text() if file.exists() else ""))
    flags = set(fields.get("flags", fields.get("Features", "")).split())
    name = fields.get("model name", platform.processor() or platform.machine())
    name += f", family {fields['cpu family']}" if "cpu family" in fields else ""
    name += ", AVX-512" * ("avx512f" in flags)
    return name, bool(flags & {"avx512_bf16", "amx_bf16", "bf16"})


class Side(NamedTuple):
    """One way of doing a case. `run` is timed, and its first call gives what both must agree on."""

    run: Callable[[], Any]
    evidence: Callable[[Any], np.ndarray] = np.asarray
    scale: float = 1.0  # From the time of a sample of the work to that of all of it.
    basis: float | None = None  # The seconds that it is also held to: a pass, or the first run.


def weights_file(folder: Path, case: Case) -> Path:
    return folder / f"{case.encoder}.safetensors"


def training_data(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and concepts, for `steps` batches."""
    rng, count = np.random.default_rng(0), case.steps * case.batch
    images = rng.integers(256, size=(count, case.size, case.size, 3), dtype=np.uint8)
    return images, (rng.random((count, CONCEPTS)) < 3 / CONCEPTS).astype(np.float32)


def normalised_images(case: Case) -> np.ndarray:
    return (training_data(case)[0][: case.batch] / np.float32(255) - 0.5) * 4


def cached_features() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """5,000 samples shaped like CUB's under DINOv2: 384 features, 112 concepts, 200 classes."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(5000) % 200
    concepts = (rng.random((200, 112)) < 0.2)[labels] ^ (rng.random((5000, 112)) < 0.05)
    features = concepts @ rng.normal(size=(112, 384)) + 4 * rng.normal(size=(5000, 384))
    return features.astype(np.float32), concepts.astype(np.float32), labels


def leaky_concepts() -> tuple[np.ndarray, np.ndarray]:
    """Predicted and true concepts of 3,000 hands."""
    rng = np.random.default_rng(0)
    true = (rng.random((3000, CONCEPTS)).argsort(1) < 3).astype(np.float32)
    logits = 8 * true - 5 + np.roll(true, 1, axis=1) + rng.normal(size=true.shape)
    return (1 / (1 + np.exp(-logits))).astype(np.float32), true
