"""The verdict on continuous concepts: each object's share of the image, natural and planted.

python -m experiments.shares YAML

A correlation is planted, in every split, by keeping the images in which two objects' shares have
about the same rank. `fall` is what a concept's correlation with its truth then loses, on the
held-out images that were left out.
"""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import cbm_jax
from cbm_jax.models.model import encoders_of
from data_pipelines.dataset import Dataset, Split
from experiments.planted.design import Design

RUNS, _PAIRS, _NEAR = Path("runs/shares"), 4, 0.2


def _shares(split: Split) -> np.ndarray:
    assert split.regions
    areas = np.bitwise_count(split.regions.bits).sum(1)[split.regions.index]
    frames = np.array([image.any(-1).sum() for image in split.images])
    return np.where(split.regions.present, areas, 0) / frames[:, None]


def _alike(pair: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(pair).where(pair > 0).rank(pct=True).fillna(-1).to_numpy()
    return np.ptp(ranks, axis=1) < _NEAR


def main(source: str) -> None:
    data, tables = cbm_jax.load_dataset(source), []
    names, splits = data.concept_names, data.splits.values()
    images, shares = np.concatenate([s.images for s in splits]), np.vstack([*map(_shares, splits)])
    parts = np.repeat(list(data.splits), list(map(len, splits)))
    pairs, held, predicted = Design(data).pairs("checking"), parts != "train", []
    for pair in ([], *map(list, pairs[:: len(pairs) // _PAIRS][:_PAIRS])):
        rows = _alike(shares[:, pair]) if pair else np.full(len(shares), True)
        own = Dataset.from_arrays(
            images[rows], shares[rows], concept_names=names, splits=parts[rows], continuous=names
        )
        own = Dataset(dataclasses.replace(own.description, fit=data.description.fit), own.splits)
        title = "+".join(names[j] for j in pair) or "natural"
        run = cbm_jax.run(own, out=RUNS / title, seeds=0, measures="accuracy,shortcuts,evidence")
        predicted.append(encoders_of([cbm_jax.load_model(run)])(images[held])[0])
        table = pd.read_csv(run / "verdicts.csv", index_col="concept")[["outcome", "partner"]]
        for j in pair:
            left = ~rows[held]
            natural, planted = (
                stats.pearsonr(predicted[i][left, j], shares[held][left, j])[0] for i in (0, -1)
            )
            table.loc[names[j], "fall"] = round(natural - planted, 3)
        tables.append(table.assign(planted=title))
    pd.concat(tables).to_csv(RUNS / "shares.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
