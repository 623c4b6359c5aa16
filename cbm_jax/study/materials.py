"""What a study shows, made once: pictures, and each model's concepts, maps and predictor."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from cbm_jax.auditing.maps import saliency_maps
from cbm_jax.models.model import Model
from cbm_jax.reporting.drawing import map_colours
from cbm_jax.study.database import Database
from cbm_jax.study.definition import Study
from data_pipelines.dataset import Dataset, Split
from data_pipelines.errors import InputError
from data_pipelines.generators import blackjack_rules as rules
from data_pipelines.progress import progress_bar

_LARGEST_MAP = 256


def prepare(
    database: Database,
    study: Study,
    data: Dataset,
    models: Mapping[str, Model],
    for_people: Callable[[int], np.ndarray],
) -> None:
    """`for_people` gives a test row's picture at a size for the screen."""
    test = data.splits["test"]
    rounds = (
        _games(study, test)
        if study.design == "blackjack"
        else [{"rows": [row]} for row in study.samples]
    )
    rows = [row for one in rounds for row in one["rows"]]
    if max(rows) >= len(test):
        raise InputError(f"samples lists row {max(rows)}, and the test split has {len(test)}.")
    advisers = {}
    with (
        database.writing() as connection,
        progress_bar("Preparing the study", len(rows) * len(models)) as bar,
    ):

        def keep(name: str, pixels: np.ndarray, most: int) -> None:
            picture, buffer = Image.fromarray(pixels), io.BytesIO()
            picture.thumbnail((most, most))
            picture.save(buffer, "jpeg", quality=92, subsampling=0)
            connection.execute("INSERT INTO pictures VALUES (?, ?)", [name, buffer.getvalue()])

        for row in rows:
            keep(f"image/{row}", for_people(row), 1024)
        for name, model in models.items():
            concepts, every = (
                model.predict(test.images[rows]).concepts,
                np.arange(len(data.concept_names)),
            )
            layers = sorted(model.variables["params"]["predictor"].items())
            advisers[name] = {
                "bottleneck": model.bottleneck,
                "levels": None if model.levels is None else np.asarray(model.levels).tolist(),
                "layers": [
                    [layer[part].tolist() for part in ("kernel", "bias")] for _, layer in layers
                ],
                "concepts": dict(zip(map(str, rows), concepts.tolist(), strict=True)),
            }
            if any(
                (group["model"], group["interface"]) == (name, "maps") for group in study.groups
            ):
                for row in rows:
                    maps = saliency_maps(
                        model, study.method, test.images[[row] * len(every)], every
                    )
                    for concept, relevance in enumerate(maps.sum(-1)):
                        colours = map_colours(relevance, test.images[row], ghost=0.45)
                        keep(
                            f"map/{row}/{concept}/{name}",
                            (255 * colours).astype(np.uint8),
                            _LARGEST_MAP,
                        )
                    bar.update()
    truths = {
        str(row): [int(test.labels[row]), np.nan_to_num(test.concepts[row], nan=-1).tolist()]
        for row in rows
    }
    names = {
        "concepts": data.concept_names,
        "classes": data.class_names,
        "concept_groups": data.description.concept_groups,
    }
    database.set_fact(
        "materials", {**names, "rounds": rounds, "truths": truths, "advisers": advisers}
    )
    database.set_fact("study", dataclasses.asdict(study))


def _games(study: Study, test: Split) -> list[dict[str, Any]]:
    """Each game's cards, and the rows of the frames in which the player has a choice."""
    if "player_cards" not in test.extras:
        raise InputError(
            "The blackjack design needs data that cbm-jax drew: blackjack or mixed_blackjack."
        )
    games = []
    for game in np.unique(test.extras["game"][test.extras["game"] >= 0]):
        frames = np.flatnonzero(test.extras["game"] == game).tolist()
        player, dealer = (
            [c for c in test.extras[f"{who}_cards"][frames[-1]].tolist() if c >= 0]
            for who in ("player", "dealer")
        )
        if rules.total(player[:2])[0] < 21:
            games.append({"rows": frames[:-2], "player": player, "dealer": dealer})
    if len(games) < study.prepared_games:
        raise InputError(
            f"prepared_games is {study.prepared_games}, and the test split has "
            f"{len(games)} to play."
        )
    return games[: study.prepared_games]
