"""Furby's published Playing cards and Blackjack sets. Only their JSON is read."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing
from data_pipelines.examples import Example, Photo, Source
from data_pipelines.files import Json, read_json
from data_pipelines.generators import blackjack_rules, hands
from data_pipelines.generators.decks import CARD_NAMES, RANKS, SUITS
from data_pipelines.images.shapes import Polygons
from data_pipelines.options import Options
from data_pipelines.readers.paths import FileFinder
from data_pipelines.readers.records import lines_of
from data_pipelines.splitting import assign_splits, group_numbers

_KINDS = {
    "three": "random_cards",
    "three_card_poker": "poker_cards",
    "three_card_poker_class_level": "class_level_cards",
}
_DEALER = 11  # Blackjack's last concepts are the dealer's.
# The published names, by how many concepts a set has: its concepts, and its classes.
_USUAL_NAMES: dict[int, tuple[tuple[str, ...], tuple[str, ...]]] = {
    52: (CARD_NAMES, hands.CLASS_NAMES),
    11: (tuple(CARD_NAMES[c] for c in np.unique(hands.CLASS_LEVEL_HANDS)), hands.CLASS_NAMES),
    17: ((*RANKS, *SUITS), CARD_NAMES),
    28: (blackjack_rules.CONCEPT_NAMES, blackjack_rules.CLASS_NAMES),
    26: (
        ("soft", "hard", "player_20_or_more", *blackjack_rules.CONCEPT_NAMES[5:]),
        blackjack_rules.CLASS_NAMES,
    ),
}
Outline = tuple[tuple[float, float], ...]
Regions = tuple[tuple[tuple[int, ...], Polygons], ...]


def _set_folder(path: Path) -> Path:
    """`path` holds `train.json`, or is the root of a download that holds just one set."""
    sets = (
        [path]
        if (path / "train.json").exists()
        else sorted(p.parent for p in path.glob("splits/*/train.json"))
    )
    if not sets:
        raise InputError(
            f"{path} has no train.json or splits/SET/train.json, so it is no card set."
        )
    if len(sets) > 1:
        raise InputError(
            f"{path} holds several sets. Name one: {listing(f'cards:{s}' for s in sets)}."
        )
    return sets[0]


def _records(file: Path) -> dict[str, Json]:
    records = read_json(file)
    if not isinstance(records, dict) or not records:
        raise InputError(f"{file} must map each image's id to its record.")
    return records


def _names(folder: Path, file: str, encoding: str | None = None) -> tuple[str, ...]:
    """Each line is a name, then its index. A copy without the file gets the published names."""
    path = next((p / file for p in (folder, *folder.parents[:2]) if (p / file).exists()), None)
    if path is None:
        first = next(iter(_records(folder / "train.json").values()))
        values = first.get("concept_label") if isinstance(first, dict) else None
        if not isinstance(values, list) or len(values) not in _USUAL_NAMES:
            raise InputError(f"{folder} has no {file}, and its concepts are no published set's.")
        return _USUAL_NAMES[len(values)][file == "classes.txt"]
    indexed = lines_of(path, lambda *words: (int(words[-1]), " ".join(words[:-1])), encoding)
    if sorted(index for index, _ in indexed) != list(range(len(indexed))):
        raise InputError(f"{path} must number its names from 0, with no gaps.")
    return tuple(name for _, name in sorted(indexed))


def _kind(folder: Path, concepts: int) -> str:
    return _KINDS.get(folder.name, "blackjack" if concepts in (26, 28) else "poker_cards")


def kind(path: Path) -> str:
    folder = _set_folder(path)
    return _kind(folder, len(_names(folder, "concepts.txt")))


def _outline(corners: Json) -> Outline:
    """Corners are stored top-left, top-right, bottom-left, bottom-right."""
    return tuple((float(corners[i][0]), float(corners[i][1])) for i in (0, 1, 3, 2))


def _card_regions(record: dict[str, Json], names: tuple[str, ...], concepts: np.ndarray) -> Regions:
    cards = record.get("card_points", ())
    if len(cards) == 1:  # Its tag is its class, and its rank and suit are the concepts.
        return ((tuple(np.flatnonzero(concepts).tolist()), Polygons((_outline(cards[0][0]),))),)
    tags = [tag for _, tag in cards]
    # Tags index the set's own concepts, unless they can only be names or places in a whole deck.
    if not all(isinstance(tag, int) and tag < len(names) and concepts[tag] for tag in tags):
        tags = [names.index(tag if isinstance(tag, str) else CARD_NAMES[tag]) for tag in tags]
    return tuple(
        ((tag,), Polygons((_outline(card[0]),))) for tag, card in zip(tags, cards, strict=True)
    )


def _blackjack_regions(record: dict[str, Json], concepts: np.ndarray) -> Regions:
    player, dealer = (
        tuple(_outline(card[0]) for card in record[f"{who}_card_points"])
        for who in ("player", "dealer")
    )
    owners: dict[tuple[Outline, ...], list[int]] = {}
    for j in np.flatnonzero(concepts).tolist():
        from_last = len(concepts) - 1 - j
        cards = player if from_last >= _DEALER else dealer[:1] if from_last else dealer
        owners.setdefault(cards, []).append(j)
    return tuple((tuple(indices), Polygons(cards)) for cards, indices in owners.items())


def _blackjack_groups(count: int) -> tuple[str, ...]:
    """An early generator has fewer of the player's totals."""
    groups = blackjack_rules.CONCEPT_GROUPS
    return (*groups[:2], *groups[2 - count :])


def read(path: Path, options: Options) -> Source:
    folder = _set_folder(path)
    names, classes = (_names(folder, f, options.encoding) for f in ("concepts.txt", "classes.txt"))
    set_kind, examples, groups = _kind(folder, len(names)), [], []
    # The generator writes its images beside train.json, and the download two folders above it.
    root = folder if (folder / "imgs").is_dir() else folder.parent.parent
    find = FileFinder(Path(options.image_root or root))
    for split in ("train", "val"):
        file = folder / f"{split}.json"
        for name, record in _records(file).items():
            try:
                concepts = np.array(record["concept_label"], np.float32)
                label = int(record["class_label"])
                if concepts.shape != (len(names),) or not np.isin(concepts, (0, 1)).all():
                    raise ValueError(f"concept_label must be {len(names)} zeros and ones")
                if not 0 <= label < len(classes):
                    raise ValueError(f"class_label must be below {len(classes)}")
                blackjack = set_kind == "blackjack"
                regions = (
                    _blackjack_regions(record, concepts)
                    if blackjack
                    else _card_regions(record, names, concepts)
                )
                image = find(record["img_path"])
            except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"{file}, record {name}: {error!r}.") from error
            image = image if image.exists() else find(f"imgs/{folder.name}/{image.name}")
            game = record.get("game_number")
            groups.append(f"{split} image {name}" if game in (None, -1) else f"{split} game {game}")
            examples.append(
                Example(
                    Photo(image, regions),
                    concepts,
                    label,
                    split,
                    f"{file.name}, record {name}",
                )
            )

    labels, given = np.array([e.label for e in examples]), np.array([e.split for e in examples])
    splits, notes = assign_splits(folder, labels, given, np.array(groups), options)
    if set_kind == "blackjack":
        numbers = group_numbers(np.array(groups)).tolist()
        examples = [e._replace(extras={"group": n}) for e, n in zip(examples, numbers, strict=True)]
    description = Description(
        folder.name,
        names,
        classes,
        options.size,
        kind=set_kind,
        concept_groups=_blackjack_groups(len(names)) if set_kind == "blackjack" else (),
        notes=tuple(notes),
    )
    return Source(
        description, [e._replace(split=str(s)) for e, s in zip(examples, splits, strict=True)]
    )
