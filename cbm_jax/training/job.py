"""Turns settings into a plan, prints it, and trains it into a run folder."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import jax

from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.config.hub import WeightsUnavailableError
from cbm_jax.config.plan import Experiment
from cbm_jax.models.batching import map_batch_size
from cbm_jax.models.own import OwnParts
from cbm_jax.ops.agreement import wait_for_all_hosts
from cbm_jax.runs.datasets import Data, Loaded, load_all, load_beside
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.runs.hosts import is_primary
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.training.balance import warn_of_constant_concepts
from cbm_jax.training.callbacks import TensorBoard
from cbm_jax.training.duration import duration_in_words
from cbm_jax.training.inputs import scaled_for
from cbm_jax.training.pipeline import Pipeline
from cbm_jax.training.planning import plan_experiment
from cbm_jax.training.refitting import refit_predictors
from cbm_jax.training.resuming import Begun
from cbm_jax.training.signatures import signatures
from cbm_jax.training.sizing import device_memory
from data_pipelines.adapting import aligned
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError
from data_pipelines.files import remove
from data_pipelines.storage.store import open_dataset, save_dataset


class Job:
    """Making one reads the data and checks everything. It writes nothing in the run folder."""

    def __init__(
        self,
        data: Data | Sequence[Data],
        folder: RunFolder,
        data_settings: DataSettings,
        settings: TrainSettings,
        execution: ExecutionSettings,
        choices: Sequence[Mapping[str, float]] = ({},),
    ) -> None:
        folder.check_is_ours()
        begun = Begun(folder)
        self.own = OwnParts.of(settings)
        self._folder, self._loaded, pairs = folder, list[Loaded](), []
        found = load_all(data, data_settings, settings, begun.options(settings, data_settings))
        for first in [self._named(begun.dataset(loaded)) for loaded in found]:
            own, other = first.dataset, first.dataset
            if settings.predictor_data:
                other = self._named(load_beside(settings.predictor_data, first.record)).dataset
            for needed in (own, other):
                needed.check_has("train", "val")
            about = own.description
            kinds = about.exclusive_groups, about.scales, other.description.task
            pairs.append((own, aligned(other, own.concept_names, other.class_names, *kinds)))

        given = (
            {"data": [own.name for own, _ in pairs]} | data_settings.record() | settings.record()
        )
        records = tuple(loaded.record for loaded in self._loaded)
        # A search's choices are not among its settings.
        stored = begun.plans(settings, records) if choices == ({},) else ()
        with _needing_weights():
            experiments = stored or tuple(_plan(settings, *pair, choices) for pair in pairs)
        self.config = Config(given, records, experiments)

        boards = folder.path / "tensorboard", given["data"]
        self._board = TensorBoard(*boards) if execution.tensorboard else None
        callbacks = (*execution.callbacks, *filter(None, [self._board]))
        self.pipelines = [
            Pipeline(plan, *pair, folder.checkpoints(i), settings, self.own, execution, callbacks)
            for i, (plan, pair) in enumerate(zip(self.config.experiments, pairs, strict=True))
        ]
        marks = {k: v for k, v in begun.config.signatures.items() if k.startswith("commit of")}
        with _needing_weights():
            marks |= self.own.signatures() | signatures(settings, self.pipelines[0])
        for pipeline in self.pipelines:
            marks |= pipeline.repairs.signatures()
        self.config = dataclasses.replace(self.config, signatures=marks)
        folder.check_resumable(self.config)

    def _named(self, new: Loaded) -> Loaded:
        """Notes a dataset. If another has its name, as with `labels.csv`, it gets a number."""
        for old in self._loaded:
            if (old.record.fingerprint, old.record.source) == (
                new.record.fingerprint,
                new.record.source,
            ):
                return old
        taken, name = Counter(old.dataset.name for old in self._loaded), new.dataset.name
        names = (name, *(f"{name}-{n}" for n in range(2, len(taken) + 2)))
        description = dataclasses.replace(
            new.dataset.description, name=next(n for n in names if n not in taken)
        )
        dataset = Dataset(description, new.dataset.splits, new.dataset.fingerprint)
        self._loaded.append(
            Loaded(dataclasses.replace(new.record, description=description), dataset)
        )
        return self._loaded[-1]

    def describe(self, audited: bool = False) -> str:
        devices, memory = jax.devices(), device_memory() / 2**30
        lines = [
            f"Plan: {len(devices)} x {devices[0].device_kind} with {memory:.0f} GB, "
            f"on {jax.process_count()} host{'s' * (jax.process_count() > 1)}"
        ]
        for pipeline in self.pipelines:
            data = repr(pipeline.data)[len("<Dataset ") : -1]
            lines.append(f"  {data}; {pipeline.experiment.architecture.words}")
            for stage, sizing in pipeline.sizings.items():
                layout, count = sizing.layout, len(stage.members)
                lines.append(
                    f"    {stage.name:19} {count} member{'s' * (count > 1)} "
                    f"({sizing.members_per_chunk} at a time, {layout.rows}x{layout.columns} mesh, "
                    f"{sizing.member_map}{', streamed' * sizing.stream}), "
                    f"{stage.recipe.epochs} epoch{'s' * (stage.recipe.epochs > 1)}, about "
                    f"{max(0.1, sizing.bytes_per_device / 2**30):.1f} GB a device"
                )
            if audited and pipeline.data.has_pixels and not pipeline.experiment.architecture.frozen:
                setup = next(iter(pipeline.setups.values()))
                size = map_batch_size(setup.network, setup.architecture)
                lines.append(f"    {'maps':19} {size} at a time")
        return "\n".join([*lines, duration_in_words(self.pipelines, audited)])

    def run(self, on_first: Callable[[TrainedRun], None] | None = None) -> None:
        """The caller must hold the folder's lock.

        If much else is left to train, `on_first` is given each dataset's first variant before that.
        """
        folder = self._folder
        folder.check_resumable(self.config)
        if not folder.config_file.exists():
            for pipeline in self.pipelines:  # Wrong weights should fail before the folder is ours.
                with _needing_weights():
                    _ = pipeline.inputs.pretrained
        wait_for_all_hosts()
        if is_primary():
            folder.write_config(self.config)
            for index, (record, dataset) in enumerate(self._loaded):
                if record.source is None:
                    _keep(dataset, folder.stored_dataset(index))
        with self._board or contextlib.nullcontext():
            for pipeline in self.pipelines:
                data = pipeline.data
                concepts = data.description.schema.as_yes_no(data.splits["train"].concepts)
                warn_of_constant_concepts(concepts, data.concept_names, data.name)
                pipeline.repairs.announce()
            if on_first and any(pipeline.has_long_left() for pipeline in self.pipelines):
                on_first(self._train(1))
            self._train(None)

    def _train(self, variants: int | None) -> TrainedRun:
        """That many of each experiment's variants, or all."""
        for pipeline in self.pipelines:
            pipeline.train(pipeline.experiment.variants[:variants])
        run = TrainedRun(self._folder, self.own)
        run.entries = [e for e in run.entries if e.variant in e.experiment.variants[:variants]]
        refit_predictors(run, [pipeline.predictor_data for pipeline in self.pipelines])
        return run


@contextlib.contextmanager
def _needing_weights() -> Iterator[None]:
    try:
        yield
    except WeightsUnavailableError as error:
        raise InputError(
            f"{error}\nThe pretrained weights could not be had. Check the connection, give a copy "
            "as --encoder=NAME --weights=FOLDER, or train a small network with --encoder=convnet."
        ) from error


def _plan(
    settings: TrainSettings, own: Dataset, other: Dataset, choices: Sequence[Mapping[str, float]]
) -> Experiment:
    sizes = [len(data.splits["train"]) for data in (own, other)]
    plan = plan_experiment(
        settings, own.description, sizes[0], other.description, sizes[1], choices
    )
    return dataclasses.replace(plan, architecture=scaled_for(plan.architecture, own))


def _keep(dataset: Dataset, folder: Path) -> None:
    """Stores a dataset that was given in memory. Its regions and names may have been corrected."""
    with contextlib.suppress(InputError):
        if open_dataset(folder).content_key == dataset.content_key:
            return
    remove(folder)
    save_dataset(dataset, folder)
