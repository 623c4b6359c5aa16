"""How the study's two Blackjack models do on the standard deck, with and without aces and sevens.

python -m experiments.blackjack runs/blackjack/models
"""

from __future__ import annotations

import sys

import numpy as np

import cbm_jax
from data_pipelines.generators import blackjack_rules as rules

if __name__ == "__main__":
    test = cbm_jax.load_dataset("blackjack").splits["test"]
    cards = np.hstack([test.extras["player_cards"], test.extras["dealer_cards"]])
    foreign = np.array([any(c >= 0 and rules.value(c) in (7, rules.ACE) for c in r) for r in cards])
    print(f"{foreign.mean():.3f} of the test images show an ace or a seven.")
    for name in ("blackjack", "mixed_blackjack"):
        prediction = cbm_jax.load_model(sys.argv[1], dataset=name).predict(test.images)
        right = prediction.task.argmax(1) == test.labels
        print(
            f"{name}: {right.mean():.3f} right; {right[foreign].mean():.3f} with one and "
            f"{right[~foreign].mean():.3f} without; {foreign[~right].mean():.3f} of errors show one"
        )
