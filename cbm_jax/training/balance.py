"""How often each concept and class is present in the training split, and what follows from that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from data_pipelines.errors import listing
from data_pipelines.progress import log
from data_pipelines.schema import ConceptSchema


def balance_ratios(concepts: np.ndarray, schema: ConceptSchema) -> np.ndarray:
    """Each concept's negatives over its positives; 1 where it lacks either, or is a number."""
    positives, negatives = (concepts == 1).sum(0), (concepts == 0).sum(0)
    both = (positives > 0) & (negatives > 0) & ~schema.numbers(len(positives))
    return np.where(both, negatives / np.maximum(positives, 1), 1).astype(np.float32)


def warn_of_constant_concepts(concepts: np.ndarray, names: Sequence[str], dataset: str) -> None:
    present, absent = (concepts == 1).any(0), (concepts == 0).any(0)
    for chosen, words in (
        (absent & ~present, "never present"),
        (present & ~absent, "always present"),
        (~present & ~absent, "never known"),
    ):
        if chosen.any():
            log.warning(
                "In the train split of %s, these concepts are %s, so nothing can be learned of "
                "them: %s.",
                *(dataset, words, listing(np.array(names)[chosen])),
            )
