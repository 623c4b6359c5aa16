"""Trains a chunk of members together, epoch by epoch, from their start or their last checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from cbm_jax.metrics.accuracy import concept_auc, concept_exact_match, task_accuracy
from cbm_jax.models.network import Variables
from cbm_jax.ops.compiling import run_once
from cbm_jax.settings.plan import Member
from cbm_jax.training import programs
from cbm_jax.training.feed import Feed, Samples
from cbm_jax.training.history import History
from cbm_jax.training.interruption import Interrupted, deferred_signals
from cbm_jax.training.layout import EVERYWHERE, Layout, fetch, on_any_host
from cbm_jax.training.losses import balance_ratios
from cbm_jax.training.member import Batch, Knobs, Learner, State
from data_pipelines.progress import progress_bar


class Snapshot(NamedTuple):
    """All that it takes to go on. Arrays have members first, and may have spare places after."""

    step: int
    finished: bool
    history: History
    best: Variables
    state: Any  # The leaves of each member's `State`, then its loss so far this epoch.


class Checkpoints(Protocol):
    def restore(self) -> Snapshot | None: ...

    def save(self, snapshot: Snapshot) -> None: ...


@dataclasses.dataclass(frozen=True)
class Sweep:
    learner: Learner
    layout: Layout
    members: Sequence[Member]
    train: Samples
    val: Samples
    steps_per_block: int
    stream: bool = False
    threads: int = 1

    def run(
        self,
        title: str,
        pretrained: Variables,
        checkpoints: Checkpoints,
        checkpoint_seconds: float,
        on_epoch: Callable[[int, History], None] = lambda epoch, history: None,
    ) -> Snapshot:
        """Returns the last snapshot. Raises `Interrupted`, after saving, on Ctrl-C or SIGTERM."""
        learner, layout, recipe = self.learner, self.layout, self.learner.stage.recipe
        step, history, best, state, loss_sum = self._begin(pretrained, checkpoints.restore())
        per_epoch, last = learner.steps_per_epoch, recipe.epochs * learner.steps_per_epoch
        seeds = [member.seed for member in self.members]
        feed = Feed(self.train, seeds, recipe.batch_size, self.steps_per_block, layout, self.stream)
        ratios, saved_at = balance_ratios(self.train.concepts), time.monotonic()
        in_threads = functools.partial(programs.train_in_threads, self.threads)
        train: Any = in_threads if self.threads > 1 else programs.train

        with (
            deferred_signals() as signals,
            progress_bar(title, last, step) as bar,
            contextlib.closing(feed.blocks(step, last)) as blocks,
        ):
            for block in blocks:
                active = np.zeros(layout.padded(len(seeds)), np.int32)
                active[: len(seeds)] = history.active
                own = layout.put((self._knobs(history), active))
                state, loss_sum = train(
                    learner, layout, state, loss_sum, *own, block, feed.shared, ratios
                )
                loss_sum.block_until_ready()
                step += block.steps
                bar.update(block.steps)

                if step % per_epoch == 0:
                    epoch = step // per_epoch - 1
                    improved = self._end_epoch(epoch, history, state, loss_sum, ratios)
                    on_epoch(epoch, history)
                    best = programs.keep_best(best, state.variables, layout.put(improved))
                    loss_sum = layout.put(np.zeros(len(seeds), np.float32))

                finished = step == last or not history.active.any()
                due = time.monotonic() - saved_at >= checkpoint_seconds
                due, stopping = on_any_host(due, bool(signals))
                if finished or due or stopping:
                    leaves = [] if finished else jax.tree.leaves((state, loss_sum))
                    snapshot = Snapshot(step, finished, history, best, leaves)
                    checkpoints.save(snapshot)
                    saved_at = time.monotonic()
                if stopping or (finished and on_any_host(bool(signals))[0]):
                    raise Interrupted(signals[0] if signals else signal.SIGTERM)
                if finished:
                    break
        return snapshot

    def _knobs(self, history: History) -> Knobs:
        seeds = np.array([member.seed for member in self.members], np.uint32)
        numbers = np.array(
            [(m.learning_rate, m.weight_decay, m.concept_weight) for m in self.members], np.float32
        )
        rates, decays, weights = numbers.T
        return Knobs(seeds, rates, decays, weights, history.rate_factor.astype(np.float32))

    def _begin(
        self, pretrained: Variables, saved: Snapshot | None
    ) -> tuple[int, History, Variables, State, jax.Array]:
        learner, layout, count = self.learner, self.layout, len(self.members)
        history = History.empty(count, learner.stage.recipe.epochs)
        inputs = self.train.inputs[0] if self.train.by_member else self.train.inputs
        arguments = (
            layout.put(self._knobs(history)),
            *layout.put((inputs[:1], pretrained), EVERYWHERE),
        )
        start = functools.partial(programs.start, learner, layout)
        if saved is None:
            state, best = run_once(start, *arguments)
            return 0, history, best, state, layout.put(np.zeros(count, np.float32))
        shapes, _ = jax.eval_shape(start, *arguments)
        best, leaves = layout.put(jax.tree.map(lambda x: x[:count], (saved.best, saved.state)))
        state, loss_sum = jax.tree.unflatten(jax.tree.structure((shapes, 0)), leaves)
        return saved.step, saved.history, best, state, loss_sum

    def _end_epoch(
        self, epoch: int, history: History, state: State, loss_sum: jax.Array, ratios: np.ndarray
    ) -> np.ndarray:
        learner, val, stage, count = self.learner, self.val, self.learner.stage, len(self.members)
        logits = programs.predict(learner, self.layout, state.variables, val.inputs, val.by_member)
        logits = jax.tree.map(lambda x: x[:count], logits)
        truth = Batch(None, val.concepts, val.labels)
        loss = np.asarray(programs.losses(learner, logits, truth, self._knobs(history), ratios))
        measured = {
            "train_loss": fetch(loss_sum)[:count] / learner.steps_per_epoch,
            "val_loss": loss,
        }
        if stage.concept_loss:
            matches = [concept_exact_match(z >= 0, val.concepts).value for z in logits.concepts]
            measured["val_concept_exact_match"] = np.array(matches)
        if stage.task_loss:
            accuracies = [task_accuracy(np.nan_to_num(z), val.labels) for z in logits.task]
            measured["val_task_accuracy"] = np.array(accuracies)

        score = loss
        if stage.recipe.keep_best == "concept_auc" and stage.concept_loss:
            auc = np.array(
                [concept_auc(np.nan_to_num(z), val.concepts).value for z in logits.concepts]
            )
            score = np.where(np.isnan(auc), loss, -auc)
        plateau = stage.recipe.schedule == "plateau"
        patience = np.array([member.patience for member in self.members]) if plateau else None
        return history.end_epoch(epoch, measured, score, patience)
