"""Blackjack scenes: the dealer's row above the player's, on green felt."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from data_pipelines.description import Description
from data_pipelines.examples import Example, Picture, Source
from data_pipelines.generators import blackjack_rules as rules
from data_pipelines.generators.blackjack_rules import Hand
from data_pipelines.generators.painting import lay_card, noise
from data_pipelines.options import Options
from data_pipelines.splitting import split_sizes

LOOSE = -1  # The game and move of a frame that belongs to no game.
_MOST_CARDS = 11
_OTHER_DECK = {"classic": "large_index", "large_index": "classic"}
_WIDTH, _PITCH = 0.17, 1.09  # A card's share of the scene, and the distance to the next in widths.


@dataclasses.dataclass(frozen=True)
class TableScene:
    seed: tuple[int, ...]  # The same for all frames of a game, so that its cards stay put.
    player: Hand
    dealer: Hand
    mixed: bool

    @property
    def files(self) -> Sequence[Path]:
        return []

    def draw(self, description: Description) -> Picture:
        rng, size = np.random.default_rng(self.seed), description.image_size[0]
        shade = 0.85 + 0.2 * noise(rng, size, (3, 3)) + 0.1 * noise(rng, size, (48, 48))
        felt = rng.uniform((15, 85, 40), (40, 125, 70)) * shade[..., None]
        scene, rows = Image.fromarray(felt.astype(np.uint8)), []
        for hand, height in ((self.dealer, 0.25), (self.player, 0.75)):
            left, y = size * (np.array([0.035, height]) + rng.uniform(-0.02, 0.02, 2))
            width = size * min(_WIDTH, 0.93 / (_PITCH * len(hand)))
            turns = rng.uniform(-0.04, 0.04, _MOST_CARDS)
            masks = []
            for place, card in enumerate(hand):
                foreign = self.mixed and rules.value(card) in (7, rules.ACE)
                deck = _OTHER_DECK[description.deck] if foreign else description.deck
                centre = left + (place * _PITCH + 0.5) * width, y
                masks.append(lay_card(scene, deck, card, centre, width, turns[place]))
            rows.append(masks)
        return Picture(np.asarray(scene), regions_of(self.player, self.dealer, *rows))


def regions_of(
    player: Hand, dealer: Hand, dealer_masks: list[np.ndarray], player_masks: list[np.ndarray]
) -> list[tuple[Sequence[int], np.ndarray]]:
    kind, points, first = rules.concepts_of(player, dealer)
    regions: list[tuple[Sequence[int], np.ndarray]] = [
        ((kind, points), np.any(player_masks, axis=0)),
        ((first,), dealer_masks[0]),
    ]
    if len(dealer) > 1:
        regions.append(((len(rules.CONCEPT_NAMES) - 1,), np.any(dealer_masks, axis=0)))
    return regions


def _frames(
    rng: np.random.Generator, count: int, games: Iterator[int]
) -> Iterator[tuple[Hand, Hand, int, int]]:
    """Whole games for as long as they fit equal classes, then loose frames to fill those."""
    room = np.bincount(np.arange(count) % len(rules.CLASS_NAMES), minlength=len(rules.CLASS_NAMES))
    whole_games = True
    while room.any():
        frames = rules.play(rng)
        labels = [rules.CLASS_NAMES.index(rules.best_move(*frame)) for frame in frames]
        whole_games &= bool((np.bincount(labels, minlength=len(room)) <= room).all())
        if whole_games:
            game = next(games)
            np.subtract.at(room, labels, 1)
            yield from ((*frame, game, move) for move, frame in enumerate(frames))
        elif room[labels[move := int(rng.integers(len(frames)))]]:
            room[labels[move]] -= 1
            yield *frames[move], LOOSE, LOOSE


def generate(name: str, options: Options) -> Source:
    """`mixed_blackjack` has the games of `blackjack`, with aces and sevens from the other deck."""
    examples, games = [], itertools.count()
    group, previous = -1, LOOSE
    for part, (split, count) in enumerate(split_sizes(options.num_samples).items()):
        seed = (options.data_seed, part, *b"blackjack")
        frames = _frames(np.random.default_rng(seed), count, games)
        for row, (player, dealer, game, move) in enumerate(frames):
            concepts = np.zeros(len(rules.CONCEPT_NAMES), np.float32)
            concepts[list(rules.concepts_of(player, dealer))] = 1
            concepts[-1] = len(dealer) > 1
            look = (*seed, 1, row) if game == LOOSE else (*seed, 2, game)
            hands = {"player_cards": player, "dealer_cards": dealer}
            extras = {
                key: (*hand, *[-1] * (_MOST_CARDS - len(hand))) for key, hand in hands.items()
            }
            scene = TableScene(look, player, dealer, mixed=name == "mixed_blackjack")
            label = rules.CLASS_NAMES.index(rules.best_move(player, dealer))
            if game == LOOSE or game != previous:
                group += 1
            previous = game
            examples.append(
                Example(
                    scene,
                    concepts,
                    label,
                    split,
                    extras={"game": game, "move": move, "group": group, **extras},
                )
            )
    description = Description(
        name,
        rules.CONCEPT_NAMES,
        rules.CLASS_NAMES,
        options.size,
        kind="blackjack",
        deck=options.deck,
        concept_groups=rules.CONCEPT_GROUPS,
    )
    return Source(description, examples)
