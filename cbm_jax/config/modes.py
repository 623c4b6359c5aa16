"""The ways of training a model."""

from __future__ import annotations

from typing import NamedTuple


class Mode(NamedTuple):
    """Attributes:
    meaning: What a report says of it.
    predictor_inputs: What a predictor reads, if it trains after the encoder. The encoder then
      learns only the concept logits.
    learns_concepts: If not, it has no bottleneck to choose, and nothing to repair.
    """

    meaning: str
    predictor_inputs: str | None = None
    learns_concepts: bool = True

    @property
    def needs_probabilities(self) -> bool:
        return self.predictor_inputs == "concepts"

    @property
    def trains_bottleneck(self) -> bool:
        return self.learns_concepts and not self.needs_probabilities

    def refusal(self, takes_only_logits: bool, passes_probabilities: bool) -> str:
        """Why it cannot train such a bottleneck, or nothing if it can."""
        if self.needs_probabilities and not (takes_only_logits and passes_probabilities):
            return "An independent predictor learns from 0/1 concepts"
        if self.predictor_inputs and not takes_only_logits:
            return "A sequential encoder learns only the concept logits"
        return ""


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
