"""What an audit found: a scorecard for each model, in `arrays/`, and `results.csv` made of them."""

from __future__ import annotations

import dataclasses
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbm_jax.auditing.scores import Row, Scores
from cbm_jax.runs.folder import FORMAT, RunFolder
from cbm_jax.runs.migrations import migrated_scores
from cbm_jax.settings.plan import USUAL
from data_pipelines.dataset import Description
from data_pipelines.errors import InputError
from data_pipelines.files import atomic, read_json, write_csv, write_json

IDENTITY = ("member", "dataset", "predictor_dataset", "mode", "bottleneck", "seed", "scored_on")
ORIGIN = ("encoder", "folder")  # The encoder in words, and the name of the dataset's folder.
_INDEX = "index.json"


@dataclasses.dataclass(frozen=True)
class Scorecard:
    """One model, scored on one dataset."""

    identity: dict[str, Any]  # `IDENTITY`, and the swept settings
    scores: Scores
    inputs: str = ""  # A digest of whatever decides the scores, to tell when they can be kept.
    # While the audit is unfinished: by each step that has ended, its part of the scores.
    steps: dict[str, Scores] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Results:
    cards: Sequence[Scorecard]
    # By a model's own dataset and the one it is scored on: the latter, with the model's names.
    datasets: dict[tuple[str, str], Description]
    swept: Sequence[str] = ()
    # By a dataset's name: what `inspect` says of it.
    risks: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # By the same: a digest of its test inputs, to tell whether two runs were scored on the same.
    tests: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def unusual(self) -> list[str]:
        """Columns such as `predictor`, which a table has only if they tell something."""
        identities = [card.identity for card in self.cards]
        return [
            n for n, usual in USUAL.items() if any(i.get(n, usual) != usual for i in identities)
        ]

    def table(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`."""
        more = (*self.swept, *self.unusual)
        return [
            {name: card.identity[name] for name in IDENTITY}
            | row._asdict()
            | {name: card.identity[name] for name in more}
            | {name: card.identity.get(name, "") for name in ORIGIN}
            for card in self.cards
            for row in card.scores.rows
        ]


def save_card(path: Path, card: Scorecard) -> None:
    scores = card.scores
    steps = {name: [s.rows, list(s.arrays), s.skipped] for name, s in card.steps.items()}
    text = json.dumps([card.identity, card.inputs, scores.rows, scores.skipped, FORMAT, steps])
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, scorecard=np.array(text), **scores.arrays)  # type: ignore[arg-type]


def load_card(path: Path) -> Scorecard:
    try:
        with np.load(io.BytesIO(path.read_bytes())) as file:
            arrays = dict(file)
        identity, inputs, rows, skipped, *version = json.loads(arrays.pop("scorecard").item())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged. Run the audit again.") from error
    scores = Scores([Row(*row) for row in rows], arrays, skipped)
    steps = {
        step: Scores([Row(*row) for row in own], {name: arrays[name] for name in names}, why)
        for step, (own, names, why) in (version[1] if version[1:] else {}).items()
    }
    scores = scores if version else migrated_scores(scores, identity)
    return Scorecard(identity, scores, inputs, steps)


def write_results(folder: RunFolder, results: Results, files: Sequence[str]) -> None:
    """`files` names each card's file in `arrays/`, where it is already saved."""
    datasets = [[*key, dataclasses.asdict(value)] for key, value in results.datasets.items()]
    index = {"cards": files, "swept": results.swept, "datasets": datasets, "risks": results.risks}
    write_json(folder.arrays / _INDEX, index | {"tests": results.tests})
    table = results.table()
    write_csv(folder.results, list(table[0]), (list(row.values()) for row in table))


def read_results(folder: RunFolder) -> Results:
    folder.read_stored()
    if not (folder.arrays / _INDEX).exists():
        raise InputError(
            f"{folder.shown} has not been audited. Run: cbm-jax audit --out={folder.shown}"
        )
    index = read_json(folder.arrays / _INDEX)
    return Results(
        [load_card(folder.arrays / Path(name).name) for name in index["cards"]],
        {(own, on): Description.from_json(value) for own, on, value in index["datasets"]},
        index["swept"],
        index.get("risks", {}),
        index.get("tests", {}),
    )
