"""Measures of accuracy, leakage, locality and intervention, on plain arrays from any framework.

An undefined value is NaN. Means leave it out, and count it. `exclusive` lists the columns of each
categorical attribute, such as `[[0, 1, 2], [5, 6]]`.
"""

from cbm_jax.metrics.accuracy import (
    concept_accuracy,
    concept_balanced_accuracy,
    concept_exact_match,
    concept_f1,
    task_accuracy,
    task_balanced_accuracy,
    task_f1,
)
from cbm_jax.metrics.auc import average_precision, roc_auc
from cbm_jax.metrics.bootstrap import resample_weights
from cbm_jax.metrics.contributions import concept_contributions
from cbm_jax.metrics.evidence import evidence_outside
from cbm_jax.metrics.impurity import oracle_impurity
from cbm_jax.metrics.information import concept_task_leakage, interconcept_leakage
from cbm_jax.metrics.interventions import intervention_curve, logit_levels
from cbm_jax.metrics.leakage import leakage_scores
from cbm_jax.metrics.matrices import matrix_ssim, pearson
from cbm_jax.metrics.niches import niche_impurity
from cbm_jax.metrics.removal import concept_removal
from cbm_jax.metrics.saliency import locality, task_relevance_iou
from cbm_jax.metrics.sharing import evidence_borrowed, evidence_overlap
from cbm_jax.metrics.shortcuts import class_lookup, concept_auc_within_class, partner_recall

__all__ = [
    "average_precision",
    "class_lookup",
    "concept_accuracy",
    "concept_auc_within_class",
    "concept_balanced_accuracy",
    "concept_contributions",
    "concept_exact_match",
    "concept_f1",
    "concept_removal",
    "concept_task_leakage",
    "evidence_borrowed",
    "evidence_outside",
    "evidence_overlap",
    "interconcept_leakage",
    "intervention_curve",
    "leakage_scores",
    "locality",
    "logit_levels",
    "matrix_ssim",
    "niche_impurity",
    "oracle_impurity",
    "partner_recall",
    "pearson",
    "resample_weights",
    "roc_auc",
    "task_accuracy",
    "task_balanced_accuracy",
    "task_f1",
    "task_relevance_iou",
]
