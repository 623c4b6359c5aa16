"""Which images are most worth marking, and with which concepts."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.job import Datasets
from cbm_jax.reporting.summary import Summary
from cbm_jax.runs.folder import RunFolder
from cbm_jax.verdict import TRUST
from data_pipelines.files import write_csv
from data_pipelines.marking import choose_images_to_mark

TO_MARK = "to_mark.csv"
_IMAGES, _CONCEPTS_AN_IMAGE = 20, 6


def write_to_mark(folder: RunFolder, summary: Summary, datasets: Datasets) -> None:
    """Lists training images, since their regions serve a repair as well as the next audit."""
    rows = []
    for panel in summary.panels:
        who = panel.lead.cards[0].identity
        data = datasets.get((who["dataset"], who["scored_on"]))
        if who["dataset"] != who["scored_on"] or not (data and data.has_pixels):
            continue
        train, names, schema = data.splits["train"], data.concept_names, data.description.schema
        doubted = [verdict.place for verdict in panel.lead.verdicts if verdict.outcome != TRUST]
        wanted = 0.1 + np.isin(schema.attribute_of(len(names)), doubted)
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
