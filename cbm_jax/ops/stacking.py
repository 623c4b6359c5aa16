"""Several members' arrays as one argument, so that one program serves them all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """A lone member, which may be large, is neither copied nor given an axis."""

    tree: Any
    alone: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, members: Sequence[Any]) -> Stack:
        """The members are pytrees of one structure."""
        if len(members) == 1:
            return cls(members[0], True)
        return cls(jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *members)), False)

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Results with the members first. A CPU takes them in turn, which keeps each in cache."""
        if self.alone:
            return jax.tree.map(lambda leaf: leaf[None], function(self.tree))
        if jax.default_backend() == "cpu":
            return lax.map(function, self.tree)
        return jax.vmap(function)(self.tree)
