"""What measuring one model yields: a `Score` for each metric, and a `Detail` for all the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from cbm_jax.statistics import Draws, Mean, defined_mean, defined_means, rounded

Arrays = dict[str, np.ndarray]


class Key(NamedTuple):
    metric: str
    variant: str = ""
    split: str = "test"


class ByConcept(NamedTuple):
    """Each is `(concepts,)`.

    Attributes:
      value: NaN where it is undefined.
      error: Its standard error over the choice of images.
      size: The independent samples behind it.
      chance: What guessing would score.
      partner: The column of the concept that it concerns, or -1.
    """

    value: np.ndarray
    error: np.ndarray | None = None
    size: np.ndarray | None = None
    chance: np.ndarray | None = None
    partner: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    """One metric of one model. `value` and `n_undefined` are as in `results.csv`."""

    value: float = np.nan
    n_undefined: int = 0
    chance: float = np.nan
    draws: Draws | None = None
    concepts: ByConcept | None = None
    meaning: str = ""  # Of a metric that is in no glossary.
    origin: str = ""  # Such as `train+test`, if it is of marked images from outside the test split.

    @classmethod
    def of(cls, mean: Mean | float, draws: Draws | None = None, chance: float = np.nan) -> Score:
        value, n_undefined = mean if isinstance(mean, tuple) else defined_mean([mean])
        return cls(rounded(float(value)), int(n_undefined), float(chance), draws)

    @classmethod
    def of_concepts(
        cls,
        values: np.ndarray,
        draws: Draws | None = None,
        chance: np.ndarray | None = None,
        partner: np.ndarray | None = None,
        columns: np.ndarray | slice = slice(None),
    ) -> Score:
        """The mean over concepts. Values for each attribute need the attribute of each column."""
        error = size = overall = None
        if draws is not None:
            error, size = draws.error, np.broadcast_to(draws.size, values.shape)
            overall = Draws(defined_means(draws.values, 1), float(np.fmin(draws.total, size.sum())))
        each = (None if x is None else x[columns] for x in (error, size, chance, partner))
        usual = np.nan if chance is None else defined_mean(chance[~np.isnan(values)]).value
        whole = cls.of(defined_mean(values), overall, usual)
        return dataclasses.replace(whole, concepts=ByConcept(values[columns], *each))

    def but(self, mean: Mean, draws: Draws | None = None) -> Score:
        """With another figure for the whole than the mean over concepts."""
        whole = Score.of(mean, draws or self.draws, self.chance)
        return dataclasses.replace(whole, concepts=self.concepts)


NOT_MEASURED = Score()


@dataclasses.dataclass(frozen=True, eq=False)
class Detail:
    """Subclass this for a result that is no metric. Its fields are arrays, or dicts of them.

    A field is stored under `prefix` and its own name. One that may be absent has a default.
    """

    prefix: ClassVar[str] = ""

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, value in vars(self).items():
            parts = value.items() if isinstance(value, dict) else [("", value)]
            arrays |= {
                dotted(self.prefix, name, k): np.asarray(v) for k, v in parts if v is not None
            }
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        found: dict[str, np.ndarray | Arrays] = {}
        for field in dataclasses.fields(cls):
            name = dotted(cls.prefix, field.name)
            own = {
                k[len(name) + 1 :]: v for k, v in arrays.items() if f"{k}.".startswith(f"{name}.")
            }
            if own:
                found[field.name] = own if "Arrays" in str(field.type) else own[""]
            elif field.default is field.default_factory is dataclasses.MISSING:
                return None
        return cls(**found) if found else None


D = TypeVar("D", bound=Detail)


@dataclasses.dataclass
class Scores:
    """Also why any measure was skipped."""

    metrics: dict[Key, Score] = dataclasses.field(default_factory=dict)
    details: dict[type[Detail], Detail] = dataclasses.field(default_factory=dict)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, *details: Detail) -> Scores:
        return cls(details={type(detail): detail for detail in details})

    @classmethod
    def joined(cls, parts: Iterable[Scores]) -> Scores:
        whole = cls()
        for part in parts:
            whole.update(part)
        return whole

    def add(
        self, metric: str, score: Score | Mean | float, variant: str = "", split: str = "test"
    ) -> None:
        self.metrics[Key(metric, variant, split)] = (
            score if isinstance(score, Score) else Score.of(score)
        )

    def keep(self, detail: Detail) -> None:
        self.details[type(detail)] = detail

    def update(self, other: Scores) -> None:
        self.metrics |= other.metrics
        self.details |= other.details
        self.skipped |= other.skipped

    def score(self, metric: str, variant: str = "", split: str = "test") -> Score:
        return self.metrics.get(Key(metric, variant, split), NOT_MEASURED)

    def value(self, metric: str, variant: str = "", split: str = "test") -> float:
        return self.score(metric, variant, split).value

    def detail(self, kind: type[D]) -> D | None:
        found = self.details.get(kind)
        return found if isinstance(found, kind) else None


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
