"""Audits every model of a run, spread over hosts and devices. Scores that still hold are kept."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import threadpoolctl

from cbm_jax.auditing.risks import findings, risks_in_words
from cbm_jax.auditing.saving import Auditing, Task
from cbm_jax.auditing.subject import Brief, Subject
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.config.modes import mode_named
from cbm_jax.config.plan import USUAL, Variant
from cbm_jax.metrics.shortcuts import usual_partners
from cbm_jax.ops.agreement import from_each_host, wait_for_all_hosts
from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.registry import MEASURES
from cbm_jax.runs.datasets import load_beside, reload
from cbm_jax.runs.hosts import is_primary
from cbm_jax.runs.results import Results, Scorecard, load_card, write_results
from cbm_jax.runs.trained import TrainedRun
from data_pipelines.adapting import aligned
from data_pipelines.arrays import in_pieces
from data_pipelines.buckets import resolve
from data_pipelines.dataset import Dataset
from data_pipelines.places import shared_columns
from data_pipelines.progress import log, progress_bar

Datasets = Mapping[tuple[str, str], Dataset]  # By a model's own dataset, and the one scored on.
_OF_VERDICT = ("accuracy", "shortcuts", "saliency", "evidence", "removal")
_MOST_IN_A_COHORT = 6
_TICKS = 10_000  # of the progress bar, for each cohort


class Audit(NamedTuple):
    results: Results
    datasets: Datasets
    subject: Callable[[Scorecard], Subject | None]  # The model behind a card, if it can be run.


def audit_run(
    run: TrainedRun,
    measure: MeasureSettings,
    settings: AuditSettings,
    on_accuracy: Callable[[Results], None] = lambda results: None,
    verdict_only: bool = False,
) -> Audit:
    """Accuracy is saved for all models first. The caller must hold the folder's lock.

    With `verdict_only`, the measures that no verdict reads are left for a later call.
    """
    tasks, began = _tasks(run, measure, settings), time.monotonic()
    teams = [[Auditing(run, own) for own in team] for team in _teams(tasks, jax.device_count())]
    datasets = {(task.entry.experiment.dataset, task.data.name): task.data for task in tasks}
    about, lock = results_of([], datasets, run.swept()), threading.Lock()

    finished: dict[str, Scorecard] = {}

    def saved(file: str) -> Scorecard:
        card = finished.get(file) or load_card(run.folder.arrays / file)
        return finished.setdefault(file, card) if card.is_finished else card

    def publish() -> Results:
        with lock:
            cards = [saved(task.file) for task in tasks]
            results = dataclasses.replace(about, cards=cards, settings=_as_flags(measure, settings))
            if is_primary():
                write_results(run.folder, results)
            return results

    if is_primary():
        run.folder.upgrade()
    _share_out("Accuracy", teams, ["accuracy"], lambda: None)
    results = publish()
    if not all(card.is_finished for card in results.cards) and is_primary():
        on_accuracy(results)
    first = [name for name in _OF_VERDICT if name in ("accuracy", *measure.measures)]
    _share_out("Auditing", teams, first if verdict_only else None, publish)
    log.info("Audited the models in %.0f s.", time.monotonic() - began)

    def subject(card: Scorecard) -> Subject | None:
        return next(filter(None, (own.subject(card.file) for team in teams for own in team)), None)

    return Audit(publish(), datasets, subject)


def _share_out(
    title: str,
    teams: Sequence[Sequence[Auditing]],
    measures: Sequence[str] | None,
    on_save: Callable[[], object],
) -> None:
    devices, hosts = jax.local_devices(), jax.process_count()
    mine = teams[jax.process_index() :: hosts]
    # Between rounds, each host hears whether another has stopped.
    a_round = len(teams) if hosts == 1 else int(from_each_host(len(devices))[0, 0])
    with (
        progress_bar(title, _TICKS * sum(map(len, mine))) as bar,
        # Idle BLAS threads spin, on the cores that a CPU's programs need.
        threadpoolctl.threadpool_limits(1 if jax.default_backend() == "cpu" else None),
    ):

        def work(device: jax.Device, waiting: Iterator[Sequence[Auditing]]) -> None:
            with jax.default_device(device):
                for team in waiting:
                    for cohort in team:
                        stopping_point()
                        cohort.measure(
                            measures, team, lambda x: bar.update(int(_TICKS * x)), on_save
                        )

        for first in range(0, -(-len(teams) // hosts), a_round):
            queue = [iter(mine[first : first + a_round])] * len(devices)
            in_threads(len(devices), work, devices, queue)
            wait_for_all_hosts()


def _teams(tasks: Sequence[Task], devices: int) -> list[list[list[Task]]]:
    """Each team is cohorts that share their encoders, member for member.

    Only light models form cohorts of several, and only where no device is then left idle.
    """
    families: dict[tuple[int, str, str, int], dict[Variant, list[Task]]] = {}
    for task in tasks:
        entry = task.entry
        key = (entry.index, entry.variant.encoder_stage, entry.variant.repair, id(task.data))
        families.setdefault(key, {}).setdefault(entry.variant, []).append(task)
    teams = []
    for cohorts in (list(family.values()) for family in families.values()):
        members = len(cohorts[0])
        most = _MOST_IN_A_COHORT if cohorts[0][0].is_light else 1
        parts = min(members, max(math.ceil(members / most), devices // len(families)))
        for rows in np.array_split(np.arange(members), parts):
            teams.append([[cohort[row] for row in rows] for cohort in cohorts])
    return teams


def _tasks(run: TrainedRun, measure: MeasureSettings, settings: AuditSettings) -> list[Task]:
    config, tasks = run.config, []
    for index, group in itertools.groupby(run.entries, key=lambda entry: entry.index):
        experiment, entries = config.experiments[index], list(group)
        own = config.dataset(experiment.dataset)
        targets = [reload(run.folder, config, experiment.predictor_dataset)]
        folders = [config.dataset(experiment.predictor_dataset).folder]
        for spec in settings.score_on:
            record, other = load_beside(spec, own)
            if all(other.fingerprint != target.fingerprint for target in targets):
                targets.append(_renamed_if_taken(other, [target.name for target in targets]))
                folders.append(record.folder)
        places = shared_columns(settings.shared_places, own.description)
        plain = dataclasses.replace(settings, shared_places=None)
        first_seed = entries[0].columns()["seed"]
        for place, target in enumerate(targets):
            foreign = place > 0 or experiment.dataset != experiment.predictor_dataset
            partners = _partners(run, experiment.dataset) if foreign else ()
            names = own.description.concept_names, targets[0].class_names
            data = aligned(
                target,
                *names,
                own.description.exclusive_groups,
                own.description.scales,
                targets[0].description.task,
            )
            for entry in entries:
                variant, seed = entry.variant, entry.columns()["seed"]
                leads = (
                    variant.encoder_stage == entries[0].variant.encoder_stage
                    and not entry.is_amended
                )
                brief = Brief(
                    *(_for_check(measure) if entry.is_amended else measure, plain, seed),
                    learned_concepts=mode_named(variant.mode).learns_concepts,
                    examples=seed == first_seed,
                    gallery=seed == first_seed and leads,
                    shared_places=places,
                    saw_regions=place == 0
                    and any(v.repair != USUAL["repair"] for v in experiment.variants),
                    predictor="" if place else variant.predictor,
                    partners=partners,
                )
                file = f"{index}-{'-'.join(variant.words)}-{entry.member}-on{place}.npz"
                tasks.append(Task(entry, data, brief, file, folders[place]))
    return tasks


def _for_check(measure: MeasureSettings) -> MeasureSettings:
    """Unless measures are named, a repair is checked by those that the verdict reads."""
    return (
        dataclasses.replace(measure, measures=_OF_VERDICT)
        if measure.measures == tuple(MEASURES)
        else measure
    )


def _as_flags(measure: MeasureSettings, audit: AuditSettings) -> dict[str, object]:
    """Those that are not as usual, and hold no object."""
    flags: dict[str, object] = {}
    for group in (measure, audit):
        usual, given = type(group)().record(), vars(group)
        for name, value in group.record().items():
            is_plain = given[name] == (tuple(value) if isinstance(value, list) else value)
            flags |= {name: value} if is_plain and value != usual[name] else {}
    if places := audit.shared_places:  # A path, or lists of names.
        is_path = isinstance(places, str | os.PathLike)
        flags["shared_places"] = str(resolve(places)) if is_path else list(map(list, places))
    return flags


def _partners(run: TrainedRun, dataset: str) -> tuple[int, ...]:
    data = reload(run.folder, run.config, dataset)
    groups = data.description.exclusive_groups
    concepts = data.description.schema.as_yes_no(data.splits["train"].concepts)
    return tuple(usual_partners(concepts, exclusive=groups).tolist())


def _renamed_if_taken(data: Dataset, taken: Sequence[str]) -> Dataset:
    if data.name not in taken:
        return data
    description = dataclasses.replace(data.description, name=f"{data.name}-{len(taken) + 1}")
    return Dataset(description, data.splits, data.fingerprint)


def results_of(
    cards: Sequence[Scorecard], datasets: Datasets, swept: Sequence[str] = ()
) -> Results:
    own = [data for (name, _), data in datasets.items() if name == data.name]
    risks = {data.name: risks_in_words(findings(data)) for data in own}
    tests = {data.name: _digest(data.splits["test"].inputs) for data in datasets.values()}
    descriptions = {key: data.description for key, data in datasets.items()}
    return Results(cards, descriptions, swept, risks, tests)


def _digest(inputs: np.ndarray) -> str:
    digest = hashlib.sha256()
    for piece in in_pieces(inputs):
        digest.update(piece.data)
    return digest.hexdigest()
