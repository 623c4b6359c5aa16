"""The title of each table of the analysis, and what a reader needs to understand it."""

_WELCH = (
    "Each row is Welch's t-test, on participants' own means, that the first side is higher; p is "
    "one-tailed, as in the thesis. The difference and Hedges' g come with two-sided 95 % "
    "intervals. Holm's p corrects for all the tests in this table."
)
_BY_DECISION = (
    "This splits decisions, so one participant can be in both rows. People choose where to "
    "intervene, so the rows may differ in how hard their samples were."
)

CAPTIONS = {
    "attrition": (
        "Who took part",
        "Everybody who consented, and where they stopped or are now. A participant joins a group "
        "after the questions about themselves. Those who stopped count in the tables below, with "
        "the decisions that they made.",
    ),
    "groups": ("Scores", "SUS runs to 100, and SCS to 1."),
    "accuracy": (
        "Human accuracy",
        "With and without interventions splits participants, as the thesis does: those who "
        "intervened at least once, and those who never did, each over all their advised decisions. "
        "Model alone is the accuracy of the initial suggestion on the same decisions.",
    ),
    "accuracy_by_decision": (
        "Accuracy on decisions with and without an intervention",
        _BY_DECISION,
    ),
    "accuracy_by_class": ("Accuracy by class", "Decisions are sorted by their right answer."),
    "alignment": (
        "Alignment with the model",
        "How often the answer was a label that the model showed: any of them, the initial one, the "
        "final one after an intervention, or one between two interventions. The last two columns "
        "give any for participants who did and who never did intervene. Intervening shows more "
        "labels, which alone makes any likelier.",
    ),
    "alignment_by_decision": (
        "Alignment on decisions with and without an intervention",
        _BY_DECISION,
    ),
    "trust": (
        "Trust",
        "Agreement with the model's initial label. It is justified when the model is right.",
    ),
    "contrasts": (
        "Contrasts between sets of groups",
        f"{_WELCH} Nobody was assigned to intervene, so those rows show association and not cause.",
    ),
    "group_tests": ("Is one group more accurate than another?", _WELCH),
    "alignment_tests": ("Is one group more aligned than another?", _WELCH),
    "experience": (
        "Accuracy and alignment by experience",
        "Levels run from 1, none, to 5, expert.",
    ),
    "experience_tests": (
        "Does experience matter?",
        "One-way ANOVA on participants' own means. Eta squared is the share of their variance that "
        "the levels explain, with its 95 % interval. Holm's p corrects for these four tests.",
    ),
    "attention": (
        "What people looked at",
        "Each figure is per decision. A concept is seen once half of its row has been on the "
        "screen. Seconds run from the page being made to the answer, breaks included.",
    ),
    "intervention_types": (
        "Interventions",
        "An error correction touches a concept once and sets it within 0.1 of an end, and all else "
        "is a feature adjustment. From per sample to reversal, the figures are counts per sample, "
        "over samples with an intervention. A binary change turns a concept from absent to present "
        "or back, or chooses another value.",
    ),
    "flow": (
        "How samples flowed",
        "Interaction is an intervention, or saying that the model had an influence. The label "
        "chosen is the first of initial, final and intermediate that equals the answer.",
    ),
    "over_time": (
        "Over time",
        "How often people said that they used the model, and interventions per sample, by round.",
    ),
    "interventions_over_time": (
        "Interventions over time, when the model was right and wrong",
        "Interventions per sample, apart by whether the model's initial label was right, and by "
        "whether all of its concepts were.",
    ),
    "model_after_interventions": (
        "The model after people's interventions",
        "Samples with at least that many interventions, beside the untouched model on the same "
        "samples.",
    ),
    "scs_items": (
        "System Causability Scale, by question",
        "Ratings run from 1, strongly disagree, to 5, strongly agree.",
    ),
    "sus_items": (
        "System Usability Scale, by question",
        "Ratings run from 1, strongly disagree, to 5, strongly agree. Even questions are negative.",
    ),
}


OF_BLACKJACK = {
    "groups": (
        "Scores",
        "Unaided accuracy is from the game without advice. The score is of those who played every "
        "game; the others' partial scores are in participants.csv. SUS runs to 100, and SCS to 1.",
    ),
}
