"""Getting training batches to the devices, from their own memory or streamed through Grain."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import PartitionSpec

from cbm_jax.core import Batch
from cbm_jax.repair.base import Cutouts, Sampler
from cbm_jax.training.layout import BY_MEMBER, EVERYWHERE, Layout
from data_pipelines.batches import Batches


class Samples(NamedTuple):
    """A split as a stage sees it. Inputs that differ by member have a member axis first."""

    inputs: np.ndarray
    concepts: np.ndarray
    labels: np.ndarray
    by_member: bool = False


class Block(NamedTuple):
    """A run of steps within one epoch, which takes one call of the compiled program."""

    first: int
    steps: int
    rows: jax.Array  # (members, steps, batch): indices of samples
    streamed: Any  # (members, steps, batch, ...), or None
    cutouts: Cutouts | None = None  # (members, steps, ...). Images are rows, unless streamed.


@dataclasses.dataclass
class Feed:
    """Streamed or not, a seed gets the same batches."""

    samples: Samples
    seeds: Sequence[int]
    batch_size: int
    steps_per_block: int
    layout: Layout
    stream: bool
    workers: int = 2
    sampler: Sampler | None = None  # A repair's say in what each step sees.

    def __post_init__(self) -> None:
        inputs, concepts, labels, by_member = self.samples
        resident = None if self.stream or by_member else np.asarray(inputs)
        self.shared: Batch = self.layout.put(Batch(resident, concepts, labels), EVERYWHERE)
        spare = self.layout.padded(len(self.seeds)) - len(self.seeds)
        self._seeds = [*self.seeds, *[self.seeds[-1]] * spare]
        self._batches = {seed: Batches(seed, len(labels), self.batch_size) for seed in self.seeds}

    def blocks(self, first: int, last: int) -> Generator[Block, None, None]:
        """The blocks from step `first` to just before step `last`."""
        per_epoch, spans = len(self.samples.labels) // self.batch_size, []
        while first < last:
            count = min(self.steps_per_block, per_epoch - first % per_epoch)
            spans.append((first, count))
            first += count
        if not self.stream:
            yield from map(self._block, spans)
            return
        import grain  # Slow to import, and only streaming needs it.

        options = grain.ReadOptions(num_threads=self.workers, prefetch_buffer_size=self.workers)
        blocks = iter(grain.MapDataset.source(spans).map(self._block).to_iter_dataset(options))
        try:
            yield from blocks
        finally:
            blocks.close()

    def _block(self, span: tuple[int, int]) -> Block:
        first, count = span
        rows = np.zeros((len(self._seeds), self.steps_per_block, self.batch_size), np.int32)
        for member, seed in enumerate(self._seeds):
            rows[member, :count] = self._batches[seed].rows(first, count)
        cutouts = self._resample(self.sampler, rows, span) if self.sampler else None
        streamed = None
        if self.stream:
            streamed = self._streamed(rows, PartitionSpec("members", None, "data"))
        return Block(first, count, self.layout.put(rows), streamed, cutouts)

    def _resample(
        self, sampler: Sampler, rows: np.ndarray, span: tuple[int, int]
    ) -> Cutouts | None:
        """Changes `rows` in place. Like them, what a step draws depends on its seed alone."""
        (first, count), drawn = span, []
        for member, seed in enumerate(self._seeds):
            for i in range(count):
                rng = np.random.default_rng([seed, first + i, 1])
                rows[member, i], cutouts = sampler(rng, rows[member, i])
                drawn.append(cutouts)
            drawn += drawn[-1:] * (self.steps_per_block - count)
        if drawn[0] is None:
            return None
        images, *rest = (
            np.reshape(field, (*rows.shape[:2], *field[0].shape))
            for field in zip(*drawn, strict=True)
        )
        placed = self._streamed(images, BY_MEMBER) if self.stream else self.layout.put(images)
        return Cutouts(placed, *self.layout.put(rest))

    def _streamed(self, rows: np.ndarray, spec: PartitionSpec) -> jax.Array:
        """Each host is asked only for the parts that its own devices hold."""
        inputs = self.samples.inputs
        return jax.make_array_from_callback(
            (*rows.shape, *inputs.shape[1:]),
            self.layout.sharding(spec),
            lambda part: inputs[rows[(part or ())[:3]]],
        )
