"""The four leakage scores of many models, on one test set."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive
from cbm_jax.metrics.impurity import Impurity, Oracle
from cbm_jax.metrics.information import Leakage, concept_task_leakage, interconcept_leakage
from cbm_jax.metrics.niches import NicheImpurity, niche_impurity
from cbm_jax.ops.threads import in_threads
from data_pipelines.errors import InputError, listing


@dataclasses.dataclass(frozen=True)
class LeakageScores:
    """One model's results. Those that were not asked for are None."""

    ois: Impurity | None = None
    nis: NicheImpurity | None = None
    ctl: Leakage | None = None
    icl: Leakage | None = None


def leakage_scores(
    models: Sequence[ArrayLike],
    true: ArrayLike,
    labels: ArrayLike,
    *,
    seeds: Sequence[int] | None = None,
    measures: Sequence[str] = ("ois", "nis", "ctl", "icl"),
    protocol: str = "paired",
    exclusive: Exclusive = (),
) -> list[LeakageScores]:
    """Gives each model what the four functions would give it alone, in less time.

    Models with the same seed share an oracle matrix, and a model's measures run side by side.

    Args:
      models: For each, `(samples, concepts)` probabilities or `(samples, concepts, size)` vectors.
      true: `(samples, concepts)`: 1, 0, or NaN where unknown.
      labels: `(samples,)` class indices.
      seeds: One for each model. By default all are 0, so that all are judged on the same split.
      measures: Which of the four to compute.
      protocol: That of `oracle_impurity`.
      exclusive: The columns of each categorical attribute.
    """
    oracle, seeds = Oracle(true, exclusive), [0] * len(models) if seeds is None else seeds
    table: dict[str, Callable[[ArrayLike, int], Any]] = {
        "ois": lambda x, seed: oracle.impurity(x, seed, protocol),
        "nis": lambda x, seed: niche_impurity(x, true, seed=seed, exclusive=exclusive),
        "ctl": lambda x, seed: concept_task_leakage(x, true, labels, seed=seed),
        "icl": lambda x, seed: interconcept_leakage(x, true, seed=seed, exclusive=exclusive),
    }
    wanted = {measures} if isinstance(measures, str) else set(measures)
    if not wanted <= set(table):
        raise InputError(f"measures must be among {listing(table)}, got {measures!r}.")
    if len(seeds) != len(models):
        raise InputError(f"There are {len(models)} models, but {len(seeds)} seeds.")

    def scored(model: ArrayLike, seed: int) -> LeakageScores:
        names = sorted(wanted)
        found = in_threads(len(table), lambda name: table[name](model, seed), names)
        return LeakageScores(**dict(zip(names, found, strict=True)))

    return list(map(scored, models, seeds))
