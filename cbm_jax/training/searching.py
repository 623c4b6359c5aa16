"""An Optuna search over rate, optimiser, patience and lambda. A batch of trials is one sweep."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from cbm_jax.config.commands import SearchSettings
from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.hosts import compiling_into
from cbm_jax.runs.trained import Entry, TrainedRun
from cbm_jax.training.job import Job
from data_pipelines.buckets import locate
from data_pipelines.errors import InputError, import_extra
from data_pipelines.files import write_csv

if TYPE_CHECKING:
    from optuna import Study, Trial

_SEARCHED = ("optimizer", "learning_rate", "patience", "concept_weight")
_SGD_RATES, _ADAM_RATES, _MOMENTUM = (0.01, 0.3), (1e-4, 0.03), 0.9
_SINGLE = ("modes", "bottleneck", "predictor", "weight_decay")


def search(**flags: object) -> str:
    """Returns the best trial's flags. The sampler is seeded, so a rerun replays and resumes."""
    own, execution = SearchSettings.pick(flags), ExecutionSettings.pick(flags)
    settings = TrainSettings.pick({"modes": "joint", "seeds": 0} | flags | {"schedule": "plateau"})
    if fixed := [name for name in (*_SEARCHED, "schedule") if name in flags]:
        raise InputError(f"search chooses --{fixed[0]} itself, on the plateau schedule.")
    if max(map(len, (getattr(settings, name) for name in _SINGLE))) > 1:
        raise InputError(f"search takes one value each of --{', --'.join(_SINGLE)}.")
    optuna = import_extra("optuna", "search", "cbm-jax search")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0, constant_liar=True)
    study, rows = optuna.create_study(direction="maximize", sampler=sampler), []

    sgd_momentum = _MOMENTUM if settings.momentum is None else settings.momentum
    size = min(own.trials_per_sweep, max(1, own.trials // len(own.optimizers)))
    for batch, first in enumerate(range(0, own.trials, size)):
        trials: list[Trial] = []
        for _ in range(min(size, own.trials - first)):
            if trials:  # The optimiser is part of the compiled program, so a batch shares one.
                study.enqueue_trial({"optimizer": trials[0].params["optimizer"]})
            elif batch < len(own.optimizers):
                study.enqueue_trial({"optimizer": own.optimizers[batch]})
            trials.append(_ask(study, own, joint=settings.modes == ("joint",)))
        folder = RunFolder(locate(own.out) / f"sweep_{batch}")
        choices = [{k: v for k, v in trial.params.items() if k != "optimizer"} for trial in trials]
        optimizer = trials[0].params["optimizer"]
        meant_for_others = optimizer != "sgd" and "sgd" in own.optimizers
        momentum = (
            sgd_momentum if optimizer == "sgd" else None if meant_for_others else settings.momentum
        )
        chosen = dataclasses.replace(settings, optimizer=optimizer, momentum=momentum)
        with compiling_into(execution.compilation_cache):
            job = Job(
                own.data or "", folder, DataSettings.pick(flags), chosen, execution, choices=choices
            )
            if len(job.pipelines) > 1:
                raise InputError("search takes one dataset.")
            if execution.dry_run:
                return job.describe()
            with folder.locked():
                job.run()

        run = TrainedRun(folder)
        scores = np.reshape(
            [_validation_score(run, entry) for entry in run.entries], (len(trials), -1)
        )
        for trial, score in zip(trials, scores.mean(1).tolist(), strict=True):
            study.tell(trial, score)
            rows.append([trial.number, folder.path.name, round(score, 6), *trial.params.values()])
        write_csv(
            locate(own.out) / "trials.csv", ["trial", "sweep", "score", *trials[0].params], rows
        )

    best = " ".join(f"--{name}={value}" for name, value in study.best_params.items())
    best += f" --momentum={sgd_momentum}" * (study.best_params["optimizer"] == "sgd")
    return (
        f"The best of {own.trials} trials scored {study.best_value:.3f} on the validation split:\n"
        f"  --modes={settings.modes[0]} --schedule=plateau {best}\nAll are in {own.out}/trials.csv."
    )


def _ask(study: Study, settings: SearchSettings, joint: bool) -> Trial:
    trial = study.ask()
    is_sgd = trial.suggest_categorical("optimizer", settings.optimizers) == "sgd"
    rates = settings.learning_rate_range or (_SGD_RATES if is_sgd else _ADAM_RATES)
    trial.suggest_float("learning_rate", *rates, log=True)
    trial.suggest_int("patience", *settings.patience_range)
    if joint:
        trial.suggest_float("concept_weight", *settings.concept_weight_range, log=True)
    return trial


def _validation_score(run: TrainedRun, entry: Entry) -> float:
    """The mean of label accuracy and exact concept match at the kept epochs; 0 if it diverged."""
    histories = run.histories(entry).values()
    if any(history.best_epoch < 0 for history in histories):
        return 0.0
    names = ("val_task_accuracy", "val_concept_exact_match")
    return float(np.nanmean([h.curves[name][h.best_epoch] for h in histories for name in names]))
