"""Pictures of a doubted concept: its map, its partner removed, and real mistakes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cbm_jax.auditing.cohort import remover_of
from cbm_jax.auditing.subject import Subject
from cbm_jax.metrics.evidence import hiding_masks, smoothed
from cbm_jax.runs.details import Exhibits
from data_pipelines.errors import InputError

_SIDE, _MISTAKES = 224, 2


class _Picture(NamedTuple):
    image: np.ndarray
    caption: str
    relevance: np.ndarray | None = None


Partners = Mapping[int, int | None]  # For each attribute to show, the one that it leans on, if any.


def exhibits(
    subject: Subject, partners: Partners, original: Subject | None, mended: Partners
) -> Exhibits:
    """For a repaired model, `mended` are shown beside the `original`."""
    found, attributes = Exhibits({}, {}, {}), subject.schema.attributes(subject.concepts.shape[1])

    def columns(attribute: int, partner: int | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return attributes[attribute], () if partner is None else attributes[partner]

    strips = {
        str(pair[0]): [
            *_map_and_removal(subject, *columns(*pair)),
            *_mistakes(subject, *columns(*pair)),
        ]
        for pair in partners.items()
    }
    for pair in mended.items() if original else ():
        assert original
        strips[f"changed{pair[0]}"] = list(_changes(original, subject, *columns(*pair)))
    for name, pictures in strips.items():
        for place, (image, caption, relevance) in enumerate(pictures):
            key = f"{name}.{place}"
            found.images[key], found.captions[key] = _small(image), np.array(caption)
            if relevance is not None:
                found.maps[key] = _small(relevance.astype(np.float32))
    return found


def _changes(
    before: Subject, after: Subject, own: tuple[int, ...], theirs: tuple[int, ...]
) -> Iterator[_Picture]:
    """The first test images that show it, with its partner if any do. None is picked by its map."""
    truth = before.test.concepts == 1
    beside = truth[:, theirs].any(1)
    rows = np.flatnonzero(truth[:, own].any(1))
    for row in rows[np.argsort(~beside[rows], kind="stable")][:3] if before.explainers else ():
        column = own[int(truth[row, own].argmax())]
        for when, subject in (("Before", before), ("After", after)):
            [relevance] = next(iter(subject.explainers.values()))(
                np.array([row]), np.array([column])
            )
            words = f"{when}: {_said(subject, subject.concepts[row, column], column)}"
            yield _Picture(subject.test.images[row], words, relevance.sum(-1))


def _said(subject: Subject, probability: ArrayLike, column: int) -> str:
    value = subject.schema.as_values(np.full(len(subject.numbers), probability))[column]
    return f"{value:.3g}" if subject.numbers[column] else f"{value:.2f}"


def _small(array: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(array)
    picture.thumbnail((_SIDE, _SIDE))
    return np.asarray(picture)


def _map_and_removal(
    whole: Subject, own: tuple[int, ...], theirs: tuple[int, ...]
) -> Iterator[_Picture]:
    subject, names = whole.marked or whole, whole.description.concept_names
    test, removed = subject.test, list(theirs or own)
    shown = subject.found[:, own].any(1) & (test.concepts[:, removed] == 1).any(1)
    marked = shown & test.marked[:, removed].any(1)
    if not len(rows := np.flatnonzero(marked if marked.any() else shown)[:8]):
        return
    columns = np.array(own)[subject.found[rows][:, own].argmax(1)]
    gone = np.array(removed)[(test.concepts[rows][:, removed] == 1).argmax(1)]
    explain, remover, best = next(iter(subject.explainers.values()), None), remover_of([subject]), 0
    try:
        masks, what = [], "" if marked.any() else "the evidence for "
        if marked.any():
            assert subject.regions
            kept = [remover.widened(m) & bool(theirs) for m in subject.regions.masks(rows, columns)]
            masks = [
                remover.widened(m) & ~k
                for m, k in zip(subject.regions.masks(rows, gone), kept, strict=True)
            ]
        elif explain:
            hiding = hiding_masks(smoothed(explain(rows[:3], gone[:3])), test.images.shape[1:3])
            masks = list(map(remover.widened, hiding))
        if masks:
            tried = rows[: len(masks)], columns[: len(masks)]
            after = remover.without(test.images[tried[0]], np.array(masks))[
                0, range(len(masks)), tried[1]
            ]
            # A typical fault: it goes without its partner, or stays without its own region.
            order = np.argsort((after - subject.concepts[tried]) * (1 if theirs else -1))
            best = int(order[len(masks) // 4])
        row, column = rows[best], columns[best]
        relevance = explain(rows[[best]], columns[[best]])[0].sum(-1) if explain else None
    except InputError:  # The audit has said why this model has no maps.
        return
    lead = "The map of" if explain else "It finds"
    words = f"{lead} {names[column]}: {_said(subject, subject.concepts[row, column], column)}"
    yield _Picture(test.images[row], words, relevance)
    if masks:
        words = f"Without {what}{names[gone[best]]}: {_said(subject, after[best], column)}"
        yield _Picture(remover.shown(test.images[row], masks[best]), words)


def _mistakes(
    subject: Subject, own: tuple[int, ...], theirs: tuple[int, ...]
) -> Iterator[_Picture]:
    """The surest of each kind, on natural images that part the two if there are any."""
    test, names = subject.test, subject.description.concept_names
    said, truth = subject.concepts[:, own], test.concepts[:, own]
    wrong = subject.schema.present(subject.concepts)[:, own] != truth
    beside = test.concepts[:, theirs] if len(theirs) == 1 else np.full((len(test), 1), np.nan)
    for value, words in ((0, "No {}{}, yet it says"), (1, "{}{}, yet it says")):
        failing = wrong & (truth == value)
        parted = failing & (beside == 1 - value)
        errors = np.abs(said - value) * (parted if parted.any() else failing)
        for cell in np.argsort(-errors, axis=None)[: min(_MISTAKES, np.count_nonzero(errors))]:
            row, j = np.unravel_index(cell, errors.shape)
            company = f", {'no' if value else 'only'} {names[theirs[0]]}" if parted.any() else ""
            told = words.format(names[own[j]], company)
            if subject.numbers[own[j]]:
                told = f"{names[own[j]]} is {subject.values()[1][row, own[j]]:.3g}, yet it says"
            yield _Picture(test.images[row], f"{told} {_said(subject, said[row, j], own[j])}")
