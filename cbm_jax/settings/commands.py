"""The settings that each command takes."""

from __future__ import annotations

import dataclasses

from cbm_jax.registry import BOTTLENECKS, METHODS, PREDICTORS, REPAIRS
from cbm_jax.settings.fields import Settings, option
from cbm_jax.settings.groups import (
    DEFAULT_DATA,
    OPTIMIZERS,
    AuditSettings,
    ClusterSettings,
    DataSettings,
    ExecutionSettings,
    MeasureSettings,
    TrainSettings,
)
from cbm_jax.settings.modes import MODES
from cbm_jax.settings.presets import PRESET_NAMES
from data_pipelines.errors import InputError

DEFAULT_OUT = "runs/quick"
TRAIN = (TrainSettings, DataSettings, ExecutionSettings, ClusterSettings)
AUDIT = (MeasureSettings, AuditSettings, ClusterSettings)
_SOURCES = (
    "random_cards, poker_cards, class_level_cards, unseen_hands, blackjack, mixed_blackjack, the "
    "path of a table, of a YOLO data.yaml or of a stored dataset, or cub:DIR, chexpert:DIR, "
    "skincon:DIR, cards:DIR or tfds:DIR"
)


@dataclasses.dataclass(frozen=True)
class FolderSettings(Settings):
    """Where"""

    out: str = option(DEFAULT_OUT, "The run folder: a local path, or gs://BUCKET/NAME.")


@dataclasses.dataclass(frozen=True)
class RunSettings(FolderSettings):
    """What and where"""

    data: tuple[str, ...] = option(DEFAULT_DATA, f"Each is {_SOURCES}.")


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    """Which model. Give as many of these as it takes to pick one"""

    run: str = option(DEFAULT_OUT, "A run folder, or a file from Model.export.")
    dataset: str | None = option(None, "What it was trained on.")
    mode: str | None = option(None, "How it was trained.", choices=tuple(MODES))
    bottleneck: str | None = option(None, "Its bottleneck.", choices=BOTTLENECKS)
    predictor: str | None = option(None, "Its predictor.", choices=PREDICTORS)
    repair: str | None = option(None, "Its repair.", choices=REPAIRS)
    seed: int | None = option(None, "Its seed.")
    member: int | None = option(None, "Its number in results.csv, if settings were swept.")


@dataclasses.dataclass(frozen=True)
class ImageSettings(Settings):
    """Images"""

    images: tuple[str, ...] = option(
        (),
        "Files or folders, or npy or npz files of vectors. They may also follow the flags.",
        required=True,
    )
    set: tuple[str, ...] = option(
        (), "Intervene with CONCEPT=VALUE, from 0 to 1, or ATTRIBUTE=ITS_VALUE. It may be repeated."
    )


@dataclasses.dataclass(frozen=True)
class PredictSettings(Settings):
    """Output"""

    out: str | None = option(None, "Also write every probability to this CSV file.")


@dataclasses.dataclass(frozen=True)
class ExplainSettings(Settings):
    """Maps"""

    method: tuple[str, ...] = option(
        (), "A row of maps for each. The default is the same as the audit's.", choices=METHODS
    )
    concepts: tuple[str, ...] = option((), "The default is those found present, strongest first.")
    out: str = option("runs/explanations", "The folder that gets a PNG for each image.")


@dataclasses.dataclass(frozen=True)
class OneDatasetSettings(Settings):
    """Data"""

    data: str | None = option(None, f"One of {_SOURCES}.", required=True)
    preset: str | None = option(
        None, "Where the size and the deck come from.", choices=PRESET_NAMES
    )


@dataclasses.dataclass(frozen=True)
class InspectSettings(Settings):
    """Output"""

    out: str = option("runs/inspect", "The folder for the figures.")
    json: bool = option(False, "Print the findings as JSON.")


@dataclasses.dataclass(frozen=True)
class GenerateSettings(Settings):
    """Output"""

    out: str | None = option(None, "A new folder to write to.", required=True)
    format: str = option(
        "table",
        "PNG files and labels.csv; TFDS; or cbm-jax's own arrays, which may go to a bucket.",
        choices=("table", "tfds", "stored"),
    )


@dataclasses.dataclass(frozen=True)
class LabelSettings(Settings):
    """Labelling"""

    phrases: str | None = option(
        None, "A text file with a line for each concept: a phrase, or name: phrase.", required=True
    )
    model: str | None = option(
        None, "A SigLIP's name on Hugging Face, or its folder. The default is the base model."
    )
    out: str | None = option(None, "A new folder to write to.", required=True)


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    """Arrays"""

    arrays: tuple[str, ...] = option(
        (),
        "An npz or CSV file for each seed of a model. They may also follow the flags.",
        required=True,
    )
    logits: bool = option(False, "The predicted concepts are logits, not probabilities.")
    categorical: tuple[str, ...] = option(
        (), "Attributes with one value each, in concepts named like colour=red; or 'auto' for all."
    )
    encoding: str | None = option(None, "The encoding of a table that is not UTF-8, such as cp932.")
    out: str = option("runs/score", "The folder for the results and the report.")


@dataclasses.dataclass(frozen=True)
class CompareSettings(Settings):
    """Runs"""

    runs: tuple[str, ...] = option(
        (),
        "Audited run folders. The first is the baseline. They may also follow the flags.",
        required=True,
    )
    out: str = option("runs/compare", "The folder for the page, the tables and the figure.")


@dataclasses.dataclass(frozen=True)
class SearchSettings(Settings):
    """The search. It trains one mode, joint unless told, and one seed unless told"""

    data: str | None = option(None, f"One of {_SOURCES}.", required=True)
    out: str = option("runs/search", "The folder for trials.csv and a run for each batch.")
    trials: int = option(24, "Settings to try.", least=1)
    trials_per_sweep: int = option(6, "Trials that train together.", least=1)
    optimizers: tuple[str, ...] = option(("sgd", "adam"), "Those to try.", choices=OPTIMIZERS)
    learning_rate_range: tuple[float, ...] = option((1e-4, 0.1), "Lowest and highest.", above=0)
    patience_range: tuple[int, ...] = option((3, 15), "Lowest and highest.", least=0)
    concept_weight_range: tuple[float, ...] = option((0.1, 30.0), "Lowest and highest.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if name.endswith("_range") and (len(value) != 2 or value[0] > value[1]):
                raise InputError(f"--{name} must be LOW,HIGH, got {value}.")


@dataclasses.dataclass(frozen=True)
class StudySettings(Settings):
    """The study"""

    study: tuple[str, ...] = option(
        (), "Its TOML file. It may also follow the flags.", required=True
    )


@dataclasses.dataclass(frozen=True)
class ServeSettings(Settings):
    """Serving"""

    host: str = option("127.0.0.1", "The address to listen on. The default is this machine alone.")
    port: int = option(8000, "0 picks a free one.", least=0, most=65535)
    preview: bool = option(False, "Try the study, in any group, without adding to its data.")
    trusted_proxy: str = option(
        "127.0.0.1", "The address of the HTTPS proxy, whose X-Forwarded-Proto header is believed."
    )


@dataclasses.dataclass(frozen=True)
class BlackjackSettings(Settings):
    """Where"""

    out: str = option("runs/blackjack", "The folder for the models, study.toml and the database.")


@dataclasses.dataclass(frozen=True)
class AnalyseSettings(Settings):
    """Analysis"""

    out: str | None = option(None, "The default is STUDY_analysis, beside the study's file.")
    reversal_tolerance: float = option(
        0.1, "How near the model's value a reversal returns.", least=0, most=1
    )


@dataclasses.dataclass(frozen=True)
class ProgressSettings(Settings):
    """Progress"""

    ids: bool = option(False, "List each id from a recruiter's link, and whether they finished.")


@dataclasses.dataclass(frozen=True)
class BackupSettings(Settings):
    """Backup"""

    out: str | None = option(None, "A new folder. The default is a dated one in STUDY_backups.")


@dataclasses.dataclass(frozen=True)
class DeleteSettings(Settings):
    """Who"""

    participant: str | None = option(None, "The code that they saw, or their id.", required=True)
