"""A model as a study stores it: its concepts, its bottleneck's responses, and its predictor.

It runs on NumPy, so serving needs neither the model nor a device.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from cbm_jax.models.responses import Response, Responses, responses
from data_pipelines.errors import InputError

if TYPE_CHECKING:
    from cbm_jax.models.decoder import Decoder


class StoredAdviser(TypedDict):
    """Each array is packed as text."""

    concepts: dict[str, list[float]]  # By sample.
    layers: list[list[str]]  # Each one's kernel and bias.
    base: str
    attributes: list[tuple[Sequence[int], str, str]]  # The fields of each `Response`.


def stored_adviser(decoder: Decoder, keys: Sequence[str], encoded: np.ndarray) -> StoredAdviser:
    """What `Adviser` reads. `encoded` has the encoder's output for the sample of each key."""
    if (layers := decoder.dense_layers()) is None:
        raise InputError("a study cannot run a predictor of your own")
    found = responses(decoder, encoded)
    return {
        "concepts": dict(zip(keys, decoder.concepts(encoded).tolist(), strict=True)),
        "layers": [list(map(_packed, layer)) for layer in layers],
        "base": _packed(found.base),
        "attributes": [
            (columns, _packed(units), _packed(table)) for columns, units, table in found.attributes
        ],
    }


class Adviser:
    def __init__(self, stored: StoredAdviser) -> None:
        self._places = {key: place for place, key in enumerate(stored["concepts"])}
        self._layers = [[_unpacked(x).astype(float) for x in layer] for layer in stored["layers"]]
        self._responses = Responses(
            _unpacked(stored["base"]),
            [Response(tuple(c), _unpacked(u), _unpacked(t)) for c, u, t in stored["attributes"]],
        )

    def logits(self, sample: int | str, corrections: np.ndarray) -> np.ndarray:
        """`corrections` has a value for each concept, or NaN to leave it alone."""
        x = self._responses.representation(self._places[str(sample)], corrections)
        for depth, (kernel, bias) in enumerate(self._layers):
            x = (np.maximum(x, 0) if depth else x) @ kernel + bias
        return x


def _packed(array: np.ndarray) -> str:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
