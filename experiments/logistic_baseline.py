"""Sets the defaults of `--freeze_encoder` against scikit-learn's logistic regression, on WBCAtt.

Each attribute gets a regression of its own on the same features, standardised, with the C that
gives the best macro F1 on the validation split. Both learn from all training images, and from 400.

    python -m experiments.logistic_baseline WBCAtt
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import StandardScaler

import cbm_jax
from cbm_jax.models.frozen import fixed_features
from data_pipelines.dataset import Dataset, Split
from experiments.output import print_and_save

ENCODERS = {"dinov2_small": None, "resnet18": "timm/resnet18.a1_in1k"}
MODES = ("independent", "joint")
STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
Arrays = Mapping[str, np.ndarray]  # by split


def regressions(x: Arrays, concepts: Arrays, attributes: Sequence[Sequence[int]]) -> np.ndarray:
    """`(attributes, strengths, 2)`: macro F1 on the validation and test splits."""
    scaler, scores = StandardScaler().fit(x["train"]), []
    x = {split: scaler.transform(features) for split, features in x.items()}
    for columns in attributes:
        y = {s: c[:, columns] @ np.arange(1, len(columns) + 1) for s, c in concepts.items()}
        peer = LogisticRegression(max_iter=2000, warm_start=True)
        for strength in STRENGTHS:
            peer.set_params(C=strength).fit(x["train"], y["train"])
            scores += [f1_score(y[s], peer.predict(x[s]), average="macro") for s in ("val", "test")]
    return np.reshape(scores, (len(attributes), len(STRENGTHS), 2))


def subset(data: Dataset, count: int) -> Dataset:
    train = data.splits["train"]
    rows = np.random.default_rng(0).permutation(len(train))[:count]
    fewer = Split(train.images[rows], train.concepts[rows], train.labels[rows])
    return Dataset(data.description, {**data.splits, "train": fewer})


def compared(data: Dataset, encoder: str, out: str) -> dict[str, Any]:
    """Concept macro F1 on the test split. Ours is the mean of three seeds."""
    frozen = {"encoder": encoder, "weights": ENCODERS[encoder], "freeze_encoder": True}
    cbm_jax.train(data, out=out, modes=MODES, **frozen)
    rows = cbm_jax.audit(out, measures="accuracy")
    scored = [row for row in rows if (row["metric"], row["split"]) == ("concept_f1", "test")]
    ours = {mode: np.mean([r["value"] for r in scored if r["mode"] == mode]) for mode in MODES}

    model = cbm_jax.load_model(out, mode=MODES[0], seed=0)
    fixed = model.blueprint.architecture, model.variables
    scores = regressions(
        {name: fixed_features(*fixed, split.inputs) for name, split in data.splits.items()},
        {name: split.concepts for name, split in data.splits.items()},
        model.schema.attributes(len(model.concept_names)),
    )
    theirs = scores[np.arange(len(scores)), scores[..., 0].argmax(1), 1].mean()
    return {"encoder": encoder, "images": len(data.splits["train"]), "regression": theirs} | ours


def table(folder: str) -> Iterator[dict[str, Any]]:
    cells = cbm_jax.load_dataset(folder, image_column="path", categorical="auto", image_size=112)
    for encoder in ENCODERS:
        for name, data in (("all", cells), ("400", subset(cells, 400))):
            yield compared(data, encoder, f"runs/logistic_baseline/{encoder}_{name}")


if __name__ == "__main__":
    print_and_save("logistic_baseline", table(sys.argv[1]))
