"""Trains one dataset's stages in order, each in chunks of members."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from cbm_jax import core
from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.groups import ExecutionSettings, TrainSettings
from cbm_jax.config.modes import mode_named
from cbm_jax.config.plan import Experiment, Stage, Variant
from cbm_jax.core.model import Variables
from cbm_jax.metrics import logit_levels
from cbm_jax.models.assembly import make_network
from cbm_jax.models.frozen import head_alone
from cbm_jax.models.own import OwnParts
from cbm_jax.ops.agreement import in_step, on_any_host, wait_for_all_hosts
from cbm_jax.registry import BOTTLENECKS
from cbm_jax.repair.base import NONE
from cbm_jax.runs.checkpoints import Chunk, chunks_of
from cbm_jax.runs.history import History
from cbm_jax.runs.hosts import is_primary
from cbm_jax.runs.trained import levels_file
from cbm_jax.training import programs
from cbm_jax.training.callbacks import Callback, Epoch
from cbm_jax.training.feed import Samples
from cbm_jax.training.inputs import EncoderInputs, true_concepts
from cbm_jax.training.lanes import Lanes
from cbm_jax.training.loop import Sweep
from cbm_jax.training.planning import encoder_stage
from cbm_jax.training.repairing import Repairs
from cbm_jax.training.setup import Setup
from cbm_jax.training.sizing import Sizing, size_stage
from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError
from data_pipelines.files import atomic
from data_pipelines.progress import log
from data_pipelines.tasks import REGRESSION


@dataclasses.dataclass
class Pipeline:
    experiment: Experiment
    data: Dataset
    predictor_data: Dataset
    folder: Path  # of this experiment's checkpoints
    settings: TrainSettings  # For its objects and its repairs. The plan holds all the rest.
    own: OwnParts
    execution: ExecutionSettings
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        self.inputs = EncoderInputs(self.experiment.architecture, self.data, self.folder)
        self.repairs = Repairs(self.settings, self.data, self.experiment.architecture)
        self._logits = functools.cache(self._compute_logits)
        self.setups = {stage: self._setup(stage) for stage in self.experiment.stages}
        self.sizings = {stage: self._sizing(stage) for stage in self.experiment.stages}
        for variant in self.experiment.variants:
            if (
                mode_named(variant.mode).needs_probabilities
                and variant.bottleneck not in BOTTLENECKS
            ):
                self._check_has_no_weights(variant)

    def train(self, variants: Sequence[Variant]) -> None:
        """Skips whatever is finished, and resumes whatever was begun."""
        self.inputs.read_all()
        names = [stage.name for stage in self.experiment.stages]  # Each may need those before it.
        last = max(names.index(n) for v in variants for n in (v.encoder_stage, v.predictor_stage))
        for stage in self.experiment.stages[: last + 1]:
            self._divide_chunks(stage)
            chunks = self._chunks(stage)
            waiting = [chunk for chunk in chunks if not chunk.is_finished()]
            wait_for_all_hosts()
            for chunk in waiting:
                self._train_chunk(stage, chunk, len(chunks) > 1)
        for variant in variants:
            if self._network(variant).bottleneck.passes_logits:
                self._record_levels(variant)

    def has_long_left(self) -> bool:
        """Whether a whole encoder is still to train, besides that of the first variant."""
        plan = self.experiment
        others = {own.encoder_stage for own in plan.variants} - {plan.variants[0].encoder_stage}
        left = any(not c.is_finished() for name in others for c in self._chunks(plan.stage(name)))
        return left and self.data.has_pixels and not plan.architecture.frozen

    def sample(self, stage: Stage) -> jax.ShapeDtypeStruct:
        """The shape of one of a stage's inputs."""
        if stage.sees_images:
            return self.inputs.sample
        return jax.ShapeDtypeStruct((self.experiment.architecture.num_concepts,), np.float32)

    def _dataset(self, stage: Stage) -> Dataset:
        return self.data if stage.sees_images else self.predictor_data

    def _network(self, parts: Stage | Variant) -> core.CBM:
        architecture = self.experiment.architecture
        return make_network(architecture, parts.bottleneck, parts.predictor, self.own)

    def _setup(self, stage: Stage) -> Setup:
        architecture = self.experiment.architecture
        network = self._network(stage)
        if not stage.task_loss:
            network = network.clone(predictor=None)
        if not stage.sees_images:  # True concepts reach the predictor as they are.
            network = network.clone(encoder=None)
            if stage.inputs != "logits":
                network = network.clone(exclusive=(), concept_types=())
        elif architecture.frozen:
            network = network.clone(encoder=head_alone(architecture, network.encoder))
        steps = len(self._dataset(stage).splits["train"]) // stage.recipe.batch_size
        optimizer = self.settings.optimizer if stage.recipe.optimizer == CUSTOM else None
        extra_loss = self.settings.extra_loss if stage.sees_images else None
        remat = self.execution.remat
        repair = self.repairs.named[stage.repair] if stage.sees_images else NONE
        weights = None
        if stage.recipe.class_balance:
            labels = self._dataset(stage).splits["train"].labels
            weights = network.task_type.balance(labels, architecture.num_classes)
        parts = (optimizer, extra_loss, remat, repair, weights)
        return Setup(network, stage, architecture, steps, *parts)

    def _check_has_no_weights(self, variant: Variant) -> None:
        logits = np.zeros((1, self.experiment.architecture.num_concepts), np.float32)
        decoder = self._network(variant).clone(encoder=None)
        shapes = jax.eval_shape(decoder.init, jax.random.key(0), logits)
        if any("bottleneck" in tree for tree in shapes.values()):
            raise InputError(
                f"The bottleneck {variant.bottleneck} has weights, which nothing would train in "
                "the independent mode. Leave that out of --modes."
            )

    def _sizing(self, stage: Stage) -> Sizing:
        count = len(self._dataset(stage).splits["train"])
        return size_stage(self.setups[stage], self.sample(stage), count, self.execution)

    def _chunks(self, stage: Stage) -> list[Chunk]:
        size = self.sizings[stage].members_per_chunk
        return chunks_of(self.folder / stage.name, len(stage.members), size)

    def _divide_chunks(self, stage: Stage) -> None:
        """Those that were begun with more members than may now train at a time."""
        size = self.sizings[stage].members_per_chunk
        for chunk in self._chunks(stage) if is_primary() else ():
            if len(chunk.members) > size and chunk.finished() is None:
                chunk.divide(size)
        wait_for_all_hosts()

    def _train_chunk(self, stage: Stage, chunk: Chunk, one_of_several: bool) -> None:
        sizing, members = self.sizings[stage], [stage.members[i] for i in chunk.members]
        title = f"{self.experiment.dataset}: {stage.name}"
        title += f" ({chunk.folder.name.replace('_', ' ')})" if one_of_several else ""
        train, val = (
            self._samples(stage, self._dataset(stage).splits[name], chunk)
            for name in ("train", "val")
        )
        start = self.inputs.start(self.setups[stage].network) if stage.sees_images else {}
        sweep = Sweep(
            self.setups[stage],
            sizing.layout,
            members,
            train,
            val,
            sizing.steps_per_block,
            sizing.stream,
            sizing.threads,
            self.repairs.samplers[stage.repair] if stage.sees_images else None,
        )
        began = time.monotonic()
        history = sweep.run(
            title,
            start,
            chunk,
            self.execution.checkpoint_seconds,
            functools.partial(self._call_back, stage, chunk),
        )
        log.info("Trained %s in %.0f s.", title, time.monotonic() - began)
        for i in np.flatnonzero(history.diverged):
            kept = (
                f"Its epoch {history.best_epoch[i] + 1} is kept."
                if history.best_epoch[i] >= 0
                else "It has no results."
            )
            log.warning(
                "%s: member %d (seed %d, rate %g) diverged and was stopped. %s",
                *(title, chunk.members[i], members[i].seed, members[i].learning_rate, kept),
            )

    def _call_back(self, stage: Stage, chunk: Chunk, epoch: int, history: History) -> None:
        for row, member in enumerate(chunk.members if self.callbacks and is_primary() else ()):
            values = {name: float(curves[row, epoch]) for name, curves in history.curves.items()}
            figures = {name: value for name, value in values.items() if not np.isnan(value)}
            if self.predictor_data.description.task == REGRESSION and stage.task_loss and figures:
                figures["val_task_r2"] = figures.pop("val_task_accuracy", np.nan)
            who = (self.experiment.dataset, stage.name, member, stage.members[member].seed)
            for callback in self.callbacks if figures else ():
                callback(Epoch(*who, epoch + 1, figures))

    def _samples(self, stage: Stage, split: Split, chunk: Chunk) -> Samples:
        if stage.sees_images:
            return Samples(self.inputs.of(split), split.concepts, split.labels)
        if stage.inputs == "logits":
            logits = self._logits(encoder_stage(stage.repair), split)[chunk.members]
            return Samples(logits, split.concepts, split.labels, by_member=True)
        values = true_concepts(split, self.predictor_data)
        return Samples(values, split.concepts, split.labels)

    def _compute_logits(self, stage_name: str, split: Split) -> np.ndarray:
        """`(members, samples, concepts)` from a finished stage's best encoders."""
        stage, parts = self.experiment.stage(stage_name), []
        sizing, inputs = self.sizings[stage], self.inputs.of(split)

        def logits(best: Variables) -> np.ndarray:
            found = programs.predict(self.setups[stage], sizing.layout, best, inputs, False)
            return np.asarray(found.concepts)

        for chunk in self._chunks(stage):
            snapshot, count = chunk.finished(), len(chunk.members)
            if snapshot is None:
                raise InputError(f"Could not read {chunk.folder} back. Run the same command again.")
            lanes = Lanes(sizing.layout, count, sizing.threads)
            best = lanes.split(jax.tree.map(lambda x, count=count: x[:count], snapshot.best))
            with in_step():
                parts.append(lanes.join(lanes.map(logits, best))[:count])
        return np.nan_to_num(np.concatenate(parts))

    def _record_levels(self, variant: Variant) -> None:
        path = levels_file(self.folder, variant)
        if not on_any_host(not path.exists())[0]:
            return
        logits = self._logits(variant.encoder_stage, self.predictor_data.splits["train"])
        schema = self._network(variant).schema
        if is_primary():
            levels = np.array([logit_levels(schema.centred(z)) for z in logits], np.float32)
            with atomic(path) as draft, draft.open("wb") as file:
                np.savez(file, levels=levels)
        wait_for_all_hosts()
