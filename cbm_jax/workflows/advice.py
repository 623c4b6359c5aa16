"""What an audit adds that needs the data as well as the scores: its risks, and what to mark."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from cbm_jax.reporting.inspection import risks_in_words
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.verdicts import verdicts
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import Results, Scorecard
from cbm_jax.workflows.inspecting import findings
from data_pipelines.arrays import in_pieces
from data_pipelines.dataset import Dataset
from data_pipelines.files import write_csv
from data_pipelines.marking import choose_images_to_mark

TO_MARK = "to_mark.csv"
_IMAGES, _CONCEPTS_AN_IMAGE = 20, 6
Datasets = Mapping[tuple[str, str], Dataset]  # By a model's own dataset, and the one scored on.


def results_of(
    cards: Sequence[Scorecard], datasets: Datasets, swept: Sequence[str] = ()
) -> Results:
    own = [data for (name, _), data in datasets.items() if name == data.name]
    risks = {data.name: risks_in_words(findings(data)) for data in own}
    tests = {data.name: _digest(data.splits["test"].inputs) for data in datasets.values()}
    descriptions = {key: data.description for key, data in datasets.items()}
    return Results(cards, descriptions, swept, risks, tests)


def _digest(inputs: np.ndarray) -> str:
    digest = hashlib.sha256()
    for piece in in_pieces(inputs):
        digest.update(piece.data)
    return digest.hexdigest()


def write_to_mark(folder: RunFolder, results: Results, datasets: Datasets) -> None:
    """Lists training images, since their regions serve a repair as well as the next audit."""
    rows = []
    for panel in Summary(results).panels:
        who = panel.lead.cards[0].identity
        data = datasets[who["dataset"], who["scored_on"]]
        if who["dataset"] != who["scored_on"] or not data.has_pixels:
            continue
        train, names, schema = data.splits["train"], data.concept_names, data.description.schema
        found = verdicts(panel.data, panel.lead)
        doubts = np.array([verdict.kind.doubt for verdict in found])
        wanted = (0.1 + doubts)[schema.attribute_of(len(names))]
        # Where every image has regions, this shows which would have been worth the work.
        marked, shown = np.asarray(train.marked.any(1)), train.concepts * data.description.placed
        done = None if marked[(shown == 1).any(1)].all() else marked
        for row in choose_images_to_mark(shown, train.labels, _IMAGES, wanted, done):
            present = np.flatnonzero(shown[row] == 1)
            present = present[np.argsort(-wanted[present], kind="stable")]
            least = min(wanted[present[:_CONCEPTS_AN_IMAGE]])
            chosen = [names[j] for j in present if wanted[j] >= least]
            image, label = (
                train.files[row] if train.files else "",
                data.class_names[train.labels[row]] if data.class_names else "",
            )
            rows.append([data.name, image, "train", int(row), label, "; ".join(chosen)])
    (folder.path / TO_MARK).unlink(missing_ok=True)
    if rows:
        write_csv(
            folder.path / TO_MARK, ["dataset", "image", "split", "row", "label", "concepts"], rows
        )
