"""A whole model as one safetensors file, in PyTorch's layout."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from cbm_jax import core
from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.records import to_json
from cbm_jax.core.model import Variables
from cbm_jax.encoders.weights import METADATA_KEY, to_state_dict
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.own import fields_of
from cbm_jax.ops.types import Array
from cbm_jax.registry import BOTTLENECKS, ENCODERS
from data_pipelines.errors import InputError
from data_pipelines.files import atomic

FORMAT = 3


def export_model(
    blueprint: Blueprint, variables: Variables, levels: Array | None, path: str | os.PathLike[str]
) -> None:
    network, architecture = blueprint.network, blueprint.architecture
    kinds = [name for name in BOTTLENECKS if type(BOTTLENECKS[name]) is type(network.bottleneck)]
    predictor = network.predictor
    own = architecture.encoder not in ENCODERS or CUSTOM in (architecture.head, architecture.task)
    own = own or bool(architecture.own_types) or not kinds
    if own or (predictor is not None and type(predictor) is not core.Predictor):
        raise InputError(
            "A module of your own has no PyTorch layout. Save model.variables instead."
        )
    hidden = getattr(predictor, "hidden", 0)
    architecture = dataclasses.replace(architecture, weights=None, hidden=hidden)
    description = {
        "format": FORMAT,
        "architecture": to_json(architecture),
        "bottleneck": kinds[0],
        "bottleneck_fields": fields_of(network.bottleneck),
        "levels": None if levels is None else np.asarray(levels).tolist(),
        **{
            name: getattr(blueprint, name)
            for name in ("concept_names", "class_names", "fit", "equalize", "white_level")
        },
    }
    if blueprint.labelled_by:
        description["concept_labels"] = {"kind": "model-labelled", "by": blueprint.labelled_by}
    with atomic(Path(path)) as draft:
        metadata = {"format": "pt", METADATA_KEY: json.dumps(description)}
        safetensors.numpy.save_file(to_state_dict(variables), draft, metadata)
