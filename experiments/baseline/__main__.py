"""Trains the quick preset's independent models in PyTorch, and saves arrays for `cbm-jax score`.

python -m experiments.baseline DATASET OUT
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch

import cbm_jax
from experiments.baseline import training

SEEDS = 5


def main(name: str, out: Path) -> None:
    data = cbm_jax.load_dataset(name)
    test = data.splits["test"]
    out.mkdir(parents=True, exist_ok=True)
    splits = training.tensors(data)
    for seed in range(SEEDS):
        encoder, predictor, _ = training.independent(*splits, seed, "compact_local", epochs=4)
        with torch.no_grad():
            batches = torch.tensor(test.images).split(64)
            logits = torch.cat([encoder(training.prepare(batch)) for batch in batches])
            task = predictor(logits.sigmoid())
        np.savez(
            out / f"seed{seed}.npz",
            predicted_concepts=logits.double().sigmoid().numpy(),
            predicted_task=task.softmax(1).numpy(),
            true_concepts=test.concepts,
            labels=test.labels,
            concept_names=data.concept_names,
            class_names=data.class_names,
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
