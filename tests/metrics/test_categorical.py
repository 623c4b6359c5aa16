"""Categorical attributes, the field's averages, and their bootstrap."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from skimage.metrics import structural_similarity
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, roc_auc_score

from cbm_jax import InputError, metrics
from cbm_jax.metrics.accuracy import concept_statistics, task_statistics
from cbm_jax.metrics.bootstrap import resample_weights
from cbm_jax.metrics.interventions import draw_trials, guesses_in_turn
from data_pipelines.schema import ConceptSchema

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
GROUPS = [[4, 0, 2], [3, 5]]
ATTRIBUTES = [[4, 0, 2], [1], [3, 5], [6]]
SCHEMA = ConceptSchema(GROUPS)
REFERENCES = {
    "accuracy": accuracy_score,
    "f1": lambda *pair, **keywords: f1_score(*pair, average="macro", **keywords),
    "balanced_accuracy": balanced_accuracy_score,
}


def sample(count, seed=0, skill=1.0):
    """Independent attributes: probabilities, the truth, and each attribute's true value."""
    rng, true = np.random.default_rng(seed), np.zeros((count, 7))
    values = np.stack([rng.integers(max(len(a), 2), size=count) for a in ATTRIBUTES], 1)
    for columns, value in zip(ATTRIBUTES, values.T, strict=True):
        true[:, columns] = np.eye(max(len(columns), 2))[value][:, -len(columns) :]
    return SCHEMA.probabilities(skill * (2 * true - 1) + rng.normal(size=true.shape)), true, values


def decisions(predicted):
    return np.stack(
        [predicted[:, a].argmax(1) if a[1:] else predicted[:, a[0]] >= 0.5 for a in ATTRIBUTES], 1
    )


@pytest.mark.parametrize(("count", "seed"), [(3, 0), (4, 1), (8, 2), (60, 3)])
def test_every_draw_matches_scikit_learn_on_the_resampled_rows(count, seed):
    predicted, true, values = sample(count, seed, 0.3)
    predicted, known = predicted.round(1), np.random.default_rng(seed).random(values.shape) < 0.8
    true[~known[:, SCHEMA.attribute_of(7)]] = np.nan
    weights = np.r_[np.ones((1, count), int), resample_weights(count, draws=3, seed=seed)]
    found, said = concept_statistics(predicted, true, SCHEMA, weights), decisions(predicted)
    task = task_statistics(predicted[:, GROUPS[0]], values[:, 0], weights)
    for draw, rows in enumerate(np.repeat(range(count), row) for row in weights):
        for name, reference in REFERENCES.items():
            expected = [
                reference(values[r, a], said[r, a]) if len(r := rows[known[rows, a]]) else np.nan
                for a in range(4)
            ]
            np.testing.assert_allclose(found[f"concept_{name}"][draw], expected)
            expected = reference(values[rows, 0], said[rows, 0])
            assert task[f"task_{name}"][draw] == pytest.approx(expected)
        right = ((said == values) | ~known)[rows[known[rows].any(1)]]
        assert found["concept_exact_match"][draw] == pytest.approx(right.all(1).mean())
        for j, auc in enumerate(found["concept_auc"][draw]):
            kept = rows[~np.isnan(true[rows, j])]
            pair = true[kept, j], predicted[kept, j]
            expected = roc_auc_score(*pair) if len(set(pair[0])) == 2 else np.nan
            assert auc == pytest.approx(expected, nan_ok=True)

    for name in ("concept_f1", "concept_balanced_accuracy"):
        plain = getattr(metrics, name)(predicted, true, exclusive=GROUPS)
        np.testing.assert_allclose(plain, found[name][0])
    for name, draws in task.items():
        assert getattr(metrics, name)(predicted[:, GROUPS[0]], values[:, 0]) == draws[0]
    exact = metrics.concept_exact_match(predicted, true, exclusive=GROUPS)
    assert exact.value == pytest.approx(found["concept_exact_match"][0])
    assert metrics.concept_accuracy(predicted, true, exclusive=GROUPS) == pytest.approx(
        ((said == values)[known].mean(), (~known).sum())
    )


def test_the_largest_value_wins_though_it_is_under_a_half():
    arrays = [[0.4, 0.3, 0.3]], [[1, 0, 0]]
    assert metrics.concept_exact_match(*arrays, exclusive=[[0, 1, 2]]).value == 1
    assert metrics.concept_exact_match(*arrays).value == 0


def test_the_bootstrap_has_the_spread_that_algebra_gives():
    right = np.random.default_rng(0).random(200) < 0.7
    expected = np.sqrt(right.var() / 200)
    weights = resample_weights(200, draws=2000)
    assert (weights.sum(1) == 200).all()
    assert np.std(weights @ right / 200) == pytest.approx(expected, rel=0.05)
    # Five copies of each sample are no more evidence than one.
    groups = np.tile([f"patient {-i}" for i in range(200)], 5)
    np.testing.assert_array_equal(
        resample_weights(1000, groups=groups, draws=2000), np.tile(weights, 5)
    )
    with pytest.raises(InputError, match="groups has shape"):
        resample_weights(3, groups=[1, 2])


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0], [1, np.nan, 0]])
def test_an_attribute_needs_one_true_value(row):
    with pytest.raises(InputError, match=r"Columns \[0, 1, 2\].*Row 1 has"):
        metrics.concept_f1(np.zeros((2, 3)), [[0, 0, 1], row], exclusive=[[0, 1, 2]])


def test_values_of_one_attribute_do_not_leak_into_each_other():
    predicted, true, _ = sample(600, skill=3)
    siblings = SCHEMA.siblings(7)
    plain, grouped = (metrics.oracle_impurity(predicted, true, exclusive=e) for e in ((), GROUPS))
    np.testing.assert_array_equal(grouped.purity, np.where(siblings, np.nan, plain.purity))
    gaps = (plain.purity - plain.oracle)[~siblings]
    assert (grouped.score, grouped.n_undefined) == pytest.approx((2 * np.mean(gaps**2) ** 0.5, 0))

    assert metrics.niche_impurity(true, true).score > 0.52
    niches = metrics.niche_impurity(true, true, exclusive=GROUPS)
    assert (niches.score, niches.n_undefined) == pytest.approx((0.475, 0), abs=0.03)

    leakage = metrics.interconcept_leakage(predicted, true, exclusive=GROUPS)
    apart = metrics.interconcept_leakage(predicted[:, [0, 1, 3, 5, 6]], true[:, [0, 1, 3, 5, 6]])
    assert leakage.by_concept[0] == pytest.approx(apart.by_concept[0], abs=2e-3)
    assert leakage.n_undefined == 0
    one = metrics.interconcept_leakage(predicted[:, 3:6:2], true[:, 3:6:2], exclusive=[[0, 1]])
    assert np.isnan(one.score)


def test_ssim_leaves_pairs_of_values_out_of_its_windows():
    a, b = np.random.default_rng(0).random((2, 7, 7))
    kept = ~SCHEMA.siblings(7)
    # One window holds every entry, so it may as well hold the 41 that count in a row.
    expected = structural_similarity(a[kept], b[kept], win_size=41, data_range=1)
    found = metrics.matrix_ssim(a, np.where(kept, b, np.nan), data_range=1, exclusive=GROUPS)
    assert found == pytest.approx((expected, 0))
    large = np.random.default_rng(0).random((20, 20))
    assert metrics.matrix_ssim(large, large, data_range=1, exclusive=[range(18)]).value == (
        pytest.approx(1)
    )


@pytest.mark.parametrize("masked", ["every value", "the true value", "the first value"])
def test_values_share_their_attributes_region(masked):
    """The first pixel's colour is the attribute, and the second pixel is a lamp."""
    colour, lamp = np.arange(12) % 3, np.arange(12) < 6
    true, images = np.c_[np.eye(3)[colour], lamp], np.zeros((12, 1, 2, 3), np.uint8)
    images[np.arange(12), 0, 0, colour], images[lamp, 0, 1] = 255, 255
    masks = np.zeros((12, 4, 1, 2), bool)
    chosen = {"every value": 1, "the true value": true[:, :3], "the first value": [1, 0, 0]}
    masks[:, :3, 0, 0], masks[:, 3, 0, 1] = chosen[masked], lamp

    def predict(images):  # No value reaches a half, and in the dark the first wins.
        return np.c_[0.3 + images[:, 0, 0] / 2550, images[:, 0, 1, 0] / 255]

    result = metrics.concept_removal(predict, images, true, masks, exclusive=[[0, 1, 2]])
    assert np.diag(result.matrix).tolist() == [0, 1, 1, 1]
    assert result.other == (0, 0)
    maps = np.tile(np.eye(2)[[0, 0, 0, 1], None], (12, 1, 1, 1))
    assert metrics.locality(maps, masks, true, exclusive=[[0, 1, 2]]).positive.tolist() == [1] * 4


def linear_classes(values):
    return special.softmax(values @ np.random.default_rng(1).normal(0, 2, (7, 3)), axis=1)


@pytest.mark.parametrize("order", ["uncertainty", "error", "expected_change"])
def test_policies_rank_whole_attributes_as_plain_loops_do(order):
    predicted, true, values = sample(40, skill=0.2)
    labels, right = linear_classes(true).argmax(1), []

    def outcome(p, columns, t):
        return linear_classes(np.where(np.isin(range(7), columns), t, p)[None])[0]

    for p, t, value, label in zip(predicted, true, values, labels, strict=True):
        priorities = []
        for columns, v in zip(ATTRIBUTES, value, strict=True):
            belief = p[columns] if columns[1:] else [1 - p[columns[0]], p[columns[0]]]
            answers = np.eye(7)[columns] if columns[1:] else [0, 1]
            moves = [abs(outcome(p, columns, a) - outcome(p, [], 0)).sum() for a in answers]
            priorities.append(
                {
                    "uncertainty": stats.entropy(belief),
                    "error": 1 - belief[v],
                    "expected_change": np.dot(belief, moves),
                }[order]
            )
        first = [ATTRIBUTES[a] for a in np.argsort(priorities)[::-1]]
        steps = ([*itertools.chain(*first[:m])] for m in range(5))
        right.append([outcome(p, columns, t).argmax() == label for columns in steps])
    curve = metrics.intervention_curve(
        linear_classes, predicted, true, labels, order=order, exclusive=GROUPS
    )
    np.testing.assert_allclose(curve, np.mean(right, 0))


def test_an_erring_expert_names_one_other_value():
    (predicted, true, values), seen = sample(6000), []
    true[:100, GROUPS[0]] = np.nan

    def classes(corrections):
        seen.append(corrections)
        return np.ones((len(corrections), 3))

    settings = {"schema": SCHEMA, "policy": "random", "error_rate": 0.3, "trials": 1, "seed": 0}
    [trial] = draw_trials(classes, predicted, true, **settings)
    assert len(guesses_in_turn(classes, trial)) == 5
    assert np.isnan(seen[0]).all()
    # Each attribute is as likely to come first as any other, whatever its size.
    np.testing.assert_allclose(np.isfinite(seen[1]).mean(0), 0.25, atol=0.02)
    assert np.isnan(seen[-1][:100, GROUPS[0]]).all()
    said = seen[-1][100:, GROUPS[0]]
    assert (said.sum(1) == 1).all()
    shift = (said.argmax(1) - values[100:, 0]) % 3
    np.testing.assert_allclose(np.bincount(shift) / len(shift), [0.7, 0.15, 0.15], atol=0.02)


def test_a_policy_from_outside_the_package():
    predicted, true, _ = sample(50, skill=0)
    labels, calls = linear_classes(true).argmax(1), []

    def curve(order, **keywords):
        return metrics.intervention_curve(
            linear_classes, predicted, true, labels, order=order, **keywords
        )

    def left_to_right(inputs):
        calls.append("fixed")
        return np.broadcast_to(-np.arange(7), inputs.probabilities.shape)

    def shuffled(inputs):
        calls.append("random")
        return inputs.rng.random(inputs.truth.shape)

    steps = (np.where(np.arange(7) < m, true, predicted) for m in range(8))
    expected = [np.mean(linear_classes(step).argmax(1) == labels) for step in steps]
    np.testing.assert_allclose(curve(left_to_right), expected)
    np.testing.assert_array_equal(curve(shuffled), curve("random"))
    assert calls == ["fixed", *["random"] * 5]
    with pytest.raises(InputError, match=r"policy gave shape \(50, 2\)"):
        curve(lambda inputs: inputs.probabilities[:, :2])
    with pytest.raises(InputError, match="Did you mean uncertainty"):
        curve("uncertain")
    with pytest.raises(InputError, match="groups divides columns"):
        curve("random", groups="aaabbbb", exclusive=GROUPS)
