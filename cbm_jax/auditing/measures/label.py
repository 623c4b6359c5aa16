"""How often the label is right, or how near."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import RIGHT, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.task import positive_class
from cbm_jax.runs.details import TaskPredictions
from cbm_jax.runs.scores import Score, Scores
from cbm_jax.statistics import Draws

_BY_CLASS = (
    "task_f1",
    "task_balanced_accuracy",
    "task_auc",
    "task_sensitivity",
    "task_average_precision",
)


def _task(subject: Subject) -> Scores:
    assert subject.task is not None
    labels, bootstrap, kind = subject.test.labels, subject.bootstrap, subject.task_type
    names, usual = (
        subject.description.class_names,
        subject.splits.get("train", subject.test).classes,
    )
    positive = positive_class(
        names * subject.description.has_classes, subject.brief.measure.positive_class, usual
    )
    groups = bootstrap.units if bootstrap.count() < len(labels) else None
    scores = Scores.of(TaskPredictions(subject.task.astype(np.float32), labels, positive, groups))

    def measured(task: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        found = kind.metrics(task, labels, np.ones((1, len(labels))), positive)
        return {metric: value.item() for metric, value in found.items()}

    for split, (_, task) in subject.predicted.items():
        for metric, value in measured(np.asarray(task), subject.splits[split].labels).items():
            if "." not in metric:
                scores.add(metric, value, split=split)
    found, rarest = measured(subject.task, labels), _rarest(subject)
    chance = measured(np.broadcast_to(kind.guess(labels, len(names)), subject.task.shape), labels)
    for name, values in kind.metrics(subject.task, labels, bootstrap.weights, positive).items():
        metric, _, place = name.partition(".")
        size = rarest[int(place)] if place else sum(rarest)
        draws = Draws(values, min(bootstrap.count(), size if metric in _BY_CLASS else np.inf))
        scores.add(metric, Score.of(found[name], draws, chance[name]), place and names[int(place)])
    return scores


def _rarest(subject: Subject) -> list[int]:
    """For each label: a rate that weighs its classes alike is as sure as this many samples."""
    count, labels = subject.bootstrap.count, subject.test.labels
    if labels.ndim == 2:
        return [min(count(own == 0), count(own == 1)) for own in labels.T]
    counts = [count(subject.test.classes == label) for label in np.unique(subject.test.classes)]
    return [min(counts) * (len(counts) - 1) or len(labels)]


STEP = Step("Task accuracy", _task, ("label", "task"), of_encoder=False)
TERMS = {
    "task_accuracy": Term(
        RIGHT,
        "Label correct",
        "The share of images given the right class, or of several labels that are right.",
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
    "task_exact_match": Term(
        RIGHT,
        "All labels correct",
        "The share of images with every label right.",
        "1",
        column="all labels",
    ),
    "task_average_precision": Term(
        RIGHT,
        "Label average precision",
        "The precision of finding a label, averaged over its images and then over labels.",
        "1",
        column="label AP",
    ),
    "task_rmse": Term(
        RIGHT,
        "Label RMSE",
        "The root of the mean squared error, in the label's own units.",
        "0",
        column="label RMSE",
        is_share=False,
    ),
    "task_mae": Term(
        RIGHT,
        "Label MAE",
        "The mean size of the error, in the label's own units.",
        "0",
        is_share=False,
    ),
    "task_r2": Term(
        RIGHT,
        "Label R\N{SUPERSCRIPT TWO}",
        "The share of the label's variance that is explained.",
        "1",
        column="label R2",
        is_share=False,
    ),
    "task_correlation": Term(
        RIGHT,
        "Label correlation",
        "Pearson's correlation of the predicted label with the true one.",
        "1",
        is_share=False,
    ),
}
