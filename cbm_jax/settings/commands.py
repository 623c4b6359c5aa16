"""The settings that each command takes."""

from __future__ import annotations

import dataclasses

from cbm_jax.settings.fields import Settings, option
from cbm_jax.settings.groups import (
    BOTTLENECKS,
    DEFAULT_DATA,
    METHODS,
    MODES,
    AuditSettings,
    ClusterSettings,
    DataSettings,
    ExecutionSettings,
    MeasureSettings,
    TrainSettings,
)
from cbm_jax.settings.presets import PRESET_NAMES

DEFAULT_OUT = "runs/quick"
TRAIN = (TrainSettings, DataSettings, ExecutionSettings, ClusterSettings)
AUDIT = (MeasureSettings, AuditSettings, ClusterSettings)
_SOURCES = (
    "random_cards, poker_cards, class_level_cards, blackjack, mixed_blackjack, the path of a table, "
    "or cub:DIR, chexpert:DIR, skincon:DIR, cards:DIR or tfds:DIR"
)


@dataclasses.dataclass(frozen=True)
class FolderSettings(Settings):
    """Where"""

    out: str = option(DEFAULT_OUT, "The run folder.")


@dataclasses.dataclass(frozen=True)
class RunSettings(FolderSettings):
    """What and where"""

    data: tuple[str, ...] = option(DEFAULT_DATA, f"Each is {_SOURCES}.")


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    """Which model. Give as many of these as it takes to pick one"""

    run: str = option(DEFAULT_OUT, "A run folder, or a file from Model.export.")
    dataset: str | None = option(None, "What it was trained on.")
    mode: str | None = option(None, "How it was trained.", choices=MODES)
    bottleneck: str | None = option(None, "Its bottleneck.", choices=BOTTLENECKS)
    seed: int | None = option(None, "Its seed.")
    member: int | None = option(None, "Its number in results.csv, if settings were swept.")


@dataclasses.dataclass(frozen=True)
class ImageSettings(Settings):
    """Images"""

    images: tuple[str, ...] = option(
        (), "Files or folders. They may also follow the flags.", required=True
    )
    set: tuple[str, ...] = option((), "CONCEPT=VALUE, from 0 to 1: intervene. It may be repeated.")


@dataclasses.dataclass(frozen=True)
class PredictSettings(Settings):
    """Output"""

    out: str | None = option(None, "Also write every probability to this CSV file.")


@dataclasses.dataclass(frozen=True)
class ExplainSettings(Settings):
    """Maps"""

    method: tuple[str, ...] = option(("thesis",), "A row of maps for each.", choices=METHODS)
    concepts: tuple[str, ...] = option((), "The default is those found present, strongest first.")
    out: str = option("runs/explanations", "The folder that gets a PNG for each image.")


@dataclasses.dataclass(frozen=True)
class OneDatasetSettings(Settings):
    """Data"""

    data: str | None = option(None, f"One of {_SOURCES}.", required=True)
    preset: str = option("quick", "Where the size and the deck come from.", choices=PRESET_NAMES)


@dataclasses.dataclass(frozen=True)
class InspectSettings(Settings):
    """Output"""

    out: str = option("runs/inspect", "The folder for the figures.")
    json: bool = option(False, "Print the findings as JSON.")


@dataclasses.dataclass(frozen=True)
class GenerateSettings(Settings):
    """Output"""

    out: str | None = option(None, "A new folder to write to.", required=True)
    format: str = option("table", "PNG files and labels.csv, or TFDS.", choices=("table", "tfds"))


@dataclasses.dataclass(frozen=True)
class ScoreSettings(Settings):
    """Arrays"""

    arrays: tuple[str, ...] = option(
        (),
        "An npz or CSV file for each seed of a model. They may also follow the flags.",
        required=True,
    )
    logits: bool = option(False, "The predicted concepts are logits, not probabilities.")
    out: str = option("runs/score", "The folder for the results and the report.")
