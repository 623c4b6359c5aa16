"""What participants read unless the study file says otherwise."""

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
    "thanks": "Your answers have been saved. You may close this page.",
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
            "Get closer to 21 than the dealer, without going over. Picture cards count 10, and an "
            "ace 1 or 11. A hand is soft while an ace counts 11. The dealer's cards are on top, "
            "and yours below.\n\n"
            "Hit takes another card. Stand lets the dealer draw, up to 17. Surrender gives up.\n\n"
            "A win is +50 points, a loss -50 and a tie 0. Reaching 21 is +75, unless "
            "the dealer does too. Surrendering is -25 on your first move, and a loss after it. The "
            "first game has no advice, and does not count."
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
