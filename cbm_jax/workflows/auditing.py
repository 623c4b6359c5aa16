"""Audits every model of a run, spread over hosts and devices. Scores that still hold are kept."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import threadpoolctl

from cbm_jax._version import __version__
from cbm_jax.auditing.audit import audit_cohort
from cbm_jax.auditing.measures.accuracy import undefined_scores
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import Brief
from cbm_jax.auditing.subjects import encode_splits, of_model
from cbm_jax.metrics.shortcuts import usual_partners
from cbm_jax.ops.threads import in_threads, stopping_point
from cbm_jax.registry import ENCODERS
from cbm_jax.runs.results import Results, Scorecard, load_card, save_card, write_results
from cbm_jax.runs.trained import Entry, TrainedRun
from cbm_jax.settings.groups import AuditSettings, MeasureSettings
from cbm_jax.settings.modes import MODES
from cbm_jax.settings.plan import USUAL, Variant
from cbm_jax.sweep.agreement import from_each_host, wait_for_all_hosts
from cbm_jax.sweep.history import History
from cbm_jax.workflows.advice import results_of, write_to_mark
from cbm_jax.workflows.datasets import load_beside, reload
from cbm_jax.workflows.hosts import is_primary
from data_pipelines.adapting import aligned
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError
from data_pipelines.places import shared_columns
from data_pipelines.progress import log, progress_bar

_MOST_IN_A_COHORT = 6
_THREADS = 3
_TICKS = 10_000  # of the progress bar, for each cohort


class _Task(NamedTuple):
    entry: Entry
    data: Dataset
    brief: Brief
    file: str

    def inputs(self, run: TrainedRun) -> str:
        """A digest of all that decides the scores; empty if code of the user's own has a say."""
        if run.own.modules or self.brief.measure.has_objects or self.brief.audit.has_objects:
            return ""
        model = (
            self.entry.experiment.architecture,
            self.entry.columns(),
            run.checksums(self.entry),
        )
        decisive = (__version__, model, self.data.content_key, self.brief)
        return hashlib.sha256(repr(decisive).encode()).hexdigest()[:16]


_Team = list[list[_Task]]  # Cohorts that share their encoders, member for member.


def audit_run(run: TrainedRun, measure: MeasureSettings, settings: AuditSettings) -> Results:
    """The caller must hold the folder's lock."""
    tasks, began = _tasks(run, measure, settings), time.monotonic()

    devices, hosts = jax.local_devices(), jax.process_count()
    teams = _teams(tasks, jax.device_count())
    mine = teams[jax.process_index() :: hosts]
    # Between rounds, each host hears whether another has stopped.
    a_round = len(teams) if hosts == 1 else int(from_each_host(len(devices))[0, 0])

    with (
        progress_bar("Auditing", _TICKS * sum(map(len, mine))) as bar,
        # Idle BLAS threads spin, on the cores that a CPU's programs need.
        threadpoolctl.threadpool_limits(1 if jax.default_backend() == "cpu" else None),
    ):

        def work(device: Any, waiting: Iterator[_Team]) -> None:
            with jax.default_device(device):
                for team in waiting:
                    stopping_point()
                    _audit_team(run, team, lambda share: bar.update(int(_TICKS * share)))

        for first in range(0, -(-len(teams) // hosts), a_round):
            queue = [iter(mine[first : first + a_round])] * len(devices)
            in_threads(len(devices), work, devices, queue)
            wait_for_all_hosts()
    log.info("Audited the models in %.0f s.", time.monotonic() - began)

    datasets = {(task.entry.experiment.dataset, task.data.name): task.data for task in tasks}
    cards = [load_card(run.folder.arrays / task.file) for task in tasks]
    results = results_of(cards, datasets, run.swept())
    if is_primary():
        run.folder.upgrade()
        write_results(run.folder, results, [task.file for task in tasks])
        write_to_mark(run.folder, results, datasets)
    return results


def _is_small(entry: Entry) -> bool:
    name = entry.experiment.architecture.encoder
    return name in ENCODERS and not ENCODERS[name].published


def _teams(tasks: Sequence[_Task], devices: int) -> list[_Team]:
    """Only small encoders form cohorts of several, and only where no device is then left idle."""
    families: dict[tuple[Any, ...], dict[Variant, list[_Task]]] = {}
    for task in tasks:
        entry = task.entry
        key = (entry.index, entry.variant.encoder_stage, id(task.data))
        families.setdefault(key, {}).setdefault(entry.variant, []).append(task)
    teams = []
    for cohorts in (list(family.values()) for family in families.values()):
        members, entry = len(cohorts[0]), cohorts[0][0].entry
        most = _MOST_IN_A_COHORT if _is_small(entry) else 1
        parts = min(members, max(math.ceil(members / most), devices // len(families)))
        for rows in np.array_split(np.arange(members), parts):
            teams.append([[cohort[row] for row in rows] for cohort in cohorts])
    return teams


def _tasks(run: TrainedRun, measure: MeasureSettings, settings: AuditSettings) -> list[_Task]:
    config, tasks = run.config, []
    for index, group in itertools.groupby(run.entries, key=lambda entry: entry.index):
        experiment, entries = config.experiments[index], list(group)
        own = config.dataset(experiment.dataset)
        targets = [reload(run.folder, config, experiment.predictor_dataset)]
        for spec in settings.score_on:
            other = load_beside(spec, own).dataset
            if all(other.fingerprint != target.fingerprint for target in targets):
                targets.append(_renamed_if_taken(other, [target.name for target in targets]))
        places = shared_columns(settings.shared_places, own.description)
        plain = dataclasses.replace(settings, shared_places=None)
        first_seed = entries[0].columns()["seed"]
        for place, target in enumerate(targets):
            foreign = place > 0 or experiment.dataset != experiment.predictor_dataset
            partners = _partners(run, experiment.dataset) if foreign else ()
            names = own.description.concept_names, targets[0].class_names
            data = aligned(target, *names, experiment.architecture.exclusive_groups)
            for entry in entries:
                variant, seed = entry.variant, entry.columns()["seed"]
                leads = variant.encoder_stage == entries[0].variant.encoder_stage
                brief = Brief(
                    *(measure, plain, seed),
                    learned_concepts=MODES[variant.mode].learns_concepts,
                    examples=seed == first_seed,
                    gallery=seed == first_seed and leads,
                    shared_places=places,
                    saw_regions=place == 0 and variant.repair != USUAL["repair"],
                    predictor="" if place else variant.predictor,
                    partners=partners,
                )
                file = f"{index}-{'-'.join(variant.words)}-{entry.member}-on{place}.npz"
                tasks.append(_Task(entry, data, brief, file))
    return tasks


def _partners(run: TrainedRun, dataset: str) -> tuple[int, ...]:
    data = reload(run.folder, run.config, dataset)
    groups = data.description.exclusive_groups
    return tuple(usual_partners(data.splits["train"].concepts, exclusive=groups).tolist())


def _renamed_if_taken(data: Dataset, taken: Sequence[str]) -> Dataset:
    if data.name not in taken:
        return data
    description = dataclasses.replace(data.description, name=f"{data.name}-{len(taken) + 1}")
    return Dataset(description, data.splits, data.fingerprint)


def _audit_team(run: TrainedRun, team: _Team, advance: Callable[[float], None]) -> None:
    """A cohort with any score missing is measured whole, so a resumed run does the same sums."""
    measured: dict[tuple[int, ...], tuple[Any, Any]] = {}
    for tasks in team:
        inputs = [task.inputs(run) for task in tasks]
        with contextlib.suppress(InputError):
            cards = (load_card(run.folder.arrays / task.file) for task in tasks)
            if all(inputs) and [card.inputs for card in cards] == inputs:
                advance(1)
                continue
        histories = [run.histories(task.entry) for task in tasks]
        sound = tuple(
            i for i, own in enumerate(histories) if all(h.best_epoch >= 0 for h in own.values())
        )
        found = {}
        if sound:
            models, (entry, data, brief, _) = [run.load(tasks[i].entry) for i in sound], tasks[0]
            encoded, shared = measured.get(sound) or (encode_splits(models, data), None)
            own = zip(sound, models, encoded, strict=True)
            cohort = [of_model(model, data, tasks[i].brief, x) for i, model, x in own]
            # A user's own functions may not expect to be called from threads.
            threads = _THREADS if _is_small(entry) and not brief.audit.has_objects else 1
            scores, shared = audit_cohort(cohort, shared, threads, advance)
            found, measured[sound] = dict(zip(sound, scores, strict=True)), (encoded, shared)
        for i, task in enumerate(tasks):
            _save(
                run, task, found[i] if i in found else undefined_scores(), histories[i], inputs[i]
            )


def _save(
    run: TrainedRun, task: _Task, scores: Scores, histories: Mapping[str, History], inputs: str
) -> None:
    for stage, history in histories.items():
        fields = {**history.curves, "best_epoch": history.best_epoch, "diverged": history.diverged}
        scores.arrays |= {f"training.{stage}.{name}": np.asarray(v) for name, v in fields.items()}
    identity = task.entry.columns() | {"scored_on": task.data.name}
    save_card(run.folder.arrays / task.file, Scorecard(identity, scores, inputs))
