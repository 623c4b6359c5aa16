import json

import pytest

from cbm_jax import InputError
from cbm_jax.config.groups import ClusterSettings, TrainSettings
from cbm_jax.config.plan import Experiment
from cbm_jax.config.records import from_json, to_json
from cbm_jax.training.planning import plan_experiment
from data_pipelines.description import Description


def plan(kind="poker_cards", samples=7000, **settings):
    data = Description("data", ("a", "b"), ("x", "y"), (64, 64), kind=kind)
    return plan_experiment(TrainSettings(**settings), data, samples, data, samples)


@pytest.mark.parametrize("seeds", ["0-2,7", "0, 1,2,7", [0, 1, 2, 7], (s for s in (0, 1, 2, 7))])
def test_seeds_in_any_spelling(seeds):
    assert TrainSettings(seeds=seeds).seeds == (0, 1, 2, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seeds": "4-0"}, "range 4-0"),
        ({"seeds": "1,1"}, "twice"),
        ({"epochs": 2.5}, "--epochs must be a whole number, got 2.5"),
        ({"learning_rate": "nan"}, "must be a number"),
        ({"learning_rate": 0}, "above 0"),
        ({"modes": "jiont"}, "Did you mean joint"),
        ({"modes": ""}, "--modes needs a value"),
        ({"bottleneck": "logit"}, "independent predictor"),
        ({"bottleneck": "hybrid", "modes": "sequential,joint"}, "sequential encoder learns only"),
        ({"bottleneck": "sigmoid,embedding", "modes": "sequential"}, "can train embedding"),
        ({"bottleneck": object()}, "subclass of core.Bottleneck"),
        ({"train_interventions": 0.5, "modes": "independent"}, "only with the joint or sequential"),
        ({"train_interventions": 0.5, "bottleneck": "sigmoid,logit"}, "logit bottleneck"),
        ({"epochs": 10**10}, "--epochs must be at most 1000000"),
        ({"epochs": 10**6, "seeds": "0-99"}, "at most 10,000,000. Lower --epochs"),
        ({"patience": 3}, "only with --schedule=plateau"),
        ({"concept_weight": 1, "modes": "sequential"}, "only with the joint mode"),
        ({"encoder": "convnet", "head": "patches"}, "--head needs one of"),
        ({"encoder": "resnet18", "head": "auto"}, "needs --freeze_encoder"),
        ({"encoder": "resnet18", "weights": "none", "freeze_encoder": True}, "needs --weights"),
        ({"predictor_data": "poker_cards"}, "needs --modes"),
        ({"kind": "images", "preset": "thesis"}, "thesis_cub"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(InputError, match=message):
        plan(**settings)


def test_a_cluster_needs_all_its_flags():
    with pytest.raises(InputError, match="all of --coordinator"):
        ClusterSettings(num_processes=2)


def test_modes_share_stages_and_grids_cross():
    experiment = plan(
        modes="independent,sequential,joint,standard",
        bottleneck="sigmoid,logit",
        seeds="0,1",
        learning_rate="1,2",
        concept_weight="3,4,5",
    )
    assert {stage.name: len(stage.members) for stage in experiment.stages} == {
        **dict.fromkeys(
            ("encoder", "independent", "sequential_sigmoid", "sequential_logit", "standard"), 4
        ),
        **dict.fromkeys(("joint_sigmoid", "joint_logit"), 12),
    }
    assert from_json(Experiment, json.loads(json.dumps(to_json(experiment))), "") == experiment


@pytest.mark.parametrize(
    ("kind", "stage", "expected"),
    [
        ("random_cards", "encoder", ("sgd", 0.03, 15, 200, 1, 5)),
        ("poker_cards", "sequential_sigmoid", ("adam", 0.046, 15, 200, 1, 5)),
        ("poker_cards", "joint_sigmoid", ("sgd", 0.05, 15, 300, 0.96, 5)),
        ("class_level_cards", "encoder", ("sgd", 0.0825, 3, 100, 1, 5)),
        ("cub", "joint_sigmoid", ("sgd", 0.001, 15, 1000, 0.01, 3)),
        ("skincon", "independent", ("adam", 0.0593, 10, 100, 1, 5)),
    ],
)
def test_thesis_presets(kind, stage, expected):
    found = plan(kind, preset="thesis").stage(stage)
    member, recipe = found.members[0], found.recipe
    assert (
        recipe.optimizer,
        member.learning_rate,
        member.patience,
        recipe.epochs,
        member.concept_weight,
        len(found.members),
    ) == expected


@pytest.mark.parametrize(
    ("settings", "decay"),
    [
        ({"optimizer": "adamw"}, 0.05),
        ({"optimizer": "adam"}, 0),
        ({"optimizer": "sgd"}, 0),
        ({"optimizer": "adam", "weight_decay": 1e-4}, 1e-4),
        ({"optimizer": "adam", "preset": "thesis_cub"}, 4e-4),
        ({"optimizer": "adamw", "preset": "thesis_cub"}, 0),
    ],
)
def test_a_presets_decay_reaches_only_optimisers_that_read_it_alike(settings, decay):
    assert {m.weight_decay for m in plan(**settings).stage("joint_sigmoid").members} == {decay}


def test_own_data_gets_the_global_head_safe_augmentation_and_enough_steps():
    experiment = plan("images", samples=320, preset="quick")
    recipe = experiment.stage("encoder").recipe
    assert experiment.architecture.head == "global"
    assert {
        name for name, value in vars(recipe.augmentation).items() if value and name != "least_crop"
    } == {"shift"}
    assert recipe.epochs * 10 >= 800
