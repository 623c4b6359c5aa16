"""The three playing-card datasets of Furby's thesis: a row of three cards on a texture."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipelines.description import Description
from data_pipelines.errors import InputError
from data_pipelines.examples import Example, Picture, Source
from data_pipelines.generators import hands
from data_pipelines.generators.decks import ASPECT, CARD_NAMES
from data_pipelines.generators.painting import lay_card, photograph, texture
from data_pipelines.images import SUFFIXES
from data_pipelines.options import Options
from data_pipelines.splitting import split_sizes

_GAP = 0.07
KINDS = {  # By each set's name.
    "random_cards": "random_cards",
    "poker_cards": "poker_cards",
    "class_level_cards": "class_level_cards",
    "unseen_hands": "class_level_cards",
}


class _Layout(NamedTuple):
    widths: tuple[float, float]  # of a card, as shares of the scene
    degrees: float
    upside_down: float


_LAYOUTS = {
    "classic": _Layout((121 / 700, 165 / 700), degrees=90, upside_down=0.5),  # as in the thesis
    "large_index": _Layout((0.255, 0.29), degrees=10, upside_down=0),
}


@dataclasses.dataclass(frozen=True)
class CardScene:
    seed: tuple[int, ...]
    cards: tuple[tuple[int, int] | None, ...]  # From the left: a card and its concept, or a gap.
    background: Path | None

    @property
    def files(self) -> Sequence[Path]:
        return [self.background] if self.background else []

    def draw(self, description: Description) -> Picture:
        rng, size = np.random.default_rng(self.seed), description.image_size[0]
        layout = _LAYOUTS[description.deck]
        scene = photograph(rng, size, self.background) if self.background else texture(rng, size)
        width = size * rng.uniform(*layout.widths)
        angle = math.radians(rng.uniform(-layout.degrees, layout.degrees))
        direction = np.array([math.cos(angle), math.sin(angle)])
        margin = width / 2 * ((3 + 2 * _GAP) * abs(direction) + ASPECT * abs(direction[::-1]))
        middle = rng.uniform(margin, size - margin)

        regions = []
        turns = angle + math.pi * (rng.random(3) < layout.upside_down)
        for place, (shown, turn) in enumerate(zip(self.cards, turns, strict=True), -1):
            if shown:
                x, y = middle + place * (1 + _GAP) * width * direction
                mask = lay_card(scene, description.deck, shown[0], (x, y), width, turn)
                regions.append(((shown[1],), mask))
        return Picture(np.asarray(scene), regions)


def generate(name: str, options: Options) -> Source:
    """Deals one of `KINDS`."""
    class_level = KINDS[name] == "class_level_cards"
    deck = np.unique(hands.CLASS_LEVEL_HANDS).tolist() if class_level else range(len(CARD_NAMES))
    backgrounds = _background_files(options.backgrounds)
    examples = []
    for part, (split, count) in enumerate(split_sizes(options.num_samples).items()):
        # The name is in the seed so that no background of one set comes back in another.
        seed = (options.data_seed, part, *name.encode())
        rng = np.random.default_rng(seed)
        dealt, labels = hands.deal(
            rng,
            count,
            balanced=name != "random_cards",
            fixed_share=1 if class_level else options.cooccurrence,
        )
        if name == "unseen_hands":
            dealt, labels = hands.deal_unseen(rng, count)
        missing = rng.random((count, 3)) < options.missing_cards
        for row, hand in enumerate(rng.permuted(dealt, axis=1).tolist()):
            concepts = np.zeros(len(deck), np.float32)
            concepts[[deck.index(card) for card in hand]] = 1
            cards = tuple(
                None if gone else (card, deck.index(card))
                for card, gone in zip(hand, missing[row], strict=True)
            )
            background = backgrounds[rng.integers(len(backgrounds))] if backgrounds else None
            scene = CardScene((*seed, row + 1), cards, background)
            examples.append(Example(scene, concepts, int(labels[row]), split))

    dials = {"cooccurrence": options.cooccurrence, "missing": options.missing_cards}
    description = Description(
        name=name + "".join(f"-{dial}{value:g}" for dial, value in dials.items() if value),
        concept_names=tuple(CARD_NAMES[card] for card in deck),
        class_names=hands.CLASS_NAMES,
        image_size=options.size,
        kind=KINDS[name],
        deck=options.deck,
    )
    return Source(description, examples)


def _background_files(folder: str | None) -> list[Path]:
    if folder is None:
        return []
    files = sorted(p for p in Path(folder).absolute().rglob("*") if p.suffix.lower() in SUFFIXES)
    if not files:
        raise InputError(f"--backgrounds: found no image under {folder}.")
    return files
