"""A run that was begun goes on with its own data and plan, whatever the defaults are."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cbm_jax.config.groups import DataSettings, TrainSettings
from cbm_jax.config.plan import Experiment
from cbm_jax.runs.datasets import Loaded, reload
from cbm_jax.runs.folder import Config, DataRecord, RunFolder
from data_pipelines.dataset import Dataset
from data_pipelines.progress import log

_HELD_TO = ("concept_names", "class_names", "large_groups_train", "finds_groups", "white_level")
_FROM_DEFAULTS = (
    "image_size",
    "patch",
    "ignore_columns",
    "skip_bad_images",
    "regions",
    "letter_case",
)


@dataclasses.dataclass
class Begun:
    """What a folder holds already, which may be nothing."""

    folder: RunFolder

    def __post_init__(self) -> None:
        stored = self.folder.config_file.exists()
        self.config = self.folder.read_config() if stored else Config({}, (), ())

    def options(self, given: TrainSettings, data: DataSettings) -> list[dict[str, Any]]:
        """For each dataset: the `Options` that no setting gave."""
        same = [n for n in _FROM_DEFAULTS if data.record().get(n) == self.config.settings.get(n)]
        names = (*_HELD_TO, *same) if self._trains_alike(given) else ()
        records = (self.config.dataset(plan.dataset) for plan in self.config.experiments)
        return [{name: getattr(record.options, name) for name in names} for record in records]

    def dataset(self, given: Loaded) -> Loaded:
        """The run's own copy of arrays, if they are the same and we split them otherwise."""
        name, new = given.dataset.name, given.dataset
        for record in self.config.datasets if given.record.source is None else ():
            if (
                record.source is None
                and record.description.name == name
                and not record.options.finds_groups
            ):
                old = reload(self.folder, self.config, name)
                ours = "group" in new.splits["test"].extras or old.class_names != new.class_names
                if ours and old.fingerprint != new.fingerprint and _samples(old) == _samples(new):
                    log.warning("%s keeps the split and classes that it has in this run.", name)
                    return Loaded(record, old)
        return given

    def plans(self, given: TrainSettings, records: Sequence[DataRecord]) -> tuple[Experiment, ...]:
        """The stored ones, if the same settings were given for the same data."""

        def data(records: Sequence[DataRecord]) -> list[tuple[object, ...]]:
            return [(r.fingerprint, r.description.name, r.description.schema) for r in records]

        same = self._trains_alike(given) and data(self.config.datasets) == data(records)
        return self.config.experiments if same else ()

    def _trains_alike(self, given: TrainSettings) -> bool:
        """A preset that is left unset stands for the run's own."""
        stored, asked = TrainSettings().record() | self.config.settings, given.record()
        asked["preset"] = asked["preset"] or stored["preset"]
        return bool(self.config.experiments) and asked.items() <= stored.items()


def _samples(data: Dataset) -> list[tuple[bytes, bytes, str]]:
    return sorted(
        (
            hashlib.sha256(image.tobytes()).digest(),
            np.nan_to_num(row, nan=-1).tobytes(),
            data.description.label_words(label),
        )
        for split in data.splits.values()
        for image, row, label in zip(split.images, split.concepts, split.labels, strict=True)
    )
