"""What a dataset's labels and splits say of its risks, after section 4.8.3 of Furby's thesis."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools

import numpy as np

from cbm_jax.statistics import defined_means, ratio
from data_pipelines.arrays import in_pieces
from data_pipelines.dataset import SPLITS, Dataset
from data_pipelines.schema import ConceptSchema

TOGETHER = 0.9  # Two concepts are tied if each is present in this share of the other's images.
RARE_COUNT, RARE_SHARE = 10, 0.01
CLASS_LEVEL = 0.95
_LEAST_SUPPORT, _LEAST_CORRELATION = 5, 0.7


@dataclasses.dataclass(frozen=True)
class Annotation:
    """Concepts and classes are given by index."""

    together: list[tuple[int, int, float]]  # with the share of either's images that hold the other
    constant: list[int]
    never_known: list[int]
    rare: list[tuple[int, int]]  # with the count of its rarer value
    class_level_share: float  # of samples that have their class's commonest concept vector
    shared_vectors: list[tuple[list[int], int]]  # classes, and their samples with equal concepts
    best_task_accuracy: float
    unique_share: float  # of samples whose concept vector no other has
    unknown_share: float


def examine(
    concepts: np.ndarray, labels: np.ndarray, correlation: np.ndarray, schema: ConceptSchema
) -> Annotation:
    present, known = (concepts == 1).astype(np.float64), (~np.isnan(concepts)).astype(np.float64)
    both = present.T @ present
    given = ratio(both, present.T @ known)
    mutual = np.minimum(given, given.T)
    # Two concepts that are each nearly always present also meet, but do not give each other away.
    tied = (mutual >= TOGETHER) & (both >= _LEAST_SUPPORT) & (correlation >= _LEAST_CORRELATION)
    tied &= ~schema.siblings(len(tied))
    pairs = [(i, j, float(mutual[i, j])) for i, j in np.argwhere(np.triu(tied, 1)).tolist()]

    rarer = np.minimum(present.sum(0), (concepts == 0).sum(0)).astype(int)
    rare = (rarer > 0) & (rarer < np.maximum(RARE_COUNT, RARE_SHARE * known.sum(0)))

    # A cell is a concept vector with a class.
    vectors = np.unique(np.nan_to_num(concepts, nan=-1), axis=0, return_inverse=True)[1].ravel()
    cells, sizes = np.unique(np.stack([vectors, labels], 1), axis=0, return_counts=True)
    best = np.zeros(vectors.max() + 1)
    np.maximum.at(best, cells[:, 0], sizes)
    shared: dict[tuple[int, ...], int] = {}
    for vector in np.flatnonzero(np.bincount(cells[:, 0]) > 1):
        rows = cells[:, 0] == vector
        classes = tuple(cells[rows, 1].tolist())
        shared[classes] = shared.get(classes, 0) + int(sizes[rows].sum())

    typical = 0
    for label in np.unique(labels):
        rows = concepts[labels == label]
        usual = schema.present(np.nan_to_num(defined_means(rows, 0)))
        typical += int(np.sum(((rows == usual) | np.isnan(rows)).all(1)))

    return Annotation(
        together=sorted(pairs, key=lambda pair: -pair[2]),
        constant=np.flatnonzero((rarer == 0) & known.any(0)).tolist(),
        never_known=np.flatnonzero(~known.any(0)).tolist(),
        rare=[(j, int(rarer[j])) for j in np.flatnonzero(rare).tolist()],
        class_level_share=typical / len(labels),
        shared_vectors=sorted(((list(c), n) for c, n in shared.items()), key=lambda item: -item[1]),
        best_task_accuracy=float(best.sum() / len(labels)),
        unique_share=float(np.mean(np.bincount(vectors)[vectors] == 1)),
        unknown_share=float(1 - known.mean()),
    )


@dataclasses.dataclass(frozen=True)
class SplitRisks:
    """Images count as the same if their pixels are, at the model's size."""

    copies: dict[tuple[str, str], list[tuple[int, int]]]  # For two splits, rows with one image.
    in_several_groups: int  # Images that stand in more than one group.
    in_several_classes: int
    untrained_classes: list[int]
    untested_classes: list[int]
    untrained_concepts: list[int]  # They vary, but not within the training split.
    brightest: int | None  # None for vectors.


def examine_splits(data: Dataset) -> SplitRisks:
    train, test = data.splits["train"], data.splits["test"]
    places: dict[bytes, list[tuple[str, int]]] = {}
    for name in SPLITS:
        for row, image in enumerate(
            itertools.chain.from_iterable(in_pieces(data.splits[name].images))
        ):
            places.setdefault(hashlib.sha256(image.tobytes()).digest(), []).append((name, row))
    repeated = [found for found in places.values() if len(found) > 1]

    copies: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for (first, original), *others in repeated:
        for name, row in others:
            if name != first:
                copies.setdefault((name, first), []).append((row, original))

    def disputed(values: dict[str, np.ndarray]) -> int:
        return sum(len({values[name][row] for name, row in found}) > 1 for found in repeated)

    def varies(concepts: np.ndarray) -> np.ndarray:
        return (concepts == 0).any(0) & (concepts == 1).any(0)

    groups = {name: s.extras.get("group", np.zeros(len(s))) for name, s in data.splits.items()}
    concepts = np.concatenate([split.concepts for split in data.splits.values()])
    classes = np.arange(len(data.class_names))
    return SplitRisks(
        copies=copies,
        in_several_groups=disputed(groups),
        in_several_classes=disputed({name: s.labels for name, s in data.splits.items()}),
        untrained_classes=np.setdiff1d(classes, train.labels).tolist() if len(train) else [],
        untested_classes=np.setdiff1d(train.labels, test.labels).tolist(),
        untrained_concepts=np.flatnonzero(varies(concepts) & ~varies(train.concepts)).tolist()
        if len(train)
        else [],
        brightest=max(int(p.max()) for s in data.splits.values() for p in in_pieces(s.images))
        if data.has_pixels
        else None,
    )
