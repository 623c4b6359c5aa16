"""The jobs, each as a function. Their keywords are the command line's flags."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbm_jax.auditing.job import audit_run
from cbm_jax.concluding import conclude
from cbm_jax.config.commands import AUDIT, DEFAULT_OUT, TRAIN, CompareSettings, RepairSettings
from cbm_jax.config.fields import check_names
from cbm_jax.config.groups import (
    DEFAULT_DATA,
    AuditSettings,
    ClusterSettings,
    DataSettings,
    ExecutionSettings,
    MeasureSettings,
    TrainSettings,
    VerdictSettings,
)
from cbm_jax.metrics.task import positive_class
from cbm_jax.models.model import Model
from cbm_jax.models.own import OWN_SETTINGS, OwnParts
from cbm_jax.registry import REPAIRS
from cbm_jax.reporting.comparison import PAGE, write_comparison
from cbm_jax.reporting.differences import Comparison
from cbm_jax.reporting.headline import headline
from cbm_jax.reporting.page import write_report
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.terminal import accuracy_tables
from cbm_jax.reporting.text import printable
from cbm_jax.runs.datasets import Data, reload, with_regions, with_tables
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.hosts import compiling_into, is_primary, on_all_hosts, working_in
from cbm_jax.runs.results import Results, read_results
from cbm_jax.runs.trained import TrainedRun
from cbm_jax.training.amending import amend
from cbm_jax.training.job import Job
from cbm_jax.verdict import TRUST, Rule
from data_pipelines import sources
from data_pipelines.buckets import locate, resolve
from data_pipelines.errors import InputError
from data_pipelines.places import shared_columns
from data_pipelines.progress import log

Folder = str | os.PathLike[str]


def run(
    data: Data | Sequence[Data] = DEFAULT_DATA, *, out: Folder = DEFAULT_OUT, **settings: object
) -> Path:
    """Trains a sweep, audits it and writes the report. Run again, it resumes.

    Args:
      data: Anything that `--data` takes, a `Dataset`, a pandas `DataFrame`, a Hugging Face
        `Dataset`, or a list of those.
      out: The run folder.
      **settings: Any flag of `cbm-jax run`, such as `seeds=range(5)`. In place of a name,
        most take an object of your own, and `concept_types`, `extra_loss`, `callbacks` and `rules`
        take nothing else. `docs/extending.md` has an example of each.

    Returns:
      The run folder.
    """
    check_names(settings, (*TRAIN, *AUDIT))
    data, settings = with_tables(data, settings, _keeper(folder := RunFolder(out), settings))
    wanted = _Wanted.pick(settings)
    for spec in wanted.audit.score_on:
        sources.absolute(spec)
    with _planned(data, folder, settings, wanted) as job:
        if job:
            job.run(functools.partial(_first_finding, wanted))
            _audit(TrainedRun(folder, job.own), wanted, report=True)
    return folder.shown


def train(
    data: Data | Sequence[Data] = DEFAULT_DATA, *, out: Folder = DEFAULT_OUT, **settings: object
) -> Path:
    """The first step of `run`, with the same arguments but for the audit's."""
    check_names(settings, TRAIN)
    data, settings = with_tables(data, settings, _keeper(folder := RunFolder(out), settings))
    with _planned(data, folder, settings) as job:
        if job:
            job.run()
    return folder.shown


def audit(out: Folder = DEFAULT_OUT, **settings: object) -> list[dict[str, Any]]:
    """Measures every model of a trained run, and returns the rows of `results.csv`.

    Args:
      out: The run folder.
      **settings: Any flag of `cbm-jax audit`; and any `encoder`, `head`, `bottleneck`, `predictor`,
        `concept_types` or `task` of your own that the run was trained with.
    """
    own = OwnParts.of(_own_settings(settings))
    check_names(settings.keys() - set(OWN_SETTINGS), AUDIT)
    wanted = _Wanted.pick(with_tables(None, settings, folder := RunFolder(out))[1])
    with on_all_hosts(ClusterSettings.pick(settings), folder):
        trained = TrainedRun(folder, own)
        with working_in(folder):
            return _audit(trained, wanted, report=False).table()


def repair_run(out: Folder = DEFAULT_OUT, regions: Data | None = None, **settings: object) -> Path:
    """Repairs the doubted concepts of an audited run, and reports before and after.

    The original models stay. `load_model(out, repair="auto")` gives a repaired one.

    Args:
      out: The run folder. The marks from `cbm-jax mark` are read from it.
      regions: Regions from another tool, in any form that `--regions` takes.
      **settings: `repair` and `marked_images`; any flag of `cbm-jax audit`, in place of the last
        audit's; and any objects of your own, as to `audit`.

    Returns:
      The run folder.
    """
    own, folder = OwnParts.of(_own_settings(settings)), RunFolder(out)
    check_names(settings.keys() - set(OWN_SETTINGS), (RepairSettings, *AUDIT[:-1]))
    _, settings = with_tables(None, settings | {"regions": regions}, folder)
    asked, before = RepairSettings.pick(settings), read_results(folder)
    wanted, [repair] = (
        _Wanted.pick(before.settings | settings),
        REPAIRS.named([asked.repair]).values(),
    )
    with on_all_hosts(ClusterSettings(), folder), working_in(folder):
        trained = TrainedRun(folder, own)
        config, experiments = with_regions(trained.config, asked.regions), []
        panels = Summary(before, wanted.verdict.rules).panels
        for index, plan in enumerate(config.experiments):
            first = next(p for p in panels if p.lead.cards[0].identity["dataset"] == plan.dataset)
            originals = (group for group in first.encoders if not group.is_repaired)
            doubted = {v.place for group in originals for v in group.verdicts if v.outcome != TRUST}
            data = reload(folder, config, plan.dataset)
            experiments.append(amend(trained, index, data, repair, doubted, asked.marked_images))
        folder.write_config(dataclasses.replace(config, experiments=tuple(experiments)))
        trained.read_plan()
        _audit(trained, wanted, report=True)
    return folder.shown


def report(out: Folder = DEFAULT_OUT, *, rules: Sequence[Rule] = ()) -> Path:
    """Writes `report.html` for an audited run, with any further `rules`, and returns its path."""
    folder = RunFolder(out)
    folder.read_stored()
    with folder.locked():
        write_report(folder, VerdictSettings.pick({"rules": rules}).rules)
    return folder.shown / folder.report.name


def load_model(out: Folder = DEFAULT_OUT, **columns: object) -> Model:
    """Loads one model of a run, at its best epoch.

    Args:
      out: The run folder.
      **columns: Values of `results.csv` that pick one model, such as `mode="joint", seed=0`. If
        several match, the error lists them. Also give any objects of your own, as to `audit`.
    """
    given = _own_settings(columns)
    picking = {name: value for name, value in columns.items() if name not in OWN_SETTINGS}
    for name in columns.keys() & {"bottleneck", "predictor"}:
        picking[name] = columns[name] if isinstance(columns[name], str) else given.record()[name][0]
    trained = TrainedRun(RunFolder(out), OwnParts.of(given))
    return trained.load(trained.pick(picking))


def compare(
    runs: Sequence[str | os.PathLike[str]], *, out: str | os.PathLike[str] = CompareSettings.out
) -> Path:
    """Sets runs against the first of them, with paired differences and their intervals.

    Args:
      runs: Two or more folders from `run`, `audit_model` or `score`.
      out: The folder for `comparison.html`, and for the same as CSV, LaTeX, PNG and PDF.

    Returns:
      The page's path.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if len({folder.path for folder in folders}) < max(2, len(folders)):
        raise InputError("compare needs two or more different runs. The first is the baseline.")
    names = [folder.path.name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder.shown) for folder in folders]
    summaries = (Summary(read_results(folder)) for folder in folders)
    comparison = Comparison(dict(zip(names, summaries, strict=True)))
    if not comparison.terms:
        raise InputError("These runs have no measure in common.")
    for words in comparison.cautions:
        log.warning("%s", printable(words))
    write_comparison(comparison, resolve(out))
    return locate(out) / PAGE


class _Wanted(NamedTuple):
    measure: MeasureSettings
    audit: AuditSettings
    verdict: VerdictSettings

    @classmethod
    def pick(cls, settings: Mapping[str, object]) -> _Wanted:
        return cls(
            MeasureSettings.pick(settings),
            AuditSettings.pick(settings),
            VerdictSettings.pick(settings),
        )


@contextlib.contextmanager
def _planned(
    data: Data | Sequence[Data],
    folder: RunFolder,
    settings: Mapping[str, object],
    wanted: _Wanted | None = None,
) -> Iterator[Job | None]:
    """Reads the data, checks and prints the plan, and locks the folder. A dry run gets no job."""
    reading, training = DataSettings.pick(settings), TrainSettings.pick(settings)
    execution = ExecutionSettings.pick(settings)
    with (
        on_all_hosts(ClusterSettings.pick(settings), folder),
        compiling_into(execution.compilation_cache),
    ):
        job = Job(data, folder, reading, training, execution)
        for pipeline in job.pipelines if wanted else ():  # A slip should show before training.
            assert wanted
            shared_columns(wanted.audit.shared_places, pipeline.data.description)
            labelled = pipeline.predictor_data.description
            positive_class(
                labelled.class_names * labelled.has_classes, wanted.measure.positive_class
            )
            if "patches" in wanted.audit.method and not pipeline.experiment.architecture.reads_grid:
                raise InputError("--method=patches needs --head=patches or auto.")
        if execution.dry_run:
            print(job.describe(bool(wanted)))
            yield None
            return
        if log.isEnabledFor(logging.INFO):
            log.info("%s", job.describe(bool(wanted)))
        with working_in(folder):
            yield job


def _keeper(folder: RunFolder, settings: Mapping[str, object]) -> RunFolder | None:
    return None if settings.get("dry_run") else folder


def _show_accuracy(results: Results) -> None:
    log.info("%s\n", accuracy_tables(Summary(results)))


def _first_finding(wanted: _Wanted, trained: TrainedRun) -> None:
    """Its scores are saved, so the whole audit does not take them again."""
    found = audit_run(trained, wanted.measure, wanted.audit, _show_accuracy, verdict_only=True)
    words = headline(Summary(found.results, wanted.verdict.rules))
    log.info("%s\n", printable(f"So far: {words}"))


def _audit(trained: TrainedRun, wanted: _Wanted, report: bool) -> Results:
    found = audit_run(trained, wanted.measure, wanted.audit, _show_accuracy)
    if is_primary():
        conclude(trained.folder, found, wanted.verdict.rules, report)
    return found.results


def _own_settings(given: Mapping[str, object]) -> TrainSettings:
    return TrainSettings.pick(
        {n: given[n] for n in OWN_SETTINGS if not isinstance(given.get(n, ""), str)}
    )
