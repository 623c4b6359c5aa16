"""The plan: exactly what will be trained, with each member's numbers.

A run folder stores its plan, so a later change to a preset cannot change what the folder means.
"""

from __future__ import annotations

import dataclasses
from pathlib import PurePath

from cbm_jax.config.augmentations import AUGMENTATIONS, Augmentation
from cbm_jax.config.fields import CUSTOM
from data_pipelines.schema import ConceptSchema, Scale

# More ways in which variants differ. Names and columns mention one only where it is not as usual.
USUAL = {"predictor": "mlp", "repair": "none"}


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """The numbers in which members differ. They are data, so all members share one program."""

    seed: int
    learning_rate: float
    weight_decay: float
    concept_weight: float
    patience: int


SWEPT = tuple(field.name for field in dataclasses.fields(Hyperparameters))[1:]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What the members of a stage share.

    With `r_j` a concept's balance weight and `b_j` its mean cross entropy over a batch of `B`, the
    concept loss is `sum(r_j b_j)` divided by what `concept_scale` names:

    - `concepts`: their number `k`, in which a categorical concept counts once;
    - `batch`: `B`, as for the thesis's card encoders;
    - `koh`: nothing, but the whole joint loss is divided by `1 + concept_weight * k`.
    """

    optimizer: str
    epochs: int
    schedule: str = "plateau"
    momentum: float = 0.0
    batch_size: int = 32
    concept_scale: str = "concepts"
    concept_balance: str = "none"
    class_balance: bool = False  # Whether each class has the same weight in the label's loss.
    keep_best: str = "loss"
    augmentation: Augmentation = AUGMENTATIONS["none"]
    train_interventions: float = 0.0
    bias_rate: float = 1.0  # How many times faster than the kernels the biases learn.
    predictor_decay: float | None = None  # Under AdamW, that of all but the encoder, if it differs.
    most_predictor_rate: float | None = None  # A cap on the rate of the predictor alone.


@dataclasses.dataclass(frozen=True)
class Architecture:
    encoder: str
    head: str
    hidden: int  # The usual predictor's hidden units; 0 makes it one dense layer.
    num_concepts: int
    num_classes: int
    image_size: tuple[int, int]
    mean: tuple[float, ...]  # Of each channel, on pixels from 0 to 1; or of each feature.
    std: tuple[float, ...] = dataclasses.field(metadata={"alias": "deviation"})  # as it is stored
    precision: str = "float32"
    weights: str | None = None
    frozen: bool = False
    standardised: bool = False  # A frozen encoder's last layer trains on standardised features.
    exclusive_groups: tuple[tuple[int, ...], ...] = ()
    features: int = 0  # The length of vector inputs, which have an image size of (0, 0).
    reads_grid: bool = False  # Whether the head reads each patch, and not only the pooled vector.
    padding: int = 0  # If not 0, black rows and columns of squares of this side are not shown.
    # Of the encoder's module, from its weights' config.
    fields: tuple[tuple[str, bool | int | float | tuple[int, ...]], ...] = ()
    own_types: tuple[tuple[int, str], ...] = ()  # A column and the name of each such attribute.
    task: str = "class"
    scales: tuple[Scale, ...] = ()  # Of the continuous concepts.
    label_scale: tuple[float, float] = (0.0, 1.0)

    @property
    def has_pixels(self) -> bool:
        return not self.features

    @property
    def reads_images(self) -> bool:
        """A model of patch features has images to show and to mark, and cannot read new ones."""
        return self.has_pixels and not self.patches

    @property
    def name(self) -> str:
        """The encoder's; or its weights', where they are another size of its family."""
        resized = dict(self.fields).keys() & {"width", "depths", "patch", "registers"}
        return PurePath(self.weights).name if self.weights and resized else self.encoder

    @property
    def words(self) -> str:
        """What tables call the encoder."""
        has_head = self.reads_grid or self.frozen or self.encoder == "compact"
        return f"{'frozen ' * self.frozen}{self.name}{f', {self.head} head' * has_head}"

    @property
    def patches(self) -> tuple[int, ...]:
        """As `Description.patches`, if it reads features that were computed elsewhere."""
        found = dict(self.fields).get("patches")
        return found if isinstance(found, tuple) else ()

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.patches:
            return self.patches[:3]
        return (*self.image_size, 3) if self.has_pixels else (self.features,)

    def held(self) -> Architecture:
        """With its backbone frozen."""
        pooled = not self.reads_grid and self.head != CUSTOM
        return dataclasses.replace(self, frozen=True, standardised=pooled)

    @property
    def schema(self) -> ConceptSchema:
        return ConceptSchema(self.exclusive_groups, scales=self.scales)


@dataclasses.dataclass(frozen=True)
class Stage:
    """One sweep. The modes differ only in what a stage reads and what it is scored on."""

    name: str
    inputs: str  # "images", true "concepts", or the trained encoder's "logits"
    concept_loss: bool
    task_loss: bool
    bottleneck: str
    recipe: Recipe
    members: tuple[Hyperparameters, ...]
    predictor: str = USUAL["predictor"]
    repair: str = USUAL["repair"]  # Its own, or that of the encoder whose logits it reads.

    @property
    def sees_images(self) -> bool:
        return self.inputs == "images"


@dataclasses.dataclass(frozen=True)
class Variant:
    """A kind of model, and the stages that hold its two halves."""

    mode: str
    bottleneck: str
    encoder_stage: str
    predictor_stage: str
    predictor: str = USUAL["predictor"]
    repair: str = USUAL["repair"]

    @property
    def words(self) -> tuple[str, ...]:
        """What tells it from the others, for the names of its files."""
        unusual = (value for name in USUAL if (value := getattr(self, name)) != USUAL[name])
        return self.mode, self.bottleneck, *unusual


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Everything that is trained on one dataset."""

    dataset: str
    predictor_dataset: str
    architecture: Architecture
    stages: tuple[Stage, ...]
    variants: tuple[Variant, ...]

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)
