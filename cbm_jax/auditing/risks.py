"""A dataset's contents and its risks, as data and in words."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from cbm_jax.metrics.annotation import CLASS_LEVEL, examine, examine_splits
from cbm_jax.metrics.matrices import pearson
from data_pipelines.adapting import as_yes_no, without_task
from data_pipelines.dataset import Dataset
from data_pipelines.errors import listing
from data_pipelines.files import Json

_DARK = 32


def correlations(data: Dataset) -> np.ndarray:
    """The values of one attribute are correlated by construction, and so are left out."""
    concepts = np.concatenate([split.concepts for split in data.splits.values()])
    return np.where(data.description.schema.siblings(concepts.shape[1]), np.nan, pearson(concepts))


def findings(data: Dataset) -> dict[str, Json]:
    """A dataset's contents and risks, over all its splits."""
    about, correlation = data.description, correlations(data)
    plain = {name: as_yes_no(split, about.schema) for name, split in data.splits.items()}
    data = (
        Dataset(about, plain)
        if about.has_classes
        else without_task(Dataset(about, plain, data.fingerprint))
    )
    splits, names, classes = data.splits.values(), data.concept_names, data.class_names
    concepts = np.concatenate([split.concepts for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    decided = bool(classes) and not about.scales  # Whether equal concepts should mean one class.
    located = sum(np.sum(s.regions.present & (s.concepts == 1)) for s in splits if s.regions)
    schema = data.description.schema
    found, across = examine(concepts, labels, correlation, schema), examine_splits(data)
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
        "task": about.task_words,
        "continuous": {names[j]: {"mean": mean, "std": std} for j, mean, std in about.scales},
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
        "class_level": decided and found.class_level_share >= CLASS_LEVEL,
        "class_level_share": found.class_level_share,
        "classes_sharing_concepts": [
            {"classes": [classes[c] for c in group], "samples": count}
            for group, count in found.shared_vectors * decided
        ],
        "best_task_accuracy": found.best_task_accuracy if decided else None,
        "unique_vector_share": found.unique_share,
        "model_labelled_by": data.description.labelled_by or None,
        "notes": data.description.notes,
        "skipped_images": data.description.dropped,
    }


def _noun(found: dict[str, Json]) -> str:
    return "images" if found["image_size"] else "vectors"


def _copies(found: dict[str, Json], copies: dict[str, Json]) -> str:
    split, noun = copies["split"], _noun(found)
    pairs = (f"{Path(copy).name} of {Path(original).name}" for copy, original in copies["files"])
    examples = f" ({listing(pairs, most=2)})" * bool(copies["files"])
    return (
        f"{copies['samples']} of {found['samples'][split]} {split} {noun} are copies of "
        f"{copies['copied_from']} {noun}{examples}, so scores on them flatter. Remove the copies, "
        "or keep each with its original in one split. inspect --json lists them all."
    )


def _split_risks(found: dict[str, Json]) -> list[str]:
    risks = [_copies(found, copies) for copies in found["copies_across_splits"]]
    noun = _noun(found).capitalize()
    if count := found["images_in_several_groups"]:
        risks.append(
            f"{noun} that stand in more than one group: {count}. Such groups are not independent, "
            "and may land in different splits. Merge them."
        )
    if count := found["images_in_several_classes"]:
        risks.append(f"{noun} that are listed under more than one class: {count}.")
    lists = {
        "classes_absent_from_training": "Classes with no training image, so not learnable",
        "classes_absent_from_test": "Classes with no test image, so never scored",
        "concepts_constant_in_training": "Constant or unknown in training, so not learnable",
        "never_known_concepts": "Unknown in every image, so neither learned nor scored",
    }
    risks += [f"{words}: {listing(found[k], most=12)}." for k, words in lists.items() if found[k]]
    if found["image_size"] and found["brightest_pixel"] < _DARK:
        risks.append(f"Every image is nearly black: no pixel is over {found['brightest_pixel']}.")
    return risks


def _label_risks(found: dict[str, Json]) -> list[str]:
    risks = []
    if found["class_level"]:
        risks.append(
            f"The annotation is class-level: {found['class_level_share']:.0%} of samples have "
            "their class's usual concepts. A model can then report concepts by recognising the "
            "class. Label what each image shows, if you can."
        )
    if pairs := found["always_together"]:
        words = (f"{p['concepts'][0]} with {p['concepts'][1]} ({p['share']:.0%})" for p in pairs)
        risks.append(
            f"Always or nearly always together: {listing(words, most=12)}. Nothing teaches a model "
            "which pixels belong to which. Add images that show one without the other."
        )
    if found["constant_concepts"]:
        risks.append(f"Constant, so not learnable: {listing(found['constant_concepts'], most=12)}.")
    if rare := found["rare_concepts"]:
        words = (f"{r['concept']} ({r['samples']})" for r in rare)
        risks.append(f"Rarely present or rarely absent, with counts: {listing(words, most=12)}.")
    if shared := found["classes_sharing_concepts"]:
        words = (
            f"{listing(s['classes'], most=4, separator=' and ')} ({s['samples']} samples)"
            for s in shared
        )
        risks.append(
            f"Classes with the same concepts: {listing(words, most=5, separator='; ')}. A model "
            "that tells them apart must be leaking something else through its concepts."
        )
    return risks


def risks_in_words(found: dict[str, Json]) -> list[str]:
    """A sentence or two for each risk. Takes what `cbm-jax inspect --json` prints."""
    return _split_risks(found) + _label_risks(found)
