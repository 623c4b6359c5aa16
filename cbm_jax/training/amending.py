"""Repairs a run's trained models. The originals stay, and what changed is stored beside them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import jax
import numpy as np

from cbm_jax.config.groups import ExecutionSettings, TrainSettings
from cbm_jax.config.modes import mode_named
from cbm_jax.config.plan import USUAL, Experiment
from cbm_jax.core.model import Variables
from cbm_jax.core.training import merge
from cbm_jax.models.frozen import restandardised, unstandardised, without_backbone
from cbm_jax.repair.base import Repair
from cbm_jax.repair.marked import Marked
from cbm_jax.repair.refit import Refit
from cbm_jax.runs.checkpoints import Chunk
from cbm_jax.runs.trained import Entry, TrainedRun
from cbm_jax.training.feed import Samples
from cbm_jax.training.loop import Sweep
from cbm_jax.training.pipeline import Pipeline
from cbm_jax.training.sizing import size_stage
from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError, listing
from data_pipelines.files import remove
from data_pipelines.progress import log

_SHARE_OF_EPOCHS = 0.5  # Of a stage's, for which a network that trains whole goes on training.


def amend(
    run: TrainedRun,
    index: int,
    data: Dataset,
    asked: Repair,
    doubted: Collection[int],
    most: int | None,
) -> Experiment:
    """Returns the experiment with its repaired variants, or as it was if none is needed.

    `doubted` are attributes, and `most` limits the images whose regions are used.
    """
    plan, train = run.config.experiments[index], data.splits["train"]
    marked = Marked.of(data.description, train, most)
    attribute = data.description.schema.attribute_of(len(data.concept_names))
    repair, *_ = repairs = asked.suited(plan.architecture, marked)
    if refusal := repair.refusal(plan.architecture):
        raise InputError(f"--repair={asked.name} {refusal}. Leave that flag out.")
    if any(stage.repair == asked.name for stage in plan.stages):
        raise InputError(f"{run.folder.shown} was trained with --repair={asked.name} already.")
    targets = np.isin(attribute, list(doubted))
    if repair.needs_regions:
        targets &= np.isin(attribute, attribute[marked.located.any(0)])
    if not targets.any():
        log.warning(
            "%s: no concept that is in doubt has marks on training images, so none is repaired.",
            data.name,
        )
        return plan
    names = dict.fromkeys(
        np.array(data.description.schema.attribute_names(data.concept_names))[attribute[targets]]
    )
    marks = f", from {len(marked.rows)} marked images" * repair.needs_regions
    ways = ", then ".join(each.name for each in repairs)
    log.info("%s: repairing %s by %s%s.", data.name, listing(names), ways, marks)
    originals = [
        v
        for v in plan.variants
        if v.repair == USUAL["repair"] and mode_named(v.mode).learns_concepts
    ]
    for variant in {variant.encoder_stage: variant for variant in originals}.values():
        entries = [
            e for e in run.entries if (e.index, e.variant) == (index, variant) and run.is_sound(e)
        ]
        if not entries:  # Every member diverged.
            continue
        changes: Iterable[Variables] = [{}] * len(entries)
        for each in repairs:
            if isinstance(each, Refit):
                changes = _refitted(run, entries, changes, each, train, marked, targets)
            else:
                changes = _trained_further(run, entries, data, each, marked)
        for entry, changed in zip(entries, changes, strict=True):
            run.save_later(
                dataclasses.replace(entry, variant=dataclasses.replace(variant, repair=asked.name)),
                changed,
            )
    others = [variant for variant in plan.variants if variant.repair != asked.name]
    return dataclasses.replace(
        plan, variants=(*others, *(dataclasses.replace(v, repair=asked.name) for v in originals))
    )


def _refitted(
    run: TrainedRun,
    entries: Sequence[Entry],
    earlier: Iterable[Variables],
    refit: Refit,
    train: Split,
    marked: Marked,
    targets: np.ndarray,
) -> Iterator[Variables]:
    """Heads on a shared backbone train together. Others follow each model's `earlier` changes."""
    if entries[0].experiment.architecture.frozen:
        yield from refit.heads(list(map(run.load, entries)), train, marked, targets)
        return
    for model, changed in zip(map(run.load, entries), earlier, strict=True):
        amended = dataclasses.replace(model, variables=merge(model.variables, changed))
        yield merge(changed, refit.tuned_head(amended, train, marked, targets))


def _trained_further(
    run: TrainedRun, entries: Sequence[Entry], data: Dataset, repair: Repair, marked: Marked
) -> Iterator[Variables]:
    plan, folder, execution = (
        entries[0].experiment,
        run.folder.checkpoints(entries[0].index),
        ExecutionSettings(),
    )
    stage = plan.stage(entries[0].variant.encoder_stage)
    alone = dataclasses.replace(plan, stages=(stage,), variants=())
    pipeline = Pipeline(alone, data, data, folder, TrainSettings(), run.own, execution)
    recipe = dataclasses.replace(
        stage.recipe, epochs=math.ceil(_SHARE_OF_EPOCHS * stage.recipe.epochs)
    )
    if recipe.optimizer not in ("sgd", "adam", "adamw"):
        raise InputError("A run with an optimiser of your own is repaired with run(repair=...).")
    shorter = dataclasses.replace(stage, recipe=recipe, members=stage.members[:1])
    setup = dataclasses.replace(pipeline.setups[stage], stage=shorter, repair=repair)
    train, val = (
        Samples(pipeline.inputs.of(s), s.concepts, s.labels)
        for s in map(data.splits.__getitem__, ("train", "val"))
    )
    sizing = size_stage(setup, pipeline.sample(stage), len(train.labels), execution)
    for entry in entries:
        start, chunk = run.load_as_trained(entry).variables, Chunk(folder / "amending", range(1))
        start = {
            kind: {n: part for n, part in tree.items() if stage.task_loss or n != "predictor"}
            for kind, tree in start.items()
        }
        if plan.architecture.frozen:
            start = without_backbone(plan.architecture, start)
        if plan.architecture.standardised:
            start = restandardised(start, plan.architecture, pipeline.inputs.moments)
        member = [stage.members[entry.member]]
        sweep = Sweep(
            setup,
            sizing.layout,
            member,
            train,
            val,
            sizing.steps_per_block,
            sizing.stream,
            1,
            repair.sampler(marked),
        )
        remove(chunk.folder)
        sweep.run(
            f"{data.name}: repairing {stage.name}, seed {member[0].seed}", start, chunk, math.inf
        )
        snapshot = chunk.finished()
        assert snapshot
        remove(chunk.folder)
        found = jax.tree.map(lambda x: x[0], snapshot.best)
        yield (
            unstandardised(found, plan.architecture, pipeline.inputs.moments)
            if plan.architecture.standardised
            else found
        )
