"""Everything that changes how a dataset is drawn or read. The command line checks the values."""

from __future__ import annotations

import dataclasses

POINT_RADIUS = 0.1


@dataclasses.dataclass(frozen=True)
class Options:
    image_size: int = 64
    data_seed: int = 0

    # Generators
    num_samples: int = 10_000
    deck: str = "large_index"
    backgrounds: str | None = None
    cooccurrence: float = 0.0
    missing_cards: float = 0.0

    # Readers
    skip_bad_images: bool = False
    image_column: str = "image"
    label_column: str = "label"
    split_column: str | None = None
    group_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    image_root: str | None = None
    categorical: tuple[str, ...] = ()  # Column names, or "auto".
    continuous: tuple[str, ...] = ()
    task: str = "class"
    encoding: str | None = None
    letter_case: str | None = None
    vectors: str | None = None
    regions: str | None = None
    point_radius: float = POINT_RADIUS
    cub_concepts: str = "class"
    cub_radius: float = 1.0
    chexpert_concepts: str = "instance"
    chexpert_uncertain: str = "present"
    to_label: tuple[str, ...] = ()  # Concepts that a table need not have. They are then unknown.
    white_level: int = 0  # Of 16-bit images, if a model has one already. 0 takes the set's own.
    makes_splits: bool = True  # Not for a model that was trained elsewhere.
    # What a stored run holds its data to: its names, and the way in which it was split.
    concept_names: tuple[str, ...] = ()
    class_names: tuple[str, ...] = ()
    large_groups_train: bool = False
    finds_groups: bool = True
    patch: int = 0  # If not 0, images are padded with whole squares of this side.

    @property
    def size(self) -> tuple[int, int]:
        return self.image_size, self.image_size
