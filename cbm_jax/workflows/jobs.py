"""`run`, its three steps, and `load_model`. Their keywords are the command line's flags."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cbm_jax.models.model import Model
from cbm_jax.reporting.page import write_report
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.settings.commands import AUDIT, DEFAULT_OUT, TRAIN
from cbm_jax.settings.fields import check_names
from cbm_jax.settings.groups import (
    DEFAULT_DATA,
    AuditSettings,
    ClusterSettings,
    DataSettings,
    ExecutionSettings,
    MeasureSettings,
    TrainSettings,
)
from cbm_jax.workflows.auditing import audit_run
from cbm_jax.workflows.datasets import Data
from cbm_jax.workflows.hosts import compiling_into, is_primary, join_cluster, working_in
from cbm_jax.workflows.training import Training
from data_pipelines import sources
from data_pipelines.errors import InputError
from data_pipelines.progress import log

Folder = str | os.PathLike[str]


def run(
    data: Data | Sequence[Data] = DEFAULT_DATA, *, out: Folder = DEFAULT_OUT, **settings: Any
) -> Path:
    """Trains a sweep, audits it and writes the report. Run again, it resumes.

    Args:
      data: Anything that `--data` takes, a `Dataset`, or a list of those.
      out: The run folder.
      **settings: Any flag of `cbm-jax run`, such as `seeds=range(5)`. `encoder` also takes a Linen
        module from NHWC images to concept logits, which is passed `train=` if it has that
        argument. `optimizer` also takes an Optax transformation.

    Returns:
      The run folder.
    """
    check_names(settings, (*TRAIN, *AUDIT))
    wanted = MeasureSettings.pick(settings), AuditSettings.pick(settings)
    for spec in wanted[1].score_on:
        sources.absolute(spec)
    return _train(data, RunFolder(out), settings, wanted)


def train(
    data: Data | Sequence[Data] = DEFAULT_DATA, *, out: Folder = DEFAULT_OUT, **settings: Any
) -> Path:
    """The first step of `run`, with the same arguments but for the audit's."""
    check_names(settings, TRAIN)
    return _train(data, RunFolder(out), settings, None)


def _train(
    data: Data | Sequence[Data],
    folder: RunFolder,
    settings: dict[str, Any],
    then_audit: tuple[MeasureSettings, AuditSettings] | None,
) -> Path:
    encoder, optimizer = (
        _take_object(settings, "encoder", "init"),
        _take_object(settings, "optimizer", "update"),
    )
    groups = (
        DataSettings.pick(settings),
        TrainSettings.pick(settings),
        ExecutionSettings.pick(settings),
    )
    join_cluster(ClusterSettings.pick(settings))
    with compiling_into(groups[2].compilation_cache):
        training = Training(data, folder, *groups, encoder, optimizer)
        if groups[2].dry_run:
            print(training.describe())
            return folder.shown
        log.info("%s", training.describe())
        with working_in(folder):
            training.run()
            if then_audit:
                audit_run(TrainedRun(folder, encoder), *then_audit)
                if is_primary():
                    write_report(folder)
    return folder.shown


def _take_object(settings: dict[str, Any], name: str, method: str) -> Any:
    """Removes and returns a setting that was given as a Python object instead of a name."""
    if isinstance(settings.get(name), str | None):
        return None
    if isinstance(settings[name], type) or not hasattr(settings[name], method):
        kind = "a Linen module" if name == "encoder" else "an Optax transformation"
        raise InputError(f"{name} must be a name or {kind}, got {settings[name]!r}.")
    return settings.pop(name)


def audit(
    out: Folder = DEFAULT_OUT, *, encoder: Any = None, **settings: Any
) -> list[dict[str, Any]]:
    """Measures every model of a trained run, and returns the rows of `results.csv`.

    Args:
      out: The run folder.
      encoder: The Linen module, if the run was trained with one of your own.
      **settings: Any flag of `cbm-jax audit`.
    """
    check_names(settings, AUDIT)
    wanted = MeasureSettings.pick(settings), AuditSettings.pick(settings)
    join_cluster(ClusterSettings.pick(settings))
    trained = TrainedRun(RunFolder(out), encoder)
    with working_in(trained.folder):
        return audit_run(trained, *wanted).table()


def load_model(out: Folder = DEFAULT_OUT, *, encoder: Any = None, **columns: Any) -> Model:
    """Loads one model of a run, at its best epoch.

    Args:
      out: The run folder.
      encoder: The Linen module, if the run was trained with one of your own.
      **columns: Values of `results.csv` that pick one model, such as `mode="joint", seed=0`. If
        several match, the error lists them.
    """
    trained = TrainedRun(RunFolder(out), encoder)
    return trained.load(trained.pick(columns))
