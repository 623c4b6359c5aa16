"""Whether a predicted concept tells more than its meaning: of the label, or of other concepts."""

from __future__ import annotations

import functools

import numpy as np

from cbm_jax import metrics
from cbm_jax.auditing.cohort import Cohort
from cbm_jax.auditing.measure import LEAKS, Measure, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.impurity import Oracle
from cbm_jax.metrics.matrices import SSIM_WINDOW
from cbm_jax.metrics.niches import niche_impurities
from cbm_jax.models.model import decoder_of
from cbm_jax.models.responses import owners
from cbm_jax.runs.details import (
    Correlations,
    Purity,
)
from cbm_jax.runs.scores import Score, Scores, dotted
from cbm_jax.statistics import Mean, defined_means
from data_pipelines.errors import InputError
from data_pipelines.schema import ConceptSchema


def _likeness(
    subject: Subject, metric: str, a: np.ndarray, b: np.ndarray, span: int, variant: str = ""
) -> Scores:
    if len(a) < SSIM_WINDOW:
        return Scores(skipped={"Similarity of matrices": f"it needs {SSIM_WINDOW} concepts"})
    scores, groups = Scores(), subject.schema.groups
    scores.add(metric, metrics.matrix_ssim(a, b, data_range=span, exclusive=groups), variant)
    return scores


def _oracle(subject: Subject) -> Oracle:
    """It depends on the truth alone, so the models of a run share it."""
    true = np.asarray(subject.yes_no(), np.float32)
    return _oracle_of(true.tobytes(), true.shape, subject.schema)


@functools.lru_cache(maxsize=2)
def _oracle_of(truth: bytes, shape: tuple[int, ...], schema: ConceptSchema) -> Oracle:
    return Oracle(np.frombuffer(truth, np.float32).reshape(shape), schema.groups)


def _impurity_of_vectors(subject: Subject) -> Scores:
    """Where a bottleneck passes on a vector for each concept, a probe also gets to read that."""
    assert subject.model and subject.encoded is not None
    scores, decoder = Scores(), decoder_of(subject.model)
    received, attribute_of = (
        decoder.representation(subject.encoded),
        subject.schema.attribute_of(subject.concepts.shape[1]),
    )
    if received.shape == subject.concepts.shape:
        return scores
    try:
        owner = owners(decoder, subject.encoded)
    except InputError as error:
        return Scores(skipped={"Oracle impurity of vectors": str(error)})
    sizes = np.bincount(owner[owner >= 0], minlength=attribute_of.max() + 1)
    if sizes.sum() != len(attribute_of) and sizes.min() == sizes.max() > 1:
        vectors = np.stack([received[:, owner == attribute] for attribute in attribute_of], 1)
        protocol = subject.brief.measure.ois_protocol[0]
        result = _oracle(subject).impurity(vectors, subject.seed, protocol)
        variant = dotted("" if protocol == "paired" else protocol, "vectors")
        scores.add("ois", Mean(result.score, result.n_undefined), variant)
    return scores


def _oracle_impurity(subject: Subject) -> Scores:
    scores = Scores.of(matrices := Purity({}, {}))
    for protocol in subject.brief.measure.ois_protocol:
        variant = "" if protocol == "paired" else protocol
        result = _oracle(subject).impurity(subject.concepts, subject.seed, protocol)
        squares = defined_means(np.square(result.purity - result.oracle), 1)
        score = Score.of_concepts(2 * np.sqrt(squares)).but(Mean(result.score, result.n_undefined))
        scores.add("ois", score, variant)
        scores.add("ois_floor", Mean(result.floor, result.n_undefined), variant)
        scores.update(_likeness(subject, "purity_ssim", result.oracle, result.purity, 1, variant))
        matrices.purity[variant], matrices.oracle[variant] = result.purity, result.oracle
    return scores


def _niche_impurity(cohort: Cohort) -> list[Scores]:
    true, groups = cohort[0].yes_no(), cohort[0].schema.groups
    found = [Scores() for _ in cohort]
    each = niche_impurities([s.concepts for s in cohort], true, [s.seed for s in cohort], groups)
    for scores, niches in zip(found, each, strict=True):
        scores.add("nis", Score.of_concepts(niches.by_concept))
    return found


def _information(subject: Subject) -> Scores:
    scores, predicted, true, seed = Scores(), subject.concepts, subject.yes_no(), subject.seed
    if subject.description.has_classes:
        task = metrics.concept_task_leakage(predicted, true, subject.test.labels, seed=seed)
        scores.add("ctl", Score.of_concepts(task.by_concept))
    groups = subject.schema.groups
    between = metrics.interconcept_leakage(predicted, true, seed=seed, exclusive=groups)
    scores.add("icl", Score.of_concepts(between.by_concept))
    actual, guessed = metrics.pearson(subject.values()[1]), metrics.pearson(*subject.values())
    scores.keep(Correlations(actual, guessed))
    scores.update(_likeness(subject, "correlation_ssim", actual, guessed, 2))
    return scores


OIS = Measure(
    (
        Step("Leakage", _oracle_impurity, ("samples", "yes_no")),
        Step("", _impurity_of_vectors, ("label", "samples", "model", "yes_no"), of_encoder=False),
    ),
    {
        "ois": Term(
            LEAKS,
            "Oracle impurity",
            "How much more, or less, a predicted concept tells of the others than the true one "
            "does.",
            "0",
            column="OIS",
            headline_variants=("vectors",),
            by_concept=True,
        ),
        "ois_floor": Term(
            LEAKS, "Floor of oracle impurity", "What the true concepts score.", headline=False
        ),
        "purity_ssim": Term(
            LEAKS,
            "Likeness of purity",
            "The structural similarity (SSIM) of the oracle and purity matrices.",
            "1",
            headline=False,
        ),
    },
)
NIS = Measure(
    (Step("Leakage", _niche_impurity, ("samples", "yes_no"), of_cohort=True),),
    {
        "nis": Term(
            LEAKS,
            "Niche impurity",
            "How well a concept can be read from predictions that do not correlate with it.",
            "0.475",
            0.475,
        )
    },
)
INFORMATION = Measure(
    (Step("Leakage", _information, ("samples", "yes_no")),),
    {
        "ctl": Term(
            LEAKS,
            "Concept-task leakage",
            "The information about the label that a predicted concept has beyond the true one's.",
            "0",
            by_concept=True,
        ),
        "icl": Term(
            LEAKS,
            "Inter-concept leakage",
            "The information that predicted concepts have about each other beyond the true ones'.",
            "0",
        ),
        "correlation_ssim": Term(
            LEAKS,
            "Likeness of correlations",
            "The structural similarity (SSIM) of two matrices: the true concepts' correlations "
            "with each other, and the predicted concepts' with the true ones.",
            "1",
            headline=False,
        ),
    },
)
