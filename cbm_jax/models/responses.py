"""A bottleneck as data: how the predictor's input answers to each correction.

The tables come from calling the model. So the report's explorer, the study page and the concepts'
contributions work with any bottleneck, and repeat the arithmetic of none.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from data_pipelines.errors import InputError

if TYPE_CHECKING:  # A study's server reads the tables, and loads no JAX.
    from cbm_jax.models.decoder import Decoder

STEPS = 100  # A slider's steps from 0 to 1.
_LOW, _HIGH = (0.1, 0.02, 0.3, 0.45), (0.8, 0.55, 0.98, 0.7)  # Uneven, so no symmetry hides a move.
_MIXES = "its bottleneck mixes concepts, so that no part of the predictor's input belongs to one"


class Response(NamedTuple):
    """One attribute's part of the predictor's input.

    `table` is `(samples, options, units)`. A categorical attribute has an option for each value. A
    lone concept's options are evenly spaced probabilities from 0 to 1, with straight lines between.
    A number's are as `ConceptSchema.from_shares` has them.
    """

    columns: tuple[int, ...]
    units: np.ndarray
    table: np.ndarray


@dataclasses.dataclass(frozen=True)
class Responses:
    base: np.ndarray  # (samples, units): the predictor's input when nothing is corrected
    attributes: list[Response]

    def representation(self, sample: int, corrections: np.ndarray) -> np.ndarray:
        """`corrections` is `(concepts,)`, with NaN for none and a 1 for an attribute's value."""
        result = self.base[sample].copy()
        for columns, units, table in self.attributes:
            given, options = corrections[list(columns)], table[sample]
            if np.isnan(given).all():
                continue
            if len(columns) > 1:
                result[units] = options[np.nanargmax(given)]
            else:
                place = given[0] * (len(options) - 1)
                below = min(int(place), len(options) - 2)
                result[units] = options[below] + (place - below) * np.diff(options, axis=0)[below]
        return result


def owners(decoder: Decoder, encoded: np.ndarray) -> np.ndarray:
    """For each number that the predictor receives, the attribute that sets it, or -1 for none."""
    attributes = decoder.schema.attributes(decoder.concepts(encoded).shape[1])
    encoded = encoded[np.arange(max(len(_LOW), *map(len, attributes))) % len(encoded)]

    def received(raised: np.ndarray) -> np.ndarray:
        return decoder.representation(
            encoded, decoder.schema.from_shares(_probe(attributes, raised, len(encoded)))
        )

    # Attribute a is raised in the probes that are the binary digits of a + 1, and then in the
    # others. A unit that belongs to it moves in the first set, and never in the second.
    codes, low = np.arange(1, len(attributes) + 1), received(np.zeros(len(attributes), bool))
    found, mixed = np.zeros(low.shape[1], int), False
    for digit in 2 ** np.arange(len(attributes).bit_length()):
        moved, opposite = (
            ~np.isclose(received((codes & digit > 0) == side), low, rtol=1e-6, atol=1e-9).all(0)
            for side in (True, False)
        )
        found, mixed = found + digit * moved, mixed or (moved & opposite).any()
    if mixed:
        raise InputError(_MIXES)
    return found - 1


def _probe(attributes: list[tuple[int, ...]], raised: np.ndarray, samples: int) -> np.ndarray:
    """Corrections that are inside 0 to 1, which any bottleneck can take."""
    corrections = np.empty((samples, sum(map(len, attributes))), np.float32)
    for columns, up in zip(attributes, raised, strict=True):
        if len(columns) == 1:
            corrections[:, columns] = np.resize(_HIGH if up else _LOW, samples)[:, None]
        else:  # Each value takes the lead in some sample.
            leaders = (np.arange(samples) + up) % len(columns)
            lead, values = 0.9 if up else 0.7, len(columns)
            corrections[:, columns] = lead * np.eye(values)[leaders] + (1 - lead) / values
    return corrections


def responses(decoder: Decoder, encoded: np.ndarray) -> Responses:
    """Tables for these samples. Raises `InputError` if a bottleneck cannot be put as tables."""
    owner, count = owners(decoder, encoded), len(encoded)
    concepts = decoder.concepts(encoded).shape[1]
    attributes = decoder.schema.attributes(concepts)

    def received(option: int) -> np.ndarray:
        corrections = np.full((count, concepts), min(option / STEPS, 1), np.float32)
        for group in decoder.schema.groups:
            corrections[:, group] = np.arange(len(group)) == min(option, len(group) - 1)
        return decoder.representation(encoded, decoder.schema.from_shares(corrections))

    most = max(len(columns) if len(columns) > 1 else STEPS + 1 for columns in attributes)
    every, found = np.stack([received(option) for option in range(most)], 1), []
    for place, columns in enumerate(attributes):
        units = np.flatnonzero(owner == place)
        table = every[:, : len(columns) if len(columns) > 1 else STEPS + 1, units]
        line = np.linspace(table[:, 0], table[:, -1], STEPS + 1, axis=1)
        if len(columns) == 1 and np.allclose(
            table, line, rtol=1e-5, atol=1e-6 * np.abs(table).max(initial=0)
        ):
            table = table[:, [0, -1]]
        found.append(Response(columns, units, table))
    return Responses(decoder.representation(encoded), found)


def predictor_tables(decoder: Decoder, encoded: np.ndarray) -> dict[str, Any]:
    """The predictor's layers and the bottleneck's `Responses`, as the explorer stores them."""
    if (layers := decoder.dense_layers()) is None:
        raise InputError("a page cannot run a predictor of your own")
    found = responses(decoder, encoded)
    parts = [*zip(*layers, strict=True), *list(zip(*found.attributes, strict=True))[1:]]
    numbered = ({str(place): array for place, array in enumerate(part)} for part in parts)
    return dict(zip(("kernel", "bias", "units", "table"), numbered, strict=True), base=found.base)
