"""What a dataset is like: its names, its shapes and its scales."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError
from data_pipelines.files import Json
from data_pipelines.images.decoding import FULL_SCALE
from data_pipelines.schema import MAX_CONCEPTS, ConceptSchema, Scale, has_place
from data_pipelines.tasks import CLASS, MULTILABEL

MAX_IMAGE_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Description:
    """All that there is to say of a dataset besides its samples."""

    name: str
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]  # None at all for a dataset that has concepts and no task.
    image_size: tuple[int, int]
    kind: str = "images"  # Picks the preset.
    fit: str = "pad"  # How an image of another shape is brought to `image_size`.
    equalize: bool = False
    deck: str = ""  # Set on scenes that we draw.
    concept_groups: tuple[str, ...] = ()  # One group name for each concept, or none.
    part_names: tuple[str, ...] = ()  # Of the points in `extras["points"]`.
    concept_parts: tuple[tuple[int, ...], ...] = ()
    notes: tuple[str, ...] = ()  # What the reader left out or assumed.
    dropped: tuple[str, ...] = ()  # Skipped images, each with the reason.
    exclusive_groups: tuple[tuple[int, ...], ...] = ()  # The columns of each categorical concept.
    features: int = 0  # The length of vector inputs. These have no pixels, and a size of (0, 0).
    white_level: int = FULL_SCALE  # What `read_image` takes to be white in a 16-bit file.
    labelled_by: str = ""  # The model that gave the concept labels, if one did.
    scales: tuple[Scale, ...] = ()  # Of the continuous concepts.
    task: str = CLASS  # For the other kinds, `class_names` names the labels.
    label_scale: tuple[float, float] = (0.0, 1.0)  # A regression's mean and standard deviation.
    patches: tuple[int, ...] = ()  # The rows, columns, width and CRC of any `extras["patches"]`.

    @property
    def has_pixels(self) -> bool:
        return not self.features

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample: `(height, width, 3)` of uint8, or `(features,)` of float32."""
        return (*self.image_size, 3) if self.has_pixels else (self.features,)

    @property
    def schema(self) -> ConceptSchema:
        return ConceptSchema(self.exclusive_groups, scales=self.scales)

    @property
    def has_classes(self) -> bool:
        return bool(self.class_names) and self.task == CLASS

    @property
    def task_words(self) -> str:
        count = len(self.class_names)
        kinds = {CLASS: f"{count} classes", MULTILABEL: f"{count} label{'s' * (count > 1)}"}
        return kinds.get(self.task, "a number to predict") if count else "no task"

    def label_words(self, label: float | np.ndarray) -> str:
        """One sample's."""
        if self.task == MULTILABEL:
            return "; ".join(np.array(self.class_names)[label == 1])
        return "".join(self.class_names[int(label) :][:1]) if self.task == CLASS else f"{label:g}"

    def as_labels(self, labels: Sequence[ArrayLike]) -> np.ndarray:
        shape = (-1, len(self.class_names)) if self.task == MULTILABEL else (-1,)
        return np.array(labels, np.int32 if self.task == CLASS else np.float32).reshape(shape)

    @property
    def placed(self) -> np.ndarray:
        """For each concept, whether it can be somewhere. One such as `streaks=absent` cannot."""
        return np.array(list(map(has_place, self.concept_names)))

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(Scale(*scale) for scale in self.scales))
        if not 1 <= len(self.concept_names) <= MAX_CONCEPTS:
            raise InputError(
                f"{self.name} has {len(self.concept_names)} concepts; "
                f"it needs from 1 to {MAX_CONCEPTS}."
            )
        if len(self.class_names) == 1 and self.task == CLASS:
            raise InputError(f"{self.name} needs at least two classes, and has {self.class_names}.")
        if max(self.image_size) > MAX_IMAGE_SIZE:
            raise InputError(
                f"{self.name} has images of {self.image_size[0]}x{self.image_size[1]} pixels, "
                f"and the limit is {MAX_IMAGE_SIZE} a side."
            )

    @classmethod
    def from_json(cls, fields: Mapping[str, Json]) -> Description:
        def frozen(value: Json) -> Json:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in fields.items()})
