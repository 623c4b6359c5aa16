"""What the report's explorer needs to run a model's predictor in the page."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import Step
from cbm_jax.auditing.subject import Subject
from cbm_jax.models.model import decoder_of
from cbm_jax.models.responses import predictor_tables
from cbm_jax.runs.details import (
    Explorer,
)
from cbm_jax.runs.scores import Scores
from data_pipelines.errors import InputError

_EXPLORED = 12


def _samples(subject: Subject) -> Scores:
    """Some mistakes, and a spread of other samples."""
    if not (subject.brief.examples and subject.brief.learned_concepts):
        return Scores()
    assert subject.model and subject.task is not None and subject.encoded is not None
    test = subject.test
    wrong = np.argsort(
        subject.task_type.merit(subject.task_type.scored(subject.task, test.labels)), kind="stable"
    )
    spread = np.random.default_rng(0).permutation(len(test))[:_EXPLORED]
    rows = np.array(list(dict.fromkeys([*spread[:-3], *wrong[:3], *spread[-3:]]))[:_EXPLORED])
    try:
        tables = predictor_tables(decoder_of(subject.model), subject.encoded[rows])
    except InputError as error:
        return Scores(skipped={"The explorer": str(error)})
    images = test.images[rows] if subject.description.has_pixels else None
    return Scores.of(Explorer(rows, subject.values()[0][rows], images=images, **tables))


EXPLORER = Step("", _samples, ("label", "model"), of_encoder=False)
