"""Named sets of defaults: ours for a laptop, and the thesis's for each of its datasets."""

from __future__ import annotations

import dataclasses
from dataclasses import replace

from cbm_jax.settings.recipes import AUGMENTATIONS, Recipe
from data_pipelines.errors import InputError, listing

Colour = tuple[float, float, float]
CARD_KINDS = ("random_cards", "poker_cards", "class_level_cards")
IMAGENET: tuple[Colour, Colour] = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclasses.dataclass(frozen=True)
class Preset:
    encoder: str
    image_size: int
    normalisation: tuple[Colour, Colour]  # mean and deviation of pixels from 0 to 1
    # One recipe for the encoder alone, for each kind of predictor, and for each end-to-end mode.
    concepts: Recipe
    independent: Recipe
    sequential: Recipe
    joint: Recipe
    joint_logit: Recipe
    standard: Recipe
    sequential_logit: Recipe | None = None  # If it differs from `sequential`.
    head: str = "global"
    hidden: int = 128
    deck: str = "classic"
    weights: str | None = None
    num_samples: int = 10_000
    seeds: int = 5
    least_steps: int = 0  # Small datasets get more epochs, to reach this many steps.


def _grey(mean: float, deviation: float) -> tuple[Colour, Colour]:
    return (mean,) * 3, (deviation,) * 3


def _quick(kind: str, encoder: str, pretrained: bool, frozen: bool) -> Preset:
    rate = 0.02 if encoder == "compact" else 3e-4 if pretrained and not frozen else 3e-3
    cards = kind in CARD_KINDS
    concepts = Recipe(
        "adamw",
        rate,
        epochs=4 if cards else 10,
        schedule="one_cycle",
        weight_decay=0.05,
        augmentation=AUGMENTATIONS["none" if cards else "shift"],
    )
    if kind == "blackjack" and encoder == "compact":
        # Adding up cards is learned by rote unless the hands are many and the decay is strong.
        concepts = replace(
            concepts, learning_rate=0.005, weight_decay=0.3, augmentation=AUGMENTATIONS["none"]
        )
    predictor = Recipe("adamw", 0.01, epochs=30, schedule="one_cycle", weight_decay=0.1)
    joint = replace(concepts, epochs=7 if cards else 10, concept_weight=30.0)
    # Raw logits are large and nearly all negative, so the usual rates kill a predictor's ReLUs.
    joint_logit = replace(joint, learning_rate=min(joint.learning_rate, 0.005), epochs=10)
    return Preset(
        encoder,
        image_size=224 if pretrained and encoder != "compact" else 64,
        normalisation=IMAGENET if pretrained and encoder != "compact" else _grey(0.5, 0.25),
        concepts=concepts,
        independent=predictor,
        sequential=predictor,
        joint=joint,
        joint_logit=joint_logit,
        standard=joint_logit,
        sequential_logit=replace(predictor, learning_rate=0.002, epochs=60),
        head="local" if cards else "global",
        deck="large_index",
        num_samples=40_000 if kind == "blackjack" else 10_000,
        seeds=3,
        least_steps=800,
    )


def _thesis_cards(
    encoder: tuple[float, int, int],
    independent: tuple[float, int, int],
    sequential: tuple[float, int, int],
    joint: tuple[float, int, float] = (0.05, 300, 0.96),
    joint_logit: tuple[float, int, float] = (0.025, 300, 0.98),
) -> Preset:
    """The first three are (rate, patience, epochs); the last two are (rate, epochs, lambda)."""
    sgd = Recipe("sgd", 0.088, 300, concept_balance="term", augmentation=AUGMENTATIONS["cards"])

    def staged(recipe: Recipe, rate: float, patience: int, epochs: int) -> Recipe:
        return replace(recipe, learning_rate=rate, patience=patience, epochs=epochs)

    def end_to_end(rate: float, epochs: int, weight: float) -> Recipe:
        return replace(sgd, learning_rate=rate, epochs=epochs, concept_weight=weight)

    adam = Recipe("adam", 0.01, 200)
    return Preset(
        "vgg11_bn",
        image_size=299,
        normalisation=_grey(0.5, 2.0),
        concepts=staged(replace(sgd, concept_scale="batch"), *encoder),
        independent=staged(adam, *independent),
        sequential=staged(adam, *sequential),
        joint=end_to_end(*joint),
        joint_logit=end_to_end(*joint_logit),
        standard=sgd,
    )


def _thesis_cub() -> Preset:
    sgd = Recipe("sgd", 0.001, 1000, schedule="constant", momentum=0.9)
    on_images = replace(sgd, concept_balance="term", augmentation=AUGMENTATIONS["birds"])
    joint = replace(on_images, weight_decay=4e-4, concept_weight=0.01, concept_scale="koh")
    return Preset(
        "vgg16_bn",
        image_size=299,
        normalisation=_grey(0.5, 2.0),
        concepts=replace(on_images, learning_rate=0.01, weight_decay=4e-5, epochs=500),
        independent=replace(sgd, epochs=500),
        sequential=sgd,
        joint=joint,
        joint_logit=joint,
        standard=joint,
        hidden=0,
        weights="timm/vgg16_bn.tv_in1k",
        seeds=3,
    )


def _thesis_medical(
    encoder: Recipe, predictor: Recipe, normalisation: tuple[Colour, Colour]
) -> Preset:
    encoder = replace(
        encoder,
        concept_balance="term",
        keep_best="concept_auc",
        augmentation=AUGMENTATIONS["medical"],
    )
    joint = replace(encoder, concept_weight=0.99)
    return Preset(
        "densenet121",
        image_size=512,
        normalisation=normalisation,
        concepts=replace(encoder, concept_scale="batch"),
        independent=predictor,
        sequential=predictor,
        joint=joint,
        joint_logit=joint,
        standard=joint,
        weights="timm/densenet121.tv_in1k",
    )


_CHEXPERT = Recipe("adam", 1e-4, 3, schedule="constant", batch_size=14)
_POKER = _thesis_cards((0.02, 15, 200), (0.01, 5, 200), (0.046, 15, 200))
_THESIS = {
    "random_cards": _thesis_cards((0.03, 15, 200), (0.01, 5, 200), (0.059, 5, 200)),
    "poker_cards": _POKER,
    "class_level_cards": _thesis_cards(
        (0.0825, 3, 100),
        (0.064, 5, 100),
        (0.0846, 10, 100),
        joint=(0.0398, 100, 0.867),
        joint_logit=(0.0398, 100, 0.867),
    ),
    "blackjack": _POKER,
    "cub": _thesis_cub(),
    "chexpert": _thesis_medical(_CHEXPERT, _CHEXPERT, _grey(128 / 255, 64 / 255)),
    "skincon": _thesis_medical(
        Recipe("sgd", 0.00053, 100, patience=10), Recipe("adam", 0.0593, 100, patience=10), IMAGENET
    ),
}
PRESET_NAMES = ("quick", "thesis", *(f"thesis_{kind}" for kind in _THESIS))


def find_preset(
    name: str, kind: str, encoder: str | None = None, pretrained: bool = False, frozen: bool = False
) -> Preset:
    """The preset called `name`, for a dataset of this kind."""
    if name == "quick":
        return _quick(kind, encoder or "compact", pretrained, frozen)
    kind = kind if name == "thesis" else name.removeprefix("thesis_")
    if kind not in _THESIS:
        raise InputError(
            "--preset=thesis covers only the thesis's own datasets. For other data, name one of "
            f"{listing(PRESET_NAMES[2:])}."
        )
    return _THESIS[kind]
