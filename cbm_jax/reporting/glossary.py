"""What the report calls each metric, method and mode. The first two come from their tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cbm_jax.auditing.audit import glossary
from cbm_jax.auditing.measure import OWN, SECTIONS, Term
from cbm_jax.auditing.measures.saliency import RANDOMISED
from cbm_jax.auditing.subjects import GIVEN
from cbm_jax.registry import METHODS
from cbm_jax.runs.results import Scorecard


def terms(cards: Sequence[Scorecard]) -> dict[str, Term]:
    """The built-in metrics, and any of the user's own that these cards hold, by section."""
    found = dict(glossary())
    for card in cards:
        for (metric, *_), score in card.scores.metrics.items():
            own = Term(OWN, metric.replace("_", " "), score.meaning, by_concept=True)
            found.setdefault(metric, own)
    return dict(sorted(found.items(), key=lambda item: SECTIONS.index(item[1].section)))


def method_title(name: str, own_titles: Mapping[str, np.ndarray] | None = None) -> str:
    if name in METHODS:
        return METHODS[name].title
    titles = {RANDOMISED: "Control: random weights", GIVEN: "Given maps", **(own_titles or {})}
    return str(titles.get(name, name))
