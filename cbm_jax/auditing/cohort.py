"""What several subjects do in one program.

A *cohort* is members of one sweep that differ only in their weights and their seeds. Any other
subject, such as another framework's model, is a cohort by itself. Results have the members first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from cbm_jax.auditing import maps
from cbm_jax.auditing.evidence import CohortExplain
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.interventions import ExpertPass, guesses_in_turn
from cbm_jax.models.decoder import corrected_scores
from cbm_jax.models.model import Model, decoder_of, encoders_of
from cbm_jax.models.removing import Remover

Cohort = Sequence[Subject]


def _models(cohort: Cohort) -> list[Model]:
    return [subject.model for subject in cohort if subject.model]


def predictor(cohort: Cohort) -> Callable[[np.ndarray], np.ndarray]:
    """From a batch of images to each member's concept probabilities."""
    if not (models := _models(cohort)):
        predict = cohort[0].predict
        assert predict
        return lambda images: predict(images)[None]
    encode, decoders = encoders_of(models), list(map(decoder_of, models))
    return lambda images: np.stack(
        [decoder.probabilities(x) for decoder, x in zip(decoders, encode(images), strict=True)]
    )


def remover_of(cohort: Cohort) -> Remover:
    return Remover([subject.model for subject in cohort if subject.model], predictor(cohort))


def maps_of(cohort: Cohort, name: str) -> CohortExplain:
    """Each member's maps of the same images and concepts, by one of the `explainers`."""
    first = cohort[0]
    if len(cohort) == 1:
        return lambda rows, concepts: first.explainers[name](rows, concepts)[None]
    models = _models(cohort)
    method = maps.methods_for(models[0], first.brief.audit.method)[name]
    return maps.cohort_explainer(models, method, first.test.images, first.maps_an_image)


def within_means(subject: Subject, wanted: np.ndarray) -> np.ndarray:
    """Those of the `wanted` maps that the audit can afford. Patch scores are free."""
    if list(subject.explainers) == ["patches"]:
        return wanted
    return wanted & np.isin(np.arange(len(wanted)), subject.affordable(wanted, 0.2))[:, None]


def explained(subject: Subject) -> np.ndarray:
    """`(samples, concepts)`: the maps to make, of which a member counts its true positives.

    For our models these follow from the truth alone. So batches are the same in any cohort, and so
    is the noise of a method that draws any.
    """
    return subject.test.concepts == 1 if subject.model else subject.found


def scorer(cohort: Cohort) -> Callable[[Sequence[ExpertPass]], np.ndarray]:
    """From a trial for each member to its task type's mean `scored` after each turn."""
    first = cohort[0]
    if models := _models(cohort):
        encoded = [subject.encoded for subject in cohort if subject.encoded is not None]
        return functools.partial(
            corrected_scores, list(map(decoder_of, models)), encoded, first.test.labels
        )

    def score(said: np.ndarray) -> np.ndarray:
        return first.task_type.scored(said, first.test.labels).mean(dtype=np.float64)

    classes = first.classes
    assert classes
    return lambda trials: guesses_in_turn(classes, trials[0], score)[None]
