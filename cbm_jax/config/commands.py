"""The settings that each command takes."""

from typing import Annotated, Any

from pydantic import Field

from cbm_jax.config.fields import (
    Choice,
    Count,
    Many,
    Positive,
    Ranges,
    Settings,
    Several,
    Share,
    Text,
    Whole,
    option,
    settings,
)
from cbm_jax.config.groups import (
    DEFAULT_DATA,
    OPTIMIZERS,
    REPAIR,
    AuditSettings,
    ClusterSettings,
    DataSettings,
    ExecutionSettings,
    MeasureSettings,
    TrainSettings,
    VerdictSettings,
)
from cbm_jax.config.modes import MODES
from cbm_jax.config.presets import PRESET_NAMES
from cbm_jax.registry import BOTTLENECKS, METHODS, PREDICTORS, REPAIRS, TASKS
from data_pipelines.errors import InputError

DEFAULT_OUT = "runs/quick"
TRAIN = (TrainSettings, DataSettings, ExecutionSettings, ClusterSettings)
AUDIT = (MeasureSettings, AuditSettings, VerdictSettings, ClusterSettings)
_SOURCES = (
    "random_cards, poker_cards, class_level_cards, unseen_hands, blackjack, mixed_blackjack, the "
    "path of a table, of a YOLO data.yaml or of a stored dataset, or cub:DIR, chexpert:DIR, "
    "skincon:DIR, cards:DIR or tfds:DIR"
)


@settings
class FolderSettings(Settings):
    """Where"""

    out: Text = option(DEFAULT_OUT, "The run folder: a local path, or gs://BUCKET/NAME.")


@settings
class RunSettings(FolderSettings):
    """What and where"""

    data: Many[Text] = option(DEFAULT_DATA, f"Each is {_SOURCES}.")


@settings
class ModelSettings(Settings):
    """Which model. Give as many of these as it takes to pick one"""

    run: Text = option(DEFAULT_OUT, "A run folder, or a file from Model.export.")
    dataset: Text | None = option(None, "What it was trained on.")
    mode: Annotated[str, Choice(tuple(MODES))] | None = option(None, "How it was trained.")
    bottleneck: Annotated[str, Choice(BOTTLENECKS)] | None = option(None, "Its bottleneck.")
    predictor: Annotated[str, Choice(PREDICTORS)] | None = option(None, "Its predictor.")
    repair: Annotated[str, Choice(REPAIRS)] | None = option(None, "Its repair.")
    seed: int | None = option(None, "Its seed.")
    member: int | None = option(None, "Its number in results.csv, if settings were swept.")


@settings
class ImageSettings(Settings):
    """Images"""

    images: Many[Text] = option(
        (),
        "Files or folders, or npy or npz files of vectors. They may also follow the flags.",
        required=True,
    )
    set: Several[Text] = option(
        (),
        "Intervene with CONCEPT=VALUE, from 0 to 1 or in a number's own units, or "
        "ATTRIBUTE=ITS_VALUE. It may be repeated.",
    )


@settings
class PredictSettings(Settings):
    """Output"""

    out: Text | None = option(None, "Also write every probability to this CSV file.")


@settings
class ExplainSettings(Settings):
    """Maps"""

    method: Many[Annotated[str, Choice(METHODS)]] = option(
        (), "A row of maps for each. The default is the same as the audit's."
    )
    concepts: Several[Text] = option((), "The default is those found present, strongest first.")
    out: Text = option("runs/explanations", "The folder that gets a PNG for each image.")


@settings
class OneDatasetSettings(Settings):
    """Data"""

    data: Text | None = option(None, f"One of {_SOURCES}.", required=True)
    preset: Annotated[str, Choice(PRESET_NAMES)] | None = option(
        None, "Where the size and the deck come from."
    )
    task: Annotated[str, Choice(TASKS)] = option("class", "The kind of label, as for run.")


@settings
class InspectSettings(Settings):
    """Output"""

    out: Text = option("runs/inspect", "The folder for the figures.")
    json: bool = option(False, "Print the findings as JSON.")


@settings
class GenerateSettings(Settings):
    """Output"""

    out: Text | None = option(None, "A new folder to write to.", required=True)
    format: Annotated[str, Choice(("table", "tfds", "stored"))] = option(
        "table",
        "PNG files and labels.csv; TFDS; or cbm-jax's own arrays, which may go to a bucket.",
    )


@settings
class LabelSettings(Settings):
    """Labelling"""

    phrases: Text | None = option(
        None, "A text file with a line for each concept: a phrase, or name: phrase.", required=True
    )
    model: Text | None = option(
        None, "A SigLIP's name on Hugging Face, or its folder. The default is the base model."
    )
    out: Text | None = option(None, "A new folder to write to.", required=True)


@settings
class ScoreSettings(Settings):
    """Arrays"""

    arrays: Many[Text] = option(
        (),
        "An npz or CSV file for each seed of a model. They may also follow the flags.",
        required=True,
    )
    logits: bool = option(False, "The predicted concepts are logits, not probabilities.")
    categorical: Many[Text] = option(
        (), "Attributes with one value each, in concepts named like colour=red; or 'auto' for all."
    )
    continuous: Many[Text] = option((), "Concepts that are numbers, in any units.")
    task: Annotated[str, Choice(TASKS)] = option("class", "The kind of label, as for run.")
    encoding: Text | None = option(
        None, "The encoding of a table that is not UTF-8, such as cp932."
    )
    out: Text = option("runs/score", "The folder for the results and the report.")


@settings
class MarkSettings(Settings):
    """Serving"""

    port: Annotated[int, Field(ge=0, le=65535)] = option(0, "On this machine. 0 picks a free one.")


@settings
class RepairSettings(Settings):
    """The repair"""

    repair: Annotated[Any, Choice(REPAIRS, *REPAIR)] = option(
        "auto", "'auto' picks the one that suits the model and its concepts."
    )
    regions: Text | None = option(None, "Regions from another tool, in any form that run takes.")
    marked_images: Count | None = option(
        None, "Learn from the regions of only this many training images."
    )


@settings
class CompareSettings(Settings):
    """Runs"""

    runs: Many[Text] = option(
        (),
        "Audited run folders. The first is the baseline. They may also follow the flags.",
        required=True,
    )
    out: Text = option("runs/compare", "The folder for the page, the tables and the figure.")


@settings
class SearchSettings(Settings):
    """The search. It trains one mode, joint unless told, and one seed unless told"""

    data: Text | None = option(None, f"One of {_SOURCES}.", required=True)
    out: Text = option("runs/search", "The folder for trials.csv and a run for each batch.")
    trials: Count = option(24, "Settings to try.")
    trials_per_sweep: Count = option(6, "Trials that train together.")
    optimizers: Many[Annotated[str, Choice(OPTIMIZERS)]] = option(("sgd", "adam"), "Those to try.")
    learning_rate_range: Many[Positive] = option(
        (),
        "Lowest and highest. The default is 0.01,0.3 for SGD, which has a momentum of 0.9, and "
        "0.0001,0.03 for the others.",
    )
    patience_range: Ranges[Whole] = option((3, 15), "Lowest and highest.")
    concept_weight_range: Many[Positive] = option((0.1, 30.0), "Lowest and highest.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if name.endswith("_range") and value and (len(value) != 2 or value[0] > value[1]):
                raise InputError(f"--{name} must be LOW,HIGH, got {value}.")


@settings
class StudySettings(Settings):
    """The study"""

    study: Many[Text] = option((), "Its TOML file. It may also follow the flags.", required=True)


@settings
class ServeSettings(Settings):
    """Serving"""

    host: Text = option("127.0.0.1", "The address to listen on. The default is this machine alone.")
    port: Annotated[int, Field(ge=0, le=65535)] = option(8000, "0 picks a free one.")
    preview: bool = option(False, "Try the study, in any group, without adding to its data.")
    trusted_proxy: Text = option(
        "127.0.0.1", "The address of the HTTPS proxy, whose X-Forwarded-Proto header is believed."
    )


@settings
class BlackjackSettings(Settings):
    """Where"""

    out: Text = option("runs/blackjack", "The folder for the models, study.toml and the database.")


@settings
class AnalyseSettings(Settings):
    """Analysis"""

    out: Text | None = option(None, "The default is STUDY_analysis, beside the study's file.")
    reversal_tolerance: Share = option(0.1, "How near the model's value a reversal returns.")


@settings
class ProgressSettings(Settings):
    """Progress"""

    ids: bool = option(False, "List each id from a recruiter's link, and whether they finished.")


@settings
class BackupSettings(Settings):
    """Backup"""

    out: Text | None = option(None, "A new folder. The default is a dated one in STUDY_backups.")


@settings
class DeleteSettings(Settings):
    """Who"""

    participant: Text | None = option(None, "The code that they saw, or their id.", required=True)
