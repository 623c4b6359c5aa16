"""What participants read unless the study file says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

from data_pipelines.generators import blackjack_rules
from data_pipelines.generators.decks import CARD_NAMES

NO_MOVE = "no move, since it thinks that you are already over 21"
TOO_YOUNG = "You must be 18 or older to take part."
ID_IS_KEPT = (
    "The id in your link is kept apart from your answers. It lets you go on where you were, and "
    "shows the researcher that you took part."
)

TEXTS = {
    "consent": (
        "Taking part is voluntary, and you may stop at any time.\n\nWe record your answers, what "
        "you do on the task pages and when, and your replies to a few questions about you. We do "
        "not record your name or your network address.\n\nYou will be given a code. To have your "
        "data deleted, send it to the person who invited you."
    ),
    "brief": (
        "A computer model will advise you. It first looks for named features in the picture, "
        "called concepts. It then makes its suggestion from those concepts alone.\n\nThe model can "
        "be wrong. The decision is always yours."
    ),
    "thanks": "Your answers have been saved.",
}
TEXTS_BY_DESIGN = {
    "labelling": {
        "welcome": "You will label a few images with advice from a computer model.",
        "tutorial": "For each image, choose the label that you think is right.",
        "domain": "images like these",
    },
    "blackjack": {
        "welcome": (
            "You will play a few games of Blackjack, for points, with advice from a computer model."
        ),
        "tutorial": (
            "Get closer to 21 than the dealer, without going over. The dealer's cards are on top, "
            "and yours below. A jack, queen or king (J, Q, K) counts 10. An ace (A) counts 11, or "
            "1 if 11 would take the hand over 21. A hand is soft while an ace counts 11 in it, and "
            "hard otherwise.\n\n"
            "Hit takes another card. Stand ends your turn, and the dealer then draws until they "
            "have 17 or more. Surrender gives up the game, and is open only as your first move. "
            "Your turn also ends if you reach 21, go over it, or hold seven cards.\n\n"
            "A win is +50 points, a loss -50, a tie 0 and a surrender -25. Reaching 21 is +75, "
            "unless the dealer does too. The first game has no advice, and does not count."
        ),
        "domain": "Blackjack",
    },
}

# These are our paraphrases, in the originals' order and direction, of the System Usability Scale
# (Brooke, 1996) and the System Causability Scale (Holzinger et al., 2020). They are not validated.
QUESTIONNAIRES = {
    "sus": [
        "I would be glad to work with this tool often.",
        "The tool is more complicated than it has to be.",
        "Working with the tool took little effort.",
        "I could not manage the tool without an expert at hand.",
        "The parts of the tool fit together well.",
        "The tool behaves differently from one place to the next.",
        "Most people would soon get the hang of it.",
        "The tool is clumsy to work with.",
        "I felt sure of what I was doing.",
        "There was a lot to learn before I could begin.",
    ],
    "scs": [
        "What I was shown covered the factors that matter, in enough detail.",
        "The explanations made sense for the task that I was doing.",
        "I could get more or less detail when I wanted.",
        "I could follow the explanations without help.",
        "The explanations helped me to see what led to what.",
        "I could combine the explanations with what I already knew.",
        "The explanations did not contradict each other.",
        "Most people would soon learn to read these explanations.",
        "I needed no other sources to make use of the explanations.",
        "The explanations came when I needed them, without delay.",
    ],
}
GENDERS = ("Woman", "Man", "Non-binary or another", "Prefer not to say")
EXPERIENCE = ("None", "A little", "Some", "A lot", "Expert")
AGREEMENT = ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")
INFLUENCES = {
    "suggestion": "The suggestion",
    "concepts": "The concepts",
    "neither": "Nothing from the model",
}
_RANKS = {"J": "jack", "Q": "queen", "K": "king", "A": "ace"}
_SUITS = {"C": "clubs", "D": "diamonds", "H": "hearts", "S": "spades"}


def for_concepts(concepts: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Names and descriptions for the concepts of the built-in datasets, which are codes.

    >>> for_concepts(["JC", "10H"])[0]
    {'JC': 'jack of clubs', '10H': '10 of hearts'}
    """
    if set(concepts) <= set(CARD_NAMES):
        return {c: f"{_RANKS.get(c[:-1], c[:-1])} of {_SUITS[c[-1]]}" for c in concepts}, {}
    if tuple(concepts) == blackjack_rules.CONCEPT_NAMES:
        words = {concept: _blackjack(concept) for concept in concepts}
        return {c: both[0] for c, both in words.items()}, {c: both[1] for c, both in words.items()}
    return {}, {}


def _blackjack(concept: str) -> tuple[str, str]:
    who, _, what = concept.replace("_", " ").partition(" ")
    if who == "soft":
        return "soft hand", "You hold an ace that counts 11, so one more card cannot take you over."
    if who == "hard":
        return "hard hand", "You hold no ace, or your aces count 1."
    if who == "player":
        return f"your total is {what}", f"Your cards, in the lower row, add up to {what}."
    if what == "several cards":
        return "dealer has several cards", "The upper row has more than one card."
    card = f"{'an' if what in ('8', 'ace') else 'a'} {what}"
    faces = ", jack, queen or king" * (what == "10")
    return f"dealer shows {card}", f"The dealer's first card, in the upper row, is {card}{faces}."
