"""The measures that need only labels, and their intervals, against plain versions."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from cbm_jax import InputError, metrics
from cbm_jax.metrics.bootstrap import as_weights, mean_over_samples
from cbm_jax.metrics.shortcuts import usual_partners


@pytest.mark.parametrize("seed", range(3))
def test_auc_within_class_pools_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice([0, 2, 3, 7], 90), rng.random((90, 3)).round(1)
    true = np.where(rng.random((90, 3)) < 0.1, np.nan, rng.random((90, 3)) < [0.3, 0.7, 0])
    true[labels == 2, 0], true[:, 2] = 1, labels == 3
    weights = metrics.resample_weights(90, draws=3, seed=seed)
    result = metrics.concept_auc_within_class(scores, true, labels, weights=weights)

    def pooled(rows, j):
        wins = pairs = 0
        for label in set(labels):
            own = rows[(labels[rows] == label) & ~np.isnan(true[rows, j])]
            if count := (true[own, j] == 1).sum() * (true[own, j] == 0).sum():
                wins += count * roc_auc_score(true[own, j], scores[own, j])
                pairs += count
        return wins / pairs if pairs else np.nan

    for found, counts in zip([result.value, *result.draws], [1, *weights], strict=True):
        np.testing.assert_allclose(
            found, [pooled(np.arange(90).repeat(counts), j) for j in range(3)]
        )
    assert (result.mean.n_undefined, result.count[2]) == (1, 0)
    assert np.isnan([result.low[2], result.high[2]]).all()


def test_a_model_that_knows_only_the_class_is_at_chance_within_it():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    true = rng.random((600, 200)) < np.array([0.1, 0.5, 0.9])[labels, None]
    predicted = labels[:, None] + 0.1 * rng.normal(size=true.shape)
    result = metrics.concept_auc_within_class(predicted, true, labels)
    assert metrics.roc_auc(predicted, true).min() > 0.75
    assert 0.9 <= np.mean((result.low < 0.5) & (result.high > 0.5)) < 0.99


def test_class_lookup_is_a_tree_on_the_class():
    rng = np.random.default_rng(0)
    labels, true = rng.integers(4, size=50), rng.random((50, 3)) < 0.4
    tree = DecisionTreeRegressor().fit(labels[:, None], true)
    expected = tree.predict(np.arange(4)[:, None])
    np.testing.assert_allclose(metrics.class_lookup(true, labels, range(4)), expected)


def test_class_lookup_falls_back_on_what_is_known():
    true = np.array([[1, 0, 0, 1, np.nan], [0, 1, 0, np.nan, np.nan], [0, 1, 0, 0, np.nan]])
    found = metrics.class_lookup(true, [0, 1, 2], [1, 9], exclusive=[[0, 1, 2]])
    np.testing.assert_allclose(found, [[0, 1, 0, 0.5, 0.5], [1 / 3, 2 / 3, 0, 0.5, 0.5]], 1e-6)
    unknown = metrics.class_lookup([[np.nan] * 4], [0], [0], exclusive=[range(4)])
    np.testing.assert_allclose(unknown, 0.25)


def test_recall_falls_without_the_partner_that_the_model_reads():
    rng = np.random.default_rng(0)
    train, true = (rng.random((2, 800, 3)) < 0.4).astype(float)
    train[:700, 0] = train[:700, 2]
    true[::7, 2] = np.nan
    predicted = np.nan_to_num(true)
    predicted[:, 0] *= (predicted[:, 2] == 1) | (rng.random(800) < 0.2)
    result = metrics.partner_recall(predicted, true, train)
    assert result.partner.tolist() == [2, -1, 0]
    for found, rows in ((result.together, true[:, 2] == 1), (result.alone, true[:, 2] == 0)):
        assert found.value[0] == pytest.approx(recall_score(true[rows, 0], predicted[rows, 0]))
        assert found.count.tolist()[:2] == [true[rows, 0].sum(), 0]
    assert 0.6 < result.gap.low[0] < result.gap.value[0] < result.gap.high[0] < 0.95
    assert result.gap.low[2] < 0 < result.gap.high[2]
    assert np.isnan(result.gap.value[1])
    with pytest.raises(InputError, match="train_concepts has 2 concepts"):
        metrics.partner_recall(predicted, true, train[:, :2])


def test_a_value_is_found_when_it_is_the_largest():
    values = np.eye(3)[np.arange(30) % 3]
    true = np.c_[values, values[:, 0]]
    assert usual_partners(true, exclusive=[[0, 1, 2]]).tolist() == [3, -1, -1, 0]
    result = metrics.partner_recall(0.3 + 0.1 * true, true, true, exclusive=[[0, 1, 2]])
    np.testing.assert_array_equal(result.together.value, [1, np.nan, np.nan, 0])
    assert np.isnan(result.alone.value).all()


def test_intervals_match_scipy_and_a_few_hits_are_not_certainty():
    values = np.full((200, 3), np.nan)
    values[:, 0], values[:3, 1], values[:40, 2] = np.random.default_rng(0).random(200), 1, 0
    result = mean_over_samples(values, as_weights(None, 200))
    expected = [
        stats.bootstrap([values[:, 0]], np.mean, method="percentile", rng=0).confidence_interval,
        stats.binomtest(3, 3).proportion_ci(),
        stats.binomtest(0, 40).proportion_ci(),
    ]
    np.testing.assert_allclose(np.c_[result.low, result.high], expected, atol=0.035)
    with pytest.raises(InputError, match=r"shape \(draws, 200\)"):
        as_weights(np.ones((5, 20)), 200)


def test_contributions_of_a_linear_predictor():
    concepts = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 0], [0, 1, 1]])
    classes, weight = np.array([0, 0, 0, 2]), np.array([[3, 1, -1], [0, 0, 0], [1, 2, 2]])
    relevance = concepts * weight[classes]
    result = metrics.concept_contributions(relevance, classes, num_classes=4)
    np.testing.assert_array_equal(result.by_sample[[0, 2]], [[0.75, 0, -0.25], [np.nan] * 3])
    np.testing.assert_array_equal(result.by_class[::2], [[0.75, 0.125, -0.125], [0, 0.5, 0.5]])
    assert result.count.tolist() == [2, 0, 1, 0]
    assert result.low[0, 1] < 0 and result.high[0, 1] > 0.25  # Two images settle little.
    assert np.isnan([result.by_class[3], result.low[2]]).all()
    vectors = np.stack([2 * result.by_sample, -result.by_sample], -1)
    again = metrics.concept_contributions(vectors, classes, num_classes=4)
    np.testing.assert_array_equal(again.by_class, result.by_class)
