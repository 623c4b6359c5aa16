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

from cbm_jax.config.plan import USUAL
from cbm_jax.runs import details  # noqa: F401 (It defines what a card may hold.)
from cbm_jax.runs.folder import FORMAT, RunFolder
from cbm_jax.runs.migrations import migrated_card
from cbm_jax.runs.scores import Arrays, ByConcept, Detail, Key, Score, Scores, dotted
from cbm_jax.statistics import Draws
from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.files import atomic, read_json, write_csv, write_json

IDENTITY = ("member", "dataset", "predictor_dataset", "mode", "bottleneck", "seed", "scored_on")
ORIGIN = ("encoder", "folder")  # The encoder in words, and the name of the dataset's folder.
UNFINISHED = {"Some measures": "the audit stopped early. Run the same command again to finish it"}
_INDEX = "index.json"


@dataclasses.dataclass(frozen=True)
class Scorecard:
    """One model, scored on one dataset."""

    identity: dict[str, Any]  # `IDENTITY`, and the swept settings
    scores: Scores
    inputs: str = ""  # A digest of whatever decides the scores, to tell when they can be kept.
    # By each step of the audit that has ended: its part of the scores.
    steps: dict[str, Scores] = dataclasses.field(default_factory=dict)
    file: str = ""  # Its name in `arrays/`, once it is there.

    @property
    def is_finished(self) -> bool:
        return self.scores.skipped.keys().isdisjoint(UNFINISHED)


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
    settings: dict[str, object] = dataclasses.field(default_factory=dict)  # The audit's, as flags.

    @property
    def unusual(self) -> list[str]:
        """Columns such as `predictor`, which a table has only if they tell something."""
        identities = [card.identity for card in self.cards]
        return [
            n for n, usual in USUAL.items() if any(i.get(n, usual) != usual for i in identities)
        ]

    def table(self) -> list[dict[str, object]]:
        """The rows of `results.csv`."""
        more = (*self.swept, *self.unusual)
        return [
            {name: card.identity[name] for name in IDENTITY}
            | {"split": score.origin or key.split, "metric": key.metric, "variant": key.variant}
            | {"value": score.value, "n_undefined": score.n_undefined}
            | {name: card.identity[name] for name in more}
            | {name: card.identity.get(name, "") for name in ORIGIN}
            for card in self.cards
            for key, score in card.scores.metrics.items()
        ]


_PARTS = dict(
    zip(
        ("by_concept", "error", "size", "chance_by_concept", "partner"),
        ByConcept._fields,
        strict=True,
    )
)


def save_card(path: Path, card: Scorecard) -> None:
    """A score's arrays go under the name of each part, its metric and its variant."""
    arrays: Arrays = {}
    for detail in card.scores.details.values():
        arrays |= detail.to_arrays()
    for key, score in card.scores.metrics.items():
        parts: dict[str, object] = dict(zip(_PARTS, score.concepts or (), strict=False))
        parts |= {
            "meaning": score.meaning or None,
            "origin": score.origin or None,
            "chance": None if np.isnan(score.chance) else score.chance,
        }
        if score.draws:
            parts |= {"draws": score.draws.values.astype(np.float32), "count": score.draws.size}
        arrays |= {dotted(n, *key[:2]): np.asarray(v) for n, v in parts.items() if v is not None}
    rows = [[k.split, *k[:2], s.value, s.n_undefined] for k, s in card.scores.metrics.items()]
    steps = {
        name: [list(own.metrics), [kind.__name__ for kind in own.details], own.skipped]
        for name, own in card.steps.items()
    }
    text = json.dumps([card.identity, card.inputs, rows, card.scores.skipped, FORMAT, steps])
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, scorecard=np.array(text), **arrays)  # type: ignore[arg-type]


def load_card(path: Path) -> Scorecard:
    try:
        with np.load(io.BytesIO(path.read_bytes())) as file:
            arrays = dict(file)
        stored = migrated_card(json.loads(arrays.pop("scorecard").item()), arrays)
        identity, inputs, rows, skipped, _, steps = stored
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged. Run the audit again.") from error
    whole = Scores.of(*filter(None, (kind.from_arrays(arrays) for kind in Detail.__subclasses__())))
    whole.skipped = skipped
    for split, metric, variant, *mean in rows:
        own = {
            n: arrays[name]
            for n in (*_PARTS, "draws", "count", "chance", "meaning", "origin")
            if (name := dotted(n, metric, variant)) in arrays
        }
        whole.add(metric, _score(own if split == "test" else {}, *mean), variant, split)
    ended = {
        name: Scores(
            {Key(*key): whole.score(*key) for key in keys},
            {kind: detail for kind, detail in whole.details.items() if kind.__name__ in kinds},
            why,
        )
        for name, (keys, kinds, why) in steps.items()
    }
    return Scorecard(identity, whole, inputs, ended, path.name)


def _score(parts: Arrays, value: float, n_undefined: int) -> Score:
    return Score(
        *(value, n_undefined, float(parts.get("chance", np.nan))),
        Draws(parts["draws"], float(parts["count"])) if "draws" in parts else None,
        ByConcept(parts["by_concept"], *map(parts.get, list(_PARTS)[1:]))
        if "by_concept" in parts
        else None,
        str(parts.get("meaning", "")),
        str(parts.get("origin", "")),
    )


def write_results(folder: RunFolder, results: Results) -> None:
    """Each card is already saved."""
    files = [card.file for card in results.cards]
    datasets = [[*key, dataclasses.asdict(value)] for key, value in results.datasets.items()]
    index = {"cards": files, "swept": results.swept, "datasets": datasets, "risks": results.risks}
    write_json(
        folder.arrays / _INDEX, index | {"tests": results.tests, "settings": results.settings}
    )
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
        index.get("settings", {}),
    )
