"""Several members' arrays as one argument, so that one program serves them all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import lax

from cbm_jax.ops.types import PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """A lone member, which may be large, is neither copied nor given an axis."""

    tree: PyTree
    alone: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, members: Sequence[PyTree]) -> Stack:
        """The members are pytrees of one structure."""
        if len(members) == 1:
            return cls(members[0], True)
        return cls(jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *members)), False)

    def in_turn(self, function: Callable[[PyTree], PyTree]) -> PyTree:
        """Each member's results, with the members first."""
        if self.alone:
            return jax.tree.map(lambda leaf: leaf[None], function(self.tree))
        return lax.map(function, self.tree)

    def map(self, function: Callable[[PyTree], PyTree]) -> PyTree:
        """As `in_turn`, for work so small that an accelerator should do all members' at once."""
        if self.alone or jax.default_backend() == "cpu":
            return self.in_turn(function)
        return jax.vmap(function)(self.tree)
