"""Whether a concept is guessed from the class or from another concept. These need only labels."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.intervals import Draws
from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.accuracy import concept_statistics
from cbm_jax.metrics.bootstrap import as_weights
from cbm_jax.metrics.checks import defined_mean
from cbm_jax.metrics.shortcuts import (
    class_lookup,
    concept_auc_within_class,
    recall_beside,
    usual_partners,
)


def _within_class(subject: Subject) -> Scores:
    scores, test, bootstrap = Scores(), subject.test, subject.bootstrap
    found = concept_auc_within_class(
        subject.concepts, test.concepts, test.labels, weights=bootstrap.weights
    )
    scores.add_estimate("concept_auc_within_class", found, bootstrap.count())
    return scores


def _from_training_labels(subject: Subject) -> Scores:
    scores, train, test, schema = Scores(), subject.splits["train"], subject.test, subject.schema
    weights, count = subject.bootstrap.weights, subject.bootstrap.count()
    lookup = class_lookup(train.concepts, train.labels, test.labels, exclusive=schema.groups)
    found = concept_statistics(lookup, test.concepts, schema, as_weights(weights, len(test)))
    columns = schema.attribute_of(lookup.shape[1])
    for name in ("f1", "accuracy") if subject.description.class_names else ():
        metric, values = f"class_lookup_{name}", found[f"concept_{name}"]
        scores.add(metric, defined_mean(values[0]))
        scores.arrays[f"by_concept.{metric}"] = values[0, columns]
        scores.add_concept_draws(metric, Draws(values[1:], count), columns=columns)

    partners = subject.brief.partners or usual_partners(train.concepts, exclusive=schema.groups)
    recall = recall_beside(
        subject.concepts, test.concepts, np.asarray(partners), schema.groups, weights
    )
    scores.add_estimate("recall_with_partner", recall.together, count)
    scores.add_estimate("recall_without_partner", recall.alone, count)
    scores.arrays["partner.usual"] = np.asarray(recall.partner)
    return scores


SHORTCUTS = Measure(
    (
        Step("", _within_class, ("label",)),
        Step("The class lookup and the concepts' partners", _from_training_labels, ("train",)),
    ),
    {
        "concept_auc_within_class": Term(
            WHERE,
            "Concept AUC within a class",
            "The AUC among images of one class. Near 0.5, the model has learned the class and not "
            "the concept. It is undefined for a concept that varies within no class.",
            "1",
            0.5,
            by_concept=True,
            fault=lambda auc: 2 * (1 - auc),
        ),
        "class_lookup_f1": Term(
            WHERE,
            "F1 of guessing from the class",
            "The concept F1 of a baseline that sees no image, and guesses each concept from the "
            "true class. A model should beat it.",
            of_attributes=True,
            by_concept=True,
        ),
        "class_lookup_accuracy": Term(
            WHERE,
            "Accuracy of guessing from the class",
            "The concept accuracy of guessing each concept from the true class.",
            headline=False,
            of_attributes=True,
        ),
        "recall_with_partner": Term(
            WHERE,
            "Found with its usual partner",
            "How often a concept is found in images that also show the concept that it most "
            "correlates with in training.",
            "1",
        ),
        "recall_without_partner": Term(
            WHERE,
            "Found without its usual partner",
            "How often a concept is found in images that lack that partner. If this is much "
            "lower, the model leans on the partner.",
            "1",
        ),
    },
)
