"""Losses, the schedule and batch norm, on cases with known answers."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cbm_jax
from cbm_jax import core
from cbm_jax.config.plan import Architecture, Hyperparameters, Recipe, Stage
from cbm_jax.encoders.layers import BatchNorm
from cbm_jax.ops import max_pool
from cbm_jax.runs.history import History
from cbm_jax.training.balance import balance_ratios, warn_of_constant_concepts
from cbm_jax.training.setup import Setup
from data_pipelines.batches import Batches
from data_pipelines.schema import ConceptSchema
from tests.support import assert_close, lamps


def loss_at_zero(truth, ratios, weight=1.0, task=False, **recipe):
    """A stage's loss where every logit is zero."""
    samples, concepts = np.shape(truth)
    recipe = Recipe("sgd", 1, batch_size=samples, **recipe)
    stage = Stage("", "images", True, task, "sigmoid", recipe, ())
    architecture = Architecture("", "", 0, concepts, 2, (1, 1), (0,) * 3, (1,) * 3)
    loss = Setup(None, stage, architecture, 1).loss(Hyperparameters(0, 1, 0, weight, 0), ratios)
    outputs = core.Outputs(jnp.zeros((samples, concepts)), jnp.zeros((samples, 2)))
    return loss(outputs, core.Batch(None, jnp.array(truth), jnp.zeros(samples, int))).item()


@pytest.mark.parametrize(
    ("balance", "expected"), [("term", 6.238), ("positive", 3.466), ("none", 0.693)]
)
def test_what_the_ratio_weights(balance, expected):
    loss = loss_at_zero([[1.0], [0.0]], [9.0], concept_balance=balance)
    assert loss == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("batch", 1 + 0.5 * 9 / 4), ("concepts", 1 + 0.5 * 9 / 3), ("koh", (1 + 0.5 * 9) / 2.5)],
)
def test_loss_scales(scale, expected):
    recipe = {"concept_scale": scale, "concept_balance": "term"}
    loss = loss_at_zero(np.ones((4, 3)), [2.0, 3.0, 4.0], 0.5, True, **recipe)
    assert loss == pytest.approx(expected * np.log(2))


def test_constant_concepts_weigh_one_and_are_each_named_once(caplog):
    concepts = np.array([[0, 1, 1, np.nan], [0, 1, 0, np.nan], [0, 1, 0, np.nan]], "f")
    assert balance_ratios(concepts, ConceptSchema()).tolist() == [1, 1, 2, 1]
    warn_of_constant_concepts(concepts, ["wing", "beak", "tail", "song"], "birds")
    said = [re.search(r"are (\w+ \w+),.*: (.*)\.", text).groups() for text in caplog.messages]
    assert said == [("never present", "wing"), ("always present", "beak"), ("never known", "song")]


def test_plateau_is_pytorchs_and_each_member_has_its_own():
    history, rates, active = History.empty(2, 9), [], []
    for epoch in range(9):
        loss = np.array([1.0, 1 / (epoch + 1)])
        history.end_epoch(epoch, {"train_loss": loss, "val_loss": loss}, loss, np.array([2, 2]))
        rates.append(history.rate_factor.copy())
        active.append(history.active[0])
    np.testing.assert_allclose(np.array(rates)[:7, 0], [1, 1, 1, 0.1, 0.1, 0.1, 0.01])
    assert rates[-1][1] == 1
    assert active == [True] * 7 + [False] * 2
    assert history.best_epoch.tolist() == [0, 8]


def running_statistics(x):
    variables = BatchNorm().init(jax.random.key(0), x, False)
    return BatchNorm().apply(variables, x, True, mutable="batch_stats")[1]["batch_stats"]


def test_batch_norm_keeps_pytorchs_statistics():
    statistics = running_statistics(jnp.arange(1.0, 5.0)[:, None])
    assert (statistics["mean"].item(), statistics["var"].item()) == pytest.approx(
        (0.25, 1.0667), abs=1e-4
    )


def test_members_keep_their_own_statistics():
    means = jax.vmap(running_statistics)(jnp.array([[0.0, 2.0], [10.0, 12.0]])[..., None])["mean"]
    np.testing.assert_allclose(means.ravel(), [0.1, 1.1], rtol=1e-6)


def test_pooling_before_normalising_changes_nothing():
    x, pool = (
        np.random.default_rng(0).normal(size=(3, 6, 6, 4)).astype("f"),
        functools.partial(max_pool, window=2),
    )
    variables = BatchNorm().init(jax.random.key(0), x, False)

    def loss(x, scale, early):
        own = {**variables, "params": {"scale": scale, "bias": jnp.ones(4)}}
        y, _ = BatchNorm().apply(own, x, True, pool if early else None, mutable="batch_stats")
        return jnp.sin(y if early else pool(y)).sum()

    gradients = jax.jit(jax.grad(loss, (0, 1)), static_argnums=2)
    scale = jnp.array([1.5, -2, 0.3, -0.1])
    for actual, expected in zip(gradients(x, scale, True), gradients(x, scale, False), strict=True):
        assert_close(actual, expected, 1e-5)


def test_each_seed_and_epoch_has_its_own_order():
    def epoch(seed, number):
        return tuple(Batches(seed, 12, 4).rows(3 * number, 3).ravel())

    orders = [epoch(seed, number) for seed in range(3) for number in range(3)]
    assert len(set(orders)) == 9
    assert all(sorted(order) == list(range(12)) for order in orders)


def test_an_embeddings_predictor_learns_more_slowly_than_its_encoder(tmp_path):
    # Adam's first step moves a weight by the rate, so two rates part the weights by their gap.
    one_step = {"modes": "joint", "seeds": 0, "epochs": 1, "batch_size": 64, "weight_decay": 0}
    one_step |= {"schedule": "constant", "bottleneck": "embedding", "learning_rate": (1e-4, 0.0101)}
    run = cbm_jax.train(lamps(40), out=tmp_path, **one_step)
    slow, fast = (cbm_jax.load_model(run, member=i).variables["params"] for i in (0, 1))
    gaps = jax.tree.map(lambda a, b: np.abs(a - b).max(), slow, fast)
    assert gaps["encoder"]["fc"]["kernel"] == pytest.approx(0.01, rel=1e-2)
    assert gaps["predictor"]["0"]["kernel"] == pytest.approx(3e-4, rel=1e-2)  # 4e-4 is the cap.
