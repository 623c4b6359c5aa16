"""Intervals cover the truth, and the statistics of a pair agree with scikit-learn's and SciPy's."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from cbm_jax.metrics.pairs import pair_statistics
from cbm_jax.statistics import mean_interval, share_interval
from cbm_jax.verdict import Interval


@pytest.mark.parametrize(("rate", "size"), [(0.5, 8), (0.9, 20), (0.99, 50), (0.03, 200)])
def test_a_shares_interval_covers_it(rate, size):
    shares = np.random.default_rng(0).binomial(size, rate, 4000) / size
    low, high = share_interval(shares, np.sqrt(shares * (1 - shares) / size), np.full(4000, size))
    assert np.mean((low <= rate) & (rate <= high)) >= 0.93
    exact = stats.binomtest(round(shares[0] * size), size).proportion_ci()
    assert (low[0], high[0]) == pytest.approx(tuple(exact), abs=0.07)


def test_a_means_interval_is_students():
    values = np.array([0.2, 0.5, 0.4])
    expected = stats.t.interval(0.95, 2, values.mean(), stats.sem(values))
    assert mean_interval(values.mean(), stats.sem(values), 3) == pytest.approx(expected)


def test_a_seed_that_diverged_makes_no_interval_surer():
    one = Interval(0.8, 0.7, 0.9, 20)
    assert Interval.over_seeds([one, Interval()], True).at(()) == pytest.approx(one)


def test_a_pairs_statistics_and_their_errors():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        truth = (rng.random((120, 2)) < 0.5).astype(float)
        logits = truth @ [[1, 0], [0.5, 1]] + rng.normal(size=(120, 2)) @ [[1, 0.6], [0, 0.8]]
        others = np.array([[1], [0]])
        found.append(pair_statistics(logits, truth, np.arange(120), others, others < 0)[..., 0, 0])
    apart = truth[:, 0] != truth[:, 1]
    expected = [roc_auc_score(truth[rows, 0], logits[rows, 0]) for rows in (~apart, apart)]
    np.testing.assert_allclose(found[-1][:2, 0], expected, rtol=1e-5)
    values, errors, _ = np.transpose(found, (2, 0, 1))
    assert values[:, 2].mean() == pytest.approx(0.6, abs=0.02)
    np.testing.assert_allclose(errors.mean(0), values.std(0), rtol=0.15)
