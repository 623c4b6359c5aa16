"""Whether a concept is guessed from the class or from another concept. These need only labels."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import WHERE, Measure, Step, Term
from cbm_jax.auditing.resampling import score_of
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.accuracy import concept_statistics
from cbm_jax.metrics.bootstrap import as_weights
from cbm_jax.metrics.pairs import number_pair_statistics, pair_statistics
from cbm_jax.metrics.shortcuts import (
    class_lookup,
    concept_auc_within_class,
    recall_beside,
    usual_partners,
)
from cbm_jax.runs.details import (
    Pairs,
)
from cbm_jax.runs.scores import Score, Scores
from cbm_jax.statistics import Draws

_MOST_OTHERS = 64  # Those whose labels go with a concept's most, where there are more.
_OPPOSED = 0.3  # Beyond this, what a concept may lean on is the other's absence.


def _within_class(subject: Subject) -> Scores:
    scores, test, bootstrap = Scores(), subject.test, subject.bootstrap
    found = concept_auc_within_class(
        subject.concepts, test.concepts, test.labels, weights=bootstrap.weights
    )
    scores.add("concept_auc_within_class", score_of(found, bootstrap.count()))
    return scores


def _from_training_labels(subject: Subject) -> Scores:
    scores, train, test, schema = Scores(), subject.splits["train"], subject.test, subject.schema
    weights, count = subject.bootstrap.weights, subject.bootstrap.count()
    lookup = class_lookup(train.concepts, train.classes, test.classes, exclusive=schema.groups)
    found = concept_statistics(lookup, subject.yes_no(), schema, as_weights(weights, len(test)))
    columns = schema.attribute_of(lookup.shape[1])
    for name in ("f1", "accuracy") if subject.description.has_classes else ():
        values = found[f"concept_{name}"]
        score = Score.of_concepts(values[0], Draws(values[1:], count, count), columns=columns)
        scores.add(f"class_lookup_{name}", score)
    partners = np.asarray(
        subject.brief.partners or usual_partners(train.concepts, exclusive=schema.groups)
    )
    recall = recall_beside(subject.concepts, subject.yes_no(), partners, schema.groups, weights)
    scores.add("recall_with_partner", score_of(recall.together, count, partner=partners))
    scores.add("recall_without_partner", score_of(recall.alone, count, partner=partners))
    return scores


def _pairs(subject: Subject) -> Scores:
    size, held_out = subject.concepts.shape[1], subject.held_out
    correlation = subject.label_correlation
    attribute = subject.schema.attribute_of(size)
    closeness = np.where(attribute[:, None] == attribute, -1, np.abs(correlation))
    others = np.argsort(-closeness, axis=1, kind="stable")[:, : min(size, _MOST_OTHERS)]
    places = np.arange(size)[:, None], others
    opposed, following = correlation[places] < -_OPPOSED, None
    together, apart, agreement = pair_statistics(*held_out, others, opposed)
    if subject.numbers.any():
        values = np.concatenate([subject.values(split)[1] for split in subject.predicted])
        following, agreeing = number_pair_statistics(*held_out, others, opposed, values)
        numbers = subject.numbers[:, None] | subject.numbers[others]
        following[0, ~numbers] = together[0, numbers] = apart[0, numbers] = np.nan
        agreement = np.where(numbers, agreeing, agreement)
    others, declared = np.where(closeness[places] < 0, -1, others), ~subject.apart[places]
    return Scores.of(
        Pairs(others, correlation[places], together, apart, agreement, declared, following)
    )


SHORTCUTS = Measure(
    (
        Step("", _within_class, ("label", "classes")),
        Step(
            "The class lookup and the concepts' partners",
            _from_training_labels,
            ("train", "yes_no"),
        ),
        Step("", _pairs, ("places",)),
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
