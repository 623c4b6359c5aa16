"""Sets the defaults against the small convnet, and against logistic regression on timm's DINOv2.

.venv-peers/bin/python -m experiments.photographs DATA [NAME=VALUE ...]

The pairs are data flags. With `tokens=ours`, the regression reads our own class tokens, which equal
timm's for square images and need no second pass.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import cbm_jax
from cbm_jax import metrics
from cbm_jax.models.frozen import fixed_features
from cbm_jax.models.model import decoder_of, encoders_of

RUNS = Path("runs/photographs")
STRENGTHS = (0.001, 0.01, 0.1, 1.0)
OURS = {"defaults": {}, "convnet": {"encoder": "convnet", "augmentation": "photos"}}


def regression(data: cbm_jax.Dataset, tokens: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each attribute's strength is chosen by its validation loss."""
    scaler = StandardScaler().fit(tokens["train"])
    x = {name: scaler.transform(own) for name, own in tokens.items()}
    found = np.zeros(data.splits["test"].concepts.shape)
    for columns in data.description.schema.attributes(len(data.concept_names)):
        truth = (data.splits[name].concepts[:, columns] for name in ("train", "val"))
        train, val = (t.argmax(1) if columns[1:] else t[:, 0] for t in truth)
        if len(set(train)) > 1:
            fits = (LogisticRegression(C=c, max_iter=300).fit(x["train"], train) for c in STRENGTHS)
            best = min(
                fits, key=lambda f: log_loss(val, f.predict_proba(x["val"]), labels=f.classes_)
            )
            found[:, columns] = best.predict_proba(x["test"])[:, -len(columns) :]
    return found


def main(source: str, tokens: str = "timm", **reading: str) -> None:
    data, found = cbm_jax.load_dataset(source, **reading), {}
    for name, settings in reversed(OURS.items()):
        out = RUNS / f"{data.name}-{name}"
        cbm_jax.train(source, out=out, modes="independent", seeds=0, **reading, **settings)
        model = cbm_jax.load_model(out)
        size = model.blueprint.architecture.image_size[0] if settings else None
        test = cbm_jax.load_dataset(source, image_size=size, **reading).splits["test"]
        found[name] = decoder_of(model).concepts(encoders_of([model])(test.images)[0])
    if tokens == "ours":
        plan = model.blueprint.architecture
        each = {n: fixed_features(plan, model.variables, s.images) for n, s in data.splits.items()}
    else:
        from experiments.baseline.linear_probe import class_tokens  # It needs PyTorch.

        every = class_tokens([file for split in data.splits.values() for file in split.files])
        ends = np.cumsum([len(split) for split in data.splits.values()])
        each = dict(zip(data.splits, np.split(every, ends[:-1]), strict=True))
    found["regression"], groups = regression(data, each), data.description.exclusive_groups
    table = pd.DataFrame(
        {
            "dataset": data.name,
            "model": name,
            "average_precision": np.nanmean(metrics.average_precision(own, test.concepts)),
            "macro_f1": np.nanmean(metrics.concept_f1(own, test.concepts, exclusive=groups)),
        }
        for name, own in found.items()
    ).round(3)
    table.to_csv(RUNS / f"{data.name}.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(sys.argv[1], **dict(pair.split("=") for pair in sys.argv[2:]))
