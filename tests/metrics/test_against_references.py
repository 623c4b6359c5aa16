"""Each metric against a known answer, or a plain implementation from elsewhere."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from skimage.metrics import structural_similarity
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import accuracy_score, jaccard_score, mutual_info_score, roc_auc_score
from sklearn.neural_network import MLPClassifier

from cbm_jax import InputError, metrics
from cbm_jax.metrics.accuracy import concept_auc
from cbm_jax.metrics.impurity import hold_out, impurity_of
from experiments.planted_leaks import planted


def leaky(strength, samples=1000, concepts=4):
    """Each prediction is right, and its confidence leaks the next concept."""
    rng = np.random.default_rng(0)
    true = (rng.random((samples, concepts)) < 0.5).astype(float)
    leak = strength * (np.roll(true, -1, axis=1) - 0.5)
    return special.expit(6 * true - 3 + leak + 0.4 * rng.normal(size=true.shape)), true


def test_auc_known_answers():
    scores, labels = (
        np.array([[0.1, 0.4, 0.35, 0.8]] * 2).T,
        np.array([[0, 0, 1, 1], [0, 0, 0, 0]]).T,
    )
    np.testing.assert_array_equal(metrics.roc_auc(scores, labels), [0.75, np.nan])
    assert concept_auc(scores, labels) == (0.75, 1)
    assert metrics.roc_auc([0.3] * 4, [0, 0, 1, 1]) == 0.5
    assert metrics.roc_auc([0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1]) == 1


@pytest.mark.parametrize("seed", range(4))
def test_accuracies_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, true = rng.random((60, 3)).round(1), (rng.random((60, 3)) < 0.4).astype(float)
    assert metrics.concept_exact_match(scores, true).value == accuracy_score(true, scores >= 0.5)
    assert metrics.task_accuracy(scores, true[:, 0]) == accuracy_score(true[:, 0], scores.argmax(1))
    top = scores.max(1, keepdims=True)
    kept = top[:, 0] > 0.4
    expected = jaccard_score(
        true[kept], (scores - 0.4 >= (top - 0.4) / 10)[kept], average="samples"
    )
    assert metrics.task_relevance_iou(scores[kept] - 0.4, true[kept]).value == pytest.approx(
        expected
    )
    true[rng.random(true.shape) < 0.2] = np.nan
    known = ~np.isnan(true)
    assert metrics.concept_accuracy(scores, true) == (
        accuracy_score(true[known], scores[known] >= 0.5),
        (~known).sum(),
    )
    expected = [
        roc_auc_score(t[k], s[k]) for s, t, k in zip(scores.T, true.T, known.T, strict=True)
    ]
    np.testing.assert_allclose(metrics.roc_auc(scores, true), expected)
    both = known[:, 0] & known[:, 1]
    assert metrics.pearson(true)[0, 1] == pytest.approx(stats.pearsonr(*true[both, :2].T).statistic)


def test_no_positive_relevance_picks_no_concept():
    assert metrics.task_relevance_iou([[-1, -2], [0, 0]], [[1, 0], [0, 0]]) == (0, 1)


def test_ssim_matches_scikit_image():
    predicted, true = leaky(2, concepts=12)
    a, b = metrics.pearson(true), metrics.pearson(predicted)
    np.testing.assert_allclose(b, np.corrcoef(predicted.T), atol=1e-9)
    assert metrics.matrix_ssim(a, b, data_range=2).value == pytest.approx(
        structural_similarity(a, b, data_range=2)
    )
    constant = metrics.pearson(np.c_[true, np.full(len(true), 0.3)])
    assert metrics.matrix_ssim(constant, np.pad(b, (0, 1)), data_range=2) == pytest.approx(
        (structural_similarity(a, b, data_range=2), 1)
    )
    assert np.isnan(metrics.matrix_ssim(a[:6, :6], b[:6, :6], data_range=2).value)


def test_ctl_and_icl_match_scikit_learn():
    predicted, true = leaky(1.5, samples=400, concepts=3)
    labels = (true[:, 1] + 2 * true[:, 2]).astype(int)
    gain = mutual_info_classif(predicted, labels, random_state=0) - [
        mutual_info_score(t, labels) for t in true.T
    ]
    expected = np.maximum(gain / mutual_info_score(labels, labels), 0)
    np.testing.assert_allclose(
        metrics.concept_task_leakage(predicted, true, labels).by_concept, expected, atol=2e-3
    )

    soft = np.array(
        [mutual_info_regression(predicted, column, random_state=0) for column in predicted.T]
    )
    hard = np.array([[mutual_info_score(a, b) for a in true.T] for b in true.T])
    excess = np.maximum(
        np.subtract(*(m / np.sqrt(np.outer(np.diag(m), np.diag(m))) for m in (soft, hard))), 0
    )
    np.testing.assert_allclose(
        metrics.interconcept_leakage(predicted, true).by_concept, excess.sum(1) / 2, atol=2e-3
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nis_rises_with_a_hidden_leak_as_a_scikit_learn_network_finds():
    (train, test), betas, scores = hold_out(2000, np.random.default_rng(0)), np.arange(20) / 20, []
    for strength in (0, 1.2):
        predicted, true, _ = planted("hidden", strength)
        network = MLPClassifier((20, 20), batch_size=512, max_iter=1000, random_state=0)
        network.fit(predicted[train], true[train])
        ties = np.abs(np.corrcoef(true[train].T, predicted[train].T)[:12, 12:])
        aucs = [
            [
                roc_auc_score(
                    true[test, i], network.predict_proba(predicted[test] * (ties[i] <= beta))[:, i]
                )
                for beta in betas
            ]
            for i in range(12)
        ]
        scores.append(metrics.niche_impurity(predicted, true).score)
        assert scores[-1] == pytest.approx(np.trapezoid(aucs, betas).mean(), abs=0.03)
    assert scores[1] > scores[0] + 0.03


def test_perfect_predictions_do_not_leak():
    _, true = leaky(0)
    result = metrics.oracle_impurity(true, true)
    assert (result.score, result.floor) == (0, 0)
    assert metrics.niche_impurity(true, true).score == pytest.approx(0.475, abs=0.03)
    assert metrics.concept_task_leakage(true, true, true[:, 0]).score == 0
    assert metrics.interconcept_leakage(true, true).score == 0
    reference = metrics.oracle_impurity(true, true, protocol="reference", repeats=2)
    assert reference.score == reference.floor > 0.02
    assert (np.diag(reference.oracle) == 1).all()


def test_ois_known_answer():
    assert impurity_of(np.ones((2, 2)), np.array([[1, 0.5], [0.5, 1]])) == pytest.approx(
        0.7071, abs=1e-4
    )


def test_scores_rise_with_a_planted_leak():
    def measures(strength):
        predicted, true = leaky(strength)
        return (
            metrics.oracle_impurity(predicted, true).score,
            metrics.concept_task_leakage(predicted, true, true[:, 0]).score,
            metrics.interconcept_leakage(predicted, true).score,
            metrics.pearson(predicted)[0, 1],
        )

    assert (np.diff([measures(strength) for strength in (0, 0.7, 2.5)], axis=0) > 0).all()


def test_undefined_entries_are_counted():
    predicted, true = leaky(1)
    true[:, 2], true[::3, 0] = 0, np.nan
    result = metrics.oracle_impurity(predicted, true)
    assert result.n_undefined == 4
    assert np.isnan(result.purity[:, 2]).all()
    assert np.isfinite(result.score)
    assert (
        metrics.niche_impurity(predicted, true).n_undefined
        == metrics.interconcept_leakage(predicted, true).n_undefined
        == 1
    )


MEASURES = {
    "ois": metrics.oracle_impurity,
    "nis": metrics.niche_impurity,
    "icl": metrics.interconcept_leakage,
    "ctl": lambda predicted, true: metrics.concept_task_leakage(
        predicted, true, np.arange(len(true)) % 2
    ),
}
MISTAKES = {
    r"shape \(50, 3\), but true concepts \(50, 4\)": lambda p, t: (p[:, :3], t),
    r"must be finite, got nan at index \(0, 0\)": lambda p, t: (p * np.nan, t),
    "must be 0, 1, or NaN for unknown, got 0.5": lambda p, t: (p, t * 0 + 0.5),
    "at least 20 samples, got 5": lambda p, t: (p[:5], t[:5]),
    "If they are logits, apply a sigmoid": lambda p, t: (special.logit(p), t),
}


@pytest.mark.parametrize(("measure", "message"), list(itertools.product(MEASURES, MISTAKES)))
def test_bad_arrays_get_a_clear_error(measure, message):
    with pytest.raises(InputError, match=message):
        MEASURES[measure](*MISTAKES[message](*leaky(0, samples=50)))
