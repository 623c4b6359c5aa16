"""`score`: results and a report from any framework's saved predictions."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cbm_jax.auditing.arrays import audit_arrays
from cbm_jax.reporting.page import write_report
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.runs.results import IDENTITY, Results, Scorecard, save_card, write_results
from cbm_jax.settings.commands import ScoreSettings
from cbm_jax.settings.fields import check_names
from cbm_jax.settings.groups import MeasureSettings
from data_pipelines.errors import InputError
from data_pipelines.readers.predictions import read_predictions

Arrays = str | os.PathLike[str] | Mapping[str, Any]


def score(
    arrays: Arrays | Sequence[Arrays],
    *,
    out: str | os.PathLike[str] = ScoreSettings.out,
    logits: bool = False,
    **settings: Any,
) -> Path:
    """Measures a model of any framework from its predictions, and writes a report.

    Args:
      arrays: An npz or CSV file, a dictionary of arrays, or a list with one for each seed. It needs
        `predicted_concepts`, `true_concepts` and `labels`; `docs/scoring.md` lists the rest.
      out: The folder for `results.csv` and `report.html`.
      logits: The predicted concepts are logits.
      **settings: `measures` and `ois_protocol`, as for `audit`.

    Returns:
      That folder.
    """
    check_names(settings, [MeasureSettings])
    measure, folder = MeasureSettings(**settings), RunFolder(out)
    seeds = [arrays] if isinstance(arrays, str | os.PathLike | Mapping) else list(arrays)
    if not seeds:
        raise InputError("There are no arrays to score.")
    folder.check_is_ours()
    if folder.config_file.exists() and folder.read_config().experiments:
        raise InputError(f"{folder.shown} holds a trained run. Choose another --out.")

    name = (
        Path(seeds[0]).stem if len(seeds) == 1 and not isinstance(seeds[0], Mapping) else "arrays"
    )
    cards, descriptions = [], []
    for seed, given in enumerate(seeds):
        found = given if isinstance(given, Mapping) else read_predictions(Path(given))
        where = f"Arrays {seed}" if isinstance(given, Mapping) else given
        try:
            scores, description = audit_arrays(found, name, logits, measure, seed)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        descriptions.append(description)
        if description.concept_names != descriptions[0].concept_names:
            raise InputError(
                f"{where} has other concepts than the first, so it is not a seed of it."
            )
        identity = dict(zip(IDENTITY, (seed, name, name, "external", "", seed, name), strict=True))
        cards.append(Scorecard(identity, scores))

    with folder.locked():
        folder.write_config(Config(dataclasses.asdict(measure) | {"logits": logits}, (), ()))
        files = [f"external-{seed}.npz" for seed in range(len(cards))]
        for file, card in zip(files, cards, strict=True):
            save_card(folder.arrays / file, card)
        write_results(folder, Results(cards, {(name, name): descriptions[0]}), files)
        write_report(folder)
    return folder.shown
