"""The verdict on continuous concepts: each object's share of the image, natural and planted.

python -m experiments.shares YAML
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cbm_jax
from data_pipelines.dataset import Dataset, Split
from experiments.planted.design import NATURAL, Case, Design, kept

RUNS, _PAIRS = Path("runs/shares"), 4


def _shares(split: Split) -> np.ndarray:
    assert split.regions
    areas = np.bitwise_count(split.regions.bits).sum(1)[split.regions.index]
    frames = np.array([image.any(-1).sum() for image in split.images])
    return np.where(split.regions.present, areas, 0) / frames[:, None]


def planted(data: Dataset, case: Case) -> Dataset:
    """Every split is planted alike, and none has regions."""
    parts = [
        (split.images[rows], _shares(split)[rows], [name] * len(rows))
        for name, split in data.splits.items()
        for rows in [kept(split.concepts, case)]
    ]
    images, shares, splits = map(np.concatenate, zip(*parts, strict=True))
    names = data.concept_names
    return Dataset.from_arrays(images, shares, concept_names=names, splits=splits, continuous=names)


def main(source: str) -> None:
    data, tables = cbm_jax.load_dataset(source), []
    pairs = Design(data).pairs("checking")
    chosen = pairs[:: len(pairs) // _PAIRS][:_PAIRS]
    for case in (Case(pairs[0], NATURAL), *(Case(pair, 0) for pair in chosen)):
        title = "+".join(data.concept_names[j] for j in case.pair if not case.level) or "natural"
        small = {"seeds": 0, "measures": "accuracy,shortcuts,evidence"}
        run = cbm_jax.run(planted(data, case), out=RUNS / title, **small)  # type: ignore[arg-type]
        table = pd.read_csv(run / "verdicts.csv")[["concept", "outcome", "verdict", "partner"]]
        tables.append(table.assign(planted=title))
    pd.concat(tables).to_csv(RUNS / "shares.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
