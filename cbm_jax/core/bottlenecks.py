"""What stands between the encoder and the predictor."""

from __future__ import annotations

import functools
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax

from cbm_jax.core.schema import Schema


class Concepts(NamedTuple):
    """A model's concepts, with any corrections already made in both arrays.

    Attributes:
      logits: `(batch, concepts)`. Those of an exclusive group have their mean taken away.
      probabilities: The same shape: a sigmoid of lone concepts, and a softmax of each group. A
        continuous concept has its logit here too.
      schema: Its `present(probabilities)` says which concepts count as predicted.
    """

    logits: jax.Array
    probabilities: jax.Array
    schema: Schema


class Bottleneck(nn.Module):
    """Subclass this, and write `__call__`. Like any Linen module, it may have parameters.

    A bottleneck that takes more than the concept logits from the encoder also overrides
    `input_size` and `concept_logits`.

    Attributes:
      passes_probabilities: Whether the predictor receives one number a concept, with 0 for absent
        and 1 for present. Only then can it be trained on the true concepts, independently.
      passes_logits: Whether it receives unbounded numbers. A run then trains it at lower rates,
        and records the `levels` that stand for absent and present in a correction.
      train_interventions: The default of `--train_interventions` for this bottleneck.
      most_predictor_rate: Where a run trains an encoder on images with AdamW, the predictor's
        learning rate is held to this. Many large inputs kill its ReLUs at an encoder's rate.
      least_epochs: In such a run, it trains for this many by default. A predictor that can read
        more than the concepts learns noise first, and needs time to unlearn it.
    """

    passes_probabilities: ClassVar[bool] = False
    passes_logits: ClassVar[bool] = False
    train_interventions: ClassVar[float] = 0.0
    most_predictor_rate: ClassVar[float | None] = None
    least_epochs: ClassVar[int] = 0

    @nn.nowrap
    def input_size(self, num_concepts: int) -> int:
        """The width of the encoder's last layer."""
        return num_concepts

    def concept_logits(self, x: jax.Array) -> jax.Array:
        """The concept logits, from the encoder's output."""
        return x

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        """The predictor's input, `(batch, any)`. Corrections reach `concepts`, and never `x`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(x, concepts).")


class Sigmoid(Bottleneck):
    """Passes on each concept's probability."""

    passes_probabilities: ClassVar[bool] = True

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        return concepts.probabilities


class Logit(Bottleneck):
    """Passes on each concept's logit."""

    passes_logits: ClassVar[bool] = True

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        return concepts.logits


class Hard(Bottleneck):
    """Passes on 0 or 1. Gradients go straight through, as if it had passed the probabilities."""

    passes_probabilities: ClassVar[bool] = True

    def __call__(self, x: jax.Array, concepts: Concepts) -> jax.Array:
        _, probabilities, schema = concepts
        return schema.choose(probabilities, _decided(schema, probabilities))


SIGMOID, LOGIT, HARD = Sigmoid(), Logit(), Hard()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _decided(schema: Schema, probabilities: jax.Array) -> jax.Array:
    return schema.present(probabilities).astype(probabilities.dtype)


@_decided.defjvp
def _straight_through(
    schema: Schema, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return _decided(schema, *primals), tangents[0]


def takes_only_logits(bottleneck: Bottleneck, num_concepts: int) -> bool:
    """Whether the encoder's output is the concept logits, so that the halves can train apart."""
    plain = type(bottleneck).concept_logits is Bottleneck.concept_logits
    return plain and bottleneck.input_size(num_concepts) == num_concepts
