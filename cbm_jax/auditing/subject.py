"""One model and one dataset, as every measure sees them, whichever framework made the model."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cbm_jax.auditing.evidence import Evidence, Explain
from cbm_jax.auditing.resampling import Bootstrap
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.core.task import TaskType
from cbm_jax.metrics.checks import attribute_regions
from cbm_jax.metrics.impurity import LEAST_SAMPLES
from cbm_jax.metrics.matrices import pearson
from cbm_jax.metrics.regions import RegionContrast, region_contrast
from cbm_jax.metrics.sharing import compared_pairs
from cbm_jax.models.model import Model
from cbm_jax.registry import TASKS
from data_pipelines.adapting import as_yes_no
from data_pipelines.dataset import Split
from data_pipelines.description import Description
from data_pipelines.regions import Regions
from data_pipelines.schema import ConceptSchema
from data_pipelines.tasks import CLASS


@dataclasses.dataclass(frozen=True)
class Brief:
    """What to measure of one model."""

    measure: MeasureSettings
    audit: AuditSettings
    seed: int
    learned_concepts: bool = True  # False for the control, whose "concepts" are only hidden units.
    examples: bool = False  # Keep a few maps to show.
    gallery: bool = False  # Show those by other methods too, and for random weights.
    shared_places: tuple[tuple[int, ...], ...] = ()  # The setting, as columns.
    saw_regions: bool = False  # Whether training was shown the training split's regions.
    predictor: str = ""  # Its name, if it learned from this dataset's training split.
    partners: tuple[int, ...] = ()  # The concepts' usual ones, if it learned from another dataset.


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Another framework's probabilities may be exactly 0 or 1."""
    values = np.asarray(probabilities, np.float64)
    inside = np.select([values <= 0, values >= 1], [1e-8, 1 - 1e-8], values)
    return ConceptSchema().logits_of(inside)


class Predicted(NamedTuple):
    concepts: np.ndarray
    task: np.ndarray | None


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """What a measure receives. Whatever is not known of a model is None, or empty.

    Attributes:
      description: The dataset's `concept_names`, `class_names` and `schema`.
      splits: The test split, and the others if they are known. Here a continuous concept is present
        where it is above its mean, and `values` gives its numbers.
      predicted: Probabilities for the test split, and for the validation split if it is known.
      brief: The settings.
      predict: From uint8 NHWC images to concept probabilities.
      classes: From corrections for the test split, as `Model.predict` takes them, to class
        probabilities.
      explainers: By the attribution method's name. The first is the main one.
      batch_size: How many maps, or predictions, to ask for at a time.
      maps_an_image: How many of an image's maps the explainers make in one pass.
      model: The model, if it is one of ours.
      encoded: Its encoder's output for the test split.
      task_relevance: `(samples, concepts)`, if it was supplied.
      marked: Where few test images have regions: the same model, with the marked images of every
        split in place of the test split. Measures that need regions receive that.
      whole: For such a subject, the one that it was made from.
      passes: How many edited images the whole audit may put through the model, if that is limited.
      usual_method: The explainer whose scores have no variant's name.
    """

    description: Description
    splits: Mapping[str, Split]
    predicted: Mapping[str, Predicted]
    brief: Brief
    predict: Callable[[np.ndarray], np.ndarray] | None = None
    classes: Callable[[np.ndarray], np.ndarray] | None = None
    explainers: Mapping[str, Explain] = dataclasses.field(default_factory=dict)
    batch_size: int = 128
    maps_an_image: int = 1
    model: Model | None = None
    encoded: np.ndarray | None = None
    task_relevance: np.ndarray | None = None
    marked: Subject | None = None
    whole: Subject | None = None
    passes: int | None = None
    usual_method: str = ""

    def __post_init__(self) -> None:
        splits = {
            name: split if "values" in split.extras else as_yes_no(split, self.schema)
            for name, split in self.splits.items()
        }
        object.__setattr__(self, "splits", splits)

    def values(self, split: str = "test") -> tuple[np.ndarray, np.ndarray]:
        """The predicted and the true concepts, with the continuous ones in their own units."""
        own = self.splits[split]
        return self.schema.as_values(self.predicted[split].concepts), own.extras.get(
            "values", own.concepts
        )

    def yes_no(self, split: str = "test") -> np.ndarray:
        """The true concepts, with the continuous ones unknown."""
        return np.where(self.numbers, np.float32("nan"), self.splits[split].concepts)

    @property
    def numbers(self) -> np.ndarray:
        """Whether each concept is continuous."""
        return self.schema.numbers(len(self.description.concept_names))

    @property
    def task_type(self) -> TaskType:
        if self.model:
            return self.model.blueprint.network.task_type
        return TASKS[self.description.task].scaled(*self.description.label_scale)

    @property
    def test(self) -> Split:
        """Its `images`, true `concepts`, `labels` and `regions`."""
        return self.splits["test"]

    @property
    def concepts(self) -> np.ndarray:
        """The predicted probabilities of the test split's concepts."""
        return self.predicted["test"].concepts

    @property
    def task(self) -> np.ndarray | None:
        """The predicted probabilities of the test split's classes."""
        return self.predicted["test"].task

    @property
    def seed(self) -> int:
        return self.brief.seed

    @property
    def schema(self) -> ConceptSchema:
        return self.description.schema

    @functools.cached_property
    def found(self) -> np.ndarray:
        """`(samples, concepts)`: the true positives."""
        return self.schema.present(self.concepts) & (self.test.concepts == 1)

    @functools.cached_property
    def held_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logits, the truth and the group numbers of the validation and test splits."""
        if self.whole:
            return self.whole.held_out
        splits = [self.splits[name] for name in self.predicted]
        logits = np.concatenate([log_odds(own.concepts) for own in self.predicted.values()])
        units = np.arange(len(logits))
        if all("group" in split.extras for split in splits):
            groups = np.concatenate([split.extras["group"] for split in splits])
            units = np.unique(groups, return_inverse=True)[1]
        return logits, np.concatenate([split.concepts for split in splits]), units

    @functools.cached_property
    def label_correlation(self) -> np.ndarray:
        """`(concepts, concepts)`: in the data that the model learned from, where that is known."""
        if self.whole:
            return self.whole.label_correlation
        known = self.splits.get("train", self.test)
        found = np.nan_to_num(pearson(known.extras.get("values", known.concepts)))
        for j, partner in enumerate(self.brief.partners):
            found[j, partner] = 1 if partner >= 0 else found[j, partner]
        return found

    @functools.cached_property
    def regions(self) -> Regions | None:
        regions = self.test.regions
        if regions is None or not regions.present.any():
            return None
        return attribute_regions(regions, self.schema)

    @functools.cached_property
    def marked_rows(self) -> np.ndarray:
        """A fixed random sample of the test images that have a region."""
        assert self.regions is not None
        rows = np.flatnonzero(self.regions.present.any(1))
        return np.sort(np.random.default_rng(0).permutation(rows)[: self.brief.audit.samples])

    def affordable(self, wanted: np.ndarray, share: float) -> np.ndarray:
        """The images whose `wanted` cells take at most this share of `passes`, at one pass a cell.

        `wanted` is `(samples, concepts)`. Each next image is one for the concept that has fewest.
        """
        if self.passes is None or wanted.sum() <= share * self.passes:
            return np.flatnonzero(wanted.any(1))
        order = np.random.default_rng(0).permutation(len(wanted))
        left, counts, chosen = wanted[order], np.zeros(wanted.shape[1]), []
        while counts.sum() < share * self.passes:
            row = left[:, np.where(left.any(0), counts, np.inf).argmin()].argmax()
            chosen.append(order[row])
            counts, left[row] = counts + left[row], False
        return np.sort(chosen)

    @functools.cached_property
    def contrast(self) -> RegionContrast:
        """How far the regions of `marked_rows` tell concepts apart."""
        assert self.regions is not None
        rows = self.marked_rows
        regions = dataclasses.replace(self.regions, index=self.regions.index[rows])
        return region_contrast(regions, self.test.concepts[rows] == 1)

    @functools.cached_property
    def apart(self) -> np.ndarray:
        """`(concepts, concepts)`: whether two ought to be read from different pixels."""
        size, marked = self.concepts.shape[1], self.marked or self
        apart = compared_pairs(size, self.schema.groups, self.brief.shared_places)
        if marked.regions is not None:  # One box for all does not say that they belong together.
            contrast = marked.contrast
            apart &= ~(contrast.same_place & contrast.tells_apart & contrast.tells_apart[:, None])
        return apart

    @functools.cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.test.objects, self.brief.audit.object_crop)

    @functools.cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap.over(len(self.test), self.test.extras.get("group"))


class Need(NamedTuple):
    is_met: Callable[[Subject], bool]
    lack: str
    title: str = ""  # Stands for all the steps that lack it, so that they are skipped in one line.


NEEDS = {
    "pixels": Need(
        lambda s: s.description.has_pixels, "the inputs are vectors", "Measures that need pixels"
    ),
    "paint": Need(
        lambda s: not s.description.patches,
        "the features were computed elsewhere, so no edited image has any",
        "Measures that paint over pixels",
    ),
    "label": Need(
        lambda s: bool(s.description.class_names), "the data has none", "Measures of the label"
    ),
    "classes": Need(
        lambda s: s.description.task == CLASS,
        "this kind of label has none",
        "Measures that need a class",
    ),
    "yes_no": Need(
        lambda s: not s.numbers.all(), "all the concepts are numbers", "Measures of yes and no"
    ),
    "places": Need(lambda s: True, ""),  # It reads which concepts share one, if any do.
    "task": Need(lambda s: s.task is not None, "no predicted labels were given"),
    "regions": Need(
        lambda s: s.regions is not None, "no image that can be scored says where its concepts are"
    ),
    "samples": Need(
        lambda s: len(s.test) >= LEAST_SAMPLES, f"it needs {LEAST_SAMPLES} test samples"
    ),
    "train": Need(lambda s: "train" in s.splits, "they need the labels of the training split"),
    "maps": Need(lambda s: bool(s.explainers), "no maps were given"),
    "predict": Need(
        lambda s: s.predict is not None,
        "it needs the model itself, which cbm_jax.audit_model takes from any framework",
    ),
    "predictor": Need(
        lambda s: s.classes is not None,
        "they need the predictor, which cbm_jax.audit_model takes as predict_from_concepts=",
    ),
    "model": Need(lambda s: s.model is not None, "it needs a model of cbm_jax's own"),
}
