"""How often the concepts and the label are right."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import RIGHT, Measure, Step, Term
from cbm_jax.auditing.measures import label
from cbm_jax.auditing.measures.explorer import EXPLORER
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics import concept_accuracy, concept_exact_match
from cbm_jax.metrics.accuracy import concept_statistics, value_statistics
from cbm_jax.metrics.numbers import number_statistics
from cbm_jax.runs.details import (
    ConceptPredictions,
)
from cbm_jax.runs.scores import Arrays, Score, Scores
from cbm_jax.statistics import Draws, Mean, defined_mean, defined_means
from data_pipelines.errors import listing

# On validation, these pick among settings. A run has one of each pair, or neither.
CHOOSING = ("task_accuracy", "task_r2", "concept_exact_match", "concept_correlation")
_OF_VALUES = ("concept_auc", "concept_average_precision", "value_f1")  # The rest are of attributes.


def _statistics(subject: Subject, predicted: np.ndarray, split: str, weights: np.ndarray) -> Arrays:
    given = predicted, subject.yes_no(split), subject.schema, weights
    return concept_statistics(*given) | value_statistics(*given)


def _concepts(subject: Subject) -> Scores:
    true, bootstrap, groups = subject.yes_no(), subject.bootstrap, subject.schema.groups
    scores = Scores()
    columns, prevalence = subject.schema.attribute_of(true.shape[1]), defined_means(true, 0)
    once, commonest = (
        np.ones((1, len(true))),
        np.broadcast_to(np.nan_to_num(prevalence), true.shape),
    )
    found, drawn, guessed = (
        _statistics(subject, predicted, "test", weights)
        for predicted, weights in (
            (subject.concepts, once),
            (subject.concepts, bootstrap.weights),
            (commonest, once),
        )
    )
    guessed["value_f1"] = (2 * prevalence / (1 + prevalence))[None]
    # A rate that weighs a rare value like a common one is only as sure as that value's samples.
    rarer = np.array([min(map(bootstrap.count, (column == 1, column == 0))) for column in true.T])
    rarest = np.array(
        [
            rarer[columns == a][rarer[columns == a] > 0].min(initial=len(true))
            for a in range(columns.max() + 1)
        ]
    )
    known = np.array(
        [
            bootstrap.count(~np.isnan(true[:, own[0]]))
            for own in subject.schema.attributes(len(columns))
        ]
    )
    exact = concept_exact_match(subject.concepts, true, exclusive=groups)
    draws = Draws(drawn.pop("concept_exact_match"), bootstrap.count())
    scores.add("concept_exact_match", Score.of(exact, draws, _commonest_share(np.nan_to_num(true))))
    for metric, values in drawn.items():
        size = (
            rarer
            if metric in _OF_VALUES
            else known
            if metric == "concept_accuracy"
            else np.minimum(rarest, known)
        )
        draws, own = (
            Draws(values, size, bootstrap.count()),
            slice(None) if metric in _OF_VALUES else columns,
        )
        score = Score.of_concepts(found[metric][0], draws, guessed[metric][0], columns=own)
        if metric == "concept_accuracy":  # It counts cells, where the others count attributes.
            score = score.but(concept_accuracy(subject.concepts, true, exclusive=groups))
        scores.add(metric, score)
    for split in subject.predicted.keys() - {"test"}:
        predicted, truth = subject.predicted[split].concepts, subject.yes_no(split)
        for metric, values in _statistics(
            subject, predicted, split, np.ones((1, len(truth)))
        ).items():
            scores.add(metric, defined_mean(values), split=split)
        for measure in (concept_accuracy, concept_exact_match):
            scores.add(measure.__name__, measure(predicted, truth, exclusive=groups), split=split)
    return scores


def _of_own_types(subject: Subject) -> Scores:
    scores, size, found = Scores(), subject.concepts.shape[1], dict[str, np.ndarray]()
    said, true = subject.values()
    for columns, kind in (
        subject.model.blueprint.network.schema.typed(size) if subject.model else ()
    ):
        known = np.ix_(~np.isnan(true[:, columns[0]]), columns)
        for name, value in kind.metrics(said[known], true[known]).items():
            found.setdefault(name, np.full(size, np.nan))[list(columns)] = value
    for name, values in found.items():
        scores.add(name, Score.of_concepts(values))
    return scores


def _numbers(subject: Subject) -> Scores:
    scores, bootstrap = Scores(), subject.bootstrap
    scores.keep(ConceptPredictions(subject.values()[0].astype(np.float32), subject.values()[1]))
    if not subject.numbers.any():
        return scores

    def measured(
        predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> Arrays:
        truth, once = np.where(subject.numbers, truth, np.nan), np.ones((1, len(truth)))
        found = number_statistics(predicted, truth, once if weights is None else weights)
        return {f"concept_{name}": found[name] for name in ("rmse", "mae", "correlation")}

    said, true = subject.values()
    found, guessed = (
        measured(said, true),
        measured(np.broadcast_to(defined_means(true, 0), true.shape), true),
    )
    known = np.array([bootstrap.count(~np.isnan(column)) for column in true.T])
    for metric, values in measured(said, true, bootstrap.weights).items():
        draws = Draws(values, known, bootstrap.count())
        scores.add(metric, Score.of_concepts(found[metric][0], draws, guessed[metric][0]))
    for split in subject.predicted.keys() - {"test"}:
        for metric, values in measured(*subject.values(split)).items():
            scores.add(metric, defined_mean(values), split=split)
    names = listing(np.array(subject.description.concept_names)[subject.numbers], most=4)
    scores.skipped[f"Accuracy, F1, AUC and leakage of {names}"] = (
        "they have no meaning for a number"
    )
    return scores


def _commonest_share(values: np.ndarray) -> float:
    return np.unique(values, axis=0, return_counts=True)[1].max() / len(values)


def undefined_scores() -> Scores:
    """For a member that diverged before it had any weights to keep."""
    scores = Scores()
    for split in ("val", "test"):
        for metric in ("concept_exact_match", "task_accuracy"):
            scores.add(metric, Mean(np.nan, 1), split=split)
    return scores


ACCURACY = Measure(
    (
        Step("", _concepts, ("yes_no",)),
        Step("", _numbers),
        Step("", _of_own_types),
        label.STEP,
        EXPLORER,
    ),
    {
        **label.TERMS,
        "concept_exact_match": Term(
            RIGHT,
            "All concepts correct",
            "The share of images with every concept right.",
            "1",
            column="all concepts",
        ),
        "concept_accuracy": Term(
            RIGHT,
            "Concept accuracy",
            "The share of all concepts of all images that are right. It flatters a model when "
            "most concepts are absent.",
            "1",
            of_attributes=True,
            by_concept=True,
        ),
        "concept_f1": Term(
            RIGHT,
            "Concept F1",
            "Macro F1: each attribute's F1, averaged over its values and then over attributes.",
            "1",
            column="concept F1",
            of_attributes=True,
            by_concept=True,
        ),
        "value_f1": Term(
            RIGHT,
            "F1 of each value",
            "The F1 of finding a concept, or one value of an attribute. Chance always says yes.",
            "1",
            by_concept=True,
        ),
        "concept_average_precision": Term(
            RIGHT,
            "Concept average precision",
            "The precision of finding a concept, averaged over the images that show it.",
            "1",
            column="concept AP",
            by_concept=True,
        ),
        "concept_balanced_accuracy": Term(
            RIGHT,
            "Concept balanced accuracy",
            "Each attribute's recall, averaged over its values and then over attributes.",
            "1",
            headline=False,
            of_attributes=True,
        ),
        "concept_auc": Term(
            RIGHT,
            "Concept AUC",
            "How often an image with the concept scores higher than one without it.",
            "1",
            0.5,
            by_concept=True,
        ),
        "concept_rmse": Term(
            RIGHT,
            "Concept RMSE",
            "The root of a continuous concept's mean squared error, in its own units.",
            "0",
            column="concept RMSE",
            by_concept=True,
            is_share=False,
        ),
        "concept_mae": Term(
            RIGHT,
            "Concept MAE",
            "The mean size of a continuous concept's error, in its own units.",
            "0",
            headline=False,
            is_share=False,
        ),
        "concept_correlation": Term(
            RIGHT,
            "Concept correlation",
            "Pearson's correlation of a continuous concept's predictions with its truth.",
            "1",
            column="concept r",
            by_concept=True,
            is_share=False,
        ),
    },
)
