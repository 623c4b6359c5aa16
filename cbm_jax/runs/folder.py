"""A run folder's layout, its lock, and `config.json`."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from cbm_jax._version import __version__
from cbm_jax.config.plan import Experiment
from cbm_jax.config.records import from_json, to_json
from cbm_jax.runs.migrations import migrated_config
from data_pipelines.buckets import children, in_bucket, locate, refuse_mangled_url, resolve
from data_pipelines.description import Description
from data_pipelines.errors import InputError, check_format, listing
from data_pipelines.files import Json, read_json, remove_drafts, write_json
from data_pipelines.frames import WRITTEN
from data_pipelines.options import Options

FORMAT = 3
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
_OURS = ("checkpoints", "arrays", "figures", "report.html", "results.csv", "summary.csv", "data")


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """How to find a dataset again, and how to tell that it is the same."""

    source: str | None  # None for one that was given in memory, and is stored in the run.
    options: Options
    fingerprint: str
    description: Description

    @property
    def folder(self) -> str:
        """The name of the folder that holds it, if it was read from files."""
        if "/" not in (self.source or "") or WRITTEN.search(str(self.source)):
            return ""
        path = Path(str(self.source))
        return path.parent.name if path.suffix else path.name


@dataclasses.dataclass(frozen=True)
class Config:
    settings: dict[str, object]  # As they were given. `experiments` holds what they came to.
    datasets: tuple[DataRecord, ...]
    experiments: tuple[Experiment, ...]
    # What stands for each object or file of the user's own, to tell whether it has changed.
    signatures: dict[str, str] = dataclasses.field(default_factory=dict)

    def dataset(self, name: str) -> DataRecord:
        return next(record for record in self.datasets if record.description.name == name)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown, self.path = locate(path), resolve(path)
        self.config_file = self.path / "config.json"
        self.arrays, self.figures = self.path / "arrays", self.path / "figures"
        self.marks = self.path / "marks.json"
        self.report, self.results = self.path / "report.html", self.path / "results.csv"

    # Folders are numbered, because a dataset's name is the user's text.
    def checkpoints(self, experiment: int) -> Path:
        return self.path / "checkpoints" / str(experiment)

    def stored_dataset(self, index: int) -> Path:
        return self.path / "data" / str(index)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock if this one dies."""
        if in_bucket(self.path):  # It has neither locks nor drafts.
            yield
            return
        refuse_mangled_url(self.path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out must be a folder, and {self.shown} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is working in {self.shown}.") from None
        try:
            remove_drafts(self.path)
            yield
        finally:
            lock.release()

    def remove_figures(self, but: Collection[str] = ()) -> None:
        """So that none passes for one of a later audit's."""
        for path in children(self.figures):
            if path.suffix in (".png", ".pdf") and path.stem not in but:
                path.unlink()

    def check_is_ours(self) -> None:
        """Refuses to write over files that cbm-jax did not make."""
        if self.config_file.exists():
            self.read_stored()
        elif taken := [name for name in _OURS if (self.path / name).exists()]:
            raise InputError(
                f"{self.shown} is not a run folder, yet holds {listing(taken)}. Choose "
                "another --out."
            )

    def read_stored(self) -> dict[str, Json]:
        if not self.config_file.exists():
            raise InputError(f"{self.shown} is not a run folder: it has no config.json.")
        stored = read_json(self.config_file)
        check_format(isinstance(stored, dict) and stored.get("format"), FORMAT, self.config_file)
        return stored

    def read_config(self) -> Config:
        stored = self.read_stored()
        try:
            config = from_json(Config, migrated_config(stored), self.config_file)
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.config_file} is damaged: {error!r}.") from error
        return dataclasses.replace(config, datasets=tuple(map(self._found_here, config.datasets)))

    def _found_here(self, record: DataRecord) -> DataRecord:
        """The table that a frame was written to moves with the run folder."""
        own = WRITTEN.search(record.source or "")
        if own and not in_bucket(self.path) and (self.path / own[0]).exists():
            return dataclasses.replace(record, source=str(self.path / own[0]))
        return record

    def write_config(self, config: Config) -> None:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        header = {"format": FORMAT, "versions": {"cbm-jax": __version__, **versions}}
        write_json(self.config_file, header | to_json(config))

    def upgrade(self) -> None:
        """Brings `config.json` to the present format, before anything is stored beside it."""
        if (stored := self.read_stored())["format"] < FORMAT:
            write_json(self.config_file, migrated_config(stored) | {"format": FORMAT})

    def check_resumable(self, config: Config) -> None:
        """Refuses, naming the difference, if the folder holds a run of other models."""
        self.check_is_ours()
        if not self.config_file.exists():
            return
        old = self.read_config()
        prints = [[record.fingerprint for record in c.datasets] for c in (old, config)]
        objects = changed_objects(old.signatures, config.signatures)
        if old.settings.get("extra_loss") != config.settings.get("extra_loss"):
            objects.append(
                f"it {'had an' if old.settings.get('extra_loss') else 'had no'} extra_loss"
            )
        if old.experiments == config.experiments and prints[0] == prints[1] and not objects:
            return
        before, after = old.settings, config.settings
        changes = objects + [
            f"--{name} was {_shown(before[name])} and is now {_shown(value)}"
            for name, value in after.items()
            if before.get(name, value) != value and name != "extra_loss"
        ]
        if not changes and prints[0] != prints[1]:
            changes = ["the images or labels have changed"]
        raise InputError(
            f"{self.shown} holds another run: {'; '.join(changes) or 'the preset has changed'}. "
            "Give the same settings to resume it, or choose another --out."
        )


def changed_objects(old: dict[str, str], new: dict[str, str]) -> list[str]:
    both = (name for name in new if name in old)
    return [f"the {n} was {old[n]} and is now {new[n]}" for n in both if old[n] != new[n]]


def _shown(value: object) -> str:
    if value in (None, []):
        return "unset"
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
