"""Which images to ask about first, and for which attributes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from cbm_jax.auditing.job import Datasets
from cbm_jax.reporting.summary import Panel, Summary
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.marks import Question
from cbm_jax.verdict import DISTRUST, TRUST, Verdict
from data_pipelines.dataset import Dataset
from data_pipelines.files import write_csv

TO_MARK = "to_mark.csv"
_LISTED, _DOUBTS_AT_ONCE = 32, 4
# For each doubt, in turn. A repair needs training images, and its check needs others.
_TO_REPAIR, _TO_SETTLE = ("train", "train", "test", "train", "test") * 7, ("test",) * 20

Asking = list[Question]  # Of one image.


def wanted(panel: Panel, data: Dataset) -> Iterator[Asking]:
    """What would settle most comes first. An image is asked for a concept and its partner."""
    names = data.description.schema.attribute_names(data.concept_names)
    doubts: dict[frozenset[int], Verdict] = {}
    for verdict in panel.repairs_of(panel.lead)[-1].verdicts:
        if verdict.outcome != TRUST and verdict.wants_marks:
            partner = [names.index(verdict.partner)] if verdict.partner else []
            doubts.setdefault(frozenset([verdict.place, *partner]), verdict)
    asked: set[Question] = set()
    each = [
        _for_doubt(data, sorted(places), v.outcome == DISTRUST, asked)
        for places, v in doubts.items()
    ]
    for first in range(0, len(each), _DOUBTS_AT_ONCE):
        in_turn = itertools.zip_longest(*each[first : first + _DOUBTS_AT_ONCE])
        yield from filter(None, itertools.chain.from_iterable(in_turn))


def _for_doubt(
    data: Dataset, places: Sequence[int], to_repair: bool, asked: set[Question]
) -> Iterator[Asking]:
    about = data.description
    columns = about.schema.attributes(len(data.concept_names))
    names = about.schema.attribute_names(data.concept_names)

    def images(name: str) -> Iterator[Asking]:
        """Those that show all of them come first. Any that is marked already counts."""
        split = data.splits[name]
        shown = (about.schema.as_yes_no(split.concepts) == 1) & about.placed
        present, marked = (
            np.stack([x[:, columns[p]].any(1) for p in places], 1) for x in (shown, split.marked)
        )
        order = np.random.default_rng(0).permutation(len(split))
        order = order[np.lexsort((-(marked & present)[order].sum(1), -present[order].sum(1)))]
        for row in order[present[order].any(1)].tolist():
            lacking = np.array(places)[present[row] & ~marked[row]]
            own = [Question(data.name, name, row, names[place]) for place in lacking]
            own = [question for question in own if question not in asked]
            asked.update(own)
            yield own

    sources = {"train": images("train"), "test": itertools.chain(images("test"), images("val"))}
    return (next(sources[name], []) for name in (_TO_REPAIR if to_repair else _TO_SETTLE))


def own_panels(summary: Summary) -> Iterator[Panel]:
    """Those of models on images, scored on their own dataset."""
    for panel in summary.panels:
        who = panel.lead.cards[0].identity
        if who["dataset"] == who["scored_on"] and panel.data.has_pixels:
            yield panel


def write_to_mark(folder: RunFolder, summary: Summary, datasets: Datasets) -> None:
    """The first of them, for marking in another tool."""
    rows = []
    for panel in own_panels(summary) if datasets else ():
        data = datasets[panel.data.name, panel.data.name]
        for asking in itertools.islice(wanted(panel, data), _LISTED):
            split, row = data.splits[asking[0].split], asking[0].row
            label = data.description.label_words(split.labels[row])
            names = "; ".join(q.attribute for q in asking)
            rows.append(
                [data.name, "".join(split.files[row : row + 1]), asking[0].split, row, label, names]
            )
    (folder.path / TO_MARK).unlink(missing_ok=True)
    if rows:
        write_csv(
            folder.path / TO_MARK, ["dataset", "image", "split", "row", "label", "concepts"], rows
        )
