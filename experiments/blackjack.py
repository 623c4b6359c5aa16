"""How the study's two Blackjack models do on the standard deck, with and without aces and sevens.

python -m experiments.blackjack runs/blackjack/models
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np

import cbm_jax
from data_pipelines.generators import blackjack_rules as rules
from experiments.output import print_and_save


def measure(run: str) -> Iterator[dict[str, object]]:
    test = cbm_jax.load_dataset("blackjack").splits["test"]
    cards = np.hstack([test.extras["player_cards"], test.extras["dealer_cards"]])
    foreign = np.array([any(c >= 0 and rules.value(c) in (7, rules.ACE) for c in r) for r in cards])
    for name in ("blackjack", "mixed_blackjack"):
        prediction = cbm_jax.load_model(run, dataset=name).predict(test.images)
        right = prediction.task.argmax(1) == test.labels
        yield {
            "trained_on": name,
            "images_with_ace_or_seven": foreign.mean(),
            "accuracy": right.mean(),
            "accuracy_with": right[foreign].mean(),
            "accuracy_without": right[~foreign].mean(),
        }


if __name__ == "__main__":
    print_and_save("blackjack", measure(sys.argv[1]))
