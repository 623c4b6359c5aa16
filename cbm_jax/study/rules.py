"""The adviser's suggestion, and what a game of Blackjack is worth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from data_pipelines.generators.blackjack_rules import SURRENDER, total


class Adviser:
    """A model's stored concepts and predictor. It runs on NumPy, so serving needs no device."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self._layers = [tuple(map(np.array, layer)) for layer in stored["layers"]]

    def concepts(self, row: int) -> list[float]:
        return list(self._stored["concepts"][str(row)])

    def suggest(self, concepts: Sequence[float]) -> int:
        x = np.array(concepts)
        if self._stored["bottleneck"] == "logit":
            x = np.select(
                [x == 0, x == 1], list(np.array(self._stored["levels"])), special.logit(x)
            )
        elif self._stored["bottleneck"] == "hard":
            x = (x >= 0.5).astype(float)
        for depth, (kernel, bias) in enumerate(self._layers):
            x = (np.maximum(x, 0) if depth else x) @ kernel + bias
        return int(x.argmax())


def points(player: Sequence[int], dealer: Sequence[int], last_move: str) -> int:
    """For the player's final cards, and the dealer's.

    >>> points([48, 32], [33, 34], "stand"), points([0, 1], [33, 34], "surrender")
    (75, -25)
    """
    mine, theirs = total(player)[0], total(dealer)[0]
    if last_move == SURRENDER:
        return -25 if len(player) == 2 else -50
    if mine > 21 or mine < theirs <= 21:
        return -50
    return 0 if mine == theirs else 75 if mine == 21 else 50
