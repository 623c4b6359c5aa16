"""How often the concepts and the label are right."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import RIGHT, Measure, Step, Term
from cbm_jax.auditing.measures.explorer import EXPLORER
from cbm_jax.auditing.subject import Subject
from cbm_jax.core.task import CLASS
from cbm_jax.metrics import concept_accuracy, concept_exact_match
from cbm_jax.metrics.accuracy import concept_statistics, value_statistics
from cbm_jax.metrics.task import positive_class
from cbm_jax.runs.details import (
    ConceptPredictions,
    TaskPredictions,
)
from cbm_jax.runs.scores import Arrays, Score, Scores
from cbm_jax.statistics import Draws, Mean, defined_mean, defined_means

CHOOSING = ("task_accuracy", "concept_exact_match")  # On validation, these pick among settings.


_BY_CLASS = ("task_f1", "task_balanced_accuracy", "task_auc", "task_sensitivity")
_OF_VALUES = ("concept_auc", "concept_average_precision", "value_f1")  # The rest are of attributes.


def _statistics(subject: Subject, predicted: np.ndarray, split: str, weights: np.ndarray) -> Arrays:
    given = predicted, subject.splits[split].concepts, subject.schema, weights
    return concept_statistics(*given) | value_statistics(*given)


def _concepts(subject: Subject) -> Scores:
    true, bootstrap, groups = subject.test.concepts, subject.bootstrap, subject.schema.groups
    scores = Scores.of(ConceptPredictions(subject.concepts.astype(np.float32), true))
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
        predicted, truth = subject.predicted[split].concepts, subject.splits[split].concepts
        for metric, values in _statistics(
            subject, predicted, split, np.ones((1, len(truth)))
        ).items():
            scores.add(metric, defined_mean(values), split=split)
        for measure in (concept_accuracy, concept_exact_match):
            scores.add(measure.__name__, measure(predicted, truth, exclusive=groups), split=split)
    return Scores.joined([scores, _of_own_types(subject)])


def _of_own_types(subject: Subject) -> Scores:
    scores, size, found = Scores(), subject.concepts.shape[1], dict[str, np.ndarray]()
    for columns, kind in (
        subject.model.blueprint.network.schema.typed(size) if subject.model else ()
    ):
        known = np.ix_(~np.isnan(subject.test.concepts[:, columns[0]]), columns)
        for name, value in kind.metrics(
            subject.concepts[known], subject.test.concepts[known]
        ).items():
            found.setdefault(name, np.full(size, np.nan))[list(columns)] = value
    for name, values in found.items():
        scores.add(name, Score.of_concepts(values))
    return scores


def _task(subject: Subject) -> Scores:
    assert subject.task is not None
    labels, bootstrap, names = (
        subject.test.labels,
        subject.bootstrap,
        subject.description.class_names,
    )
    kind = subject.model.blueprint.network.task_type if subject.model else CLASS
    usual = subject.splits.get("train", subject.test).labels
    positive = positive_class(names, subject.brief.measure.positive_class, usual)
    groups = bootstrap.units if bootstrap.count() < len(labels) else None
    scores = Scores.of(TaskPredictions(subject.task.astype(np.float32), labels, positive, groups))

    def measured(task: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        found = kind.metrics(task, labels, np.ones((1, len(labels))), positive)
        return {metric: value.item() for metric, value in found.items()}

    for split, (_, task) in subject.predicted.items():
        for metric, value in measured(np.asarray(task), subject.splits[split].labels).items():
            scores.add(metric, value, split=split)
    shares = np.bincount(labels, minlength=len(names)) / len(labels)
    chance = measured(np.broadcast_to(shares, subject.task.shape), labels)
    counts = [bootstrap.count(labels == label) for label in np.unique(labels)]
    balanced = min(bootstrap.count(), min(counts) * (len(counts) - 1) or len(labels))
    for metric, values in kind.metrics(subject.task, labels, bootstrap.weights, positive).items():
        draws = Draws(values, balanced if metric in _BY_CLASS else bootstrap.count())
        scores.add(metric, Score.of(scores.value(metric), draws, chance[metric]))
    return scores


def _commonest_share(values: np.ndarray) -> float:
    return np.unique(values, axis=0, return_counts=True)[1].max() / len(values)


def undefined_scores() -> Scores:
    """For a member that diverged before it had any weights to keep."""
    scores = Scores()
    for split in ("val", "test"):
        for metric in reversed(CHOOSING):
            scores.add(metric, Mean(np.nan, 1), split=split)
    return scores


ACCURACY = Measure(
    (
        Step("", _concepts),
        Step("Task accuracy", _task, ("label", "task"), of_encoder=False),
        EXPLORER,
    ),
    {
        "task_accuracy": Term(
            RIGHT,
            "Label correct",
            "The share of images given the right class.",
            "1",
            column="label",
        ),
        "task_auc": Term(
            RIGHT,
            "Label AUC",
            "How often an image of a class scores higher for it than one of another class. With "
            "more than two classes, it is the mean over them.",
            "1",
            column="label AUC",
        ),
        "task_sensitivity": Term(
            RIGHT,
            "Label sensitivity",
            "The share of the positive class that is found. With more than two classes, it is the "
            "mean over them.",
            "1",
            column="sensitivity",
            of_two_classes=True,
        ),
        "task_specificity": Term(
            RIGHT,
            "Label specificity",
            "The share of the other class that is not taken for the positive one. With more than "
            "two classes, it is the mean over them.",
            "1",
            column="specificity",
            of_two_classes=True,
        ),
        "task_calibration_error": Term(
            RIGHT,
            "Label calibration error",
            "The mean gap between a probability and how often it comes true, in ten equal bins. "
            "It is that of the positive class, or with more than two that of the predicted one.",
            "0",
            column="calibration error",
        ),
        "task_brier": Term(
            RIGHT,
            "Label Brier score",
            "The squared error of the positive class's probability, or its sum over all classes.",
            "0",
            headline=False,
        ),
        "task_f1": Term(RIGHT, "Label F1", "The F1 of each class, averaged over classes.", "1"),
        "task_balanced_accuracy": Term(
            RIGHT,
            "Label balanced accuracy",
            "The recall of each class, averaged over classes.",
            "1",
            headline=False,
        ),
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
    },
)
