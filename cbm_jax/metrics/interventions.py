"""Task accuracy as an expert corrects more and more of the concepts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cbm_jax.metrics.checks import Exclusive, as_schema, class_labels, concept_pair, finite
from cbm_jax.metrics.policies import Policy, PolicyInputs
from cbm_jax.registry import POLICIES
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema

Predictor = Callable[[np.ndarray], ArrayLike]


class ExpertPass(NamedTuple):
    """One expert's pass over the samples. Both arrays are `(samples, concepts)`."""

    said: np.ndarray  # 0, 1, or NaN to leave a concept alone
    turn: np.ndarray  # When it is said, from 0 up.


def logit_levels(train_logits: ArrayLike) -> np.ndarray:
    """`(2, concepts)`: the logits that stand for absent and present when an expert intervenes.

    They are the 5th and 95th percentiles over the *training* split, as in Koh et al. (2020).
    """
    return np.percentile(finite(train_logits, "train_logits", "samples, concepts"), (5, 95), axis=0)


def intervention_curve(
    predict: Predictor,
    predicted: ArrayLike,
    true: ArrayLike,
    labels: ArrayLike,
    *,
    order: str | Policy = "random",
    groups: Sequence[object] | None = None,
    error_rate: float = 0.0,
    levels: ArrayLike | None = None,
    trials: int = 5,
    seed: int = 0,
    exclusive: Exclusive = (),
) -> np.ndarray:
    """Returns task accuracy with 0, 1, 2 ... all attributes or groups corrected.

    Args:
      predict: From a NumPy batch of concept values to class probabilities, in any framework.
      predicted: `(samples, concepts)` probabilities; or logits, if `levels` is given.
      true: The same shape: 1, 0, or NaN for a concept that the expert leaves alone.
      labels: `(samples,)` class indices.
      order: Each sample's concepts are corrected at `"random"`; by `"uncertainty"`; by the
        `"expected_change"` in the class probabilities; or by their `"error"`, which only an oracle
        knows. Or give a function that returns `(samples, concepts)` priorities, the highest first.
        Its one argument has `probabilities`, `truth`, `classes`, `schema`, `group_of` and `rng`,
        which `docs/metrics.md` describes. Concepts are ranked once, before any correction.
      groups: A group name for each concept. A group is corrected at once, and ranks by its sum.
      error_rate: How often the expert gives an attribute a wrong value.
      levels: For a predictor that takes logits: `logit_levels` of the training split.
      trials: Draws to average, where the order or the expert is random.
      seed: Seeds those draws.
      exclusive: The columns of each categorical attribute. They are corrected at once.
    """
    values, truth = concept_pair(predicted, true, logits_allowed=levels is not None)
    values, concepts = values.astype(np.float32), truth.shape[1]
    schema = as_schema(exclusive, truth)
    ends = np.tile([[0], [1]], concepts) if levels is None else np.asarray(levels)
    if ends.shape != (2, concepts):
        raise InputError(f"levels must have shape {(2, concepts)}, got {ends.shape}.")
    absent, present = ends.astype(np.float32)

    def classes(corrections: np.ndarray) -> ArrayLike:
        if levels is not None:  # NaN stays NaN.
            corrections = corrections * present + (1 - corrections) * absent
        return predict(np.where(np.isnan(corrections), values, corrections))

    plain = _checked(classes, np.full(truth.shape, np.nan, np.float32))
    answers = class_labels(labels, *plain.shape)
    drawn = draw_trials(
        classes,
        values if levels is None else schema.probabilities(values),
        truth,
        schema=schema,
        policy=order,
        groups=groups,
        error_rate=error_rate,
        trials=trials,
        seed=seed,
    )
    return np.mean([guesses_in_turn(classes, trial) == answers for trial in drawn], axis=(0, 2))


def draw_trials(
    classes: Predictor,
    probabilities: np.ndarray,
    truth: np.ndarray,
    *,
    schema: ConceptSchema,
    policy: str | Policy,
    groups: Sequence[object] | None = None,
    error_rate: float = 0.0,
    trials: int,
    seed: int,
) -> list[ExpertPass]:
    """The trials of an `intervention_curve`: one, unless the policy or the expert is random.

    `classes` takes `(samples, concepts)` corrections, each 0, 1, or NaN to leave that concept
    alone, and returns class probabilities.
    """
    if not 0 <= error_rate <= 1 or trials < 1:
        raise InputError(f"Need error_rate from 0 to 1 and trials above 0: {error_rate}, {trials}.")
    rank = policy if callable(policy) else POLICIES[policy]
    group_of, rng = _group_numbers(groups, schema, truth.shape[1]), np.random.default_rng(seed)
    membership = sparse.csr_array((np.ones(len(group_of)), (group_of, np.arange(len(group_of)))))

    checked = functools.partial(_checked, classes)
    inputs = PolicyInputs(probabilities.astype(np.float32), truth, checked, schema, group_of, rng)

    def turns() -> np.ndarray:
        priority = finite(rank(inputs), "The policy's priorities", "samples, concepts")
        if priority.shape != truth.shape:
            raise InputError(f"The policy gave shape {priority.shape}, and not {truth.shape}.")
        order = np.argsort(-(membership @ priority.T).T, axis=1, kind="stable")
        return np.argsort(order, axis=1).astype(np.int32)[:, group_of]

    unused, turn = rng.bit_generator.state, turns()
    policy_is_random, drawn = rng.bit_generator.state != unused, []
    for trial in range(trials if policy_is_random or error_rate else 1):
        turn = turns() if trial and policy_is_random else turn
        drawn.append(ExpertPass(_expert(truth, schema, error_rate, rng), turn))
    return drawn


def guesses_in_turn(
    classes: Predictor,
    trial: ExpertPass,
    read: Callable[[np.ndarray], ArrayLike] = lambda said: said.argmax(1),
) -> np.ndarray:
    """The classes that are guessed, or what `read` gives, after no turn, one turn, and so on."""
    steps = (
        np.where(trial.turn < done, trial.said, np.nan) for done in range(trial.turn.max() + 2)
    )
    return np.array([read(_checked(classes, corrections)) for corrections in steps])


def _checked(classes: Predictor, corrections: np.ndarray) -> np.ndarray:
    output = finite(classes(corrections), "predict's output", "samples, classes")
    if len(output) != len(corrections):
        raise InputError(f"predict gave {len(output)} rows for {len(corrections)} samples.")
    return output


def _group_numbers(groups: Sequence[object] | None, schema: ConceptSchema, size: int) -> np.ndarray:
    """For each concept, the number of the set that it is corrected with."""
    if groups is None:
        return schema.attribute_of(size)
    if len(groups) != size:
        raise InputError(f"groups must name a group for {size} concepts, got {len(groups)}.")
    numbers = np.unique(list(map(str, groups)), return_inverse=True)[1]
    for columns in schema.attributes(size):
        if len(set(numbers[list(columns)])) > 1:
            raise InputError(f"groups divides columns {columns}, which are one attribute's values.")
    return numbers


def _expert(
    truth: np.ndarray, schema: ConceptSchema, error_rate: float, rng: np.random.Generator
) -> np.ndarray:
    """What the expert would say of every concept. A mistake is any other value, equally likely."""
    draws = rng.random(truth.shape)
    said = (truth == 1) ^ (draws < error_rate)
    for group in map(list, schema.groups):
        errs, other = draws[:, group[0]] < error_rate, draws[:, group[1]] * (len(group) - 1)
        value = ((truth[:, group] == 1).argmax(1) + errs * (1 + other.astype(int))) % len(group)
        said[:, group] = value[:, None] == np.arange(len(group))
    return np.where(np.isnan(truth), np.nan, said).astype(np.float32)
