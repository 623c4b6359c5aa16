"""`inspect`: a dataset's shape and its risks, before any training."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from cbm_jax.metrics.annotation import CLASS_LEVEL, examine, examine_splits
from cbm_jax.metrics.matrices import pearson
from cbm_jax.reporting.drawing import save, styled
from cbm_jax.reporting.inspection import correlation_figure, in_words, samples_figure
from cbm_jax.settings.commands import InspectSettings
from cbm_jax.workflows.datasets import load_dataset
from data_pipelines.dataset import Dataset


def _correlation(data: Dataset) -> np.ndarray:
    """The values of one attribute are correlated by construction, and so are left out."""
    concepts = np.concatenate([split.concepts for split in data.splits.values()])
    return np.where(data.description.schema.siblings(concepts.shape[1]), np.nan, pearson(concepts))


def inspect_dataset(data: Dataset, out: Path) -> dict[str, Any]:
    """The `findings`, and figures in `out`."""
    figures = [out / "correlation.png", *[out / "samples.png"] * data.has_pixels]
    with styled():
        save(correlation_figure(data, _correlation(data)), figures[0])
        if data.has_pixels:
            save(samples_figure(data), figures[1])
    return findings(data) | {"figures": list(map(str, figures))}


def findings(data: Dataset) -> dict[str, Any]:
    """A dataset's contents and risks, over all its splits."""
    splits, names, classes = data.splits.values(), data.concept_names, data.class_names
    concepts = np.concatenate([split.concepts for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    located = sum(np.sum(s.regions.present & (s.concepts == 1)) for s in splits if s.regions)
    schema = data.description.schema
    found, across = examine(concepts, labels, _correlation(data), schema), examine_splits(data)
    attributes = zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True)

    return {
        "name": data.name,
        "samples": {name: len(split) for name, split in data.splits.items()},
        "image_size": data.description.image_size if data.has_pixels else None,
        "input_shape": data.input_shape,
        "concepts": dict(zip(names, (concepts == 1).sum(0).tolist(), strict=True)),
        "attributes": {name: [names[j] for j in columns] for name, columns in attributes},
        "groups": {
            name: len(np.unique(split.extras["group"]))
            for name, split in data.splits.items()
            if "group" in split.extras
        },
        "classes": {name: int(np.sum(labels == c)) for c, name in enumerate(classes)},
        "unknown_share": found.unknown_share,
        "region_share": float(located / max(np.sum(concepts == 1), 1)),
        "marked_images": {name: int(s.marked.any(1).sum()) for name, s in data.splits.items()},
        "marked_objects": {
            name: int(s.objects.present.sum()) if s.objects else 0
            for name, s in data.splits.items()
        },
        "always_together": [
            {"concepts": [names[i], names[j]], "share": share} for i, j, share in found.together
        ],
        "constant_concepts": [names[j] for j in found.constant],
        "never_known_concepts": [names[j] for j in found.never_known],
        "concepts_constant_in_training": [names[j] for j in across.untrained_concepts],
        "classes_absent_from_training": [classes[c] for c in across.untrained_classes],
        "classes_absent_from_test": [classes[c] for c in across.untested_classes],
        "copies_across_splits": [
            {
                "split": name,
                "copied_from": source,
                "samples": len(rows),
                "rows": rows,
                "files": [
                    (data.splits[name].files[copy], data.splits[source].files[original])
                    for copy, original in rows
                    if data.splits[name].files
                ],
            }
            for (name, source), rows in across.copies.items()
        ],
        "images_in_several_groups": across.in_several_groups,
        "images_in_several_classes": across.in_several_classes,
        "brightest_pixel": across.brightest,
        "rare_concepts": [{"concept": names[j], "samples": count} for j, count in found.rare],
        "class_level": bool(classes) and found.class_level_share >= CLASS_LEVEL,
        "class_level_share": found.class_level_share,
        "classes_sharing_concepts": [
            {"classes": [classes[c] for c in group], "samples": count}
            for group, count in found.shared_vectors
        ],
        "best_task_accuracy": found.best_task_accuracy,
        "unique_vector_share": found.unique_share,
        "model_labelled_by": data.description.labelled_by or None,
        "notes": data.description.notes,
        "skipped_images": data.description.dropped,
    }


def inspect_command(**flags: Any) -> str:
    settings = InspectSettings.pick(flags)
    data = load_dataset(
        **{name: value for name, value in flags.items() if name not in vars(settings)}
    )
    found = inspect_dataset(data, Path(settings.out))
    return json.dumps(found, indent=2) if settings.json else in_words(found)
