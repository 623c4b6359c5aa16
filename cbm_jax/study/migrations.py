"""Bringing a database of an earlier format up to date, so that it can be served."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cbm_jax.study.adviser import StoredAdviser, stored_adviser
from cbm_jax.study.database import Database
from data_pipelines.files import Json


def migrate(database: Database) -> None:
    """Version 1 kept the name of each model's bottleneck, where version 2 keeps its responses."""
    materials = database.fact("materials")
    if any("bottleneck" in adviser for adviser in materials["advisers"].values()):
        advisers = {name: _with_responses(old) for name, old in materials["advisers"].items()}
        database.set_fact("materials", materials | {"advisers": advisers})


def _with_responses(old: Mapping[str, Json]) -> StoredAdviser:
    # These load JAX, which any other start of the server does without.
    from cbm_jax.models.model import as_encoded
    from cbm_jax.runs.migrations import stored_decoder
    from data_pipelines.schema import ConceptSchema

    layers = [[np.array(x, np.float32) for x in layer] for layer in old["layers"]]
    levels = old["levels"] and np.array(old["levels"], np.float32)
    encoded, _ = as_encoded(np.array(list(old["concepts"].values())), ConceptSchema())
    decoder, keys = stored_decoder(old["bottleneck"], layers, levels), list(old["concepts"])
    return stored_adviser(decoder, keys, encoded) | {"concepts": old["concepts"]}
