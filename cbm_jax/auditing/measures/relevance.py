"""Which concepts a label rests on."""

from __future__ import annotations

import numpy as np

from cbm_jax import metrics
from cbm_jax.auditing.measure import FIX, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.models.model import decoder_of
from cbm_jax.models.relevance import concept_relevance
from cbm_jax.runs.details import (
    Relevance,
)
from cbm_jax.runs.scores import Score, Scores
from cbm_jax.statistics import defined_mean, ratio
from data_pipelines.errors import InputError


def _task_relevance(subject: Subject) -> Scores:
    scores, true = Scores(), subject.yes_no()
    if subject.task_relevance is not None:
        scores.add("task_relevance_iou", metrics.task_relevance_iou(subject.task_relevance, true))
        scores.keep(Relevance({"": subject.task_relevance}))
    if subject.model is None:
        return scores
    assert subject.encoded is not None and subject.task is not None
    decoder, classes = decoder_of(subject.model), subject.task_type.explained(subject.task)
    scores.keep(kept := Relevance({}))
    for variant, rule in (("", "lrp0"), ("z_plus", "z_plus")):
        try:
            named, unnamed = concept_relevance(decoder, subject.encoded, classes, rule)
        except InputError as error:
            return Scores(skipped={"The label's relevance": str(error)})
        scores.add("task_relevance_iou", metrics.task_relevance_iou(named, true), variant)
        kept.task_relevance[variant] = named
        if unnamed.shape[1] and not variant:
            outside = np.abs(unnamed).sum(1)
            shares = ratio(outside, outside + np.abs(named).sum(1))
            score = Score.of(defined_mean(shares), subject.bootstrap.mean(shares))
            scores.add("task_relevance_unnamed", score)
    return scores


STEP = Step("", _task_relevance, ("label",), of_encoder=False)
TERMS = {
    "task_relevance_iou": Term(
        FIX,
        "Label rests on true concepts",
        "The overlap of the concepts that speak for the label with those that are present.",
        "1",
    ),
    "task_relevance_unnamed": Term(
        FIX,
        "Label rests on no concept",
        "The share of the label's relevance that goes to units which stand for no concept, such "
        "as a hybrid bottleneck's. No correction reaches those.",
        "0",
    ),
}
