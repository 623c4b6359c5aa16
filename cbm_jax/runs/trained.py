"""The trained models of a run: listing them, picking one, and loading it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from cbm_jax.config.plan import SWEPT, USUAL, Experiment, Variant
from cbm_jax.core.model import Variables
from cbm_jax.core.training import merge
from cbm_jax.models.assembly import make_network, pretrained
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.frozen import unstandardised
from cbm_jax.models.model import Model
from cbm_jax.models.own import OwnParts
from cbm_jax.registry import PREDICTORS
from cbm_jax.runs.checkpoints import Chunk, Snapshot, chunks_of
from cbm_jax.runs.folder import RunFolder, changed_objects
from cbm_jax.runs.history import History
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.files import atomic
from data_pipelines.storage.local import local_copy

BACKBONE_FILE = "frozen_encoder.safetensors"
MOMENTS_FILE = "frozen_moments.npz"
CHOICE_FILE = "reads_whole.json"


def levels_file(checkpoints: Path, variant: Variant) -> Path:
    return checkpoints / f"{'_'.join(variant.words)}_levels.npz"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One model of a run."""

    index: int  # of its experiment
    experiment: Experiment
    variant: Variant
    member: int

    @property
    def is_refitted(self) -> bool:
        """Whether its predictor gets its final weights after its stages."""
        name = self.variant.predictor
        return name in PREDICTORS and PREDICTORS[name].refit is not None and not self.is_amended

    @property
    def is_amended(self) -> bool:
        """Whether it is another model of the run, which was repaired after its stages."""
        return self.variant.repair != self.experiment.stage(self.variant.encoder_stage).repair

    @property
    def original(self) -> Entry:
        repair = self.experiment.stage(self.variant.encoder_stage).repair
        return dataclasses.replace(self, variant=dataclasses.replace(self.variant, repair=repair))

    def columns(self) -> dict[str, Any]:
        """What names it in `results.csv`, with every setting that can be swept."""
        stage = self.experiment.stage(self.variant.encoder_stage)
        numbers = dataclasses.asdict(stage.members[self.member])
        if not (stage.concept_loss and stage.task_loss):
            numbers["concept_weight"] = None
        return {
            "member": self.member,
            "dataset": self.experiment.dataset,
            "predictor_dataset": self.experiment.predictor_dataset,
            "mode": self.variant.mode,
            "bottleneck": self.variant.bottleneck,
            **{name: getattr(self.variant, name) for name in USUAL},
            **numbers,
        }


class TrainedRun:
    def __init__(self, folder: RunFolder, own: OwnParts | None = None) -> None:
        self.folder, self.own = folder, own or OwnParts()
        self.read_plan()
        self._finished = functools.lru_cache(maxsize=2)(Chunk.finished)
        self._backbone = functools.lru_cache(maxsize=1)(
            lambda plan, path: jax.device_put(pretrained(plan, str(local_copy(path))))
        )

    def read_plan(self) -> None:
        """Call it again once a repair has added models."""
        self.config = self.folder.read_config()
        if changes := changed_objects(self.config.signatures, self.own.signatures()):
            raise InputError(f"In {self.folder.shown}, {'; '.join(changes)}.")
        self.entries = [
            Entry(index, experiment, variant, member)
            for index, experiment in enumerate(self.config.experiments)
            for variant in experiment.variants
            for member in range(len(experiment.stage(variant.encoder_stage).members))
        ]
        if not self.entries:
            raise InputError(f"{self.folder.shown} holds scores of arrays, and no trained model.")

    def swept(self) -> list[str]:
        """The settings in which the members of some stage differ."""
        stages = [stage for experiment in self.config.experiments for stage in experiment.stages]
        return [
            n for n in SWEPT if any(len({getattr(m, n) for m in s.members}) > 1 for s in stages)
        ]

    def pick(self, wanted: Mapping[str, object]) -> Entry:
        """The one model whose columns have these values."""
        every = [entry.columns() for entry in self.entries]
        for name, value in wanted.items():
            if name not in every[0]:
                raise InputError(f"Models have no {name!r}. {suggestion(name, every[0])}")
            if value not in (values := list(dict.fromkeys(c[name] for c in every))):
                raise InputError(
                    f"No model in {self.folder.shown} has {name}={value}. They have "
                    f"{listing(values)}."
                )
        found = [i for i, columns in enumerate(every) if wanted.items() <= columns.items()]
        if "repair" not in wanted:  # What picked a model before a repair still does.
            found = [i for i in found if not self.entries[i].is_amended]
        if len(found) == 1:
            return self.entries[found[0]]
        shown = [every[i] for i in found] or every
        telling = [
            name
            for name in ("dataset", "mode", "bottleneck", *USUAL, "seed", *self.swept())
            if len({columns[name] for columns in shown}) > 1
        ]
        lines = (" ".join(f"{n}={c[n]}" for n in telling if c[n] is not None) for c in shown)
        raise InputError(
            f"{len(found)} models in {self.folder.shown} match. Pick one of:\n  "
            + listing(lines, most=24, separator="\n  ")
        )

    def histories(self, entry: Entry) -> dict[str, History]:
        """This member's row of each of its stages' histories."""
        rows = {}
        for stage in dict.fromkeys((entry.variant.encoder_stage, entry.variant.predictor_stage)):
            snapshot, row = self._locate(entry, stage)
            fields = jax.tree.map(lambda x, row=row: x[row], dataclasses.asdict(snapshot.history))
            rows[stage] = History(**fields)
        return rows

    def is_sound(self, entry: Entry) -> bool:
        """False if it diverged before it had any weights to keep."""
        return all(history.best_epoch >= 0 for history in self.histories(entry).values())

    def load(self, entry: Entry) -> Model:
        """The model at its best epoch, with its predictor's final weights."""
        model = self.load(entry.original) if entry.is_amended else self.load_as_trained(entry)
        if not (entry.is_refitted or entry.is_amended):
            return model
        if (later := self.later(entry)) is None and entry.is_amended:
            raise InputError(
                f"A repair in {self.folder.shown} is damaged. Run cbm-jax repair again."
            )
        if later is None:
            raise self._unfinished(entry, entry.variant.predictor)
        later = later if entry.is_amended else {"params": {"predictor": later}}
        return dataclasses.replace(model, variables=merge(model.variables, jax.device_put(later)))

    def later(self, entry: Entry) -> Variables | None:
        """What a refit or a repair changed. None if its file is absent, or fails its checksum."""
        with contextlib.suppress(Exception), self._later_file(entry).open("rb") as file:
            return traverse_util.unflatten_dict(dict(np.load(file)), sep="/")
        return None

    def save_later(self, entry: Entry, params: Variables) -> None:
        with atomic(self._later_file(entry)) as draft, draft.open("wb") as file:
            np.savez(file, **traverse_util.flatten_dict(params, sep="/"))

    def _later_file(self, entry: Entry) -> Path:
        name = f"{'_'.join(entry.variant.words)}_{entry.member}_predictor.npz"
        if entry.is_amended:  # Models that share an encoder share its repair.
            name = f"{entry.variant.encoder_stage}_{entry.member}_after_{entry.variant.repair}.npz"
        return self.folder.checkpoints(entry.index) / name

    def load_as_trained(self, entry: Entry) -> Model:
        """The model as its stages left it."""
        experiment, variant = entry.experiment, entry.variant
        architecture, checkpoints = experiment.architecture, self.folder.checkpoints(entry.index)
        network = make_network(architecture, variant.bottleneck, variant.predictor, self.own)
        variables: Variables = {}
        if architecture.frozen and not architecture.patches:
            variables = self._backbone(architecture, checkpoints / BACKBONE_FILE)
        for stage, history in self.histories(entry).items():
            if history.best_epoch < 0:
                raise InputError(f"That model's {stage} stage diverged in its first epoch.")
            snapshot, row = self._locate(entry, stage)
            variables = merge(variables, jax.tree.map(lambda x, row=row: x[row], snapshot.best))
        if architecture.standardised:
            moments = self._array(entry, checkpoints / MOMENTS_FILE, "moments")
            variables = unstandardised(variables, architecture, moments)

        levels = None
        if network.bottleneck.passes_logits:
            levels = self._array(entry, levels_file(checkpoints, variant), "levels")[entry.member]
        data = self.config.dataset(experiment.dataset).description
        classes = self.config.dataset(experiment.predictor_dataset).description.class_names
        names = (variant.bottleneck, data.concept_names, classes)
        blueprint = Blueprint(
            network,
            architecture,
            *names,
            data.fit,
            data.equalize,
            data.labelled_by,
            data.white_level,
        )
        placed = jax.tree.map(
            lambda x: x if isinstance(x, jax.Array) else jnp.asarray(x), variables
        )
        return Model(placed, levels, blueprint)

    def checksums(self, entry: Entry) -> list[dict[str, int] | int | None]:
        """They change whenever this model's weights do."""
        stages = (entry.variant.encoder_stage, entry.variant.predictor_stage)
        amended = jax.tree.leaves(self.later(entry)) if entry.is_amended else []
        own = [zlib.crc32(array.tobytes()) for array in amended]
        return [*(self._chunk(entry, stage).checksums() for stage in stages), *own]

    def _array(self, entry: Entry, path: Path, name: str) -> np.ndarray:
        if not path.exists():
            raise self._unfinished(entry, entry.variant.predictor_stage)
        with path.open("rb") as opened, np.load(opened) as file:
            return file[name]

    def _chunk(self, entry: Entry, stage: str) -> Chunk:
        count = len(entry.experiment.stage(stage).members)
        chunks = chunks_of(self.folder.checkpoints(entry.index) / stage, count, count)
        return next(chunk for chunk in chunks if entry.member in chunk.members)

    def _locate(self, entry: Entry, stage: str) -> tuple[Snapshot, int]:
        chunk = self._chunk(entry, stage)
        if (snapshot := self._finished(chunk)) is None:
            raise self._unfinished(entry, stage)
        return snapshot, entry.member - chunk.members.start

    def _unfinished(self, entry: Entry, stage: str) -> InputError:
        return InputError(
            f"In {self.folder.shown}, the {stage} stage of {entry.experiment.dataset} "
            "is unfinished or damaged. Run the training command again, and it will go on."
        )
