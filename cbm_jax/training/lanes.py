"""Members that a CPU trains side by side.

One small network cannot keep the cores busy, but a CPU overlaps calls from different threads. So
the members are dealt into lanes of one size. Each lane keeps its own arrays, and all share the
compiled programs. On other devices there is one lane, which holds every member.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import jax
import numpy as np

from cbm_jax.ops.agreement import fetch
from cbm_jax.ops.threads import in_threads
from cbm_jax.ops.types import PyTree
from cbm_jax.training.layout import Layout

T = TypeVar("T")
_LANES_A_THREAD = 16  # With many, the threads finish together and the last lane wastes little.


@dataclasses.dataclass(frozen=True)
class Lanes:
    layout: Layout
    members: int
    threads: int = 1

    @property
    def size(self) -> int:
        if self.threads == 1:
            return self.members
        return max(1, self.members // (_LANES_A_THREAD * self.threads))

    @property
    def places(self) -> int:
        """Those beyond the members hold copies of the last one, which are not trained."""
        return self.layout.padded(-(-self.members // self.size) * self.size)

    def cut(self, tree: T) -> list[T]:
        """Each lane's part of host arrays that have the members first."""
        if self.threads == 1:
            return [tree]
        last = max((len(leaf) for leaf in jax.tree.leaves(tree)), default=1) - 1
        places = np.arange(self.places).clip(max=last).reshape(-1, self.size)
        return [jax.tree.map(operator.itemgetter(rows), tree) for rows in places]

    def split(self, tree: PyTree) -> list[PyTree]:
        """As `cut`, and onto the devices."""
        return [self.layout.put(part) for part in self.cut(tree)]

    def deal(self, tree: PyTree) -> list[PyTree]:
        """As `split`, for arrays that are on the devices already."""
        return [tree] if self.threads == 1 else self.split(fetch(tree))

    def map(self, function: Callable[..., T], *columns: Iterable[object]) -> list[T]:
        """Calls `function` with each lane's entries, and waits for the devices."""
        return in_threads(
            self.threads, lambda *own: jax.block_until_ready(function(*own)), *columns
        )

    def join(self, parts: Sequence[T]) -> T:
        """The lanes' trees as one. There may be spare places after the members."""
        if self.threads == 1:
            return parts[0]
        return jax.tree.map(lambda *own: np.concatenate(own)[: self.members], *parts)
