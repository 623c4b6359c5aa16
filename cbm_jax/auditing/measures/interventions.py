"""Whether correcting concepts corrects the label."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbm_jax.auditing.cohort import Cohort, scorer
from cbm_jax.auditing.measure import FIX, Measure, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.interventions import ExpertPass, draw_trials
from cbm_jax.registry import POLICIES
from cbm_jax.runs.details import (
    Interventions,
)
from cbm_jax.runs.scores import Score, Scores
from data_pipelines.tasks import REGRESSION

_NEED_PROBABILITIES = ("uncertainty", "expected_change")


def _trials(subject: Subject, error_rate: float = 0.0, **how: Any) -> list[ExpertPass]:
    """An expert who errs on a number gives another sample's."""
    assert subject.classes
    schema, truth, rng = subject.schema, subject.values()[1], np.random.default_rng(subject.seed)
    arrays = subject.concepts, schema.as_probabilities(truth)
    drawn = draw_trials(
        subject.classes,
        *arrays,
        schema=schema,
        trials=3,
        seed=subject.seed,
        error_rate=error_rate,
        **how,
    )
    for said, _ in drawn if schema.scales else ():
        numbers = np.where(rng.random(truth.shape) < error_rate, rng.permuted(truth, axis=0), truth)
        said[:, subject.numbers] = numbers[:, subject.numbers]
    return drawn


def _curves(cohort: Cohort) -> list[Scores]:
    test, settings, scored = cohort[0].test, cohort[0].brief.audit, scorer(cohort)
    kind, metric = cohort[0].task_type, f"{cohort[0].task_type.headline}_intervened"
    curves = [Interventions({}) for _ in cohort]
    found = list(map(Scores.of, curves))
    policies = POLICIES.named(("random", *settings.policies))
    for name in (name for name in _NEED_PROBABILITIES if name in policies):
        if cohort[0].schema.scales or (name == "expected_change" and kind.kind == REGRESSION):
            del policies[name]
            for scores in found:
                scores.skipped[f"Correcting by {name.replace('_', ' ')}"] = (
                    "a number has no probability"
                )
    kinds: dict[str, dict[str, Any]] = {name: {"policy": p} for name, p in policies.items()}
    headlines = {"random": ""}
    if error := settings.expert_error:
        name = f"expert_error_{error:g}"
        kinds[name], headlines[name] = {"policy": "random", "error_rate": error}, name
    if groups := cohort[0].description.concept_groups:
        kinds["groups"] = {"policy": "random", "groups": groups}

    for name, how in kinds.items():
        drawn = [_trials(subject, **how) for subject in cohort]
        # A policy of the user's own might be random for some members only.
        rounds = ([own[i % len(own)] for own in drawn] for i in range(max(map(len, drawn))))
        means = np.mean(list(map(scored, rounds)), axis=0)
        for scores, own, curve in zip(found, curves, kind.summed(means), strict=True):
            own.interventions[name] = curve
            if name in headlines:
                scores.add(metric, curve[-1], headlines[name])
    for subject, scores in zip(cohort, found, strict=True):
        assert subject.classes
        draws = subject.bootstrap.mean(
            kind.scored(subject.classes(subject.values()[1]), test.labels)
        )
        scores.add(
            metric, Score.of(scores.value(metric), draws._replace(values=kind.summed(draws.values)))
        )
    return found


INTERVENTIONS = Measure(
    (Step("Interventions", _curves, ("label", "predictor"), of_encoder=False, of_cohort=True),),
    {
        "task_accuracy_intervened": Term(
            FIX,
            "Label correct after correction",
            "The share of images given the right class once every concept is set to the truth.",
            "1",
        ),
        "task_rmse_intervened": Term(
            FIX,
            "Label RMSE after correction",
            "The label's error once every concept is set to the truth.",
            "0",
            is_share=False,
        ),
    },
)
