"""The dataset type: images, concepts, labels and regions, in three splits."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from data_pipelines.arrays import (
    as_concept_names,
    as_concepts,
    as_groups,
    as_images,
    as_vectors,
    in_pieces,
)
from data_pipelines.categorical import exclusive_groups
from data_pipelines.copies import copies_note, near_copies, thumbnail
from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.marks import Given, Marks
from data_pipelines.options import POINT_RADIUS, Options
from data_pipelines.regions import Regions
from data_pipelines.schema import MAX_CONCEPTS
from data_pipelines.splitting import SPLITS, assign_splits, group_numbers, rarest_concepts
from data_pipelines.tasks import CLASS, checked_labels, columns_named, scales_of, strata_of


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """One split's arrays. `images` may be a read-only map of a file larger than memory.

    Attributes:
      images: uint8, `(samples, height, width, 3)`; or, for vector inputs, float32 `(samples,
        features)`. `inputs` is another name for it.
      concepts: float32, `(samples, concepts)`: 1, 0, or NaN where unknown. A continuous concept
        has its own units.
      labels: int32, `(samples,)`: indices of class names, or all 0 if there are none. For a
        regression they are float32. Several labels are `(samples, labels)` of 1, 0 or NaN.
      regions: The concepts' places in the images, if any image of this split has one.
      extras: Whatever else the source says of each sample, by name. If the samples come in groups,
        such as patients or games, `group` holds a number for each sample's.
      objects: The place of the whole object, as the regions of a single concept.
      files: The path of each image, if it came from a file.
    """

    images: np.ndarray
    concepts: np.ndarray
    labels: np.ndarray
    regions: Regions | None = None
    extras: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    objects: Regions | None = None
    files: tuple[str, ...] = ()

    @property
    def inputs(self) -> np.ndarray:
        return self.images

    @property
    def classes(self) -> np.ndarray:
        """The labels if they are classes, and otherwise all 0."""
        return self.labels if self.labels.dtype.kind == "i" else np.zeros(len(self), np.int32)

    @property
    def marked(self) -> np.ndarray:
        """`(samples, concepts)`: whether that concept has a region there. No mask is read."""
        return self.regions.present if self.regions else np.zeros(self.concepts.shape, bool)

    def __len__(self) -> int:
        return len(self.labels)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Inputs with concept and class labels. `load_dataset` and `from_arrays` make one."""

    description: Description
    splits: Mapping[str, Split]
    _stored_fingerprint: str = ""

    def __post_init__(self) -> None:
        self.check_has("test")
        if not (placed := self.description.placed).all():
            splits = {
                name: dataclasses.replace(
                    split, regions=split.regions and split.regions.only(placed)
                )
                for name, split in self.splits.items()
            }
            object.__setattr__(self, "splits", splits)

    def check_has(self, *splits: str) -> None:
        """Only training needs all three. A dataset that is just scored needs a test split."""
        for name in splits:
            if not len(self.splits[name]):
                total = sum(map(len, self.splits.values()))
                raise InputError(
                    f"{self.name} has {total} samples, and none is in its {name} split."
                )

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def concept_names(self) -> tuple[str, ...]:
        return self.description.concept_names

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.description.class_names

    @property
    def has_pixels(self) -> bool:
        """False where the inputs are vectors."""
        return self.description.has_pixels

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample: `(height, width, 3)` of uint8, or `(features,)` of float32."""
        return self.description.input_shape

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the images, concepts and labels."""
        if self._stored_fingerprint:
            return self._stored_fingerprint
        digest = hashlib.sha256()
        for split in (self.splits[name] for name in SPLITS):
            for array in (split.images, np.nan_to_num(split.concepts, nan=-1), split.labels):
                for piece in in_pieces(array):
                    digest.update(piece.data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def content_key(self) -> str:
        """A hash of all that a result can depend on: also names, groups, regions and extras."""
        described = dataclasses.replace(self.description, notes=(), dropped=())
        digest = hashlib.sha256(repr((self.fingerprint, described)).encode())
        for split in (self.splits[name] for name in SPLITS):
            # The fingerprint stands for the images. It outlives a reordering of concepts.
            arrays = [("concepts", np.nan_to_num(split.concepts, nan=-1)), ("labels", split.labels)]
            for name, regions in (("regions", split.regions), ("objects", split.objects)):
                arrays += [(name, regions.index), (name, regions.bits)] if regions else []
            for name, array in (*arrays, *sorted(split.extras.items())):
                digest.update(repr((name, array.dtype.str, array.shape)).encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:24]

    @functools.cached_property
    def key_apart_from_regions(self) -> str:
        bare = {
            n: dataclasses.replace(s, regions=None, objects=None) for n, s in self.splits.items()
        }
        return Dataset(self.description, bare, self.fingerprint).content_key

    def __repr__(self) -> str:
        sizes = "/".join(str(len(self.splits[name])) for name in SPLITS)
        height, width = self.description.image_size
        features = self.description.features
        task = self.description.task_words
        inputs = f"vectors of {features}" if features else f"images of {height}x{width}"
        return (
            f"<Dataset {self.name}: {sizes} {inputs}, {len(self.concept_names)} concepts, {task}>"
        )

    @classmethod
    def from_arrays(
        cls,
        images: ArrayLike,
        concepts: ArrayLike,
        labels: ArrayLike | None = None,
        *,
        name: str = "arrays",
        concept_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
        splits: ArrayLike | None = None,
        masks: Given = None,
        boxes: Given = None,
        points: Given = None,
        point_radius: float = POINT_RADIUS,
        regions: str | os.PathLike[str] | None = None,
        files: Sequence[str | os.PathLike[str]] | None = None,
        groups: ArrayLike | None = None,
        categorical: str | Sequence[str] = (),
        continuous: str | Sequence[str] = (),
        task: str = CLASS,
        seed: int = 0,
    ) -> Dataset:
        """Wraps arrays that are already in memory.

        Args:
          images: uint8, `(samples, height, width)` or with 1 or 3 channels last. Or vectors,
            such as embeddings: numbers of shape `(samples, features)`.
          concepts: `(samples, concepts)` of 1, 0, or NaN where unknown.
          labels: `(samples,)` class indices or class names. Without them, there is no task.
          name: What results call this dataset.
          concept_names: One for each column of `concepts`.
          class_names: One for each class, in the order of the indices. Without it, the classes
            are the values that occur in `labels`, in order.
          splits: `"train"`, `"val"` or `"test"` for each sample. The default is a stratified
            70/10/20 split, which keeps near copies of an image together.
          masks: Boolean, `(samples, concepts, height, width)`. An empty mask is no region.
            Or a dict from the name of a concept, an attribute or `"object"` to its masks: one or
            None for each sample, or a dict from the rows that are marked.
          boxes: Likewise, as `x0, y0, x1, y1` in pixels. NaN is no region.
          points: Likewise, as `x, y`. Each stands for a disc.
          point_radius: Of that disc, as a share of the shorter side.
          regions: Anything that `--regions` takes. It needs `files`.
          files: The name or path of each sample's image.
          groups: For each sample, a value such as a patient's id that must stay in one split.
          categorical: The attributes whose columns, named `attribute=value`, exclude each other;
            or `"auto"` for all. In each row one of them is 1, or all are NaN.
          continuous: The concepts that are numbers, in any units.
          task: With `"regression"` the labels are numbers. With `"multilabel"` they are `(samples,
            labels)` of 1, 0 or NaN, and `class_names` names their columns.
          seed: Seeds the split.
        """
        array = np.asarray(images)
        inputs = as_vectors(array) if array.ndim == 2 else as_images(array)
        names = as_concept_names(
            concept_names, as_concepts(concepts, numbers=range(MAX_CONCEPTS)).shape[1]
        )
        numbers = columns_named(continuous, names)
        paths = np.array([*map(str, () if files is None else files)])
        truth = as_concepts(concepts, numbers=numbers)
        indices: np.ndarray = np.zeros(len(inputs), np.int32)
        classes: tuple[str, ...] = ()
        if labels is not None or task != CLASS:
            indices, classes = checked_labels(() if labels is None else labels, class_names, task)
        given = None if splits is None else np.asarray(splits)
        together = None if groups is None else as_groups(groups)
        others = {"concepts": truth, "labels": indices, "splits": given, "groups": together}
        others["files"] = None if files is None else paths
        for argument, other in others.items():
            if other is not None and other.shape[:1] != (len(inputs),):
                kind = "vectors" if inputs.ndim == 2 else "images"
                raise InputError(
                    f"There are {len(inputs)} {kind}, but {argument} is {other.shape}."
                )
        strata = strata_of(indices, task) if classes else rarest_concepts(truth)
        notes = []
        if given is None and together is None and inputs.ndim > 2 and len(inputs):
            copies = near_copies(np.stack([thumbnail(Image.fromarray(x)) for x in inputs]), truth)
            notes = copies_note(copies)
            together = copies if notes else None
        assigned, more = assign_splits(name, strata, given, together, Options(data_seed=seed))
        notes += more
        scales, label_scale = scales_of(truth, numbers, indices, task, assigned)
        exclusive = exclusive_groups(names, truth, categorical)
        extras = {} if together is None else {"group": group_numbers(together)}

        features = inputs.shape[1] if inputs.ndim == 2 else 0
        size = (0, 0) if features else (inputs.shape[1], inputs.shape[2])
        if features and any(x is not None for x in (masks, boxes, points, regions)):
            raise InputError("Vectors have no pixels, so they cannot have regions.")
        if not 0 < point_radius <= 1:
            raise InputError(f"point_radius must be above 0 and at most 1, got {point_radius}.")
        marks = Marks(len(inputs), size, names, point_radius)
        for kind, found in (("points", points), ("boxes", boxes), ("masks", masks)):
            marks.add(kind, found)
        if regions is not None:
            notes += marks.add_file(regions, paths.tolist())

        def split(rows: np.ndarray) -> Split:
            located, objects = marks.packed(rows, exclusive)
            own = {key: values[rows] for key, values in extras.items()}
            named = tuple(paths[rows].tolist()) if len(paths) else ()
            return Split(inputs[rows], truth[rows], indices[rows], located, own, objects, named)

        description = Description(
            name,
            names,
            classes,
            size,
            notes=tuple(notes),
            exclusive_groups=exclusive,
            features=features,
            scales=scales,
            task=task,
            label_scale=label_scale,
        )
        return cls(description, {part: split(np.flatnonzero(assigned == part)) for part in SPLITS})
