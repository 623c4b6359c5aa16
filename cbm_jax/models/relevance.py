"""The relevance of a label, passed back through the predictor to the concepts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
import numpy as np

from cbm_jax import attribution, core
from cbm_jax.core.model import Variables, outputs_of
from cbm_jax.models.decoder import Decoder
from cbm_jax.models.responses import owners


@functools.partial(jax.jit, static_argnums=(0, 1))
def _relevance(
    rule: str,
    predictor: Callable[..., jax.Array],
    variables: Variables,
    values: jax.Array,
    classes: jax.Array,
) -> jax.Array:
    network = core.CBM(None, core.Logit(), predictor)
    explain = attribution.task_relevance(lambda x: outputs_of(network, variables, x).task, rule)
    return explain(values, classes).relevance


def concept_relevance(
    decoder: Decoder,
    encoded: np.ndarray,
    classes: np.ndarray,
    rule: str = "lrp0",
    corrections: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`(samples, concepts)`, and `(samples, units)` for any units that stand for no concept.

    Where a categorical attribute passes on one vector, its relevance goes to the value in force.
    """
    values, schema = decoder.representation(encoded, corrections), decoder.schema
    arrays = (decoder.variables, values, classes.astype(np.int32))
    relevance = np.asarray(_relevance(rule, decoder.network.predictor, *arrays))
    concepts = decoder.concepts(encoded)
    if values.shape == concepts.shape == encoded.shape:
        return relevance, relevance[:, :0]
    owner, named = owners(decoder, encoded), np.zeros(concepts.shape, np.float32)
    present = schema.present(
        concepts if corrections is None else schema.corrected(concepts, corrections)
    )
    for place, columns in enumerate(map(list, schema.attributes(concepts.shape[1]))):
        own = relevance[:, owner == place]
        if own.shape[1] != len(columns):
            own = own.sum(1, keepdims=True) * (present[:, columns] if columns[1:] else 1)
        named[:, columns] = own
    return named, relevance[:, owner < 0]
