"""What the host knows of each member: its curves, its best epoch and its plateau schedule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

CURVES = ("train_loss", "val_loss", "val_concept_exact_match", "val_task_accuracy", "rate_factor")
_PLATEAU_FACTOR = 0.1
_LEAST_GAIN = 1e-4  # relative, as in PyTorch's ReduceLROnPlateau


@dataclasses.dataclass
class History:
    """Every array has the members on its first axis."""

    curves: dict[str, np.ndarray]  # (members, epochs); NaN where a member did not train
    best_score: np.ndarray
    best_epoch: np.ndarray  # -1 until an epoch ends well
    rate_factor: np.ndarray
    plateau_loss: np.ndarray
    epochs_since_gain: np.ndarray
    epochs_since_cut: np.ndarray
    active: np.ndarray
    diverged: np.ndarray

    @classmethod
    def empty(cls, members: int, epochs: int) -> History:
        return cls(
            curves={name: np.full((members, epochs), np.nan) for name in CURVES},
            best_score=np.full(members, np.inf),
            best_epoch=np.full(members, -1),
            rate_factor=np.ones(members),
            plateau_loss=np.full(members, np.inf),
            epochs_since_gain=np.zeros(members, int),
            epochs_since_cut=np.zeros(members, int),
            active=np.ones(members, bool),
            diverged=np.zeros(members, bool),
        )

    def end_epoch(
        self,
        epoch: int,
        measured: Mapping[str, np.ndarray],
        score: np.ndarray,
        patience: np.ndarray | None,
    ) -> np.ndarray:
        """Records an epoch, and returns which members reached their lowest `score` so far.

        With a `patience`, a member's rate falls tenfold once its validation loss has not improved
        for more epochs than that, and it stops after `3 * patience + 1`.
        """
        loss = measured["val_loss"]
        self.diverged |= self.active & ~(np.isfinite(loss) & np.isfinite(measured["train_loss"]))
        self.active &= ~self.diverged
        for name, values in {**measured, "rate_factor": self.rate_factor}.items():
            self.curves[name][self.active, epoch] = values[self.active]

        improved = self.active & (score < self.best_score)
        self.best_score[improved], self.best_epoch[improved] = score[improved], epoch

        if patience is not None:
            gained = self.active & (loss < self.plateau_loss * (1 - _LEAST_GAIN))
            self.plateau_loss[gained] = loss[gained]
            self.epochs_since_gain = np.where(gained, 0, self.epochs_since_gain + 1)
            self.epochs_since_cut = np.where(gained, 0, self.epochs_since_cut + 1)
            cut = self.active & (self.epochs_since_cut > patience)
            self.rate_factor[cut] *= _PLATEAU_FACTOR
            self.epochs_since_cut[cut] = 0
            self.active &= self.epochs_since_gain < 3 * patience + 1
        return improved
