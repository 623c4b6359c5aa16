"""All of a model that comes after its encoder, where corrections are made."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax import core
from cbm_jax.core.bottlenecks import takes_only_logits
from cbm_jax.core.model import Variables
from cbm_jax.core.schema import Schema
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.stacking import Stack
from cbm_jax.ops.types import Array, PyTree
from cbm_jax.registry import TASKS
from data_pipelines.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Decoder:
    """Its methods take NumPy arrays: the encoder's output, and corrections as `core.CBM` does."""

    network: core.CBM  # with no encoder
    variables: Variables
    levels: Array | None = None

    @property
    def schema(self) -> Schema:
        return self.network.schema

    def probabilities(self, encoded: np.ndarray) -> np.ndarray:
        """As `concepts`, but a number too lies between 0 and 1. The audit reads these."""
        return self.schema.as_probabilities(self.concepts(encoded))

    def concepts(self, encoded: np.ndarray) -> np.ndarray:
        """Probabilities, and numbers in their own units, in float64."""
        if takes_only_logits(self.network.bottleneck, encoded.shape[1]):
            return self.schema.on_host(encoded)
        return self.schema.on_host(self._run("concepts", encoded, None))

    def classes(self, encoded: np.ndarray, corrections: np.ndarray | None = None) -> np.ndarray:
        """Probabilities, or a regression's number, in float64."""
        if self.network.predictor is None:
            return np.zeros((len(encoded), 0))
        return self.network.task_type.on_host(self._run("task", encoded, corrections))

    def representation(
        self, encoded: np.ndarray, corrections: np.ndarray | None = None
    ) -> np.ndarray:
        """What the predictor receives."""
        return self._run("representation", encoded, corrections)

    @property
    def can_be_corrected(self) -> bool:
        """Whether it knows what stands for exactly absent and exactly present."""
        return self.levels is not None or not self.network.bottleneck.passes_logits

    def dense_layers(self) -> list[tuple[np.ndarray, np.ndarray]] | None:
        """A built-in predictor's kernels and biases, with a ReLU between; None for any other."""
        kind = self.network.task_type
        usual = type(kind).link is type(TASKS[kind.kind]).link
        if type(self.network.predictor) is not core.Predictor or not usual:
            return None
        layers = (layer for _, layer in sorted(self.variables["params"]["predictor"].items()))
        return [(np.asarray(layer["kernel"]), np.asarray(layer["bias"])) for layer in layers]

    def _run(self, output: str, encoded: np.ndarray, corrections: np.ndarray | None) -> np.ndarray:
        if corrections is not None:
            if not self.can_be_corrected and np.isin(corrections, (0, 1)).any():
                raise InputError(
                    "This model passes on logits, and has none on record for 'absent' and "
                    "'present'. Give a probability between 0 and 1, or import it with levels=."
                )
            corrections = corrections.astype(np.float32, copy=False)
        arrays = (self.variables, self.levels, encoded, corrections)
        return np.asarray(_output(self.network, output, *arrays))


@functools.partial(jax.jit, static_argnums=(0, 1))
@usual_precision()
def _output(
    network: core.CBM,
    output: str,
    variables: Variables,
    levels: Array | None,
    x: Array,
    corrections: Array | None,
) -> jax.Array:
    return getattr(network.apply(variables, x, corrections=corrections, levels=levels), output)


def corrected_scores(
    decoders: Sequence[Decoder],
    encoded: Sequence[np.ndarray],
    labels: np.ndarray,
    trials: Sequence[tuple[np.ndarray, np.ndarray]],
) -> np.ndarray:
    """For decoders of one network, each with an `ExpertPass`: the mean `scored` after each turn."""
    members = zip(decoders, encoded, trials, strict=True)
    stack = Stack.of([(d.variables, d.levels, x, *trial) for d, x, trial in members])
    found = np.asarray(_scores(decoders[0].network, int(trials[0][1].max()) + 1, stack, labels))
    if np.isnan(found).any():
        raise InputError("The class logits are not finite once concepts are corrected to 0 or 1.")
    return found.mean(2, dtype=np.float64)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scores(network: core.CBM, turns: int, stack: Stack, labels: jax.Array) -> jax.Array:
    def one(member: PyTree) -> jax.Array:
        (variables, levels, encoded, said, turn), kind = member, network.task_type

        def after(done: jax.Array) -> jax.Array:
            corrections = jnp.where(turn < done, said, jnp.nan)
            logits = _output(network, "task", variables, levels, encoded, corrections)
            return jnp.where(
                jnp.isfinite(logits.max(1)), kind.scored(kind.link(logits), labels), jnp.nan
            )

        return jax.lax.map(after, jnp.arange(turns + 1))

    return stack.map(one)
