"""How often the concepts and the label are right."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.intervals import Draws
from cbm_jax.auditing.measure import RIGHT, Measure, Step, Term
from cbm_jax.auditing.measures.explorer import EXPLORER
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics import concept_accuracy, concept_exact_match
from cbm_jax.metrics.accuracy import concept_statistics, task_statistics, value_statistics
from cbm_jax.metrics.checks import Mean, defined_mean, defined_means
from cbm_jax.metrics.task import diagnostic_statistics, positive_class

CHOOSING = ("task_accuracy", "concept_exact_match")  # On validation, these pick among settings.


def _concepts(subject: Subject) -> Scores:
    scores, schema, groups = Scores(), subject.schema, subject.schema.groups
    for name, (predicted, _) in reversed(list(subject.predicted.items())):
        true = subject.splits[name].concepts
        for measure in (concept_accuracy, concept_exact_match):
            scores.add(measure.__name__, measure(predicted, true, exclusive=groups), split=name)
        found = concept_statistics(predicted, true, schema, np.ones((1, len(true))))
        for metric in ("concept_auc", "concept_f1", "concept_balanced_accuracy"):
            scores.add(metric, defined_mean(found[metric]), split=name)
        if name == "test":
            by_concept = found
        for metric, values in value_statistics(
            predicted, true, schema, np.ones((1, len(true)))
        ).items():
            scores.add(metric, defined_mean(values), split=name)
            if name == "test":
                by_concept[metric] = values

    true, bootstrap = subject.test.concepts, subject.bootstrap
    drawn = concept_statistics(subject.concepts, true, schema, bootstrap.weights)
    scores.add_draws(
        "concept_exact_match", Draws(drawn.pop("concept_exact_match"), bootstrap.count())
    )
    drawn |= value_statistics(subject.concepts, true, schema, bootstrap.weights)
    known, present, absent = (
        np.array([bootstrap.count(rows) for rows in where.T])
        for where in (~np.isnan(true), true == 1, true == 0)
    )
    scores.arrays["rarer.concept_auc"] = rarer = np.minimum(present, absent)
    for metric, values in drawn.items():
        own = metric in ("concept_auc", "concept_average_precision", "value_f1")
        columns = np.arange(true.shape[1]) if own else schema.attribute_of(true.shape[1])
        scores.arrays[f"by_concept.{metric}"] = by_concept[metric][0, columns]
        scores.add_concept_draws(metric, Draws(values, bootstrap.count()), columns=columns)
        scores.widen(metric, rarer if own else known)

    prevalence = defined_means(true, 0)
    commonest = np.broadcast_to(np.nan_to_num(prevalence), true.shape)
    guessed = concept_statistics(commonest, true, schema, np.ones((1, len(true))))
    chance = {
        "concept_accuracy": concept_accuracy(commonest, true, exclusive=groups).value,
        "concept_average_precision": defined_mean(prevalence[prevalence > 0]).value,
        "value_f1": defined_mean((2 * prevalence / (1 + prevalence))[prevalence > 0]).value,
        "concept_exact_match": _commonest_share(np.nan_to_num(true)),
        **{m: defined_mean(guessed[m]).value for m in ("concept_f1", "concept_balanced_accuracy")},
    }
    scores.arrays |= {
        "predicted_concepts": subject.concepts.astype(np.float32),
        "true_concepts": true,
        "by_concept.prevalence": prevalence,
        **{f"chance.{metric}": np.array(value) for metric, value in chance.items()},
    }
    return scores


def _task(subject: Subject) -> Scores:
    scores, labels, bootstrap = Scores(), subject.test.labels, subject.bootstrap
    usual = subject.splits.get("train", subject.test).labels
    positive = positive_class(
        subject.description.class_names, subject.brief.measure.positive_class, usual
    )

    def statistics(
        task: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        found = task_statistics(task, labels, weights)
        return found | diagnostic_statistics(task, labels, positive, weights)

    scores.arrays["positive_class"] = np.array(positive)
    for name, (_, task) in subject.predicted.items():
        assert task is not None
        once = np.ones((1, len(task)))
        for metric, value in statistics(task, subject.splits[name].labels, once).items():
            scores.add(metric, value.item(), split=name)
    assert subject.task is not None
    for metric, values in statistics(subject.task, labels, bootstrap.weights).items():
        scores.add_draws(metric, Draws(values, bootstrap.count()))
    shares = np.bincount(labels, minlength=subject.task.shape[1]) / len(labels)
    chance = statistics(
        np.broadcast_to(shares, subject.task.shape), labels, np.ones((1, len(labels)))
    )
    scores.arrays |= {f"chance.{metric}": value[0] for metric, value in chance.items()}
    scores.arrays |= {"predicted_task": subject.task.astype(np.float32), "labels": labels}
    if bootstrap.count() < len(labels):
        scores.arrays["groups"] = bootstrap.units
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
            fault=lambda auc: 2 * (1 - auc),
        ),
    },
)
