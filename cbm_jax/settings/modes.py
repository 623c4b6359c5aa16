"""The ways of training a model."""

from __future__ import annotations

from typing import NamedTuple


class Mode(NamedTuple):
    meaning: str
    predictor_inputs: str | None = None  # What a predictor reads, if it trains after the encoder.
    learns_concepts: bool = True


MODES = {
    "independent": Mode("the label is learned from the true concepts", "concepts"),
    "sequential": Mode("the label is learned from the same encoder's predictions", "logits"),
    "joint": Mode("concepts and label are learned together"),
    "standard": Mode(
        "the control: trained on labels alone, so its “concepts” mean nothing",
        learns_concepts=False,
    ),
}
NO_TASK = "concepts"  # The one mode of a dataset that has no label.


def mode_named(name: str) -> Mode:
    """A model from another framework has a name of its own, and has learned concepts."""
    if name == NO_TASK:
        return Mode("only the concepts are learned, as the data has no label")
    return MODES.get(name, Mode(""))
