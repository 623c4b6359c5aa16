"""The data of the report's explorer: a few samples, and each kind of model's predictor."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from cbm_jax.reporting.drawing import data_url
from cbm_jax.reporting.summary import Group, Panel, Summary
from cbm_jax.runs.details import ConceptPredictions, Explorer, TaskPredictions
from cbm_jax.runs.results import Scorecard
from data_pipelines.schema import value_name


def explorer_data(summary: Summary) -> list[dict[str, object]]:
    return [
        _model(panel, group, card)
        for panel in summary.panels
        for group in panel.groups
        for card in [card for card in group.cards if card.scores.detail(Explorer)][:1]
        if group.learned_concepts
    ]


def _model(panel: Panel, group: Group, card: Scorecard) -> dict[str, object]:
    kept, task = card.scores.detail(Explorer), card.scores.detail(TaskPredictions)
    concepts, names = card.scores.detail(ConceptPredictions), panel.data.concept_names
    assert kept and task and concepts
    schema, layers = panel.data.schema, map(str, range(len(kept.kernel)))
    attributes = zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True)
    images = [None] * len(kept.rows) if kept.images is None else list(map(thumbnail, kept.images))
    samples = zip(kept.rows, images, kept.concepts, strict=True)
    # A number's slider spans its true values, and its table a wider range.
    ends = schema.from_shares(np.repeat([[0.0], [1.0]], len(names), axis=1)).T.tolist()
    spans = np.transpose(
        [f.reduce(np.r_[concepts.true_concepts, kept.concepts]) for f in (np.fmin, np.fmax)]
    ).tolist()
    numbers = schema.numbers(len(names))
    return {
        "task": panel.data.task,
        "scale": panel.data.label_scale,
        "title": f"{panel.title}: {group.title}, seed {card.identity['seed']}",
        "classes": panel.data.class_names,
        "layers": [[_packed(kept.kernel[n]), _packed(kept.bias[n])] for n in layers],
        "base": _packed(kept.base),
        "attributes": [
            {
                "name": name,
                "columns": columns,
                "values": [value_name(names[j]) for j in columns] if columns[1:] else None,
                "ends": ends[columns[0]],
                "span": spans[columns[0]] if numbers[columns[0]] else None,
                "units": kept.units[str(place)].tolist(),
                "options": kept.table[str(place)].shape[1],
                "table": _packed(kept.table[str(place)]),
            }
            for place, (name, columns) in enumerate(attributes)
        ],
        "samples": [
            {
                "row": int(row),
                "image": image,
                "concepts": said.tolist(),
                "truth": [None if np.isnan(x) else x for x in concepts.true_concepts[row].tolist()],
                "label": panel.data.label_words(task.labels[row]) or "none",
            }
            for row, image, said in samples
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
