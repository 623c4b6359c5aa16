"""`audit_model` and `score`: results and a report for a model of any framework."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cbm_jax.auditing.audit import audit_cohort
from cbm_jax.auditing.job import Audit, results_of
from cbm_jax.auditing.subject import Brief, Predicted, Subject
from cbm_jax.auditing.subjects import GIVEN
from cbm_jax.concluding import conclude
from cbm_jax.config.commands import ScoreSettings
from cbm_jax.config.fields import check_names
from cbm_jax.config.groups import (
    AuditSettings,
    DataSettings,
    MeasureSettings,
    TrainSettings,
    VerdictSettings,
)
from cbm_jax.foreign.arrays import Arrays, Supplied, read_seeds
from cbm_jax.foreign.callables import Foreign, MapsOf, Predict
from cbm_jax.marking.wanted import TO_MARK
from cbm_jax.reporting.terminal import closing_words
from cbm_jax.runs.datasets import Data, load_all, with_tables
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.runs.results import IDENTITY, Results, Scorecard, save_card, write_results
from cbm_jax.verdict import Rule
from data_pipelines.buckets import children
from data_pipelines.dataset import Split
from data_pipelines.errors import InputError
from data_pipelines.places import shared_columns

_SAMPLES = 200  # Occlusion takes about 50 predictions an image.
_OURS_ALONE = {"method": "explain=", "score_on": "another call"}


def audit_model(
    predict: Predict | Sequence[Predict],
    data: Data,
    *,
    out: str | os.PathLike[str] = "runs/audit",
    explain: MapsOf | Sequence[MapsOf] | None = None,
    predict_from_concepts: Predict | Sequence[Predict] | None = None,
    batch_size: int = 64,
    **settings: object,
) -> Path:
    """Audits a plain callable, from PyTorch, TensorFlow or scikit-learn, and prints its verdict.

    For several seeds of one model, give a list in place of each function.

    Args:
      predict: From uint8 NHWC NumPy images to concept probabilities, or to a pair of those and
        class probabilities. Its columns must be in the dataset's order. A continuous concept, and
        a regression's label, are in their own units.
      data: Anything that `--data` takes, or a `Dataset`. Its test split must be new to the model,
        so a table needs a `split` column. It may say `test` throughout.
      out: The folder for `results.csv` and `report.html`.
      explain: From such images and one concept's index to a map for each image, with channels
        first, last or absent. Without it, maps come from occlusion.
      predict_from_concepts: From float32 concept probabilities to class probabilities. It allows
        interventions.
      batch_size: The most images that a function is given at a time.
      **settings: The data flags, such as `image_size`; `task`; and those of `cbm-jax audit`.
        `audit_samples` is 200 unless you give it.

    Returns:
      That folder.
    """
    training = TrainSettings(encoder="convnet", task=settings.pop("task", None))
    check_names(settings, (DataSettings, MeasureSettings, AuditSettings, VerdictSettings))
    data, settings = with_tables(data, settings, RunFolder(out))
    rules = VerdictSettings.pick(settings).rules
    for name in _OURS_ALONE.keys() & settings.keys():
        raise InputError(f"audit_model takes no {name}. Use {_OURS_ALONE[name]}.")
    if not isinstance(batch_size, int) or batch_size < 1:
        raise InputError(f"batch_size must be a whole number above 0, got {batch_size!r}.")
    functions = _by_seed(
        predict=predict, explain=explain, predict_from_concepts=predict_from_concepts
    )
    measure, reading = MeasureSettings.pick(settings), DataSettings.pick(settings)
    audit, folder = AuditSettings.pick({"audit_samples": _SAMPLES} | settings), RunFolder(out)
    check_holds_no_models(folder)
    [(record, dataset), *others] = load_all(data, reading, training, [{"makes_splits": False}])
    if others:
        raise InputError("audit_model takes one dataset.")

    brief = Brief(
        measure, audit, 0, shared_places=shared_columns(audit.shared_places, dataset.description)
    )
    subjects = [
        Foreign(*own, dataset.description, batch_size).subject(
            dataset, dataclasses.replace(brief, seed=seed, examples=seed == 0)
        )
        for seed, own in enumerate(functions)
    ]
    datasets = {(dataset.name, dataset.name): dataset}
    results = results_of(external_cards(subjects, record.folder), datasets)
    found = Audit(results, datasets, lambda card: subjects[card.identity["seed"]])
    write_external(folder, reading.record() | measure.record(), found, rules)
    print(closing_words(folder.shown, rules))
    return folder.shown


def _by_seed(**given: object) -> list[tuple[Predict, MapsOf | None, Predict | None]]:
    lists = {n: list(f) if isinstance(f, list | tuple) else [f] for n, f in given.items()}
    seeds = len(lists["predict"])
    for name, functions in lists.items():
        if given[name] is None and name != "predict":
            functions *= seeds
        elif len(functions) != seeds or not seeds or not all(map(callable, functions)):
            raise InputError(f"{name} must be a function, or a list with one for each seed.")
    return list(zip(*lists.values(), strict=True))


def check_holds_no_models(folder: RunFolder) -> None:
    folder.check_is_ours()
    if folder.config_file.exists() and folder.read_config().experiments:
        raise InputError(f"{folder.shown} holds a trained run. Choose another --out.")


def external_cards(subjects: Iterable[Subject], folder: str = "") -> list[Scorecard]:
    cards = []
    for subject in subjects:
        seed, name = subject.seed, subject.description.name
        identity = dict(zip(IDENTITY, (seed, name, name, "external", "", seed, name), strict=True))
        cards.append(
            Scorecard(
                identity | {"folder": folder},
                audit_cohort([subject])[0],
                file=f"external-{seed}.npz",
            )
        )
    return cards


def write_external(
    folder: RunFolder, settings: dict[str, object], audit: Audit, rules: Sequence[Rule]
) -> None:
    with folder.locked():
        folder.write_config(Config(settings, (), ()))
        # Nothing that an earlier call wrote may pass for this one's.
        folder.remove_figures()
        arrays = (p for p in children(folder.arrays) if p.name.startswith(("index.", "external-")))
        for path in (folder.report, folder.results, folder.path / TO_MARK, *arrays):
            path.unlink(missing_ok=True)
        for card in audit.results.cards:
            save_card(folder.arrays / card.file, card)
        write_results(folder, audit.results)
        conclude(folder, audit, rules)


def score(
    arrays: Arrays | Sequence[Arrays],
    *,
    out: str | os.PathLike[str] = ScoreSettings.out,
    logits: bool = False,
    categorical: str | Sequence[str] = (),
    continuous: str | Sequence[str] = (),
    task: str = "class",
    encoding: str | None = None,
    **settings: object,
) -> Path:
    """Measures a model of any framework from its predictions, and writes a report.

    Args:
      arrays: An npz or CSV file, a dictionary of arrays, or a list with one for each seed. It needs
        `predicted_concepts`, `true_concepts` and `labels`; `docs/scoring.md` lists the rest.
      out: The folder for `results.csv` and `report.html`.
      logits: The predicted concepts are logits.
      categorical: Attributes whose concepts, named like `colour=red`, have one value a sample; or
        `"auto"` for all that do.
      continuous: Concepts that are numbers. Their truth and predictions are in the same units.
      task: The kind of label: `"class"`, `"regression"` or `"multilabel"`.
      encoding: That of a table that is not UTF-8.
      **settings: `measures` and `ois_protocol`, as for `audit`.

    Returns:
      That folder.
    """
    check_names(settings, [MeasureSettings])
    measure, folder = MeasureSettings.pick(settings), RunFolder(out)
    reading = {
        "logits": logits,
        "categorical": categorical,
        "encoding": encoding,
        "continuous": continuous,
        "task": task,
    }
    own = ScoreSettings.pick(reading | {"arrays": "given"})
    check_holds_no_models(folder)
    checked = {key: getattr(own, key) for key in reading}
    seeds, used = read_seeds(with_tables(arrays, {})[0], **checked), measure.record() | checked
    subjects = (
        _of_arrays(given, Brief(measure, AuditSettings(), seed, examples=seed == 0))
        for seed, given in enumerate(seeds)
    )
    description = seeds[0].description
    results = Results(external_cards(subjects), {(description.name, description.name): description})
    write_external(folder, used, Audit(results, {}, lambda card: None), ())
    return folder.shown


def _of_arrays(given: Supplied, brief: Brief) -> Subject:
    """Nothing here costs a model's time, so every sample is used."""
    maps, images = given.maps, given.images
    extras = {} if given.groups is None else {"group": given.groups}
    test = Split(images, given.truth, given.labels, given.regions, extras)  # type: ignore[arg-type]
    every = dataclasses.replace(brief.audit, audit_samples=given.truth.size)
    return Subject(
        given.description,
        {"test": test},
        {
            "test": Predicted(
                given.description.schema.as_probabilities(given.probabilities), given.task
            )
        },
        dataclasses.replace(brief, audit=every),
        explainers={} if maps is None else {GIVEN: lambda rows, concepts: maps[rows, concepts]},
        task_relevance=given.task_relevance,
        usual_method=GIVEN,
    )
