"""Brings what an earlier format of run folder stored to the present one, in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from cbm_jax import core, metrics
from cbm_jax.models.decoder import Decoder
from cbm_jax.models.model import as_encoded
from cbm_jax.models.responses import predictor_tables
from cbm_jax.registry import BOTTLENECKS
from cbm_jax.runs.details import Explorer
from cbm_jax.runs.scores import Score
from data_pipelines.files import Json
from data_pipelines.images.decoding import FULL_SCALE
from data_pipelines.schema import ConceptSchema

_LEFT_OUT = "Columns left out, not being yes or no: "


def migrated_config(stored: dict[str, Json]) -> dict[str, Json]:
    """Holds each dataset to the split, the names and the scale that the run was trained with."""
    if stored["format"] >= 3:
        return stored
    return stored | {"datasets": [_held(record, stored["format"]) for record in stored["datasets"]]}


def _held(record: dict[str, Json], version: int) -> dict[str, Json]:
    options, names = dict(record["options"]), record["description"]
    options |= {kind: names[kind] for kind in ("concept_names", "class_names")}
    options |= {"finds_groups": False, "letter_case": "ignore"}
    options["white_level"] = names.get("white_level", FULL_SCALE)
    if options.pop("reader_version", version) == 1:
        # It knew no boxes or points, so such columns could hold anything.
        notes = (
            note.removeprefix(_LEFT_OUT)[:-1]
            for note in names["notes"]
            if note.startswith(_LEFT_OUT)
        )
        unknown = [
            n for note in notes for n in note.split(", ") if n.endswith(("_box", "_point", "_mask"))
        ]
        options["ignore_columns"] = [*options.get("ignore_columns", ()), *unknown]
        options |= {"large_groups_train": True, "skip_bad_images": True}
    return record | {"options": options}


def migrated_card(stored: list[Json], arrays: dict[str, np.ndarray]) -> list[Json]:
    """Changes `arrays` in place. Format 1 has no number, and formats 1 and 2 list no steps."""
    if len(stored) > 5:
        return stored
    for name in list(arrays):
        kind, _, rest = name.partition(".")
        if kind == "margin":
            arrays[f"error.{rest}"] = arrays[name] / special.ndtri(0.975)
        elif kind == "title":
            arrays[f"example.titles.{rest}"] = arrays[name]
    if len(stored) == 4:
        _mend_first_format(stored[0], stored[2], arrays)
    return [*stored[:4], 3, {}]


def _mend_first_format(
    identity: Mapping[str, Json], rows: list[Json], arrays: dict[str, np.ndarray]
) -> None:
    """It correlated the predictions with themselves, and kept no tables for the explorer."""
    if "predicted_correlation" in arrays:
        found = metrics.pearson(arrays["predicted_concepts"], arrays["true_concepts"])
        arrays["predicted_correlation"] = found
        for row in (row for row in rows if row[1] == "correlation_ssim"):
            likeness = Score.of(
                metrics.matrix_ssim(arrays["true_correlation"], found, data_range=2)
            )
            row[3:] = likeness.value, likeness.n_undefined
    if "explorer.rows" in arrays:
        numbers = [name.rpartition(".")[2] for name in arrays if name.startswith("explorer.kernel")]
        layers = [
            [arrays.pop(f"explorer.{kind}.{n}") for kind in ("kernel", "bias")]
            for n in sorted(numbers)
        ]
        decoder = stored_decoder(identity["bottleneck"], layers, arrays.get("explorer.levels"))
        inside = np.clip(arrays["explorer.concepts"], 1e-300, 1 - 2**-53)
        tables = predictor_tables(decoder, as_encoded(inside, ConceptSchema())[0])
        arrays |= Explorer(
            arrays["explorer.rows"], arrays["explorer.concepts"], **tables
        ).to_arrays()


def stored_decoder(
    bottleneck: str, layers: Sequence[Sequence[np.ndarray]], levels: np.ndarray | None
) -> Decoder:
    """From what format 1 kept of one: a bottleneck's name, and each layer's kernel and bias."""
    widths = [len(bias) for _, bias in layers]
    predictor = core.Predictor(widths[-1], widths[0] * (len(widths) > 1))
    named = {
        str(2 * n): {"kernel": kernel, "bias": bias} for n, (kernel, bias) in enumerate(layers)
    }
    network = core.CBM(None, BOTTLENECKS[bottleneck], predictor)
    return Decoder(network, {"params": {"predictor": named}}, levels)
