"""Planting a co-occurrence by leaving out images, after SPIRE (Plumb et al., 2022)."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from cbm_jax import metrics
from data_pipelines.dataset import Dataset, Split
from data_pipelines.regions import Regions

# Of the images that show either concept, the share that show one, unless it is less by nature.
LEVELS = (0.0, 0.03, 0.1, 0.3, 0.45, 0.6)
NATURAL = 1.0
LEANS, SOUND = (
    0.15,
    0.03,
)  # Falls of the apart AUC: the least that leans, and the most that is sound.
MARKED = 20
_SHARES = {"train": 0.65, "val": 0.07, "audit": 0.28}
_LEAST_APART = 12


class Case(NamedTuple):
    pair: tuple[int, int]
    level: float


def subset(split: Split, rows: np.ndarray, pixels: bool = True) -> Split:
    """Without `pixels`, the images are blank and take no memory."""
    blank = np.broadcast_to(np.uint8(0), (len(rows), *split.images.shape[1:]))
    regions = split.regions and dataclasses.replace(split.regions, index=split.regions.index[rows])
    return Split(
        split.images[rows] if pixels else blank, split.concepts[rows], split.labels[rows], regions
    )


def apart_auc(scores: np.ndarray, truth: np.ndarray, own: int, other: int) -> float:
    """The AUC of one concept's `scores` on the images that show exactly one of the two."""
    rows = truth[:, own] != truth[:, other]
    return float(metrics.roc_auc(scores[rows], truth[rows, own]))


def standing(fall: float) -> str:
    return "leaning" if fall >= LEANS else "sound" if fall <= SOUND else "in between"


def kept(concepts: np.ndarray, case: Case) -> np.ndarray:
    """The rows that are left once the co-occurrence is planted."""
    first, second = (concepts[:, j] == 1 for j in case.pair)
    apart = np.random.default_rng(0).permutation(np.flatnonzero(first != second))
    allowed = (
        len(apart)
        if case.level == NATURAL
        else case.level * np.sum(first & second) / (1 - case.level)
    )
    return np.setdiff1d(np.arange(len(concepts)), apart[round(allowed) :])


def only_marks(split: Split, columns: tuple[int, ...], count: int) -> Split:
    """With the regions of only these concepts, on the first `count` images that show them all."""
    regions: Regions | None = split.regions
    assert regions
    wanted = np.zeros(regions.index.shape, bool)
    wanted[np.flatnonzero(regions.present[:, columns].all(1))[:count, None], columns] = True
    return dataclasses.replace(split, regions=regions.only(wanted))


@dataclasses.dataclass
class Design:
    """The training images are cut in three. The held-out ones give the truth, and nothing else.

    Each `cut` deals the training images afresh, so it has other models, audits and marks.
    """

    data: Dataset
    cut: int = 0

    @functools.cached_property
    def parts(self) -> dict[str, Split]:
        train, held = (
            self.data.splits["train"],
            [self.data.splits[name] for name in ("val", "test")],
        )
        order = np.random.default_rng(self.cut).permutation(len(train))
        ends = (np.cumsum(list(_SHARES.values()))[:-1] * len(train)).astype(int)
        parts = {
            name: subset(train, rows)
            for name, rows in zip(_SHARES, np.split(order, ends), strict=True)
        }
        arrays = (
            np.concatenate([getattr(s, n) for s in held]) for n in ("images", "concepts", "labels")
        )
        return parts | {"truth": Split(next(arrays), next(arrays), next(arrays))}

    def pairs(self, part: str) -> list[tuple[int, int]]:
        """Those with images enough. A third are for `choosing` limits, and the rest `checking`."""
        if self.cut:
            return Design(self.data).pairs(part)
        truth, audit = (self.parts[name].concepts == 1 for name in ("truth", "audit"))
        usable = [
            (a, b)
            for a, b in itertools.combinations(range(truth.shape[1]), 2)
            if min(np.sum(truth[:, a] & ~truth[:, b]), np.sum(truth[:, b] & ~truth[:, a]))
            >= _LEAST_APART
            and np.sum(audit[:, a] & audit[:, b]) >= MARKED
        ]
        return [
            pair
            for i, pair in enumerate(usable)
            if part in ("all", "checking" if i % 3 else "choosing")
        ]

    def dataset(self, case: Case, natural_audit: bool, pixels: bool = False) -> Dataset:
        """What a user would have. Its test split is the audit's."""
        held = case._replace(level=NATURAL) if natural_audit else case
        splits = {
            name: subset(
                self.parts[part], kept(self.parts[part].concepts, own), pixels or name != "train"
            )
            for name, part, own in (
                ("train", "train", case),
                ("val", "val", case),
                ("test", "audit", held),
            )
        }
        return Dataset(self.data.description, splits)
