"""The samples that a study file asks for: rows of a split, games, or image files of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbm_jax.study.definition import ImageTable, Study
from cbm_jax.study.setup import Round
from data_pipelines.dataset import Split
from data_pipelines.description import Description
from data_pipelines.errors import InputError, suggestion
from data_pipelines.generators import blackjack_rules as rules
from data_pipelines.images.placement import on_patches, patch_of, prepare_file
from data_pipelines.schema import value_name

SCREEN_SIZE = 640


class Sample(NamedTuple):
    image: np.ndarray  # As the model sees it.
    for_people: Callable[[], np.ndarray]  # The same view, at a size for the screen.
    label: int
    concepts: np.ndarray  # NaN is unknown.


def from_split(
    study: Study, split: Split, for_people: Callable[[int], np.ndarray]
) -> tuple[list[Round], dict[int | str, Sample]]:
    if study.design == "blackjack":
        rounds = _games(study, split)
    else:
        rounds = [{"rows": [row]} for row in study.samples]
    rows = [int(row) for one in rounds for row in one["rows"]]
    if max(rows) >= len(split):
        raise InputError(
            f"samples lists row {max(rows)}, and the {study.split} split has {len(split)}."
        )
    return rounds, {
        row: Sample(
            split.images[row],
            functools.partial(for_people, row),
            int(split.labels[row]),
            split.concepts[row],
        )
        for row in rows
    }


def for_screen(description: Description) -> tuple[tuple[int, int], str]:
    """A size and a fit at which an image has the same place on its canvas as the model's has."""
    (height, width), patch = description.image_size, patch_of(description.fit)
    scale = SCREEN_SIZE / max(height, width)
    scale = math.ceil(scale) if patch else scale
    fit = on_patches(int(patch * scale)) if patch else description.fit
    return (round(height * scale), round(width * scale)), fit


def from_file(entry: ImageTable, folder: Path, description: Description) -> Sample:
    """One of the study file's `images`."""
    where = f"The image {entry['path']}"
    path, scale = folder / entry["path"], (description.equalize, description.white_level)
    return Sample(
        prepare_file(path, description.image_size, description.fit, *scale),
        functools.partial(prepare_file, path, *for_screen(description), *scale),
        _place(f"{where} has the label", entry["label"], description.class_names),
        _truth(where, entry.get("concepts", {}), description),
    )


def _place(lead: str, name: object, known: Sequence[str]) -> int:
    if name not in known:
        raise InputError(f"{lead} {name!r}, which the model lacks. {suggestion(str(name), known)}")
    return known.index(name)


def _truth(where: str, given: Mapping[str, object], description: Description) -> np.ndarray:
    names, schema = description.concept_names, description.schema
    truth, attributes = np.full(len(names), np.nan), schema.attributes(len(names))
    for name, value in given.items():
        place = _place(f"{where} has the concept", name, schema.attribute_names(names))
        columns = list(attributes[place])
        if len(columns) > 1:
            values = [value_name(names[j]) for j in columns]
            truth[columns] = np.eye(len(columns))[_place(f"{where} has the {name}", value, values)]
        elif value in (0, 1):
            truth[columns] = value
        else:
            raise InputError(f"{where} must have true or false for {name}, not {value!r}.")
    return truth


def _games(study: Study, split: Split) -> list[Round]:
    """Each game's cards, and the rows of the frames in which the player has a choice."""
    if "player_cards" not in split.extras:
        raise InputError(
            "The blackjack design needs data that cbm-jax drew: blackjack or mixed_blackjack."
        )
    games: list[Round] = []
    for game in np.unique(split.extras["game"][split.extras["game"] >= 0]):
        frames = np.flatnonzero(split.extras["game"] == game).tolist()
        player, dealer = (
            [c for c in split.extras[f"{who}_cards"][frames[-1]].tolist() if c >= 0]
            for who in ("player", "dealer")
        )
        if rules.total(player[:2])[0] < 21:
            games.append({"rows": frames[:-2], "player": player, "dealer": dealer})
    if len(games) < study.prepared_games:
        raise InputError(
            f"prepared_games is {study.prepared_games}, and the {study.split} split has "
            f"{len(games)} to play."
        )
    return games[: study.prepared_games]
