"""What a dataset's labels alone say of its risks, after section 4.8.3 of Furby's thesis."""

from __future__ import annotations

import dataclasses

import numpy as np

from cbm_jax.metrics.checks import defined_means, ratio

TOGETHER = 0.9  # Two concepts are tied if each is present in this share of the other's images.
RARE_COUNT, RARE_SHARE = 10, 0.01
CLASS_LEVEL = 0.95
_LEAST_SUPPORT, _LEAST_CORRELATION = 5, 0.7


@dataclasses.dataclass(frozen=True)
class Annotation:
    """Concepts and classes are given by index."""

    together: list[tuple[int, int, float]]  # with the share of either's images that hold the other
    constant: list[int]
    rare: list[tuple[int, int]]  # with the count of its rarer value
    class_level_share: float  # of samples that have their class's commonest concept vector
    shared_vectors: list[tuple[list[int], int]]  # classes, and their samples with equal concepts
    best_task_accuracy: float
    unique_share: float  # of samples whose concept vector no other has
    unknown_share: float


def examine(concepts: np.ndarray, labels: np.ndarray, correlation: np.ndarray) -> Annotation:
    present, known = (concepts == 1).astype(np.float64), (~np.isnan(concepts)).astype(np.float64)
    both = present.T @ present
    given = ratio(both, present.T @ known)
    mutual = np.minimum(given, given.T)
    # Two concepts that are each nearly always present also meet, but do not give each other away.
    tied = (mutual >= TOGETHER) & (both >= _LEAST_SUPPORT) & (correlation >= _LEAST_CORRELATION)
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
        typical += int(np.sum(((rows == (defined_means(rows, 0) >= 0.5)) | np.isnan(rows)).all(1)))

    return Annotation(
        together=sorted(pairs, key=lambda pair: -pair[2]),
        constant=np.flatnonzero(rarer == 0).tolist(),
        rare=[(j, int(rarer[j])) for j in np.flatnonzero(rare).tolist()],
        class_level_share=typical / len(labels),
        shared_vectors=sorted(((list(c), n) for c, n in shared.items()), key=lambda item: -item[1]),
        best_task_accuracy=float(best.sum() / len(labels)),
        unique_share=float(np.mean(np.bincount(vectors)[vectors] == 1)),
        unknown_share=float(1 - known.mean()),
    )
