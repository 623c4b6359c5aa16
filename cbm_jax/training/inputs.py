"""What a stage reads: images, vectors, a frozen encoder's features, or true concepts."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from cbm_jax import core
from cbm_jax.config.plan import Architecture
from cbm_jax.core.model import Variables
from cbm_jax.encoders.weights import to_state_dict
from cbm_jax.models.assembly import normalise, of_encoder, pretrained
from cbm_jax.models.batching import batch_size_for
from cbm_jax.models.feature_store import StoredFeatures, image_keys
from cbm_jax.models.frozen import (
    FrozenBackbone,
    backbone_of,
    feature_shape,
    floored_moments,
    moments,
)
from cbm_jax.ops.agreement import gathered, wait_for_all_hosts
from cbm_jax.runs.hosts import is_primary
from cbm_jax.runs.trained import BACKBONE_FILE, CHOICE_FILE, MOMENTS_FILE
from cbm_jax.statistics import defined_means
from cbm_jax.training.head_choice import better_with_whole, patch_moments, patch_start
from data_pipelines.dataset import Dataset, Split
from data_pipelines.files import atomic, read_json, write_json
from data_pipelines.progress import progress_bar
from data_pipelines.storage.local import local_copy


@dataclasses.dataclass
class EncoderInputs:
    """A frozen encoder's weights and moments are kept in `folder`, for loading models later."""

    architecture: Architecture
    data: Dataset
    folder: Path

    def __post_init__(self) -> None:
        self.kept = self.folder / BACKBONE_FILE
        self.of, self._found = functools.cache(self._of), dict[Split, StoredFeatures]()

    @functools.cached_property
    def sample(self) -> jax.ShapeDtypeStruct:
        if self.architecture.frozen:
            return feature_shape(self.architecture)
        dtype = np.uint8 if self.architecture.has_pixels else np.float32
        return jax.ShapeDtypeStruct(self.architecture.input_shape, dtype)

    @functools.cached_property
    def pretrained(self) -> Variables:
        weights, kept = self.architecture.weights, self.kept
        if weights is None:
            return {}
        return pretrained(self.architecture, str(local_copy(kept)) if kept.exists() else weights)

    def read_all(self) -> None:
        """A frozen backbone's one pass."""
        for name, split in self.data.splits.items() if self.architecture.frozen else ():
            self._features(split, name)

    def start(self, network: core.CBM) -> Variables:
        """What takes the place of random values in a stage that trains `network` on images."""
        if not self.architecture.frozen:
            return self.pretrained
        if self.architecture.head not in ("patches", "auto"):
            return {}
        train, gated = self.data.splits["train"], self.architecture.head == "auto"
        reads_whole = self._reads_whole if gated else None
        return patch_start(self._patch_moments, train.concepts, network, reads_whole)

    def _of(self, split: Split) -> Any:
        if not self.architecture.has_pixels:
            return normalise(split.inputs, self.architecture)
        if not self.architecture.frozen:
            return split.images
        features = self._features(split)
        if self.architecture.reads_grid:
            return features
        mean, std = self.moments if self.architecture.standardised else (0, 1)
        return (features[:] - mean) / std

    def _features(self, split: Split, name: str = "") -> StoredFeatures:
        if split not in self._found:
            if is_primary() and not (self.folder / BACKBONE_FILE).exists():
                with atomic(self.folder / BACKBONE_FILE) as draft:
                    safetensors.numpy.save_file(to_state_dict(of_encoder(self.pretrained)), draft)
            backbone = backbone_of(self.architecture, self.pretrained)
            title = f"{self.data.name}: {name} features".replace("  ", " ")
            if jax.process_count() > 1:
                _share_out(backbone, split.images, title)
            self._found[split] = backbone.features(split.images, title=title)
        return self._found[split]

    @functools.cached_property
    def moments(self) -> np.ndarray:
        found = floored_moments(self._features(self.data.splits["train"])[:])
        if is_primary():
            with atomic(self.folder / MOMENTS_FILE) as draft, draft.open("wb") as file:
                np.savez(file, moments=found)
        return found

    @functools.cached_property
    def _patch_moments(self) -> dict[str, np.ndarray]:
        return patch_moments(self.of(self.data.splits["train"]))

    @functools.cached_property
    def _reads_whole(self) -> np.ndarray:
        """One host chooses, once, so that all the stages and members of a run agree."""
        path = self.folder / CHOICE_FILE
        if is_primary() and not path.exists():
            train, val = (self.data.splits[name] for name in ("train", "val"))
            batches = (core.Batch(self.of(split), split.concepts) for split in (train, val))
            found = better_with_whole(self.architecture, self._patch_moments, *batches)
            write_json(path, found.tolist())
        wait_for_all_hosts()
        mine = (
            np.array(read_json(path))
            if is_primary()
            else np.zeros(len(self.data.concept_names), bool)
        )
        return gathered(mine)[0]


def _share_out(backbone: FrozenBackbone, images: np.ndarray, title: str) -> None:
    """Each host computes its share of what any lacks, a round at a time, and all keep it."""
    keys, store, hosts = image_keys(images), backbone.store, jax.process_count()
    lacking = np.flatnonzero(gathered(np.array([not store.has(key) for key in keys])).any(0))
    share = batch_size_for(backbone.architecture) * int(gathered(jax.local_device_count()).min())
    with progress_bar(title, len(lacking)) as bar:
        for first in range(0, len(lacking), hosts * share):
            rows = lacking[first : first + hosts * share]
            own, found = rows[jax.process_index() :: hosts], dict[int, np.ndarray]()
            backbone.compute(images, own.tolist(), found.__setitem__)
            mine = np.zeros((share, *store.shape), store.dtype)
            mine[: len(own)] = np.reshape([found[row] for row in own], (-1, *store.shape))
            everyone = gathered(mine).swapaxes(0, 1).reshape(-1, *store.shape)
            for row, features in zip(rows, everyone, strict=False):
                store.write(keys[row], features, share=row in found)
            bar.update(len(rows))


def scaled_for(architecture: Architecture, data: Dataset) -> Architecture:
    """Vectors are standardised by the training split, as they may be in any units."""
    if architecture.has_pixels:
        return architecture
    mean, std = map(tuple, moments(data.splits["train"].inputs).tolist())
    return dataclasses.replace(architecture, mean=mean, std=std)


def true_concepts(split: Split, data: Dataset) -> np.ndarray:
    """An unknown concept is shown to the predictor as its mean in the training split."""
    prior = np.nan_to_num(defined_means(data.splits["train"].concepts, 0))
    known = np.where(np.isnan(split.concepts), prior, split.concepts)
    return data.description.schema.standardised(known).astype(np.float32)
