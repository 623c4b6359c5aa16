"""Blackjack as participants play it: the moves that are open, and how a game ends."""

from __future__ import annotations

from data_pipelines.generators.blackjack_rules import HIT, MOST_PLAYER_CARDS, SURRENDER, Hand, total


def open_move(label: str, move: int) -> str:
    """What a label of the dataset means after `move` hits.

    The labels depend on the totals alone, so a hard 16 against a ten is always "surrender". Only a
    first move can surrender, and basic strategy hits that hand where it cannot.

    >>> open_move("surrender", 0), open_move("surrender", 1)
    ('surrender', 'hit')
    """
    return HIT if label == SURRENDER and move else label


def points(player: Hand, dealer: Hand, last_move: str) -> int:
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


def ending(player: Hand, dealer: Hand) -> str:
    """Why a game ended, from the cards on the table.

    >>> ending([32, 33], [34, 16, 35])
    'You stood on 20. The dealer went over 21.'
    """
    mine, theirs = total(player)[0], total(dealer)[0]
    if mine > 21:
        return f"Your last card took you to {mine}, which is over 21."
    if len(dealer) == 1:
        return "You surrendered, so the dealer did not play."
    if mine == 21:
        turn = "You reached 21, which ends your turn."
    elif len(player) == MOST_PLAYER_CARDS:
        turn = f"You reached the limit of {MOST_PLAYER_CARDS} cards with {mine}."
    else:
        turn = f"You stood on {mine}."
    if theirs > 21:
        return f"{turn} The dealer went over 21."
    if theirs == mine:
        return f"{turn} The dealer also has {theirs}."
    return f"{turn} The dealer's {theirs} is {'higher' if theirs > mine else 'lower'}."
