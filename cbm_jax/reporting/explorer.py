"""The data of the report's explorer: a few samples, and each kind of model's predictor."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from cbm_jax.reporting.drawing import data_url
from cbm_jax.reporting.summary import Group, Panel, Summary
from data_pipelines.schema import value_name


def explorer_data(summary: Summary) -> list[dict[str, Any]]:
    return [
        _model(panel, group)
        for panel in summary.panels
        for group in panel.groups
        if group.learned_concepts and group.arrays("explorer.rows")
    ]


def _model(panel: Panel, group: Group) -> dict[str, Any]:
    card = next(card for card in group.cards if "explorer.rows" in card.scores.arrays)
    kept, arrays = group.first_with("explorer."), card.scores.arrays
    names, schema = panel.data.concept_names, panel.data.schema
    attributes = zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True)
    layers = range(sum(name.startswith("kernel.") for name in kept))
    images = map(thumbnail, kept["images"]) if "images" in kept else [None] * len(kept["rows"])
    samples = zip(kept["rows"], images, kept["concepts"], strict=True)
    return {
        "title": f"{panel.title}: {group.title}, seed {card.identity['seed']}",
        "classes": panel.data.class_names,
        "layers": [[_packed(kept[f"{part}.{n}"]) for part in ("kernel", "bias")] for n in layers],
        "base": _packed(kept["base"]),
        "attributes": [
            {
                "name": name,
                "columns": columns,
                "values": [value_name(names[j]) for j in columns] if columns[1:] else None,
                "units": kept[f"units.{place}"].tolist(),
                "options": kept[f"table.{place}"].shape[1],
                "table": _packed(kept[f"table.{place}"]),
            }
            for place, (name, columns) in enumerate(attributes)
        ],
        "samples": [
            {
                "row": int(row),
                "image": image,
                "concepts": concepts.tolist(),
                "truth": np.nan_to_num(arrays["true_concepts"][row], nan=-1).tolist(),
                "label": int(arrays["labels"][row]),
            }
            for row, image, concepts in samples
        ],
    }


def thumbnail(image: np.ndarray) -> str:
    picture, buffer = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((224, 224))
    kind = "png" if picture.width <= 96 else "jpeg"
    picture.save(buffer, kind, quality=88)
    return data_url(buffer.getvalue(), kind)


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()
