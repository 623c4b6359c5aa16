"""Resolves what the user asked for, a preset and a dataset into a plan."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cbm_jax.config.augmentations import AUGMENTATIONS
from cbm_jax.config.choosing import architecture_for, for_patches, preset_for, with_encoder
from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.modes import MODES, NO_TASK
from cbm_jax.config.plan import (
    SWEPT,
    USUAL,
    Experiment,
    Hyperparameters,
    Recipe,
    Stage,
    Variant,
)
from cbm_jax.config.presets import (
    Defaults,
    for_data,
    vector_preset,
)
from cbm_jax.registry import BOTTLENECKS, ENCODERS, PREDICTORS
from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.progress import log
from data_pipelines.tasks import CLASS

if TYPE_CHECKING:
    from cbm_jax.core.bottlenecks import Bottleneck

_MOST_ADDED_EPOCHS = 200
_MOST_MEMBER_EPOCHS = 10**7  # Each keeps a point on five curves.
_UNCHANGED = "logit"  # The bottleneck of a stage that has only one half, and of the control.


class _Parts(NamedTuple):
    bottleneck: str
    predictor: str


def plan_experiment(
    settings: TrainSettings,
    data: Description,
    train_size: int,
    predictor_data: Description,
    predictor_train_size: int,
    choices: Sequence[Mapping[str, Any]] = ({},),
) -> Experiment:
    """Each of `choices` replaces some swept settings in a copy of the members. A search uses it."""
    _check_inputs(settings, data)
    size = min(data.image_size)
    if data.patches:
        settings, preset = for_patches(settings)
    elif data.has_pixels:
        settings = with_encoder(settings, data.kind, size)
        preset = preset_for(settings, data.kind, size)
    else:
        preset = vector_preset()
    seeds, defaults = settings.seeds or range(preset["seeds"]), preset["stages"]
    architecture = architecture_for(settings, preset, data, predictor_data)
    if predictor_data.task != CLASS and (
        refitted := [p for p in settings.predictor if p in PREDICTORS and PREDICTORS[p].refit]
    ):
        raise InputError(f"--predictor={refitted[0]} is for classes. Use --predictor=linear.")
    lone_share = 1 - sum(map(len, data.exclusive_groups)) / len(data.concept_names)

    def image_stage(name: str, given: Defaults, concepts: bool, parts: _Parts | None) -> Stage:
        given = _for_images(settings, for_data(given, train_size, lone_share))
        least = given.pop("least_steps", preset["least_steps"])
        recipe = _recipe(given, train_size, settings.epochs, least)
        grid = {swept: getattr(settings, swept) or (given[swept],) for swept in SWEPT}
        if not (concepts and parts):
            grid["concept_weight"] = (1.0,)
        members = (
            dataclasses.replace(Hyperparameters(seed, *values), **choice)
            for choice in choices
            for values in itertools.product(*grid.values())
            for seed in seeds
        )
        sized = _within_limit(members, recipe, "--epochs")
        bottleneck, predictor = parts or (_UNCHANGED, USUAL["predictor"])
        return Stage(name, "images", concepts, bool(parts), bottleneck, recipe, sized, predictor)

    def predictor_stage(name: str, given: Defaults, inputs: str, parts: _Parts) -> Stage:
        rate = settings.predictor_learning_rate or given["learning_rate"]
        given, epochs = given | {"learning_rate": rate}, settings.predictor_epochs
        recipe = _recipe(given, predictor_train_size, epochs, preset["least_steps"])
        members = (Hyperparameters(m.seed, *(given[s] for s in SWEPT)) for m in encoder.members)
        sized = _within_limit(members, recipe, "--predictor_epochs")
        return Stage(name, inputs, False, True, parts.bottleneck, recipe, sized, parts.predictor)

    encoder = image_stage(encoder_stage(USUAL["repair"]), defaults["concepts"], True, None)
    stages: dict[str, Stage] = {}
    variants: list[Variant] = []
    if not architecture.num_classes:
        _check_needs_no_task(settings, data.name)
        for repair in settings.record()["repair"]:
            stage = stages[encoder_stage(repair)] = _repaired(encoder, repair)
            variants.append(Variant(NO_TASK, "sigmoid", stage.name, stage.name, repair=repair))
    for (mode, name, bottleneck), final, repair in itertools.product(
        [] if variants else list(_combinations(settings, architecture.num_concepts)),
        PREDICTORS.named(settings.predictor) or [USUAL["predictor"]],
        settings.record()["repair"],
    ):
        if not MODES[mode].learns_concepts:  # Then there is nothing to repair.
            repair = USUAL["repair"]
        predictor = (final in PREDICTORS and PREDICTORS[final].trained_as) or final
        suffix = f"_{predictor}" * (predictor != USUAL["predictor"])
        if not MODES[mode].trains_bottleneck:
            title, given, parts = mode + suffix, defaults[mode], _Parts(_UNCHANGED, predictor)
        else:
            title, parts = f"{mode}_{name}{suffix}", _Parts(name, predictor)
            given = defaults[f"{mode}_logit" if bottleneck.passes_logits else mode]
            given = given | {"train_interventions": _interventions(settings, name, bottleneck)}
            adamw = (settings.optimizer or given["optimizer"]) == "adamw"
            if (
                not MODES[mode].predictor_inputs
                and adamw
                and data.has_pixels
                and not settings.freeze_encoder
            ):
                given |= {
                    "most_predictor_rate": bottleneck.most_predictor_rate,
                    "epochs": max(given["epochs"], bottleneck.least_epochs),
                }
        if inputs := MODES[mode].predictor_inputs:
            halves = encoder, predictor_stage(title, given, inputs, parts)
        else:
            halves = (image_stage(title, given, MODES[mode].learns_concepts, parts),) * 2
        halves = _repaired(halves[0], repair), _repaired(halves[1], repair)
        stages.update({stage.name: stage for stage in halves})
        variant = Variant(mode, name, halves[0].name, halves[1].name, final, repair)
        variants += [variant] * (variant not in variants)

    _check_effect(settings, list(stages.values()))
    return Experiment(
        data.name, predictor_data.name, architecture, tuple(stages.values()), tuple(variants)
    )


def encoder_stage(repair: str) -> str:
    """The name of the stage that trains the encoder by itself."""
    return "encoder" + _suffix(repair)


def _suffix(repair: str) -> str:
    return f"_{repair}" * (repair != USUAL["repair"])


def _repaired(stage: Stage, repair: str) -> Stage:
    if stage.inputs == "concepts":  # One such predictor serves every encoder.
        return stage
    return dataclasses.replace(stage, name=stage.name + _suffix(repair), repair=repair)


def _combinations(settings: TrainSettings, concepts: int) -> Iterator[tuple[str, str, Bottleneck]]:
    """Each mode with each bottleneck that it can train."""
    from cbm_jax.core.bottlenecks import takes_only_logits  # Reading a dataset needs no JAX.

    bottlenecks, used = BOTTLENECKS.named(settings.bottleneck), set[str]()
    plain = {name for name, b in bottlenecks.items() if takes_only_logits(b, concepts)}
    unusual = [name for name in bottlenecks if name not in plain or name not in BOTTLENECKS]
    for mode in settings.modes:
        if not MODES[mode].learns_concepts:
            yield mode, _UNCHANGED, BOTTLENECKS[_UNCHANGED]
            continue
        refusals = {
            name: MODES[mode].refusal(name in plain, bottleneck.passes_probabilities)
            for name, bottleneck in bottlenecks.items()
        }
        fitting = {name: bottlenecks[name] for name in bottlenecks if not refusals[name]}
        if not fitting:
            reason = next(iter(refusals.values()))
            why = f"{reason}, so it cannot take --bottleneck={','.join(bottlenecks)}."
            # With an unusual bottleneck and no word on the modes, those that suit it are meant.
            if not unusual or settings.modes != TrainSettings.modes:
                raise InputError(f"{why} Leave {mode} out of --modes, or add another bottleneck.")
            log.info("%s That mode is left out.", why)
        used |= fitting.keys()
        yield from ((mode, name, bottleneck) for name, bottleneck in fitting.items())
    if unused := [name for name in unusual if name not in used]:
        raise InputError(f"None of --modes can train {listing(unused)}. Add the joint mode.")
    if used and (unused := [name for name in bottlenecks if name not in used]):
        log.warning("None of --modes can train %s, so it is left out.", listing(unused))


def _interventions(settings: TrainSettings, name: str, bottleneck: Bottleneck) -> float:
    if settings.train_interventions is None:
        return bottleneck.train_interventions
    if settings.train_interventions and bottleneck.passes_logits:
        raise InputError(
            f"--train_interventions cannot be used with the {name} bottleneck: the logits that "
            "stand for absent and present are known only after training."
        )
    return settings.train_interventions


def _check_needs_no_task(settings: TrainSettings, name: str) -> None:
    usual, asked = TrainSettings().record(), settings.record()
    of_task = ("bottleneck", "predictor", "predictor_epochs", "predictor_learning_rate")
    flags = [flag for flag in of_task if asked[flag] != usual[flag]]
    if asked["modes"] != usual["modes"] and not all(
        MODES[m].predictor_inputs for m in asked["modes"]
    ):
        flags.append("modes")
    if flags:
        raise InputError(
            f"{name} has no label, so only its concepts are learned. Leave out --{flags[0]}, or "
            "name a table's column of classes with --label_column."
        )


def _reads(name: str, data: Description) -> bool:
    if name not in ENCODERS:  # A checkpoint's.
        return data.has_pixels
    return ENCODERS[name].reads_pixels == data.has_pixels and not ENCODERS[name].given


def _check_inputs(settings: TrainSettings, data: Description) -> None:
    """Refuses settings for images on vectors, and the other way round."""
    holds = f"{data.name} holds {'images' if data.has_pixels else 'vectors'}"
    if (
        isinstance(settings.encoder, str)
        and not data.patches
        and not _reads(settings.encoder, data)
    ):
        able = [name for name in ENCODERS if _reads(name, data)]
        raise InputError(
            f"{holds}, which --encoder={settings.encoder} cannot read. Use one of {listing(able)}."
        )
    for name in (
        () if data.has_pixels else ("preset", "weights", "freeze_encoder", "augmentation", "head")
    ):
        if getattr(settings, name) not in (None, False, "none"):
            raise InputError(f"{holds}, and --{name} is for images.")


def _for_images(settings: TrainSettings, defaults: Defaults) -> Defaults:
    """A preset's stage, with what the user asked for in place of its values."""
    asked = settings.record()
    if asked["optimizer"] == CUSTOM:
        defaults = defaults | {"schedule": "constant"}
    elif settings.optimizer and (settings.optimizer == "adamw") != (
        defaults["optimizer"] == "adamw"
    ):
        # AdamW shrinks weights, and the others add an L2 penalty. As a penalty, AdamW's usual
        # strength keeps a predictor at chance.
        defaults = defaults | {"weight_decay": 0.0}
    if settings.freeze_encoder:
        defaults = defaults | {"augmentation": "none"}
    if asked["optimizer"] not in (None, defaults["optimizer"]):
        defaults = defaults | {"bias_rate": Recipe.bias_rate}
    names = ("optimizer", "schedule", "momentum", "batch_size", "concept_balance", "augmentation")
    return defaults | {name: asked[name] for name in names if asked[name] is not None}


def _recipe(given: Defaults, samples: int, epochs: int | None, least_steps: int) -> Recipe:
    shared = {name: value for name, value in given.items() if name not in SWEPT}
    shared["augmentation"] = AUGMENTATIONS[given["augmentation"]]
    recipe = Recipe(**shared)
    batch_size = min(recipe.batch_size, samples)
    needed = min(-(-least_steps // (samples // batch_size)), _MOST_ADDED_EPOCHS)
    epochs = epochs or max(recipe.epochs, needed)
    if epochs * (samples // batch_size) >= 2**31:
        raise InputError(f"{epochs} epochs of this dataset pass the limit of {2**31:,} steps.")
    return dataclasses.replace(recipe, batch_size=batch_size, epochs=epochs)


def _within_limit(
    members: Iterator[Hyperparameters], recipe: Recipe, flag: str
) -> tuple[Hyperparameters, ...]:
    most = _MOST_MEMBER_EPOCHS // recipe.epochs
    found = tuple(itertools.islice(members, most + 1))
    if len(found) > most:
        raise InputError(
            f"A stage's members times its epochs must be at most {_MOST_MEMBER_EPOCHS:,}. Lower "
            f"{flag}, which is {recipe.epochs}, or sweep fewer seeds and settings."
        )
    return found


def _check_effect(settings: TrainSettings, stages: list[Stage]) -> None:
    """Refuses a setting that would be ignored."""
    recipes = [stage.recipe for stage in stages if stage.sees_images]
    custom = recipes[0].optimizer == CUSTOM
    needs = {
        "concept_weight": (any(s.concept_loss and s.task_loss for s in stages), "the joint mode"),
        "patience": (any(r.schedule == "plateau" for r in recipes), "--schedule=plateau"),
        "momentum": (any(r.optimizer == "sgd" for r in recipes), "--optimizer=sgd"),
        "learning_rate": (not custom, "a built-in optimizer"),
        "weight_decay": (not custom, "a built-in optimizer"),
        "repair": (
            settings.repair == TrainSettings.repair or any(s.concept_loss for s in stages),
            "a mode that learns concepts",
        ),
        "train_interventions": (
            not settings.train_interventions or any(s.recipe.train_interventions for s in stages),
            "the joint or sequential mode",
        ),
    }
    for name, (applies, condition) in needs.items():
        if getattr(settings, name) not in (None, ()) and not applies:
            raise InputError(f"--{name} has an effect only with {condition}.")
    if settings.freeze_encoder and settings.augmentation not in (None, "none"):
        raise InputError("--freeze_encoder computes features once, so it cannot augment images.")
