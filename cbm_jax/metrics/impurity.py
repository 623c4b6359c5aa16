"""The oracle impurity score of Espinosa Zarlenga et al. (2023)."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.metrics.checks import Exclusive, as_schema, representation_pair
from cbm_jax.metrics.probes import Trial, held_out_aucs
from cbm_jax.statistics import defined_mean, defined_means
from data_pipelines.arrays import as_concepts
from data_pipelines.errors import InputError

LEAST_SAMPLES = 20
_EPOCHS, _BATCH, _LEAST_STEPS = 25, 512, 125


@dataclasses.dataclass(frozen=True)
class Impurity:
    """Entry `(i, j)` of a matrix is the held-out AUC of predicting true concept `j` from `i`.

    Attributes:
      score: Twice the root mean square difference of the matrices; 0 is pure.
      floor: What the true concepts themselves score under the same protocol.
      purity: The matrix for predicted concepts. With repeats, this and the rest are means.
      oracle: The matrix for true concepts.
      n_undefined: Entries that were left out, as the held-out samples lack a class of `j`.
    """

    score: float
    floor: float
    purity: np.ndarray
    oracle: np.ndarray
    n_undefined: int


def hold_out(samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Indices of 80 % to train on, and of the rest."""
    order = rng.permutation(samples)
    cut = samples - -(-samples // 5)
    return order[:cut], order[cut:]


def draw_trial(samples: int, seed: tuple[int, ...], least_steps: int) -> Trial:
    rng = np.random.default_rng(seed)
    train, held_out = hold_out(samples, rng)
    size = min(_BATCH, len(train))
    epochs = max(_EPOCHS, -(-least_steps // -(-len(train) // size)))
    orders = rng.permuted(np.tile(train.astype(np.int32), (epochs, 1)), axis=1)
    batches = np.pad(orders, ((0, 0), (0, -len(train) % size)), constant_values=-1)
    return Trial(batches.reshape(-1, size), held_out, seed)


def impurity_of(purity: np.ndarray, oracle: np.ndarray) -> float:
    """The Frobenius norm of the difference over `k / 2`, on the entries that are defined.

    >>> round(impurity_of(np.ones((2, 2)), np.array([[1, 0.5], [0.5, 1]])), 4)
    0.7071
    """
    return 2 * float(np.sqrt(defined_mean(np.square(oracle - purity)).value))


def oracle_impurity(
    predicted: ArrayLike,
    true: ArrayLike,
    *,
    seed: int = 0,
    protocol: str = "paired",
    repeats: int = 1,
    exclusive: Exclusive = (),
) -> Impurity:
    """Measures how much more, or less, each predicted concept tells of the others than it should.

    Args:
      predicted: `(samples, concepts)` probabilities; or `(samples, concepts, size)` vectors, as of
        a concept embedding model.
      true: The same shape: 1, 0, or NaN where unknown.
      seed: Seeds the split, the batches and the probes' starts.
      protocol: `"paired"` gives both matrices the same split, starts and batches, so that perfect
        predictions score exactly 0. `"reference"` follows the original code: unrelated draws, an
        oracle diagonal fixed at 1, and 25 epochs however few steps they make. Read its score
        beside its floor.
      repeats: Independent trials to average.
      exclusive: The columns of each categorical attribute. Its values tell of each other by
        construction, so their entries are NaN, and are not counted as undefined.
    """
    return Oracle(true, exclusive).impurity(predicted, seed, protocol, repeats)


class Oracle:
    """Scores many models on one test set, and trains the truth's probes once for each seed."""

    def __init__(self, true: ArrayLike, exclusive: Exclusive = ()) -> None:
        self._truth = as_concepts(true, "true concepts").copy()
        self._siblings = as_schema(exclusive, self._truth).siblings(self._truth.shape[1])
        self._matrices: dict[tuple[int, ...], np.ndarray] = {}

    def impurity(
        self, predicted: ArrayLike, seed: int = 0, protocol: str = "paired", repeats: int = 1
    ) -> Impurity:
        """See `oracle_impurity`."""
        vectors, truth = representation_pair(predicted, self._truth, LEAST_SAMPLES)
        if protocol not in ("paired", "reference"):
            raise InputError(f"protocol must be 'paired' or 'reference', got {protocol!r}.")
        if repeats < 1:
            raise InputError(f"repeats must be at least 1, got {repeats}.")
        paired, (samples, concepts) = protocol == "paired", truth.shape
        sources = np.where(np.isnan(truth)[..., None], np.nan, vectors).swapaxes(0, 1).astype("f")
        # A perfect source's probes are the oracle's own, so a perfect score is exactly zero.
        flawed = np.flatnonzero((np.nan_to_num(sources - truth.T[..., None]) != 0).any((1, 2)))

        purity, oracle, perfect = matrices = np.empty((3, repeats, concepts, concepts))
        for repeat in range(repeats):
            own = draw_trial(samples, (seed, repeat, 1), _LEAST_STEPS if paired else 0)
            other = own if paired else draw_trial(samples, (seed, repeat, 2), 0)
            oracle[repeat] = self._matrix(other)
            purity[repeat] = perfect[repeat] = self._matrix(own)
            purity[repeat, flawed] = held_out_aucs(sources, flawed, truth, own)
        matrices[..., self._siblings] = np.nan
        if not paired:
            oracle[:, np.arange(concepts), np.arange(concepts)] = 1
        mean_purity, mean_oracle = defined_means(purity, 0), defined_means(oracle, 0)
        return Impurity(
            score=defined_mean(list(map(impurity_of, purity, oracle))).value,
            floor=defined_mean(list(map(impurity_of, perfect, oracle))).value,
            purity=mean_purity,
            oracle=mean_oracle,
            n_undefined=int(np.isnan(mean_purity - mean_oracle)[~self._siblings].sum()),
        )

    def _matrix(self, trial: Trial) -> np.ndarray:
        key, truth = (*trial.seed, len(trial.batches)), self._truth
        if key not in self._matrices:
            every = np.arange(truth.shape[1])
            self._matrices[key] = held_out_aucs(truth.T[..., None], every, truth, trial)
        return self._matrices[key]
