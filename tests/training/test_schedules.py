"""No kind of model looks worse than it is for want of training."""

import pytest

import cbm_jax
from cbm_jax.config.groups import TrainSettings
from cbm_jax.training.planning import plan_experiment
from data_pipelines.description import Description

CARDS = Description("cards", ("a", "b"), ("x", "y"), (64, 64), kind="poker_cards")


def epochs(**settings):
    plan = plan_experiment(TrainSettings(**settings), CARDS, 7000, CARDS, 7000, ({},))
    return {stage.name: stage.recipe.epochs for stage in plan.stages}


def test_what_learns_slowly_gets_more_epochs_unless_they_are_given():
    kinds = {"modes": "joint,standard", "bottleneck": "sigmoid,hybrid,embedding,logit"}
    assert sorted(epochs(**kinds).values()) == [7, 16, 16, 24, 64]
    assert set(epochs(**kinds, epochs=3).values()) == {3}


@pytest.mark.parametrize("bottleneck", ["hybrid", "embedding"])
def test_a_wide_bottleneck_learns_poker(bottleneck, tmp_path):
    run = cbm_jax.train("poker_cards", out=tmp_path, modes="joint", bottleneck=bottleneck, seeds=0)
    test = cbm_jax.load_dataset("poker_cards").splits["test"]
    said = cbm_jax.load_model(run).predict(test.images).task.argmax(1)
    assert (said == test.labels).mean() > 0.97
