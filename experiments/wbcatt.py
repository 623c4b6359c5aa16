"""Fine-tunes a pretrained ResNet-18 on WBCAtt, for as long as two CPU cores allow.

python -m experiments.wbcatt DIR

Each cell lies in the middle of its photograph, so the borders are cut off. That gives the cell the
authors' resolution for a third of the work. The weights and the rate were chosen on validation.
"""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import numpy as np

import cbm_jax

SETTINGS: dict[str, Any] = {
    "encoder": "resnet18",
    "weights": "timm/resnet18.tv_in1k",
    "learning_rate": 5e-4,
    "epochs": 12,
    "modes": "independent",
    "seeds": 0,
}
MEASURES = "accuracy,shortcuts"


def centres(folder: str, size: int) -> cbm_jax.Dataset:
    """The published splits, with the middle of each photograph at `size` pixels."""
    border = 3 * size // 8  # 128 pixels are then the middle of 224.
    whole = cbm_jax.load_dataset(
        folder, image_column="path", categorical="auto", image_size=size + 2 * border
    )
    middle = np.s_[:, border:-border, border:-border]
    splits = {
        name: dataclasses.replace(split, images=np.ascontiguousarray(split.images[middle]))
        for name, split in whole.splits.items()
    }
    return cbm_jax.Dataset(dataclasses.replace(whole.description, image_size=(size, size)), splits)


if __name__ == "__main__":
    cbm_jax.run(centres(sys.argv[1], 128), out="runs/wbcatt_resnet", measures=MEASURES, **SETTINGS)
