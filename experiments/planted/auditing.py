"""Takes, of one case, just those steps of the audit that the verdict reads."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from cbm_jax.auditing.audit import steps_of, take_steps
from cbm_jax.auditing.subject import Brief, Subject
from cbm_jax.auditing.subjects import encode_splits, of_model
from cbm_jax.config.groups import AuditSettings, MeasureSettings
from cbm_jax.models.model import Model
from cbm_jax.runs.results import Scorecard, load_card, save_card
from cbm_jax.runs.scores import Scores
from cbm_jax.verdict import Verdict, judge
from data_pipelines.dataset import Dataset
from experiments.planted.design import MARKED, only_marks

FORMS = (
    "no regions, natural audit split",
    "no regions, planted audit split",
    f"{MARKED} marked images",
)
BRIEF = Brief(MeasureSettings(), AuditSettings(audit_samples=200), 0, saw_regions=True)
Make = Callable[[Dataset], Subject]


def ours(model: Model) -> Make:
    return lambda data: of_model(model, data, BRIEF, encode_splits([model], data)[0])


def verdicts(
    make: Make, dataset: Callable[[bool], Dataset], marked: tuple[int, ...], stem: Path
) -> Iterator[tuple[str, list[Verdict]]]:
    """For each form. `dataset` gives the data with a natural audit split, or with a planted one.

    The marks are on the planted one. Scores are kept beside `stem`, so other limits cost no time.
    """
    found: list[Scores] = []
    for place, form in enumerate(FORMS):
        data, file = dataset(place == 0), stem.with_name(f"{stem.name}-{place}.npz")
        if not file.exists():
            splits = {name: dataclasses.replace(s, regions=None) for name, s in data.splits.items()}
            splits |= (
                {"test": only_marks(data.splits["test"], marked, MARKED)} if place == 2 else {}
            )
            subject = make(Dataset(data.description, splits))
            if place == 2:
                scores = Scores.joined([found[1], _taken(subject, "removal.0")])
            else:  # With no `predict`, no evidence is hidden, which the verdict does not need.
                scores = _taken(
                    dataclasses.replace(subject, predict=None),
                    "accuracy.0",
                    "accuracy.1",
                    "shortcuts.2",
                    "evidence.0",
                )
            save_card(file, Scorecard({}, scores))
        found.append(load_card(file).scores)
        yield form, judge(data.description, found[-1:])


def _taken(subject: Subject, *names: str) -> Scores:
    steps, scores = steps_of(BRIEF.measure.measures), Scores()
    take_steps(
        [subject], {name: steps[name] for name in names}, lambda _, own: scores.update(own[0])
    )
    return scores
