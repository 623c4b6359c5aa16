"""What each command takes and calls. Imports wait until a command runs, so that help is instant."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cbm_jax
from cbm_jax.cli.flags import Groups
from cbm_jax.config import commands as own
from cbm_jax.config.groups import DataSettings, MeasureSettings


class Command(NamedTuple):
    summary: str
    groups: Groups
    call: Callable[..., str | None]  # Takes the flags that were given, and returns what to print.
    trailing: str | None = None


def _run(**flags: Any) -> str | None:
    from cbm_jax.runs.hosts import is_primary

    folder = cbm_jax.run(**flags)
    return _closing_words(folder) if is_primary() and not flags.get("dry_run") else None


def _train(**flags: Any) -> str | None:
    folder = cbm_jax.train(**flags)
    return None if flags.get("dry_run") else f"Trained. Next: cbm-jax audit --out={folder}"


def _audit(out: str = own.DEFAULT_OUT, **flags: object) -> str:
    cbm_jax.audit(out, **flags)
    return f"Wrote {out}/results.csv. Next: cbm-jax report --out={out}"


def _closing_words(folder: Path) -> str:
    from cbm_jax.reporting.terminal import closing_words

    return closing_words(folder)


def _job(place: str) -> Callable[..., str | None]:
    return lambda **flags: pkgutil.resolve_name(f"cbm_jax.{place}")(**flags)


_IMAGES = (own.ModelSettings, own.ImageSettings)
COMMANDS = {
    "run": Command(
        "Train a sweep, audit it and write the report. Run it again to resume.",
        tuple(dict.fromkeys((own.RunSettings, *own.TRAIN, *own.AUDIT))),
        _run,
    ),
    "mark": Command(
        "Draw the regions that would settle a run's verdicts, on a local page.",
        (own.FolderSettings, own.MarkSettings),
        lambda out=own.DEFAULT_OUT, **flags: _job("marking.job:mark")(out=out, **flags),
    ),
    "repair": Command(
        "Repair a run's models from its marks, and report before and after.",
        (own.FolderSettings, own.RepairSettings),
        lambda **flags: _closing_words(cbm_jax.repair_run(**flags)),
    ),
    "train": Command("Train a sweep into a run folder.", (own.RunSettings, *own.TRAIN), _train),
    "audit": Command(
        "Measure a run's models, into results.csv.", (own.FolderSettings, *own.AUDIT), _audit
    ),
    "report": Command(
        "Write an audited run's report.html.",
        (own.FolderSettings,),
        lambda **flags: _closing_words(cbm_jax.report(**flags).parent),
    ),
    "compare": Command(
        "Set runs side by side, with paired differences.",
        (own.CompareSettings,),
        lambda **flags: f"Comparison: {cbm_jax.compare(**flags)}",
        "runs",
    ),
    "search": Command(
        "Search for a rate, optimiser, patience and lambda with Optuna.",
        (own.SearchSettings, *own.TRAIN[:3]),
        _job("training.searching:search"),
    ),
    "predict": Command(
        "Give a model's concepts and label for images.",
        (*_IMAGES, own.PredictSettings),
        _job("cli.applying:predict"),
        "images",
    ),
    "explain": Command(
        "Draw a model's saliency maps for images.",
        (*_IMAGES, own.ExplainSettings),
        _job("cli.applying:explain"),
        "images",
    ),
    "inspect": Command(
        "Describe a dataset and its risks, before any training.",
        (own.OneDatasetSettings, own.InspectSettings, DataSettings),
        _job("cli.inspecting:inspect_command"),
    ),
    "score": Command(
        "Measure any framework's model from saved arrays.",
        (own.ScoreSettings, MeasureSettings),
        lambda **flags: _closing_words(cbm_jax.score(**flags)),
        "arrays",
    ),
    "generate": Command(
        "Write a dataset to a folder, as a table or as TFDS.",
        (own.OneDatasetSettings, own.GenerateSettings, DataSettings),
        _job("cli.generating:generate"),
    ),
    "label": Command(
        "Have SigLIP label concepts from phrases, and write a dataset to train on.",
        (own.OneDatasetSettings, own.LabelSettings, DataSettings),
        _job("autolabel.job:label_command"),
    ),
    "study serve": Command(
        "Run a human study in the browser.",
        (own.StudySettings, own.ServeSettings),
        _job("study.job:serve"),
        "study",
    ),
    "study blackjack": Command(
        "Train the two Blackjack models, and serve the thesis's lay study.",
        (own.BlackjackSettings, own.ServeSettings),
        _job("cli.blackjack:blackjack"),
    ),
    "study progress": Command(
        "Count a running study's participants, by group.",
        (own.StudySettings, own.ProgressSettings),
        _job("study.job:progress"),
        "study",
    ),
    "study backup": Command(
        "Copy a study and its data while it runs, on the machine that serves it.",
        (own.StudySettings, own.BackupSettings),
        _job("study.job:backup"),
        "study",
    ),
    "study analyse": Command(
        "Write a study's tables and report.",
        (own.StudySettings, own.AnalyseSettings),
        _job("study.job:analyse"),
        "study",
    ),
    "study delete": Command(
        "Erase one participant's data.",
        (own.StudySettings, own.DeleteSettings),
        _job("study.job:delete"),
        "study",
    ),
}
