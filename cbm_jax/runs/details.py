"""The results of the built-in measures that are no single metric.

A *statistic* is an array whose first axis holds a value, its standard error and its sample size.
A dict of arrays is by variant, unless it says otherwise.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from cbm_jax.runs.scores import Arrays, Detail


@dataclasses.dataclass(frozen=True, eq=False)
class ConceptPredictions(Detail):
    predicted_concepts: np.ndarray
    true_concepts: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class TaskPredictions(Detail):
    predicted_task: np.ndarray
    labels: np.ndarray
    positive_class: np.ndarray | int = -1
    groups: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Pairs(Detail):
    """Each concept beside others, on all held-out images. Each array ends in `(concepts, others)`.

    Attributes:
      others: Their columns, or -1 for none.
      correlation: Of the two concepts' labels, in training.
      together: A statistic: the concept's AUC on the images that show both or neither.
      apart: The same on those that show exactly one.
      agreement: A statistic: the correlation of their logits, beyond what their labels explain.
      declared: Whether the user, or the regions, say that they share a place.
      following: A statistic, in place of the AUCs where either is a number: of what the two truths
        explain of its logit, the share that is the other's.
    """

    prefix = "pairs"
    others: np.ndarray
    correlation: np.ndarray
    together: np.ndarray
    apart: np.ndarray
    agreement: np.ndarray
    declared: np.ndarray
    following: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Falls(Detail):
    """How far an attribute's logit falls when a region is taken away, less that for a like region.

    Each is a statistic. Of another's region, only what lies outside its own counts.

    Attributes:
      own: `(3, attributes)`: without its own region, as a share of the gap between its logits where
        present and where absent.
      other: `(3, attributes, attributes)`: without another's, as a share of the two falls.
      mapped: The same shape: the weight that a patch head gives to another's region.
      most: How many images the audit could afford for each attribute.
    """

    prefix = "falls"
    IMAGES_A_SAMPLE = 2  # For all attributes together, by `--audit_samples`.
    own: np.ndarray
    other: np.ndarray
    mapped: np.ndarray | None = None
    most: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Marks(Detail):
    """Attributes:
    images: How many of each split were scored.
    count: For each concept, how many of those mark it.
    same: For each concept, whether its region is that of the others.
    """

    prefix = "marked"
    images: np.ndarray
    count: np.ndarray
    same: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Overlaps(Detail):
    """`(concepts, concepts)` means, and the images behind the first."""

    evidence_overlap: np.ndarray
    evidence_borrowed: np.ndarray | None = None
    evidence_count: np.ndarray | None = None
    evidence_method: np.ndarray | str = ""


@dataclasses.dataclass(frozen=True, eq=False)
class Blackouts(Detail):
    removal: np.ndarray
    isolation: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Purity(Detail):
    purity: Arrays
    oracle: Arrays


@dataclasses.dataclass(frozen=True, eq=False)
class Correlations(Detail):
    true_correlation: np.ndarray
    predicted_correlation: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Interventions(Detail):
    interventions: Arrays  # By policy: the task type's headline after each turn.


@dataclasses.dataclass(frozen=True, eq=False)
class Relevance(Detail):
    task_relevance: Arrays  # `(samples, concepts)`


@dataclasses.dataclass(frozen=True, eq=False)
class PredictorWeights(Detail):
    predictor_weights: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Training(Detail):
    training: Arrays  # By `STAGE.CURVE`, `STAGE.best_epoch` and `STAGE.diverged`.

    @property
    def stages(self) -> dict[str, Arrays]:
        found: dict[str, Arrays] = {}
        for name, values in self.training.items():
            stage, _, curve = name.rpartition(".")
            found.setdefault(stage, {})[curve] = values
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class Examples(Detail):
    """A few maps to show, by method, and the `titles` of methods that are in no table."""

    prefix = "example"
    concepts: np.ndarray
    images: np.ndarray | None = None
    masks: np.ndarray | None = None
    maps: Arrays = dataclasses.field(default_factory=dict)
    titles: Arrays = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Exhibits(Detail):
    """Pictures of doubted concepts, by `ATTRIBUTE.PLACE`, of which both are numbers.

    Those that set a repaired model beside its original start with `changed`.
    """

    prefix = "exhibit"
    images: Arrays
    captions: Arrays
    maps: Arrays = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, eq=False)
class Explorer(Detail):
    """A few samples, the predictor's layers, and the bottleneck's `Responses`, by number."""

    prefix = "explorer"
    rows: np.ndarray
    concepts: np.ndarray
    base: np.ndarray
    kernel: Arrays
    bias: Arrays
    units: Arrays
    table: Arrays
    images: np.ndarray | None = None
