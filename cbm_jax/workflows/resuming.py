"""A run that was begun goes on with the readers, the split and the plan that it had."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cbm_jax.runs.folder import Config, DataRecord, RunFolder
from cbm_jax.settings.groups import DataSettings, TrainSettings
from cbm_jax.settings.plan import Experiment
from cbm_jax.workflows.datasets import Loaded, reload
from data_pipelines.dataset import Dataset
from data_pipelines.options import Options
from data_pipelines.progress import log


@dataclasses.dataclass
class Begun:
    """What a folder holds already, which may be nothing."""

    folder: RunFolder

    def __post_init__(self) -> None:
        stored = self.folder.config_file.exists()
        self.config = self.folder.read_config() if stored else Config({}, (), ())

    def options(self, given: TrainSettings, data: DataSettings) -> dict[str, Any]:
        """The `Options` that came from defaults, which may since have changed."""
        stored = [record.options for record in self.config.datasets]
        kept = {
            "reader_version": min(
                (o.reader_version for o in stored), default=Options.reader_version
            )
        }
        if self._trains_alike(given) and data.image_size == self.config.settings.get("image_size"):
            for name in ("image_size", "patch"):
                if len(values := {getattr(options, name) for options in stored}) == 1:
                    kept[name] = values.pop()
        return kept

    def _trains_alike(self, given: TrainSettings) -> bool:
        stored = TrainSettings().record() | self.config.settings
        return bool(self.config.experiments) and given.record().items() <= stored.items()

    def settings(self, given: TrainSettings) -> TrainSettings:
        """`quick` was once the default for all data."""
        was_quick = not given.preset and self.config.settings.get("preset") == "quick"
        return dataclasses.replace(given, preset="quick") if was_quick else given

    def dataset(self, given: Loaded) -> Loaded:
        """Version 1 of `Dataset.from_arrays` split groups, and numbered classes, in another way."""
        name, new = given.dataset.name, given.dataset
        for record in self.config.datasets if given.record.source is None else ():
            is_old = record.source is None and record.options.reader_version == 1
            if is_old and record.description.name == name and record.fingerprint != new.fingerprint:
                old = reload(self.folder, self.config, name)
                affected = (
                    "group" in new.splits["test"].extras or old.class_names != new.class_names
                )
                if affected and _samples(old) == _samples(new):
                    log.warning("%s keeps the split and classes that it has in this run.", name)
                    return Loaded(record, old)
        return given

    def plans(self, given: TrainSettings, records: Sequence[DataRecord]) -> tuple[Experiment, ...]:
        """The stored ones, if the same settings were given for the same data."""

        def data(records: Sequence[DataRecord]) -> list[Any]:
            return [(r.fingerprint, r.description.name, r.description.schema) for r in records]

        same = self._trains_alike(given) and data(self.config.datasets) == data(records)
        return self.config.experiments if same else ()


def _samples(data: Dataset) -> list[tuple[bytes, bytes, tuple[str, ...]]]:
    return sorted(
        (
            hashlib.sha256(image.tobytes()).digest(),
            np.nan_to_num(row, nan=-1).tobytes(),
            data.class_names[label : label + 1],
        )
        for split in data.splits.values()
        for image, row, label in zip(split.images, split.concepts, split.labels, strict=True)
    )
