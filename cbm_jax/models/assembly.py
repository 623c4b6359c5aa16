"""From a plan's architecture, and any parts of the user's own, to a network of the core."""

from __future__ import annotations

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax import core
from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.plan import Architecture
from cbm_jax.core.model import Variables
from cbm_jax.encoders.backbone import Head
from cbm_jax.encoders.entry import EncoderEntry
from cbm_jax.encoders.weights import pretrained_variables
from cbm_jax.models.own import OwnParts
from cbm_jax.ops.types import ArrayT
from cbm_jax.registry import BOTTLENECKS, ENCODERS, PREDICTORS, TASKS
from data_pipelines.errors import InputError


def make_network(
    architecture: Architecture, bottleneck: str, predictor: str, own: OwnParts
) -> core.CBM:
    """The whole model. Modules of the user's own are tried on two blank inputs first."""
    middle = (
        BOTTLENECKS[bottleneck] if bottleneck in BOTTLENECKS else own[f"bottleneck {bottleneck}"]
    )
    width = middle.input_size(architecture.num_concepts)
    built_in = architecture.encoder != CUSTOM
    head = own["head"] if architecture.head == CUSTOM else None
    first = built_in_encoder(architecture, width, head) if built_in else own["encoder"]
    if not architecture.num_classes:
        last = None
    elif predictor in PREDICTORS:
        last = PREDICTORS[predictor].build(architecture)
    else:
        last = own[f"predictor {predictor}"]
    own_types = {j: own[f"concept_types {name}"] for j, name in architecture.own_types}
    types, name = tuple((dict(number_types(architecture)) | own_types).items()), architecture.task
    task = TASKS[name].scaled(*architecture.label_scale) if name in TASKS else own["task"]
    network = core.CBM(first, middle, last, architecture.exclusive_groups, types, task)
    if own.modules:
        _check_shapes(network, architecture, width)
    return network


def entry_of(architecture: Architecture) -> EncoderEntry:
    return ENCODERS[architecture.encoder].with_fields(architecture.fields)


def number_types(architecture: Architecture) -> list[tuple[int, core.Continuous]]:
    return [(j, core.Continuous(mean, std)) for j, mean, std in architecture.scales]


def built_in_encoder(
    architecture: Architecture, outputs: int, head: Head | str | None = None
) -> nn.Module:
    """`head` is needed only if it is the user's own, and there are outputs."""
    dtype = None if architecture.precision == "float32" else jnp.dtype(architecture.precision)
    entry = entry_of(architecture)
    fields = {"padding": architecture.padding} if entry.published else {}
    if architecture.head == CUSTOM:
        head = head or ("patches" if architecture.reads_grid else "pooled")
    return entry.build(outputs, head=head or architecture.head, dtype=dtype, **fields)


def pretrained(architecture: Architecture, source: str) -> Variables:
    """An encoder's variables but for its last layer, as they sit in a `CBM`."""
    encoder = built_in_encoder(architecture, architecture.num_concepts)
    entry = entry_of(architecture)
    return as_encoder(pretrained_variables(entry, encoder, architecture.image_size, source))


def as_encoder(variables: Variables) -> Variables:
    return {kind: {"encoder": tree} for kind, tree in variables.items()}


def of_encoder(variables: Variables) -> Variables:
    return {kind: tree["encoder"] for kind, tree in variables.items() if "encoder" in tree}


def normalise(x: ArrayT, architecture: Architecture) -> ArrayT:
    """Takes NHWC pixels from 0 to 1, or vectors, to what the encoder expects. Padding becomes 0."""
    mean, std = architecture.mean, architecture.std
    if len(set(mean)) == len(set(std)) == 1:
        y = (x - mean[0]) / std[0]
    else:
        y = (x - np.array(mean, "f", ndmin=x.ndim)) / np.array(std, "f", ndmin=x.ndim)
    if not architecture.padding:
        return y
    lit = (x != 0).any(-1, keepdims=True)
    return y * (lit.any(-2, keepdims=True) & lit.any(-3, keepdims=True))


def preprocessed(inputs: jax.Array, architecture: Architecture) -> jax.Array:
    """The same for a dataset's own inputs: uint8 images, vectors or patch features."""
    if architecture.patches:
        return inputs
    return normalise(inputs / 255 if architecture.has_pixels else inputs, architecture)


def _check_shapes(network: core.CBM, architecture: Architecture, width: int) -> None:
    inputs = jax.ShapeDtypeStruct((2, *architecture.input_shape), np.float32)
    kind = "images" if architecture.has_pixels else "vectors"
    concepts, classes = architecture.num_concepts, architecture.num_classes

    def outputs(network: core.CBM) -> core.Outputs:
        try:
            variables = jax.eval_shape(network.init, jax.random.key(0), inputs)
            return jax.eval_shape(network.apply, variables, inputs)
        except (flax.errors.ModifyScopeVariableError, flax.errors.InvalidRngError) as error:
            raise InputError(
                "A module of yours always trains: it updates statistics or draws at random when "
                "it is evaluated. Give its __call__ an argument `train`, and pass that on."
            ) from error

    def check(found: jax.Array, size: int, demand: str) -> None:
        if found.shape != (2, size):
            raise InputError(f"{demand}, and gives shape {found.shape} for two {kind}.")

    wanted = f"one logit for each of {concepts} concepts"
    if width != concepts:
        wanted = f"the {width} numbers that the bottleneck takes"
    alone = core.CBM(network.encoder, core.Logit())
    check(outputs(alone).concepts, width, f"encoder= must return {wanted}")
    found = outputs(network.clone(predictor=None)).concepts
    check(found, concepts, f"The bottleneck's concept_logits must return {concepts} logits")
    if classes:
        found = outputs(network).task
        check(found, classes, f"predictor= must return one logit for each of {classes} classes")
