"""The images on which regions are scored. Usually only a few have any, and in any split."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from cbm_jax.auditing.evidence import Explain
from cbm_jax.auditing.subject import Predicted, Subject
from cbm_jax.runs.details import (
    Marks,
)
from cbm_jax.runs.scores import Scores
from data_pipelines.dataset import SPLITS, Split
from data_pipelines.regions import Regions

_ENOUGH = 100


def with_marked(
    subject: Subject, explainers: Callable[[np.ndarray], Mapping[str, Explain]]
) -> Subject:
    """Sets `marked` if the test split has too few regions, and another split has some.

    Where a concept is read from can be judged on any image. But a repair may learn the regions
    that it saw by heart, so a repaired model is never scored on the training split's.
    """
    rows = {name: np.flatnonzero(split.marked.any(1)) for name, split in subject.splits.items()}
    if subject.brief.saw_regions:
        rows.pop("train", None)
    room, chosen = subject.brief.audit.samples, {}
    for name in ("test", "val", "train"):
        if room and len(rows.get(name, ())):
            chosen[name] = np.sort(np.random.default_rng(0).permutation(rows[name])[:room])
            room -= len(chosen[name])
    if len(rows["test"]) >= min(_ENOUGH, len(subject.test) / 2) or chosen.keys() <= {"test"}:
        return subject
    assert subject.predict
    pooled = _pooled(subject.splits, chosen)
    marked = dataclasses.replace(
        subject,
        splits={"test": pooled},
        predicted={"test": Predicted(subject.predict(pooled.images), None)},
        explainers=explainers(pooled.images),
        classes=None,
        encoded=None,
        whole=subject,
    )
    return dataclasses.replace(subject, marked=marked)


def _pooled(splits: Mapping[str, Split], chosen: Mapping[str, np.ndarray]) -> Split:
    def joined(part: Callable[[Split], np.ndarray]) -> np.ndarray:
        return np.concatenate([part(splits[name])[rows] for name, rows in chosen.items()])

    index, bits = list[np.ndarray](), list[np.ndarray]()
    for name, rows in chosen.items():
        regions = splits[name].regions
        assert regions
        own = regions.index[rows]
        used = np.unique(own[own >= 0])
        index.append(np.where(own < 0, -1, np.searchsorted(used, own) + sum(map(len, bits))))
        bits.append(regions.bits[used])
    kept = [
        key for key in ("group", "points", "values") if all(key in splits[n].extras for n in chosen)
    ]
    extras = {key: joined(lambda split, key=key: split.extras[key]) for key in kept}  # type: ignore[misc]
    extras["split"] = np.repeat(list(map(SPLITS.index, chosen)), list(map(len, chosen.values())))
    return Split(
        joined(lambda split: split.images),
        joined(lambda split: split.concepts),
        joined(lambda split: split.labels),
        Regions(np.concatenate(index), np.concatenate(bits), splits["test"].images.shape[1:3]),
        extras,
    )


def marked_scores(subject: Subject) -> Scores:
    """How many images of each split are scored, and whether their regions tell concepts apart."""
    of_test = np.full(len(subject.test), SPLITS.index("test"))
    origins = subject.test.extras.get("split", of_test)[subject.marked_rows]
    contrast = subject.contrast
    others = contrast.same_place & ~subject.schema.siblings(len(contrast.count))
    alone = np.where(contrast.count > 0, ~contrast.tells_apart, np.nan)
    images = np.bincount(origins, minlength=len(SPLITS))
    return Scores.of(Marks(images, contrast.count, alone * others.any(1)))
