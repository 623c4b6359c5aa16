"""Every setting that a user can give. Flags and Python keywords both come from these fields."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from os import PathLike
from typing import Any

from cbm_jax.registry import (
    BOTTLENECKS,
    ENCODERS,
    HEADS,
    MEASURES,
    METHODS,
    POLICIES,
    PREDICTORS,
    REPAIRS,
)
from cbm_jax.settings.augmentations import AUGMENTATIONS
from cbm_jax.settings.fields import Own, Settings, option
from cbm_jax.settings.modes import MODES
from cbm_jax.settings.presets import PRESET_NAMES
from data_pipelines.dataset import MAX_IMAGE_SIZE
from data_pipelines.errors import InputError

OPTIMIZERS = ("sgd", "adam", "adamw")
DEFAULT_DATA = ("poker_cards", "class_level_cards")
LARGEST_SEED = 2**31 - 1
MOST_EPOCHS = 10**6


def _having(attribute: str) -> Callable[[Any], bool]:
    return lambda value: hasattr(value, attribute)


MODULE = Own("a Linen module", _having("init_with_output"))
BOTTLENECK = Own("an instance of a subclass of core.Bottleneck", _having("concept_logits"))
_FUNCTION = Own("a function", callable)


@dataclasses.dataclass(frozen=True)
class DataSettings(Settings):
    """Reading and drawing data"""

    image_size: int | None = option(
        None, "The side of the square that the model sees.", least=8, most=MAX_IMAGE_SIZE
    )
    data_seed: int = option(0, "Seeds generated data and any split that we make.", least=0)
    num_samples: int | None = option(None, "Images in a generated set.", least=10, most=10**7)
    deck: str | None = option(
        None, "The faces of generated cards.", choices=("large_index", "classic")
    )
    backgrounds: str | None = option(None, "A folder of images to put behind generated cards.")
    cooccurrence: tuple[float, ...] = option(
        (0.0,),
        "How often a Random or Poker hand is one of six fixed triplets. A list makes a "
        "set for each.",
        least=0,
        most=1,
    )
    missing_cards: tuple[float, ...] = option(
        (0.0,),
        "How often a card that is labelled present is not drawn. A list makes a set for each.",
        least=0,
        most=1,
    )
    image_column: str = option("image", "The table's column of image paths.")
    label_column: str = option("label", "The table's column of classes.")
    split_column: str | None = option(None, "The table's column of splits, if not 'split'.")
    group_column: str | None = option(
        None, "The table's column of values that must stay in one split, if not 'group'."
    )
    ignore_columns: tuple[str, ...] = option((), "Columns of the table to leave out.")
    image_root: str | None = option(
        None, "The folder where a table's image paths start, if not the table's own."
    )
    categorical: tuple[str, ...] = option(
        (),
        "Text columns that are concepts with one value each, or 'auto' for all that look like one.",
    )
    encoding: str | None = option(None, "The encoding of a table that is not UTF-8, such as cp932.")
    vectors: str | None = option(
        None, "An npy or npz file with a vector for each row of the table, in place of images."
    )
    regions: str | None = option(None, "A COCO JSON file whose categories are concepts.")
    point_radius: float = option(
        0.1, "Of a marked point's disc, as a share of the image's shorter side.", above=0, most=1
    )
    cub_concepts: str = option(
        "class",
        "CUB's concepts: voted for each class, or each image's own.",
        choices=("class", "instance"),
    )
    cub_radius: float = option(
        1.0, "How far a CUB part's disc reaches towards the nearest other part.", above=0, most=1
    )
    chexpert_concepts: str = option(
        "instance",
        "Each X-ray's own findings, or a class-level variant with 3, 4 or 5 of them.",
        choices=("instance", "class3", "class4", "class5"),
    )
    chexpert_uncertain: str = option(
        "present", "What an uncertain finding becomes.", choices=("present", "absent", "unknown")
    )
    skip_bad_images: bool = option(False, "Leave out missing and broken images, and record them.")


@dataclasses.dataclass(frozen=True)
class TrainSettings(Settings):
    """What to train"""

    predictor_data: str | None = option(
        None, "Another dataset for independent and sequential predictors to learn from."
    )
    preset: str | None = option(
        None,
        "Where unset settings come from. The default is 'quick' for cards, for an --image_size "
        "or arrays under 64 pixels, and with any chosen encoder but convnet; otherwise it is "
        "'photos'.",
        choices=PRESET_NAMES,
    )
    modes: tuple[str, ...] = option(tuple(MODES)[:3], "Ways of training.", choices=tuple(MODES))
    bottleneck: tuple[Any, ...] = option(
        ("sigmoid",),
        "What the predictor receives of the concepts.",
        choices=BOTTLENECKS,
        own=BOTTLENECK,
    )
    predictor: tuple[Any, ...] = option(
        (), "The network from the concepts to the label.", choices=PREDICTORS, own=MODULE
    )
    train_interventions: float | None = option(
        None,
        "How often, in training, the predictor receives a concept's truth in place of its "
        "prediction. The default is 0.25 for the embedding bottleneck, and 0 for the others.",
        least=0,
        most=1,
    )
    repair: tuple[Any, ...] = option(
        ("none",),
        "Ways of teaching the encoder to read each concept from its own pixels. All but 'reweight' "
        "need regions on a few training images. List 'none' too, to compare.",
        choices=REPAIRS,
        own=Own("an instance of repair.Repair", _having("sampler")),
    )
    marked_images: int | None = option(
        None,
        "A repair may see the regions of only this many training images. The audit uses all.",
        least=1,
    )
    extra_loss: Any = option(None, "Added to the loss of image stages.", own=_FUNCTION, flag=False)
    seeds: tuple[int, ...] = option(
        (), "As 0,1,2 or 0-4. The default presets have three.", least=0, most=LARGEST_SEED
    )
    encoder: Any = option(
        None,
        "The network that reads concepts. For photographs the default is dinov2_small, frozen. "
        "One that you name is trained whole, unless you add --freeze_encoder.",
        choices=ENCODERS,
        own=MODULE,
    )
    head: Any = option(
        None,
        "How a pretrained encoder's features are read. 'patches' scores each patch and pools the "
        "scores; 'pooled' reads one vector for the whole image; 'auto' is 'patches', with that "
        "vector too for each attribute that validates better so. The default is 'auto' for a "
        "frozen encoder, and 'pooled' otherwise. 'local' and 'global' are the compact encoder's.",
        choices=(*HEADS, "local", "global"),
        own=Own("an instance of core.Head", _having("reads_grid")),
    )
    weights: str | None = option(
        None,
        "The encoder's start: a safetensors or PyTorch file, a Hugging Face name, or 'none'.",
    )
    freeze_encoder: bool = option(
        False, "Train only the head of the encoder, on features that are computed once."
    )
    epochs: int | None = option(
        None, "The most epochs of any stage that sees images.", least=1, most=MOST_EPOCHS
    )
    predictor_epochs: int | None = option(
        None, "The most epochs of a predictor that is trained by itself.", least=1, most=MOST_EPOCHS
    )
    batch_size: int | None = option(None, "Images in a step.", least=2)
    optimizer: Any = option(
        None,
        "For stages that see images.",
        choices=OPTIMIZERS,
        own=Own("an Optax transformation", _having("update")),
    )
    schedule: str | None = option(
        None,
        "How the rate of those stages changes.",
        choices=("one_cycle", "plateau", "constant"),
    )
    learning_rate: tuple[float, ...] = option(
        (), "The rate of those stages. A list is swept.", above=0
    )
    weight_decay: tuple[float, ...] = option((), "Their weight decay. A list is swept.", least=0)
    concept_weight: tuple[float, ...] = option(
        (), "Lambda, the weight of the concept loss in joint training. A list is swept.", least=0
    )
    patience: tuple[int, ...] = option(
        (), "Epochs without gain that the plateau schedule waits. A list is swept.", least=0
    )
    momentum: float | None = option(None, "For SGD.", least=0, most=1)
    predictor_learning_rate: float | None = option(
        None, "The rate of a predictor that is trained by itself.", above=0
    )
    concept_balance: str | None = option(
        None,
        "What a concept's ratio of negatives to positives multiplies: nothing, its whole loss "
        "'term' as in the thesis, or only that of its 'positive' samples.",
        choices=("none", "term", "positive"),
    )
    augmentation: str | None = option(
        None, "Random changes to training images.", choices=tuple(AUGMENTATIONS)
    )
    precision: str = option(
        "float32",
        "Of the encoder's arithmetic. Weights and statistics stay in float32.",
        choices=("float32", "bfloat16"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictor_data and not all(MODES[m].predictor_inputs for m in self.modes):
            raise InputError(
                "--predictor_data needs --modes=independent,sequential, or one of them."
            )


@dataclasses.dataclass(frozen=True)
class ExecutionSettings(Settings):
    """How to run it. These may change when a run is resumed"""

    member_map: str = option(
        "auto",
        "Whether a device trains its members in a 'loop' or at once with 'vmap'. 'auto' loops over "
        "large networks, and runs small ones at once: in threads, on a CPU.",
        choices=("auto", "loop", "vmap"),
    )
    members_per_chunk: int | None = option(
        None, "Members that train at a time. The default is as many as fit.", least=1
    )
    devices_per_member: int = option(1, "Devices that share each member's batch.", least=1)
    stream: str = option(
        "auto",
        "Whether to stream images from disk instead of keeping them on the device.",
        choices=("auto", "always", "never"),
    )
    remat: bool = option(False, "Keep only convolutions' outputs for the backward pass.")
    checkpoint_seconds: float = option(60.0, "Time between checkpoints.", least=0)
    compilation_cache: str | None = option(None, "A folder that keeps compiled programs for reuse.")
    tensorboard: bool = option(False, "Write each epoch's figures under tensorboard/ in the run.")
    callbacks: tuple[Any, ...] = option((), "Called after each epoch.", own=_FUNCTION, flag=False)
    dry_run: bool = option(False, "Print the plan and its memory estimate, and stop.")


@dataclasses.dataclass(frozen=True)
class ClusterSettings(Settings):
    """Several hosts, each running the same command with a shared folder or bucket"""

    cluster: str | None = option(
        None, "Find the other hosts from this system's environment.", choices=("tpu", "slurm")
    )
    coordinator: str | None = option(None, "HOST:PORT of process 0, if there is no --cluster.")
    num_processes: int | None = option(None, "With --coordinator: how many there are.", least=1)
    process_id: int | None = option(None, "With --coordinator: which one this is, from 0.", least=0)
    bind_address: str | None = option(
        None,
        "HOST:PORT on which process 0 listens, such as 0.0.0.0:1234 in a container. The default is "
        "--coordinator, or with --cluster every interface.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [v is not None for v in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and (self.cluster or not all(given)):
            raise InputError(
                "Give either --cluster, or all of --coordinator, --num_processes and --process_id."
            )
        if (self.process_id or 0) >= (self.num_processes or 1):
            raise InputError(f"--process_id must be below {self.num_processes}.")
        for name in ("coordinator", "bind_address"):
            if (address := getattr(self, name)) and not address.rpartition(":")[2].isdigit():
                raise InputError(f"--{name} must be HOST:PORT, got {address!r}.")


@dataclasses.dataclass(frozen=True)
class MeasureSettings(Settings):
    """What to measure"""

    measures: tuple[Any, ...] = option(
        tuple(MEASURES), "Accuracy is always among them.", choices=MEASURES, own=_FUNCTION
    )
    positive_class: str | None = option(
        None,
        "Of two classes, the one whose recall is the sensitivity. The default is the one called "
        "yes, true, positive or 1, or else the rarer.",
    )
    ois_protocol: tuple[str, ...] = option(
        ("paired",),
        "'paired' scores perfect concepts 0. 'reference' follows the original code, and "
        "has a floor.",
        choices=("paired", "reference"),
    )


@dataclasses.dataclass(frozen=True)
class AuditSettings(Settings):
    """How to audit a model"""

    score_on: tuple[str, ...] = option(
        (), "Datasets to score on besides a model's own. Concepts and classes match by name."
    )
    method: tuple[Any, ...] = option(
        (),
        "The attribution methods whose maps are scored. The default is 'patches' for a head that "
        "scores each patch, and the LRP rules of the 'thesis' otherwise.",
        choices=METHODS,
        own=Own("an attribution.Method", _having("explainer")),
    )
    policies: tuple[Any, ...] = option(
        tuple(POLICIES),
        "The orders in which a simulated expert corrects concepts. Random is always among them.",
        choices=POLICIES,
        own=_FUNCTION,
    )
    audit_samples: int | None = option(
        None,
        "Test images that are explained and masked; the other measures use all. The default is "
        "600. With a frozen encoder, fewer are masked, to cost a fraction of its one pass.",
        least=1,
    )
    shared_places: Any = option(
        None,
        "A file in which each line lists, with commas, concepts that rightly share a place. Their "
        "shared evidence is then no fault.",
        own=Own(
            "a list of lists of names", lambda value: isinstance(value, list | tuple | PathLike)
        ),
    )
    object_crop: float | None = option(
        None,
        "For images with no region for the whole object: the share of each side, about the "
        "centre, that holds it. Evidence outside is on the background.",
        above=0,
        most=1,
    )
    expert_error: float = option(
        0.1, "How often the expert is wrong, in the extra intervention curve.", least=0, most=1
    )

    @property
    def samples(self) -> int:
        return self.audit_samples or 600
