"""Trains a chunk of members together, epoch by epoch, from their start or their last checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import signal
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import numpy as np

from cbm_jax.config.plan import Hyperparameters
from cbm_jax.core import Batch
from cbm_jax.core.model import Variables
from cbm_jax.interruption import Interrupted, saving
from cbm_jax.ops.agreement import fetch, in_step, on_any_host
from cbm_jax.ops.compiling import for_few_runs
from cbm_jax.ops.types import PyTree
from cbm_jax.repair.base import Sampler
from cbm_jax.runs.checkpoints import Snapshot
from cbm_jax.runs.history import History
from cbm_jax.training import programs
from cbm_jax.training.balance import balance_ratios
from cbm_jax.training.feed import Block, Feed, Samples
from cbm_jax.training.judging import judged
from cbm_jax.training.lanes import Lanes
from cbm_jax.training.layout import EVERYWHERE, Layout
from cbm_jax.training.setup import Carry, Setup, stacked
from data_pipelines.progress import progress_bar

_State = tuple[Carry, jax.Array]  # With the loss so far this epoch.


class Checkpoints(Protocol):
    def restore(self) -> Snapshot | None: ...

    def save(self, snapshot: Snapshot) -> None: ...


@dataclasses.dataclass(frozen=True)
class Sweep:
    setup: Setup
    layout: Layout
    members: Sequence[Hyperparameters]
    train: Samples
    val: Samples
    steps_per_block: int
    stream: bool = False
    threads: int = 1
    sampler: Sampler | None = None

    def run(
        self,
        title: str,
        pretrained: Variables,
        checkpoints: Checkpoints,
        checkpoint_seconds: float,
        on_epoch: Callable[[int, History], None] = lambda epoch, history: None,
    ) -> History:
        """Raises `Interrupted`, after saving, on Ctrl-C or SIGTERM."""
        setup, lanes, recipe = self.setup, self._lanes, self.setup.stage.recipe
        saved = checkpoints.restore()
        with in_step():
            step, history, best, states = self._begin(pretrained, saved)
        del saved
        per_epoch, last = setup.steps_per_epoch, recipe.epochs * setup.steps_per_epoch
        seeds = [member.seed for member in self.members]
        sizes = recipe.batch_size, self.steps_per_block
        feed = Feed(self.train, seeds, *sizes, self.layout, self.stream, sampler=self.sampler)
        ratios, saved_at = (
            balance_ratios(self.train.concepts, setup.architecture.schema),
            time.monotonic(),
        )

        with (
            in_step() as signals,
            progress_bar(title, last, step) as bar,
            contextlib.closing(feed.blocks(step, last)) as blocks,
        ):
            for block in blocks:
                states = self._advance(states, history, block, feed.shared, ratios)
                step += block.steps
                bar.update(block.steps)

                if step % per_epoch == 0:
                    epoch = step // per_epoch - 1
                    improved = self._end_epoch(epoch, history, states, ratios)
                    on_epoch(epoch, history)
                    current = [carry.variables for carry, _ in states]
                    best = lanes.map(programs.keep_best, best, current, lanes.split(improved))
                    states = self._at_no_loss([carry for carry, _ in states])

                finished = step == last or not history.active.any()
                due = time.monotonic() - saved_at >= checkpoint_seconds
                due, stopping = on_any_host(due, bool(signals))
                if finished:
                    states = []  # Frees their memory before the best weights are copied.
                if finished or due or stopping:
                    leaves = jax.tree.leaves(lanes.join(states)) if states else []
                    with saving():
                        checkpoints.save(
                            Snapshot(step, finished, history, lanes.join(best), leaves)
                        )
                    saved_at = time.monotonic()
                if stopping:
                    raise Interrupted(signals[0] if signals else signal.SIGTERM)
                if finished:
                    break
        return history

    @functools.cached_property
    def _lanes(self) -> Lanes:
        return Lanes(self.layout, len(self.members), self.threads)

    @functools.cached_property
    def _numbers(self) -> list[Hyperparameters]:
        return self._lanes.split(stacked(self.members))

    @functools.cached_property
    def _own_inputs(self) -> list[jax.Array | None]:
        return self._lanes.split(self.train.inputs if self.train.by_member else None)

    def _at_no_loss(self, carries: Sequence[Carry]) -> list[_State]:
        zeros = self._lanes.split(np.zeros(len(self.members), np.float32))
        return list(zip(carries, zeros, strict=True))

    def _begin(
        self, pretrained: Variables, saved: Snapshot | None
    ) -> tuple[int, History, list[Variables], list[_State]]:
        """The step, the history, and each lane's best weights and state."""
        lanes, numbers, count = self._lanes, self._numbers, len(self.members)
        inputs = self.train.inputs[0] if self.train.by_member else self.train.inputs
        shared = self.layout.put((inputs[:1], pretrained), EVERYWHERE)
        init = functools.partial(programs.init, self.setup, self.layout)
        if saved is None:
            compiled = for_few_runs(init, numbers[0], *shared, runs=len(numbers))
            carries, best = zip(
                *lanes.map(lambda own: compiled(own, *shared), numbers), strict=True
            )
            history = History.empty(count, self.setup.stage.recipe.epochs)
            return 0, history, list(best), self._at_no_loss(carries)
        shapes, _ = jax.eval_shape(init, numbers[0], *shared)
        state = jax.tree.unflatten(jax.tree.structure((shapes, 0)), saved.state)
        kept = jax.tree.map(lambda x: x[:count], (saved.best, state))
        return saved.step, saved.history, lanes.split(kept[0]), lanes.split(kept[1])

    def _advance(
        self, states: list[_State], history: History, block: Block, data: Batch, ratios: np.ndarray
    ) -> list[_State]:
        def train(
            state: _State,
            numbers: Hyperparameters,
            factors: jax.Array,
            fed: PyTree,
            own: jax.Array | None,
        ) -> _State:
            steps = Block(block.first, block.steps, *fed)
            arguments = (*state, numbers, factors, steps, data, ratios, own)
            return programs.train(self.setup, self.layout, *arguments)

        lanes, factors = self._lanes, np.zeros(self._lanes.places, np.float32)
        factors[: lanes.members] = history.active * history.rate_factor
        fed = lanes.split(factors), lanes.deal(block[2:]), self._own_inputs
        return lanes.map(train, states, self._numbers, *fed)

    def _end_epoch(
        self, epoch: int, history: History, states: list[_State], ratios: np.ndarray
    ) -> np.ndarray:
        setup, lanes, val = self.setup, self._lanes, self.val

        def judge(
            state: _State, numbers: Hyperparameters, own: np.ndarray | None
        ) -> tuple[dict[str, np.ndarray], np.ndarray]:
            (carry, loss_sum), inputs, count = state, val.inputs if own is None else own, lanes.size
            logits = programs.predict(setup, self.layout, carry.variables, inputs, val.by_member)
            logits = jax.tree.map(lambda x: x[:count], logits)
            truth = Batch(None, val.concepts, val.labels)
            figures, score = judged(setup, logits, truth, numbers, ratios)
            return figures | {"train_loss": fetch(loss_sum)[:count] / setup.steps_per_epoch}, score

        own = lanes.cut(stacked(self.members)), lanes.cut(val.inputs if val.by_member else None)
        measured, score = lanes.join(lanes.map(judge, states, *own))
        plateau = setup.stage.recipe.schedule == "plateau"
        patience = np.array([member.patience for member in self.members]) if plateau else None
        return history.end_epoch(epoch, measured, score, patience)
