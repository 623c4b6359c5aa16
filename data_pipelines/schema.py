"""Which concept columns are yes or no, which are one attribute's values, and which are numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.errors import InputError

MAX_CONCEPTS = 2048
PRESENT = 0.5  # A concept that stands alone is present at this probability and above.
REACH = 6
_SURE = 25  # The logit of a probability that is within 1.4e-11 of 1.
_NOT_THERE = ("absent", "none", "nil", "no", "not present", "not visible")


def attribute_name(concept: str) -> str:
    """Of `colour=red`, it is `colour`."""
    return concept.partition("=")[0]


def value_name(concept: str) -> str:
    """Of `colour=red`, it is `red`."""
    return concept.split("=", 1)[-1]


def has_place(concept: str) -> bool:
    """False for a value which says that its attribute is not there.

    >>> [has_place(name) for name in ("streaks=Absent", "streaks=regular", "none")]
    [False, True, True]
    """
    value = concept.partition("=")[2]
    return " ".join(value.casefold().replace("_", " ").split()) not in _NOT_THERE


def _squeezed(logits: np.ndarray) -> np.ndarray:
    """Near 1, float64 has too few numbers to keep sure answers in order, so we draw them in."""
    return np.minimum(logits, _SURE) + np.log1p((logits - _SURE).clip(0, 2e4))


def _stretched(logits: np.ndarray) -> np.ndarray:
    return np.minimum(logits, _SURE) + np.expm1((logits - _SURE).clip(min=0))


def _with_lead(logits: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The largest becomes 0, and its lead over all the others is changed."""
    second, first = np.split(np.sort(logits)[..., -2:], 2, -1)
    return np.where(logits == first, 0, logits - second - change(first - second))


class Scale(NamedTuple):
    """A column of numbers in the user's own units, as it is in the training split."""

    column: int
    mean: float
    std: float


def mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """Of those that are known. If they do not vary, the second is 1."""
    known = values[~np.isnan(values)].astype(np.float64)
    return (float(known.mean()), float(known.std()) or 1.0) if len(known) else (0.0, 1.0)


@dataclasses.dataclass(frozen=True)
class ConceptSchema:
    """In each of `groups`, a tuple of column indices, exactly one concept is true at a time.

    An *attribute* is one such group, or one column that is in none. Arrays have the concepts on
    their last axis. `present` and `corrected` take the arrays of NumPy or of JAX.

    The columns of `scales` are numbers. Their *logit* is their distance from the mean, in standard
    deviations, so such a concept counts as present where it is above its mean.

    >>> ConceptSchema([[1, 2, 3]]).present(np.array([0.4, 0.3, 0.4, 0.3]))
    array([False, False,  True, False])
    """

    groups: Sequence[Sequence[int]] = ()
    scales: tuple[Scale, ...] = dataclasses.field(default=(), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        try:
            groups = tuple(tuple(int(column) for column in group) for group in self.groups)
        except (TypeError, ValueError):
            groups = ((),)
        columns = [column for group in groups for column in group]
        if any(len(g) < 2 or min(g) < 0 for g in groups) or len(set(columns)) < len(columns):
            raise InputError(
                "Each exclusive group must list two or more column indices, and none twice; "
                f"got {self.groups}."
            )
        object.__setattr__(self, "groups", groups)

    def attributes(self, size: int) -> list[tuple[int, ...]]:
        """The columns of each attribute, in the order of their first columns."""
        grouped = {column for group in self.groups for column in group}
        if max(grouped, default=-1) >= size:
            raise InputError(f"A group names column {max(grouped)}, of only {size} concepts.")
        alone = [(column,) for column in range(size) if column not in grouped]
        return sorted([*alone, *map(tuple, self.groups)], key=min)

    def attribute_of(self, size: int) -> np.ndarray:
        """For each column, its place in `attributes`."""
        places = np.empty(size, int)
        for place, columns in enumerate(self.attributes(size)):
            places[list(columns)] = place
        return places

    def attribute_names(self, concept_names: Sequence[str]) -> list[str]:
        """A group of `colour=red` and `colour=blue` is called `colour`."""
        return [
            attribute_name(concept_names[columns[0]]) if columns[1:] else concept_names[columns[0]]
            for columns in self.attributes(len(concept_names))
        ]

    def siblings(self, size: int) -> np.ndarray:
        """`(size, size)`: whether two different columns are values of one attribute."""
        places = self.attribute_of(size)
        return (places[:, None] == places[None]) & ~np.eye(size, dtype=bool)

    def probabilities(self, logits: Any) -> Any:
        """A sigmoid of each lone column, and a softmax of each group.

        They are in float64 and never exactly 0 or 1, so that `logits_of` gives the logits back.
        """
        logits = np.asarray(logits, np.float64)
        result = 1 / (1 + np.exp(-_squeezed(logits).clip(min=-700)))
        for group in map(list, self.groups):
            weights = np.exp(_with_lead(logits[..., group], _squeezed).clip(min=-700))
            result[..., group] = weights / weights.sum(-1, keepdims=True)
        return result

    def logits_of(self, probabilities: np.ndarray) -> np.ndarray:
        """The inverse, for probabilities between 0 and 1. A group's are right up to a constant."""
        result = _stretched(np.log(probabilities) - np.log1p(-probabilities))
        for group in map(list, self.groups):
            result[..., group] = _with_lead(np.log(probabilities[..., group]), _stretched)
        return result

    def numbers(self, size: int) -> np.ndarray:
        """For each column, whether it is a number."""
        return np.isin(np.arange(size), [scale.column for scale in self.scales])

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """With each number's logit in its place."""
        return self._of_numbers(values, lambda x, mean, std: (x - mean) / std)

    def as_yes_no(self, truth: np.ndarray) -> np.ndarray:
        """With 1 for a number above its mean, and 0 for any other that is known."""
        return self._of_numbers(truth, lambda x, mean, _: np.where(np.isnan(x), x, x > mean))

    def as_probabilities(self, values: np.ndarray) -> np.ndarray:
        """With the sigmoid of each number's logit in its place. `as_values` is the inverse."""
        sigmoid = ConceptSchema().probabilities
        return self._of_numbers(values, lambda x, mean, std: sigmoid((x - mean) / std))

    def as_values(self, probabilities: np.ndarray) -> np.ndarray:
        logit = ConceptSchema().logits_of
        return self._of_numbers(probabilities, lambda p, mean, std: mean + std * logit(p))

    def from_shares(self, shares: np.ndarray) -> np.ndarray:
        """For a number, 0 and 1 stand for `REACH` standard deviations below and above its mean."""
        return self._of_numbers(shares, lambda x, mean, std: mean + (2 * x - 1) * REACH * std)

    def _of_numbers(self, array: np.ndarray, change: Callable[..., np.ndarray]) -> np.ndarray:
        if not self.scales:
            return array
        (columns, mean, std), result = map(np.array, zip(*self.scales, strict=True)), array.copy()
        result[..., columns] = change(array[..., columns], mean, std)
        return result

    def present(self, probabilities: Any) -> Any:
        """The predictions: lone concepts from one half up, and the first largest of each group."""
        xp, result = probabilities.__array_namespace__(), probabilities >= PRESENT
        for group, inside in self._masks(probabilities.shape):
            winner = xp.asarray(group)[probabilities[..., np.array(group)].argmax(-1)]
            columns = np.arange(inside.size).reshape(inside.shape)
            result = xp.where(inside, columns == winner[..., None], result)
        return result

    def corrected(self, probabilities: Any, corrections: Any) -> Any:
        """Puts `corrections` in place of probabilities; NaN leaves one alone.

        The other values of a corrected group share what is left of 1, in their own proportions. So
        setting one value to 1 sets the rest to 0.

        >>> ConceptSchema([[0, 1, 2]]).corrected(np.array([0.6, 0.3, 0.1]), [0, np.nan, np.nan])
        array([0.  , 0.75, 0.25])
        """
        xp = probabilities.__array_namespace__()
        corrections = xp.asarray(corrections)
        given = ~xp.isnan(corrections)
        result = xp.where(given, corrections, probabilities)
        for _, inside in self._masks(result.shape):
            fixed, free = inside & given, inside & ~given
            left = xp.maximum(1 - xp.where(fixed, result, 0).sum(-1, keepdims=True), 0)
            # The floor keeps the shares defined where the free values have rounded to zero.
            weights = xp.where(free, xp.maximum(result, 1e-18), 0)
            total = xp.where(free.any(-1, keepdims=True), weights.sum(-1, keepdims=True), 1)
            result = xp.where(free & fixed.any(-1, keepdims=True), left * weights / total, result)
        return result

    def _masks(self, shape: tuple[int, ...]) -> list[tuple[Sequence[int], np.ndarray]]:
        """Each group, with a mask of its columns that has the rank of `shape`."""
        size = shape[-1]
        self.attributes(size)
        columns = np.arange(size).reshape(*[1] * (len(shape) - 1), size)
        return [(group, np.isin(columns, group)) for group in self.groups]
