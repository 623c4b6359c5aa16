"""Named sets of defaults: ours for a laptop, and the thesis's for each of its datasets.

A preset is a dictionary. Its `stages` hold one more for the encoder alone, for each kind of
predictor and for each end-to-end mode, whose keys are the fields of `Recipe` and `Hyperparameters`.
"""

from __future__ import annotations

from typing import Any

from data_pipelines.errors import InputError, listing

Defaults = dict[str, Any]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HIDDEN = 128  # The predictor's hidden units.
PRETRAINED: Defaults = {"encoder": "dinov2_small", "freeze_encoder": True}  # For photographs.
SMALLEST_PRETRAINED = 112  # In pixels. A smaller image has too few patches.
_CARD_KINDS = ("random_cards", "poker_cards", "class_level_cards")
_SMALLEST_PHOTOGRAPH = 64
_BASE: Defaults = {
    "head": None,
    "hidden": HIDDEN,
    "deck": "classic",
    "weights": None,
    "num_samples": 10_000,
    "seeds": 5,
    "least_steps": 0,  # Small datasets get more epochs, to reach this many steps.
}


def _grey(mean: float, std: float) -> Defaults:
    return {"mean": (mean,) * 3, "std": (std,) * 3}


def _stage(optimizer: str, learning_rate: float, epochs: int, **rest: object) -> Defaults:
    usual = {"weight_decay": 0.0, "concept_weight": 1.0, "patience": 15, "augmentation": "none"}
    return usual | {"optimizer": optimizer, "learning_rate": learning_rate, "epochs": epochs} | rest


def _one_cycle(learning_rate: float, epochs: int, weight_decay: float, **rest: object) -> Defaults:
    return _stage(
        "adamw", learning_rate, epochs, schedule="one_cycle", weight_decay=weight_decay, **rest
    )


def _laptop(
    concepts: Defaults, joint_epochs: int, balanced: bool = True, **rest: object
) -> Defaults:
    predictor = _one_cycle(0.01, 30, 0.1)
    joint = concepts | {"epochs": joint_epochs, "concept_weight": 30.0}
    # Raw logits are large and nearly all negative, so the usual rates kill a predictor's ReLUs.
    joint_logit = joint | {
        "learning_rate": min(joint["learning_rate"], 0.005),
        "epochs": max(joint_epochs, 10),
    }
    stages = {
        "concepts": concepts,
        "independent": predictor,
        "sequential": predictor,
        "sequential_logit": _one_cycle(0.002, 60, 0.1),
        "joint": joint,
        "joint_logit": joint_logit,
        "standard": joint_logit,
    }
    for name in stages.keys() - {"concepts"} if balanced else ():
        stages[name] = stages[name] | {"class_balance": True}
    usual = {"deck": "large_index", "seeds": 3, "least_steps": 800, **_grey(0.5, 0.25)}
    return _BASE | usual | {"stages": stages} | rest


def _quick(kind: str, large: bool, pretrained: bool) -> Defaults:
    rate = 0.02 if not large else 3e-4 if pretrained else 3e-3
    cards = kind in _CARD_KINDS
    concepts = _one_cycle(rate, 4 if cards else 10, 0.05, augmentation="none" if cards else "shift")
    if kind == "blackjack" and not large:
        # Adding up cards is learned by rote unless the hands are many and the decay is strong.
        concepts = _one_cycle(0.005, 10, 0.3)
    preset = _laptop(
        concepts,
        7 if cards else 10,
        balanced=not cards and kind != "blackjack",
        encoder="compact",
        head="local" if cards else "global",
        image_size=64,
        num_samples=40_000 if kind == "blackjack" else 10_000,
    )
    if cards and not large:  # These learn the label slowly, and by rote unless the images shift.
        preset["stages"]["joint_logit"] |= {"epochs": 24, "augmentation": "shift"}
        preset["stages"]["standard"] = _one_cycle(0.015, 64, 0.02, augmentation="shift")
    return preset


def _photos(large: bool, pretrained: bool) -> Defaults:
    rate = 0.005 if not large else 3e-4 if pretrained else 3e-3
    concepts = _one_cycle(rate, 20, 0.05, augmentation="shift")
    return _laptop(concepts, concepts["epochs"], encoder="convnet", image_size=64)


# Standardised features have no mean, so a rare concept's low odds must all come from its bias.
_FROZEN = _one_cycle(4e-3, 40, 0.2, batch_size=128, bias_rate=3.0, usual_samples=2500)
_PATCHES = _one_cycle(0.01, 8, 1.5, predictor_decay=0.05, decay_samples=2000)
_FEWEST_SAMPLES = 200


def _frozen(preset: Defaults, reads_grid: bool) -> Defaults:
    """The same preset, with stages that suit a head on a frozen backbone."""
    concepts = _PATCHES if reads_grid else _FROZEN
    stages = _laptop(concepts, concepts["epochs"])["stages"]
    if reads_grid:  # Where no predictor learns beside it, a head needs fewer steps.
        stages["concepts"] = concepts | {"least_steps": 400}
    return preset | {"stages": stages}


def for_data(stage: Defaults, samples: int, lone_share: float) -> Defaults:
    """A stage with `usual_samples` has its rate and decay for that many, and others for these.

    The decay is a prior, which counts for less as the samples add up. More samples also make more
    steps, which can be smaller. Its `bias_rate` is for yes-or-no concepts, which are `lone_share`
    of the columns. Categorical ones validated better without it. `decay_samples` is likewise, for
    the decay alone and only beyond that many.
    """
    stage = dict(stage)
    if usual := stage.pop("usual_samples", None):
        ratio = usual / max(samples, _FEWEST_SAMPLES)
        for name, factor in (("learning_rate", ratio**0.5), ("weight_decay", ratio)):
            stage[name] = float(f"{stage[name] * factor:.2g}")
        stage["bias_rate"] = round(1 + (stage["bias_rate"] - 1) * lone_share, 1)
    if usual := stage.pop("decay_samples", None):
        stage["weight_decay"] = float(f"{stage['weight_decay'] * min(usual / samples, 1):.2g}")
    return stage


def vector_preset() -> Defaults:
    """For inputs that are vectors. Their mean and std are those of the training split."""
    return _laptop(_FROZEN, _FROZEN["epochs"], encoder="mlp")


def _thesis(
    concepts: Defaults, independent: Defaults, joint: Defaults, **others: Defaults
) -> Defaults:
    stages = {"concepts": concepts, "independent": independent, "joint": joint}
    stages = {"sequential": independent, "joint_logit": joint, "standard": joint} | stages | others
    return _BASE | {"stages": stages | {"sequential_logit": stages["sequential"]}}


def _thesis_cards(
    encoder: tuple[float, int, int],
    independent: tuple[float, int, int],
    sequential: tuple[float, int, int],
    joint: tuple[float, int, float] = (0.05, 300, 0.96),
    joint_logit: tuple[float, int, float] = (0.025, 300, 0.98),
) -> Defaults:
    """The first three are (rate, patience, epochs); the last two are (rate, epochs, lambda)."""
    on_images = {"concept_balance": "term", "augmentation": "cards"}

    def staged(optimizer: str, rate: float, patience: int, epochs: int) -> Defaults:
        return _stage(optimizer, rate, epochs, patience=patience)

    def end_to_end(rate: float, epochs: int, weight: float) -> Defaults:
        return _stage("sgd", rate, epochs, concept_weight=weight, **on_images)

    return _thesis(
        staged("sgd", *encoder) | on_images | {"concept_scale": "batch"},
        staged("adam", *independent),
        end_to_end(*joint),
        sequential=staged("adam", *sequential),
        joint_logit=end_to_end(*joint_logit),
        standard=end_to_end(0.088, 300, 1.0),
    ) | {"encoder": "vgg11_bn", "image_size": 299, **_grey(0.5, 2.0)}


def _thesis_cub() -> Defaults:
    sgd = _stage("sgd", 0.001, 1000, schedule="constant", momentum=0.9)
    on_images = sgd | {"concept_balance": "term", "augmentation": "birds"}
    stages = _thesis(
        on_images | {"learning_rate": 0.01, "weight_decay": 4e-5, "epochs": 500},
        sgd | {"epochs": 500},
        on_images | {"weight_decay": 4e-4, "concept_weight": 0.01, "concept_scale": "koh"},
        sequential=sgd,
    )
    model = {"encoder": "vgg16_bn", "weights": "timm/vgg16_bn.tv_in1k", "hidden": 0}
    return stages | model | {"image_size": 299, "seeds": 3, **_grey(0.5, 2.0)}


def _thesis_medical(encoder: Defaults, predictor: Defaults, normalisation: Defaults) -> Defaults:
    encoder = encoder | {
        "concept_balance": "term",
        "keep_best": "concept_auc",
        "augmentation": "medical",
    }
    stages = _thesis(
        encoder | {"concept_scale": "batch"}, predictor, encoder | {"concept_weight": 0.99}
    )
    model = {"encoder": "densenet121", "weights": "timm/densenet121.tv_in1k", "image_size": 512}
    return stages | model | normalisation


_CHEXPERT = _stage("adam", 1e-4, 3, schedule="constant", batch_size=14)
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
        _stage("sgd", 0.00053, 100, patience=10),
        _stage("adam", 0.0593, 100, patience=10),
        {"mean": IMAGENET[0], "std": IMAGENET[1]},
    ),
}
_THESIS_NAMES = tuple(f"thesis_{kind}" for kind in _THESIS)
PRESET_NAMES = ("quick", "photos", "thesis", *_THESIS_NAMES)


def default_preset(kind: str, image_size: int | None) -> str:
    """`photos`, unless the images are playing cards or too small to be photographs."""
    small = image_size is not None and image_size < _SMALLEST_PHOTOGRAPH
    return "quick" if small or kind in (*_CARD_KINDS, "blackjack") else "photos"


def find_preset(
    name: str,
    kind: str,
    published: Defaults | None = None,
    pretrained: bool = False,
    frozen: bool = False,
    reads_grid: bool = False,
) -> Defaults:
    """The preset called `name`, for a dataset of this kind.

    Args:
      name: One of `PRESET_NAMES`.
      kind: The dataset's `Description.kind`.
      published: If an encoder with published weights was asked for, their `image_size`, `mean`
        and `std`.
      pretrained: Whether training starts from weights.
      frozen: Whether only the head trains.
      reads_grid: Whether the head reads each patch.
    """
    if name in ("quick", "photos"):
        case = (published is not None, pretrained)
        preset = _quick(kind, *case) if name == "quick" else _photos(*case)
        preset = _frozen(preset, reads_grid) if frozen else preset
        return preset | (published if published and pretrained else {})
    kind = kind if name == "thesis" else name.removeprefix("thesis_")
    if kind not in _THESIS:
        raise InputError(
            "--preset=thesis covers only the thesis's own datasets. For other data, name one of "
            f"{listing(_THESIS_NAMES)}."
        )
    return _THESIS[kind]
