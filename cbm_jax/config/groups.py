"""Every setting that a user can give. Flags and Python keywords both come from these fields."""

from collections.abc import Callable
from os import PathLike
from typing import Annotated, Any

from pydantic import Field

from cbm_jax.config.augmentations import AUGMENTATIONS
from cbm_jax.config.fields import (
    Amount,
    Choice,
    Count,
    Joined,
    Many,
    Part,
    Positive,
    Ranges,
    Settings,
    Several,
    Share,
    Text,
    Whole,
    is_nnx,
    option,
    settings,
)
from cbm_jax.config.modes import MODES
from cbm_jax.config.presets import PRESET_NAMES
from cbm_jax.registry import (
    BOTTLENECKS,
    ENCODERS,
    HEADS,
    MEASURES,
    METHODS,
    POLICIES,
    PREDICTORS,
    REPAIRS,
    RULES,
    TASKS,
)
from data_pipelines.description import MAX_IMAGE_SIZE
from data_pipelines.errors import InputError

OPTIMIZERS = ("sgd", "adam", "adamw")
DEFAULT_DATA = ("poker_cards", "class_level_cards")
LARGEST_SEED = 2**31 - 1
MOST_EPOCHS = 10**6


def _having(attribute: str) -> Callable[[object], bool]:
    return lambda value: hasattr(value, attribute) and not isinstance(value, type)


def _is_path_or_list(value: object) -> bool:
    return isinstance(value, str | PathLike | list | tuple)


def _are_types(value: object) -> bool:
    return isinstance(value, dict) and all(hasattr(kind, "corrected") for kind in value.values())


def _is_module(value: object) -> bool:
    return _having("init_with_output")(value) or is_nnx(value)


MODULE = ("a Linen or NNX module", _is_module)
BOTTLENECK = ("an instance of a subclass of core.Bottleneck", _having("concept_logits"))
REPAIR = ("an instance of repair.Repair", _having("sampler"))
_FUNCTION = ("a function", callable)


@settings
class DataSettings(Settings):
    """Reading and drawing data"""

    image_size: Annotated[int, Field(ge=8, le=MAX_IMAGE_SIZE)] | None = option(
        None, "The side of the square that the model sees."
    )
    data_seed: Whole = option(0, "Seeds generated data and any split that we make.")
    num_samples: Annotated[int, Field(ge=10, le=10**7)] | None = option(
        None, "Images in a generated set."
    )
    deck: Annotated[str, Choice(("large_index", "classic"))] | None = option(
        None, "The faces of generated cards."
    )
    backgrounds: Text | None = option(None, "A folder of images to put behind generated cards.")
    cooccurrence: Many[Share] = option(
        (0.0,),
        "How often a Random or Poker hand is one of six fixed triplets. A list makes a "
        "set for each.",
    )
    missing_cards: Many[Share] = option(
        (0.0,),
        "How often a card that is labelled present is not drawn. A list makes a set for each.",
    )
    image_column: Text = option("image", "The table's column of image paths.")
    label_column: Joined = option(
        "label", "The table's column of labels. With --task=multilabel, it is a list."
    )
    split_column: Text | None = option(None, "The table's column of splits, if not 'split'.")
    group_column: Text | None = option(
        None,
        "The table's column of values that must stay in one split. The default is 'group', or any "
        "with a name such as 'patient_id', along with near copies of an image.",
    )
    ignore_columns: Many[Text] = option((), "Columns of the table to leave out.")
    image_root: Text | None = option(
        None, "The folder where a table's image paths start, if not the table's own."
    )
    categorical: Many[Text] = option(
        (),
        "Text columns that are concepts with one value each, or 'auto' for all that look like one.",
    )
    continuous: Many[Text] = option((), "Columns that are concepts with a number, in any units.")
    encoding: Text | None = option(
        None, "The encoding of a table that is not UTF-8, such as cp932."
    )
    letter_case: Annotated[str, Choice(("keep", "ignore"))] | None = option(
        None, "Whether classes or values that differ only in case, as Bb and bb do, are different."
    )
    vectors: Text | None = option(
        None,
        "An npy or npz file with a vector for each row of the table, in place of images; or with "
        "a grid of patch features for each image, in place of a backbone.",
    )
    regions: Text | None = option(
        None,
        "Regions, named after concepts: COCO or Label Studio JSON, CVAT XML, a Pascal VOC or "
        "YOLO folder, or a table with a row for each box.",
    )
    point_radius: Part = option(
        0.1, "Of a marked point's disc, as a share of the image's shorter side."
    )
    cub_concepts: Annotated[str, Choice(("class", "instance"))] = option(
        "class", "CUB's concepts: voted for each class, or each image's own."
    )
    cub_radius: Part = option(
        1.0, "How far a CUB part's disc reaches towards the nearest other part."
    )
    chexpert_concepts: Annotated[str, Choice(("instance", "class3", "class4", "class5"))] = option(
        "instance", "Each X-ray's own findings, or a class-level variant with 3, 4 or 5 of them."
    )
    chexpert_uncertain: Annotated[str, Choice(("present", "absent", "unknown"))] = option(
        "present", "What an uncertain finding becomes."
    )
    skip_bad_images: bool = option(False, "Leave out missing and broken images, and record them.")


@settings
class TrainSettings(Settings):
    """What to train"""

    predictor_data: Text | None = option(
        None, "Another dataset for independent and sequential predictors to learn from."
    )
    preset: Annotated[str, Choice(PRESET_NAMES)] | None = option(
        None,
        "Where unset settings come from. The default is 'quick' for cards, for an --image_size "
        "or arrays under 64 pixels, and with any chosen encoder but convnet; otherwise it is "
        "'photos'.",
    )
    modes: Many[Annotated[str, Choice(tuple(MODES))]] = option(
        tuple(MODES)[:3], "Ways of training."
    )
    bottleneck: Many[Annotated[Any, Choice(BOTTLENECKS, *BOTTLENECK)]] = option(
        ("sigmoid",), "What the predictor receives of the concepts."
    )
    predictor: Many[Annotated[Any, Choice(PREDICTORS, *MODULE)]] = option(
        (), "The network from the concepts to the label."
    )
    concept_types: Annotated[Any, Choice((), "a dict of core.ConceptType", _are_types)] = option(
        None, "By a concept's or an attribute's name, a type in place of its usual one.", flag=False
    )
    task: Annotated[Any, Choice(TASKS, "an instance of core.TaskType", _having("link"))] = option(
        "class", "Whether the label is one class, a number, or several that are each yes or no."
    )
    train_interventions: Share | None = option(
        None,
        "How often, in training, the predictor receives a concept's truth in place of its "
        "prediction. The default is 0.25 for the embedding bottleneck, and 0 for the others.",
    )
    repair: Many[Annotated[Any, Choice(REPAIRS, *REPAIR)]] = option(
        ("none",),
        "Repairs to train with from the start. List 'none' too, to compare. The repair command is "
        "quicker, and only it takes 'auto' and 'refit'.",
    )
    marked_images: Count | None = option(
        None, "A repair may see the regions of only this many training images. The audit uses all."
    )
    extra_loss: Annotated[Any, Choice((), *_FUNCTION)] = option(
        None, "Added to the loss of image stages.", flag=False
    )
    seeds: Ranges[Annotated[int, Field(ge=0, le=LARGEST_SEED)]] = option(
        (), "As 0,1,2 or 0-4. The default presets have three."
    )
    encoder: Annotated[Any, Choice(ENCODERS, *MODULE, takes_paths=True)] = option(
        None,
        "The network that reads concepts. For photographs the default is dinov2_small, frozen. "
        "It may also be a Hugging Face name, or a folder with a config. One that you name starts "
        "from its published weights, and is trained whole unless you add --freeze_encoder.",
    )
    head: Annotated[
        Any, Choice((*HEADS, "local", "global"), "an instance of core.Head", _having("reads_grid"))
    ] = option(
        None,
        "How a pretrained encoder's features are read. 'patches' scores each patch and pools the "
        "scores; 'pooled' reads one vector for the whole image; 'auto' is 'patches', with that "
        "vector too for each attribute that validates better so. The default is 'auto' for a "
        "frozen encoder, and 'pooled' otherwise. 'local' and 'global' are the compact encoder's.",
    )
    weights: Text | None = option(
        None, "The encoder's start: a safetensors or PyTorch file, a Hugging Face name, or 'none'."
    )
    freeze_encoder: bool = option(
        False, "Train only the head of the encoder, on features that are computed once."
    )
    epochs: Annotated[int, Field(ge=1, le=MOST_EPOCHS)] | None = option(
        None, "The most epochs of any stage that sees images."
    )
    predictor_epochs: Annotated[int, Field(ge=1, le=MOST_EPOCHS)] | None = option(
        None, "The most epochs of a predictor that is trained by itself."
    )
    batch_size: Annotated[int, Field(ge=2)] | None = option(None, "Images in a step.")
    optimizer: Annotated[Any, Choice(OPTIMIZERS, "an Optax transformation", _having("update"))] = (
        option(None, "For stages that see images.")
    )
    schedule: Annotated[str, Choice(("one_cycle", "plateau", "constant"))] | None = option(
        None, "How the rate of those stages changes."
    )
    learning_rate: Many[Positive] = option((), "The rate of those stages. A list is swept.")
    weight_decay: Many[Amount] = option((), "Their weight decay. A list is swept.")
    concept_weight: Many[Amount] = option(
        (), "Lambda, the weight of the concept loss in joint training. A list is swept."
    )
    patience: Ranges[Whole] = option(
        (), "Epochs without gain that the plateau schedule waits. A list is swept."
    )
    momentum: Share | None = option(None, "For SGD.")
    predictor_learning_rate: Positive | None = option(
        None, "The rate of a predictor that is trained by itself."
    )
    concept_balance: Annotated[str, Choice(("none", "term", "positive"))] | None = option(
        None,
        "What a concept's ratio of negatives to positives multiplies: nothing, its whole loss "
        "'term' as in the thesis, or only that of its 'positive' samples.",
    )
    augmentation: Annotated[str, Choice(tuple(AUGMENTATIONS))] | None = option(
        None, "Random changes to training images."
    )
    precision: Annotated[str, Choice(("float32", "bfloat16"))] = option(
        "float32", "Of the encoder's arithmetic. Weights and statistics stay in float32."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.predictor_data and not all(MODES[m].predictor_inputs for m in self.modes):
            raise InputError(
                "--predictor_data needs --modes=independent,sequential, or one of them."
            )


@settings
class ExecutionSettings(Settings):
    """How to run it. These may change when a run is resumed"""

    member_map: Annotated[str, Choice(("auto", "loop", "vmap"))] = option(
        "auto",
        "Whether a device trains its members in a 'loop' or at once with 'vmap'. 'auto' loops over "
        "large networks, and runs small ones at once: in threads, on a CPU.",
    )
    members_per_chunk: Count | None = option(
        None, "Members that train at a time. The default is as many as fit."
    )
    devices_per_member: Count = option(1, "Devices that share each member's batch.")
    stream: Annotated[str, Choice(("auto", "always", "never"))] = option(
        "auto", "Whether to stream images from disk instead of keeping them on the device."
    )
    remat: bool = option(False, "Keep only convolutions' outputs for the backward pass.")
    checkpoint_seconds: Amount = option(60.0, "Time between checkpoints.")
    compilation_cache: Text | None = option(
        None, "A folder that keeps compiled programs for reuse."
    )
    tensorboard: bool = option(False, "Write each epoch's figures under tensorboard/ in the run.")
    callbacks: Several[Annotated[Any, Choice((), *_FUNCTION)]] = option(
        (), "Called after each epoch.", flag=False
    )
    dry_run: bool = option(False, "Print the plan and its memory estimate, and stop.")


@settings
class ClusterSettings(Settings):
    """Several hosts, each running the same command with a shared folder or bucket"""

    cluster: Annotated[str, Choice(("tpu", "slurm"))] | None = option(
        None, "Find the other hosts from this system's environment."
    )
    coordinator: Text | None = option(None, "HOST:PORT of process 0, if there is no --cluster.")
    num_processes: Count | None = option(None, "With --coordinator: how many there are.")
    process_id: Whole | None = option(None, "With --coordinator: which one this is, from 0.")
    bind_address: Text | None = option(
        None,
        "HOST:PORT on which process 0 listens, such as 0.0.0.0:1234 in a container. The default is "
        "the address that the other hosts are told.",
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


@settings
class MeasureSettings(Settings):
    """What to measure"""

    measures: Many[Annotated[Any, Choice(MEASURES, *_FUNCTION)]] = option(
        tuple(MEASURES), "Accuracy is always among them."
    )
    positive_class: Text | None = option(
        None,
        "Of two classes, the one whose recall is the sensitivity. The default is the one called "
        "yes, true, positive or 1, or else the rarer.",
    )
    ois_protocol: Many[Annotated[str, Choice(("paired", "reference"))]] = option(
        ("paired",),
        "'paired' scores perfect concepts 0. 'reference' follows the original code, and "
        "has a floor.",
    )


@settings
class AuditSettings(Settings):
    """How to audit a model"""

    score_on: Many[Text] = option(
        (), "Datasets to score on besides a model's own. Concepts and classes match by name."
    )
    method: Many[Annotated[Any, Choice(METHODS, "an attribution.Method", _having("explainer"))]] = (
        option(
            (),
            "The methods whose maps are scored. The default is 'patches' for a head that "
            "scores each patch, and the LRP rules of the 'thesis' otherwise.",
        )
    )
    policies: Many[Annotated[Any, Choice(POLICIES, *_FUNCTION)]] = option(
        tuple(POLICIES),
        "The orders in which a simulated expert corrects concepts. Random is always among them.",
    )
    audit_samples: Count | None = option(
        None,
        "Test images that are explained and masked; the other measures use all. The default is "
        "600. With a frozen encoder, fewer are masked, to cost a fraction of its one pass.",
    )
    shared_places: Annotated[Any, Choice((), "a path, or lists of names", _is_path_or_list)] = (
        option(
            None,
            "A file whose lines each list, with commas, concepts that rightly share a place. It is "
            "needed only where neither regions nor the model's answers can show that.",
        )
    )
    object_crop: Part | None = option(
        None,
        "For images with no region for the whole object: the share of each side, about the "
        "centre, that holds it. Evidence outside is on the background.",
    )
    expert_error: Share = option(
        0.1, "How often the expert is wrong, in the extra intervention curve."
    )

    @property
    def samples(self) -> int:
        return self.audit_samples or 600


@settings
class VerdictSettings(Settings):
    """How to judge"""

    rules: Many[Annotated[Any, Choice(RULES, "a verdict.Rule", _having("judge"))]] = option(
        (), "Rules of your own, which are applied besides the built-in ones.", flag=False
    )
