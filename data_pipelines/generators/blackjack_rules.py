"""Blackjack without doubling or splitting: totals, the best move, and the 28 concepts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

Hand = Sequence[int]  # Cards are numbered 4 * rank + suit.
ACE = 11
MOST_PLAYER_CARDS = 7
CLASS_NAMES = HIT, STAND, SURRENDER, BUST = ("hit", "stand", "surrender", "bust")
_TOTALS = ("over_21", *map(str, range(21, 8, -1)), "8_or_less")
_FIRST_CARDS = (*map(str, range(2, 11)), "ace")
CONCEPT_NAMES = (
    *("soft", "hard"),
    *(f"player_{total}" for total in _TOTALS),
    *(f"dealer_{card}" for card in _FIRST_CARDS),
    "dealer_several_cards",
)
CONCEPT_GROUPS = (
    *["soft or hard"] * 2,
    *["player's total"] * len(_TOTALS),
    *["dealer's cards"] * (len(_FIRST_CARDS) + 1),
)


def value(card: int) -> int:
    return ACE if card // 4 == 12 else min(card // 4 + 2, 10)


def total(hand: Hand) -> tuple[int, bool]:
    """The best total, and whether it is soft: whether an ace counts as 11 in it."""
    values = [value(card) for card in hand]
    hard = sum(values) - 10 * values.count(ACE)
    soft = ACE in values and hard <= 11
    return hard + 10 * soft, soft


def best_move(player: Hand, dealer: Hand) -> str:
    (points, soft), shown = total(player), value(dealer[0])
    if points > 21:
        return BUST
    if soft:
        return HIT if points <= 17 or (points == 18 and shown in (9, 10)) else STAND
    if points == 16 and shown >= 10:
        return SURRENDER
    stands = points >= 17 or (points >= 13 and shown <= 6) or (points == 12 and 4 <= shown <= 6)
    return STAND if stands else HIT


def concepts_of(player: Hand, dealer: Hand) -> tuple[int, int, int]:
    """The indices of soft or hard, the player's total, and the dealer's first card."""
    points, soft = total(player)
    return int(not soft), 2 + 22 - min(max(points, 8), 22), 2 + len(_TOTALS) + value(dealer[0]) - 2


def play(rng: np.random.Generator) -> list[tuple[Hand, Hand]]:
    """One game from a fresh deck, as the player's and the dealer's cards in each frame.

    The player draws to the end whatever is wise, so that a person can stop at any frame. The last
    frame adds the dealer's draws.
    """
    deck = rng.permutation(52).tolist()
    player: tuple[int, ...] = (deck.pop(), deck.pop())
    dealer: tuple[int, ...] = (deck.pop(),)
    frames: list[tuple[Hand, Hand]] = [(player, dealer)]
    while total(player)[0] < 21 and len(player) < MOST_PLAYER_CARDS:
        player += (deck.pop(),)
        frames.append((player, dealer))
    while total(dealer)[0] < 17:
        dealer += (deck.pop(),)
    return [*frames, (player, dealer)]
