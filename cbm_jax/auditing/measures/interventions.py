"""Whether correcting concepts corrects the label."""

from __future__ import annotations

from typing import Any

import numpy as np

from cbm_jax.auditing.cohort import Cohort, guesser
from cbm_jax.auditing.measure import FIX, Measure, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.interventions import ExpertPass, draw_trials
from cbm_jax.registry import POLICIES
from cbm_jax.runs.details import (
    Interventions,
)
from cbm_jax.runs.scores import Score, Scores


def _trials(subject: Subject, **how: Any) -> list[ExpertPass]:
    assert subject.classes
    arrays, schema = (subject.concepts, subject.test.concepts), subject.schema
    return draw_trials(subject.classes, *arrays, schema=schema, trials=3, seed=subject.seed, **how)


def _curves(cohort: Cohort) -> list[Scores]:
    test, settings, guess = cohort[0].test, cohort[0].brief.audit, guesser(cohort)
    curves = [Interventions({}) for _ in cohort]
    found = list(map(Scores.of, curves))
    policies = POLICIES.named(("random", *settings.policies))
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
        right = [(np.array(guess(trials)) == test.labels).mean(2) for trials in rounds]
        for scores, own, curve in zip(found, curves, np.mean(right, axis=0), strict=True):
            own.interventions[name] = curve
            if name in headlines:
                scores.add("task_accuracy_intervened", curve[-1], headlines[name])
    for subject, scores in zip(cohort, found, strict=True):
        assert subject.classes
        hits = (subject.classes(test.concepts).argmax(1) == test.labels).astype(np.float32)
        score = Score.of(scores.value("task_accuracy_intervened"), subject.bootstrap.mean(hits))
        scores.add("task_accuracy_intervened", score)
    return found


INTERVENTIONS = Measure(
    (Step("Interventions", _curves, ("label", "predictor"), of_encoder=False, of_cohort=True),),
    {
        "task_accuracy_intervened": Term(
            FIX,
            "Label correct after correction",
            "The share of images given the right class once every concept is set to the truth.",
            "1",
        )
    },
)
