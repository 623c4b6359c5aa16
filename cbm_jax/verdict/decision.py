"""From the findings of all the rules to one outcome for each concept."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from cbm_jax.registry import RULES
from cbm_jax.runs.details import Relevance
from cbm_jax.runs.scores import Scores
from cbm_jax.statistics import defined_means, ratio
from cbm_jax.verdict.evidence import Concept
from cbm_jax.verdict.rule import DISTRUST, NOT_JUDGED, OUTCOMES, UNSETTLED, Finding, Rule
from data_pipelines.description import Description


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Attributes:
    name: Of the concept, or of the categorical attribute.
    place: Its number among the attributes.
    findings: The one that decides comes first.
    weight: The share of the label's relevance that rests on it, or NaN.
    """

    name: str
    place: int
    findings: tuple[Finding, ...]
    weight: float

    @property
    def outcome(self) -> str:
        return self.findings[0].outcome

    @property
    def reason(self) -> str:
        return self.findings[0].reason.name

    @property
    def deciding(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.outcome == self.outcome]

    @property
    def partner(self) -> str:
        return next((finding.partner for finding in self.deciding if finding.partner), "")

    @property
    def words(self) -> str:
        return self.findings[0].reason.words.replace("{}", self.partner)

    @property
    def wants_marks(self) -> bool:
        """Whether regions could settle it, or repair it."""
        return any(f.wants_marks or (f.outcome == DISTRUST and not f.final) for f in self.deciding)

    @property
    def remedy(self) -> str:
        return " ".join(
            dict.fromkeys(finding.remedy for finding in self.deciding if finding.remedy)
        )


def judge(data: Description, seeds: Sequence[Scores], rules: Sequence[Rule] = ()) -> list[Verdict]:
    """A verdict on each attribute, by the built-in rules and any further `rules`.

    One fault is enough for `distrust`, and `trust` needs every finding to agree.
    """
    columns, names = (
        data.schema.attributes(len(data.concept_names)),
        data.schema.attribute_names(data.concept_names),
    )
    weights, verdicts = _weights(seeds, len(data.concept_names)), []
    for place, own in enumerate(columns):
        found = list(_findings(Concept(data, seeds, place, own, names), [*RULES.values(), *rules]))
        excused = {name for _, finding in found for name in finding.excuses}
        kept = [finding for name, finding in found if name not in excused]
        kept.sort(key=lambda finding: (OUTCOMES.index(finding.outcome), -finding.reason.weight))
        verdicts.append(Verdict(names[place], place, tuple(kept), float(weights[list(own)].sum())))
    return verdicts


def _findings(concept: Concept, rules: Sequence[Rule]) -> Iterator[tuple[str, Finding]]:
    for rule in rules:
        if all(map(concept.has, rule.needs)):
            for finding in rule.judge(concept):
                yield rule.name, finding
                if finding.final:
                    return
        elif rule.measure:
            remedy = f"Audit again, with {rule.measure} among --measures."
            text = f"What the rule '{rule.name}' needs was not measured."
            yield rule.name, Finding(UNSETTLED, NOT_JUDGED, text, remedy=remedy)


def _weights(seeds: Sequence[Scores], size: int) -> np.ndarray:
    shares = [np.full(size, np.nan)]
    for found in filter(None, (seed.detail(Relevance) for seed in seeds)):
        relevance = np.abs(found.task_relevance[""])
        shares.append(defined_means(ratio(relevance, relevance.sum(1, keepdims=True)), 0))
    return defined_means(np.array(shares), 0)
