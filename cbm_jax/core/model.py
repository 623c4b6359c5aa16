"""The concept bottleneck model of Koh et al. (2020): predictor(bottleneck(encoder(inputs)))."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from cbm_jax.core.bottlenecks import Bottleneck, Concepts
from cbm_jax.core.calling import call
from cbm_jax.core.concept_type import ConceptType
from cbm_jax.core.from_nnx import as_linen
from cbm_jax.core.schema import Schema
from cbm_jax.core.task import CLASS, TaskType
from cbm_jax.encoders.backbone import Head
from cbm_jax.encoders.layers import dense
from cbm_jax.ops.types import Array, PyTree
from cbm_jax.registry import ENCODERS
from data_pipelines.errors import InputError

Variables = dict[str, PyTree]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Outputs:
    """What a `CBM` returns.

    Attributes:
      concepts: `(batch, concepts)` logits, as the encoder gave them and before any correction.
      task: `(batch, classes)` logits, or None from a model with no predictor.
      representation: What the predictor received, or None likewise.
      schema: Its `probabilities(concepts)` are a sigmoid, or a softmax in each exclusive group.
      task_type: Its `link(task)` is the classes' probabilities.
    """

    concepts: jax.Array
    task: Any = None
    representation: jax.Array | None = None
    schema: Schema = dataclasses.field(default=Schema(), metadata={"static": True})
    task_type: TaskType = dataclasses.field(default=CLASS, metadata={"static": True})


class Predictor(nn.Module):
    """One hidden layer with a ReLU, or with `hidden=0` one linear layer."""

    num_classes: int
    hidden: int = 128

    @nn.compact
    def __call__(self, concepts: jax.Array) -> jax.Array:
        # Layers are numbered as in a PyTorch `Sequential` of Linear, ReLU, Linear.
        if not self.hidden:
            return dense(self.num_classes, "0")(concepts)
        return dense(self.num_classes, "2")(nn.relu(dense(self.hidden, "0")(concepts)))


class CBM(nn.Module):
    """A whole model, or either half of one.

    Attributes:
      encoder: Any Linen or NNX module from a batch of inputs to `bottleneck.input_size(concepts)`
        numbers each, or a function from `rngs` to an NNX module. It is told the mode through an
        argument or a field such as `train` or `deterministic`. With None, the inputs stand for its
        output.
      bottleneck: Such as `Sigmoid()`.
      predictor: Any such module from the bottleneck's output to class logits, or None.
      exclusive: The column indices of each categorical concept, whose values share one softmax.
      concept_types: Pairs of a column and a type, such as `Continuous(mean, std)`, for
        attributes that are neither yes-or-no nor categorical.
      task_type: The kind of label.
    """

    encoder: Callable[..., jax.Array] | None
    bottleneck: Bottleneck
    predictor: Callable[..., jax.Array] | None = None
    exclusive: Sequence[Sequence[int]] = ()
    concept_types: tuple[tuple[int, ConceptType], ...] = ()
    task_type: TaskType = CLASS

    @property
    def schema(self) -> Schema:
        return Schema(self.exclusive, self.concept_types)

    def __post_init__(self) -> None:
        if not isinstance(self.bottleneck, Bottleneck):
            raise InputError(
                "The bottleneck must be an instance of a subclass of core.Bottleneck, such as "
                f"core.Sigmoid(), got {self.bottleneck!r}."
            )
        object.__setattr__(self, "exclusive", Schema(self.exclusive).groups)  # Lists do not hash.
        for part in ("encoder", "predictor"):
            object.__setattr__(self, part, as_linen(getattr(self, part)))
        super().__post_init__()

    def __call__(
        self,
        inputs: PyTree,
        train: bool = False,
        *,
        corrections: ArrayLike | None = None,
        levels: Array | None = None,
    ) -> Outputs:
        """Runs the model.

        Args:
          inputs: A batch of whatever the encoder takes.
          train: Whether dropout and batch statistics are those of training.
          corrections: Shaped like the concepts: the probability that the predictor should receive
            in place of the model's own, or NaN to leave one alone. The other values of a corrected
            group share what is left of 1. A continuous concept takes its own units.
          levels: `(2, concepts)`: the logits that stand for a correction to 0 and to 1, such as
            `metrics.logit_levels` of the training split. The default is those of 0.05 and 0.95.
        """
        x, schema = inputs, self.schema
        if self.encoder is not None:
            x = call(self.encoder, x, train)
        x = jnp.asarray(x)
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        logits = self.bottleneck.concept_logits(x)
        if self.predictor is None:
            return Outputs(logits, schema=schema)

        concepts = Concepts(schema.centred(logits), schema.probabilities(logits), schema)
        if corrections is not None:
            concepts = _corrected(concepts, jnp.asarray(corrections, logits.dtype), levels)
        passed = schema.choose(concepts.logits, concepts.probabilities)
        representation = self.bottleneck(x, concepts._replace(probabilities=passed))
        task = call(self.predictor, representation, train)
        return Outputs(logits, task, representation, schema, self.task_type)


def outputs_of(network: CBM, variables: Variables, inputs: PyTree) -> Outputs:
    """The model as it is evaluated. Flax's `apply` returns a pair only if variables may change."""
    outputs: Any = network.apply(variables, inputs)
    return outputs


def _corrected(concepts: Concepts, corrections: jax.Array, levels: Array | None) -> Concepts:
    logits, probabilities, schema = concepts
    if corrections.shape != logits.shape:
        raise InputError(
            f"corrections must have the concepts' shape, {logits.shape}, got {corrections.shape}."
        )
    probabilities = schema.corrected(probabilities, corrections)
    logits = jnp.where(schema.touched(corrections), schema.logits(probabilities, levels), logits)
    return Concepts(logits, probabilities, schema)


def encoder(
    name: str, outputs: int, *, head: str | Head | None = None, dtype: DTypeLike | None = None
) -> nn.Module:
    """A built-in encoder, from normalised NHWC images, or vectors, to `outputs` numbers each.

    Args:
      name: Any that `--encoder` takes.
      outputs: The width of its last layer: `bottleneck.input_size(num_concepts)`.
      head: Any that `--head` takes, or a `Head`. The default reads the whole image.
      dtype: Of its arithmetic, such as `jnp.bfloat16`. Its weights stay in float32.
    """
    return ENCODERS[name].build(outputs, head=head, dtype=dtype)
