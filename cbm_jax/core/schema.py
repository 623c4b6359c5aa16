"""A model's concepts as attributes, each of which leaves the arithmetic to its type."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from cbm_jax.core.concept_type import LEAST_PROBABILITY, ConceptType
from cbm_jax.core.continuous import Continuous
from cbm_jax.ops.types import Array, ArrayT
from cbm_jax.registry import CONCEPT_TYPES
from data_pipelines.schema import ConceptSchema, Scale

# With no levels on record, a concept that is corrected to 0 or 1 gets the logit of 0.05 or 0.95.
_DEFAULT_LEVEL = float(np.log(19))


@dataclasses.dataclass(frozen=True)
class Schema(ConceptSchema):
    """Arrays are `(batch, concepts)`, and may have more axes in front.

    Attributes:
      types: For each attribute that has no usual type, one of its columns and its own.
    """

    types: tuple[tuple[int, ConceptType], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        numbers = ((j, kind) for j, kind in self.types if isinstance(kind, Continuous))
        object.__setattr__(self, "scales", tuple(Scale(j, k.mean, k.std) for j, k in numbers))

    def choose(self, of_numbers: jax.Array, of_others: jax.Array) -> jax.Array:
        """The first array in the columns that are numbers, and the second in the rest."""
        if not self.scales:
            return of_others
        numbers = np.broadcast_to(self.numbers(of_others.shape[-1]), of_others.shape)
        return jnp.where(numbers, of_numbers, of_others)

    def typed(self, size: int) -> list[tuple[tuple[int, ...], ConceptType]]:
        """Each attribute's columns and type."""
        own, lone, group = dict(self.types), CONCEPT_TYPES["yes_no"], CONCEPT_TYPES["categorical"]
        return [
            (columns, next((own[j] for j in columns if j in own), group if columns[1:] else lone))
            for columns in self.attributes(size)
        ]

    def probabilities(self, logits: jax.Array) -> jax.Array:
        return self._each(lambda kind: kind.link, jnp.asarray(logits))

    def on_host(self, logits: np.ndarray) -> np.ndarray:
        """The same in NumPy's float64."""
        return self._each(lambda kind: kind.on_host, np.asarray(logits))

    def cross_entropies(self, logits: jax.Array, truth: jax.Array) -> jax.Array:
        """One term for each column. Those of an attribute add up to its loss."""
        return self._each(lambda kind: kind.loss, jnp.asarray(logits), jnp.asarray(truth))

    def centred(self, logits: jax.Array) -> jax.Array:
        """Each type's is linear, so all are one product, which LRP has a rule for."""
        if not (self.groups or self.types):
            return logits
        with jax.ensure_compile_time_eval():
            matrix = self._each(
                lambda kind: kind.centred, jnp.eye(logits.shape[-1], dtype=logits.dtype)
            )
        return jnp.matmul(logits, matrix, precision="highest")

    def corrected(self, probabilities: ArrayT, corrections: ArrayLike) -> ArrayT:
        given = probabilities.__array_namespace__().asarray(corrections)
        return self._each(lambda kind: kind.corrected, probabilities, given)

    def touched(self, corrections: jax.Array) -> jax.Array:
        """The columns that `corrections` changes: those given, and the rest of their attributes."""
        places = self.attribute_of(corrections.shape[-1])
        given = ~jnp.isnan(corrections)
        return given @ (places[:, None] == places[None]) if self.groups else given

    def logits(self, probabilities: jax.Array, levels: Array | None = None) -> jax.Array:
        """The inverse of `probabilities`. Exactly 0 and 1 get the two rows of `levels`."""
        absent, present = (-_DEFAULT_LEVEL, _DEFAULT_LEVEL) if levels is None else levels
        inside = probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        logits = self._each(lambda kind: kind.inverse, self.choose(probabilities, inside))
        absent, present = (jnp.broadcast_to(end, logits.shape) for end in (absent, present))
        ends = jnp.where(probabilities <= 0, absent, jnp.where(probabilities >= 1, present, logits))
        return self.choose(logits, ends)

    def _each(
        self, method: Callable[[ConceptType], Callable[..., ArrayT]], *arrays: ArrayT
    ) -> ArrayT:
        """Attributes of one type and size go through its method together, on a new axis."""
        xp = arrays[0].__array_namespace__()
        blocks: dict[tuple[ConceptType, int], list[tuple[int, ...]]] = {}
        for columns, kind in self.typed(arrays[0].shape[-1]):
            blocks.setdefault((kind, len(columns)), []).append(columns)
        if not (self.groups or self.types):  # Then columns do not interact.
            return method(CONCEPT_TYPES["yes_no"])(*arrays)
        parts = [
            method(kind)(*(array[..., np.array(columns)] for array in arrays))
            for (kind, _), columns in blocks.items()
        ]
        joined = xp.concatenate([part.reshape(*part.shape[:-2], -1) for part in parts], axis=-1)
        return joined[..., np.argsort(np.concatenate([np.ravel(c) for c in blocks.values()]))]
