"""One cohort's audit, a step at a time. Each step is saved as it ends, and none is taken twice."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbm_jax._version import __version__
from cbm_jax.auditing.audit import Taken, audit_cohort, steps_of, take_steps
from cbm_jax.auditing.measures.accuracy import undefined_scores
from cbm_jax.auditing.subject import Brief, Subject
from cbm_jax.auditing.subjects import encode_splits, of_model
from cbm_jax.registry import ENCODERS
from cbm_jax.runs.details import (
    Training,
)
from cbm_jax.runs.history import History
from cbm_jax.runs.results import UNFINISHED, Scorecard, load_card, save_card
from cbm_jax.runs.scores import Scores
from cbm_jax.runs.trained import Entry, TrainedRun
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError

_THREADS = 3
_SECONDS_BETWEEN_SAVES = 5  # Steps that end sooner than this are saved with the next.


class Task(NamedTuple):
    """One model, to be scored on one dataset."""

    entry: Entry
    data: Dataset
    brief: Brief
    file: str
    folder: str  # The name of the dataset's.

    @property
    def is_light(self) -> bool:
        """Whether many such models fit on a device: small encoders, and heads that give maps."""
        plan, methods = self.entry.experiment.architecture, self.brief.audit.method
        if plan.frozen:
            return plan.head in ("auto", "patches") and set(methods) <= {"patches"}
        return plan.encoder in ENCODERS and not ENCODERS[plan.encoder].published

    def inputs(self, run: TrainedRun) -> str:
        """A digest of all that decides the scores; empty if code of the user's own has a say.

        Its second word is for the regions, and its first for all the rest.
        """
        if run.own.modules or self.brief.measure.has_objects or self.brief.audit.has_objects:
            return ""
        entry = self.entry
        model = entry.experiment.architecture, entry.columns(), run.checksums(entry)
        brief = dataclasses.replace(self.brief, saw_regions=False)
        parts = (
            (__version__, model, self.data.key_apart_from_regions, brief),
            (self.data.content_key, self.brief),
        )
        return " ".join(hashlib.sha256(repr(part).encode()).hexdigest()[:16] for part in parts)


class Auditing:
    """A cohort with any score missing is measured whole, so a resumed run does the same sums."""

    def __init__(self, run: TrainedRun, tasks: Sequence[Task]) -> None:
        self._run, self._tasks, self._lock = run, tasks, threading.Lock()
        self._inputs = [task.inputs(run) for task in tasks]
        self._histories = [run.histories(task.entry) for task in tasks]
        self._sound = [i for i, task in enumerate(tasks) if run.is_sound(task.entry)]
        self._taken: Taken = {}
        self._encoded: list[dict[str, np.ndarray]] = []
        self._finished = False
        with contextlib.suppress(InputError):
            cards = [load_card(run.folder.arrays / task.file) for task in tasks]
            stored, steps = (
                [card.inputs for card in cards],
                steps_of(tasks[0].brief.measure.measures),
            )
            if all(self._inputs) and [x[:16] for x in stored] == [x[:16] for x in self._inputs]:
                same = stored == self._inputs
                self._finished = same and all(card.is_finished for card in cards)
                self._taken = {
                    name: [cards[i].steps[name] for i in self._sound]
                    for name, step in steps.items()
                    if (same or not step.may_read_regions)
                    and all(name in cards[i].steps for i in self._sound)
                }

    def measure(
        self,
        measures: Sequence[str] | None,
        team: Sequence[Auditing],
        advance: Callable[[float], object],
        on_save: Callable[[], object],
    ) -> None:
        """Takes the steps of `measures`, or given None all that are left.

        The `team` has the same encoders, and lends what depends on those alone.
        """
        if self._finished or not self._sound:
            if not self._finished:
                self._save([], finished=True)
            advance(1)
            return
        task, saved_at = self._tasks[0], time.monotonic()
        steps = steps_of(measures or task.brief.measure.measures)
        for other in (other for other in team if other._sound == self._sound):
            self._encoded = self._encoded or other._encoded
            lent = {n: s for n, s in other._taken.items() if n in steps and steps[n].of_encoder}
            self._taken = lent | self._taken
        cohort, left = self._subjects(), {n: s for n, s in steps.items() if n not in self._taken}
        advance(not left)

        def keep(name: str, scores: list[Scores]) -> None:
            nonlocal saved_at
            with self._lock:
                self._taken[name] = scores
                advance(1 / len(left))
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    self._save_steps()
                    on_save()
                    saved_at = time.monotonic()

        # A user's own functions may not expect to be called from threads.
        small = task.is_light and not task.entry.experiment.architecture.frozen
        threads = _THREADS if small and not task.brief.audit.has_objects else 1
        try:
            take_steps(cohort, left, keep, threads)
        except KeyboardInterrupt:
            self._save_steps()
            raise
        if measures:
            self._save_steps()
        else:
            self._save(audit_cohort(cohort, self._taken), finished=True)
            on_save()
        if self is team[-1] and not measures:
            for other in team:
                other._taken = {}

    def subject(self, file: str) -> Subject | None:
        """The model whose scores are in this file, if it is of this cohort and did not diverge."""
        files = [self._tasks[i].file for i in self._sound]
        return self._subjects()[files.index(file)] if file in files else None

    def _subjects(self) -> list[Subject]:
        tasks = [self._tasks[i] for i in self._sound]
        models = [self._run.load(task.entry) for task in tasks]
        self._encoded = self._encoded or encode_splits(models, tasks[0].data)
        own = zip(models, tasks, self._encoded, strict=True)
        return [of_model(model, task.data, task.brief, x) for model, task, x in own]

    def _save_steps(self) -> None:
        members = range(len(self._sound))
        self._save([Scores.joined(s[i] for s in self._taken.values()) for i in members], False)

    def _save(self, found: Sequence[Scores], finished: bool) -> None:
        """`found` is for the members that did not diverge."""
        self._finished = finished
        for i, task in enumerate(self._tasks):
            scores, steps = undefined_scores(), {}
            if i in self._sound:
                scores = found[member := self._sound.index(i)]
                steps = {name: each[member] for name, each in self._taken.items()}
                scores.skipped |= {} if finished else UNFINISHED
            scores.keep(_training(self._histories[i]))
            origin = {"encoder": task.entry.experiment.architecture.words, "folder": task.folder}
            identity = task.entry.columns() | {"scored_on": task.data.name} | origin
            card = Scorecard(identity, scores, self._inputs[i], steps)
            save_card(self._run.folder.arrays / task.file, card)


def _training(histories: Mapping[str, History]) -> Training:
    return Training(
        {
            f"{stage}.{name}": np.asarray(values)
            for stage, own in histories.items()
            for name, values in (
                own.curves | {"best_epoch": own.best_epoch, "diverged": own.diverged}
            ).items()
        }
    )
