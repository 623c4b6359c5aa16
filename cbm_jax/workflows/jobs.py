"""`run`, its three steps, and `load_model`. Their keywords are the command line's flags."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cbm_jax.metrics.task import positive_class
from cbm_jax.models.model import Model
from cbm_jax.models.own import OwnParts
from cbm_jax.reporting.page import write_report
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.terminal import accuracy_tables
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import Results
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
from cbm_jax.workflows.hosts import compiling_into, is_primary, on_all_hosts, working_in
from cbm_jax.workflows.training import Job
from data_pipelines import sources
from data_pipelines.errors import InputError
from data_pipelines.places import shared_columns
from data_pipelines.progress import log

Folder = str | os.PathLike[str]


def run(
    data: Data | Sequence[Data] = DEFAULT_DATA, *, out: Folder = DEFAULT_OUT, **settings: Any
) -> Path:
    """Trains a sweep, audits it and writes the report. Run again, it resumes.

    Args:
      data: Anything that `--data` takes, a `Dataset`, or a list of those.
      out: The run folder.
      **settings: Any flag of `cbm-jax run`, such as `seeds=range(5)`. In place of a name,
        `encoder`, `bottleneck`, `predictor`, `optimizer`, `measures`, `method` and `policies` take
        objects of your own. `extra_loss` is a function `(outputs, batch) -> scalar`, and
        `callbacks` receive each epoch's figures. `docs/extending.md` has an example of each.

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
    groups = (
        DataSettings.pick(settings),
        TrainSettings.pick(settings),
        ExecutionSettings.pick(settings),
    )
    with (
        on_all_hosts(ClusterSettings.pick(settings), folder),
        compiling_into(groups[2].compilation_cache),
    ):
        job = Job(data, folder, *groups)
        for pipeline in job.pipelines if then_audit else ():  # A slip should show before training.
            assert then_audit
            shared_columns(then_audit[1].shared_places, pipeline.data.description)
            positive_class(pipeline.predictor_data.class_names, then_audit[0].positive_class)
            if (
                "patches" in then_audit[1].method
                and not pipeline.experiment.architecture.reads_grid
            ):
                raise InputError("--method=patches needs --head=patches or auto.")
        if groups[2].dry_run:
            print(job.describe(bool(then_audit)))
            return folder.shown
        if log.isEnabledFor(logging.INFO):
            log.info("%s", job.describe(bool(then_audit)))
        with working_in(folder):
            job.run()
            if then_audit:
                audit_run(TrainedRun(folder, job.own), *then_audit, _show_accuracy)
                if is_primary():
                    write_report(folder)
    return folder.shown


def _show_accuracy(results: Results) -> None:
    log.info("%s\n", accuracy_tables(Summary(results)))


def audit(
    out: Folder = DEFAULT_OUT,
    *,
    encoder: Any = None,
    bottleneck: Any = None,
    predictor: Any = None,
    head: Any = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Measures every model of a trained run, and returns the rows of `results.csv`.

    Args:
      out: The run folder.
      encoder: The Linen module, if the run was trained with one of your own.
      bottleneck: Likewise; or a list, if there were several.
      predictor: Likewise.
      head: Likewise.
      **settings: Any flag of `cbm-jax audit`.
    """
    check_names(settings, AUDIT)
    wanted = MeasureSettings.pick(settings), AuditSettings.pick(settings)
    with on_all_hosts(ClusterSettings.pick(settings), folder := RunFolder(out)):
        trained = TrainedRun(folder, _own(encoder, head, bottleneck, predictor)[0])
        with working_in(folder):
            return audit_run(trained, *wanted, _show_accuracy).table()


def load_model(
    out: Folder = DEFAULT_OUT, *, encoder: Any = None, head: Any = None, **columns: Any
) -> Model:
    """Loads one model of a run, at its best epoch.

    Args:
      out: The run folder.
      encoder: The Linen module, if the run was trained with one of your own.
      head: Likewise.
      **columns: Values of `results.csv` that pick one model, such as `mode="joint", seed=0`. If
        several match, the error lists them. For a `bottleneck` or `predictor` of your own, give the
        object itself.
    """
    own, given = _own(encoder, head, *(columns.get(name) for name in ("bottleneck", "predictor")))
    for name in ("bottleneck", "predictor"):
        if not isinstance(columns.get(name), str | None):
            columns[name] = given[name][0]
    trained = TrainedRun(RunFolder(out), own)
    return trained.load(trained.pick(columns))


def _own(
    encoder: Any, head: Any, bottleneck: Any, predictor: Any
) -> tuple[OwnParts, dict[str, Any]]:
    """The objects among these, and the names that they all go by."""
    parts = {"encoder": encoder, "head": head, "bottleneck": bottleneck, "predictor": predictor}
    given = TrainSettings.pick({k: v for k, v in parts.items() if not isinstance(v, str)})
    return OwnParts.among(
        given.encoder, given.bottleneck, given.predictor, given.head
    ), given.record()
