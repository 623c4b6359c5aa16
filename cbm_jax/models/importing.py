"""Whole models and encoders, from PyTorch's files and our own."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from cbm_jax.config.plan import USUAL, Architecture
from cbm_jax.config.presets import IMAGENET
from cbm_jax.config.records import from_json
from cbm_jax.core.bottlenecks import takes_only_logits
from cbm_jax.core.model import Variables
from cbm_jax.encoders.checkpoints import StateDict, read_state_dict, under
from cbm_jax.encoders.weights import (
    METADATA_KEY,
    find_network,
    load_encoder,
    pretrained_variables,
    to_variables,
)
from cbm_jax.models.assembly import as_encoder, built_in_encoder, make_network
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.exporting import FORMAT
from cbm_jax.models.model import Model
from cbm_jax.models.own import OwnParts
from cbm_jax.ops.types import Array
from cbm_jax.registry import BOTTLENECKS, ENCODERS
from data_pipelines.categorical import exclusive_groups
from data_pipelines.errors import InputError, check_format, listing, suggestion
from data_pipelines.tasks import CLASS


def _check_choice(what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{what} cannot be {value!r}. {suggestion(str(value), choices)}")


def _outputs(tensors: StateDict, layer: str, source: str) -> int:
    if f"{layer}.weight" not in tensors:
        raise InputError(
            f"The weights in {source} lack {layer}.weight. They start with "
            f"{listing(tensors, most=3)}."
        )
    return len(tensors[f"{layer}.weight"])


def import_weights(
    encoder: str, weights: str | os.PathLike[str], *, image_size: int | None = None
) -> Variables:
    """Pretrained weights for a `core.CBM` whose encoder is `core.encoder(encoder, outputs)`.

    Pass them to the trainer as `init(key, inputs, variables)`. They leave out the last layer.

    Args:
      encoder: Any encoder of images that `--encoder` takes.
      weights: A safetensors file, a PyTorch state dict, or a name on Hugging Face.
      image_size: The side of your images, if it is not the one that the weights were trained at.
    """
    _check_choice("encoder", encoder, [name for name in ENCODERS if ENCODERS[name].reads_pixels])
    entry = ENCODERS[encoder]
    fields = dict(entry.configured(os.fspath(weights)).fields) if entry.published else {}
    fields.pop("epsilon", None)  # It changes the features by less than 1e-4.
    if fields:
        raise InputError(
            f"The config of {weights} sets {listing(fields)} otherwise than core.encoder does. "
            "Use import_encoder, or give these weights to run."
        )
    size = (image_size or entry.image_size,) * 2
    return as_encoder(pretrained_variables(entry, entry.build(1), size, os.fspath(weights)))


def import_encoder(
    encoder: str, weights: str | os.PathLike[str], dtype: DTypeLike | None = None
) -> Callable[[Array], jax.Array]:
    """Loads a torchvision or timm network, such as an ImageNet classifier.

    Args:
      encoder: A built-in encoder with published weights, such as `resnet18` or `dinov2_small`.
      weights: A safetensors file, a PyTorch state dict, or a name on Hugging Face.
      dtype: Of its arithmetic, such as `jnp.bfloat16`.

    Returns:
      A pure function from normalised NHWC images to logits, or to features if the file has no last
      layer. It is also a pytree of its weights.
    """
    _check_choice("encoder", encoder, [name for name in ENCODERS if ENCODERS[name].published])
    return load_encoder(ENCODERS[encoder], os.fspath(weights), dtype)


def import_model(
    weights: str | os.PathLike[str],
    *,
    encoder: str | None = None,
    bottleneck: str = "sigmoid",
    image_size: int = 224,
    mean: Sequence[float] = IMAGENET[0],
    std: Sequence[float] = IMAGENET[1],
    concept_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    encoder_prefix: str = "encoder.",
    predictor_prefix: str = "predictor.",
    levels: ArrayLike | None = None,
    categorical: str | Sequence[str] = (),
) -> Model:
    """Loads a whole CBM that was trained in PyTorch. A file from `Model.export` needs no keywords.

    Args:
      weights: A safetensors file, a PyTorch state dict, or a name on Hugging Face.
      encoder: The backbone's name. Its last layer gives the concept logits.
      bottleneck: `"sigmoid"`, `"logit"` or `"hard"`.
      image_size: The side that the model was trained at.
      mean: Of each channel, on pixels from 0 to 1. Left out, it is that of the encoder's published
        weights.
      std: Likewise.
      concept_names: The default numbers them.
      class_names: Likewise.
      encoder_prefix: What the encoder's keys start with.
      predictor_prefix: The same for the predictor: one linear layer, or two around a ReLU.
      levels: To intervene on a logit bottleneck: `metrics.logit_levels` of the training split.
      categorical: The attributes whose concepts, named like `colour=red`, share one softmax; or
        `"auto"` for all that are named so.
    """
    source = os.fspath(weights)
    tensors, metadata = read_state_dict(source)
    fit, equalize, fields, labelled_by = "pad", False, {}, ""
    white_level = Blueprint.white_level
    if METADATA_KEY in metadata:
        saved = json.loads(metadata[METADATA_KEY])
        check_format(saved.get("format"), FORMAT, source)
        architecture = from_json(Architecture, saved["architecture"], source)
        white_level = saved.get("white_level", white_level)
        fields = saved.get("bottleneck_fields", {})
        labelled_by = saved.get("concept_labels", {}).get("by", "")
        bottleneck, fit, equalize, levels, concept_names, class_names = (
            saved[name]
            for name in ("bottleneck", "fit", "equalize", "levels", "concept_names", "class_names")
        )
    else:
        if encoder is None:
            raise InputError(
                f"{source} does not say which model it holds. In Python, pass encoder= to "
                "cbm_jax.import_model; the result's export method writes a file that does."
            )
        _check_choice("encoder", encoder, [name for name in ENCODERS if ENCODERS[name].published])
        _check_choice("bottleneck", bottleneck, [n for n in BOTTLENECKS if _is_plain(n)])
        size = (image_size, image_size)
        configured = ENCODERS[encoder].configured(source)
        mean = configured.mean if mean is IMAGENET[0] else mean
        std = configured.std if std is IMAGENET[1] else std
        tensors = find_network(
            tensors, ENCODERS[encoder].with_fields(configured.fields), source, encoder_prefix, size
        )
        concepts = _outputs(tensors, encoder_prefix + ENCODERS[encoder].last_layer, source)
        tensors = _renamed(tensors, encoder_prefix, predictor_prefix, concepts, source)
        first = len(tensors["predictor.0.weight"])
        second = len(tensors.get("predictor.2.weight", ()))
        concept_names = _names("concept", concept_names, concepts)
        groups = exclusive_groups(concept_names, np.zeros((0, concepts)), categorical)
        architecture = Architecture(
            *(encoder, "pooled", first if second else 0, concepts, second or first),
            (image_size, image_size),
            tuple(np.broadcast_to(mean, 3).tolist()),
            tuple(np.broadcast_to(std, 3).tolist()),
            exclusive_groups=groups,
            fields=configured.fields,
        )

    if architecture.num_classes == 1 and architecture.task == CLASS:
        architecture = dataclasses.replace(architecture, num_classes=2)
        tensors = _as_two_classes(tensors, f"predictor.{2 if architecture.hidden else 0}.")
        if class_names is not None and len(class_names) == 1:
            class_names = (f"not {class_names[0]}", class_names[0])

    network = make_network(architecture, bottleneck, USUAL["predictor"], OwnParts())
    network = network.clone(bottleneck=network.bottleneck.clone(**fields))
    width = network.bottleneck.input_size(architecture.num_concepts)
    network = network.clone(encoder=built_in_encoder(architecture, width))
    inputs = jax.ShapeDtypeStruct((1, *architecture.input_shape), np.float32)
    shapes = dict(jax.eval_shape(network.init, jax.random.key(0), inputs))
    variables = to_variables(tensors, shapes, source)
    blueprint = Blueprint(
        network,
        architecture,
        bottleneck,
        _names("concept", concept_names, architecture.num_concepts),
        _names("class", class_names, architecture.num_classes),
        fit,
        equalize,
        labelled_by,
        white_level,
    )
    ends = None if levels is None else np.asarray(levels, np.float32)
    if ends is not None and ends.shape != (2, architecture.num_concepts):
        raise InputError(f"levels must be (2, {architecture.num_concepts}), got {ends.shape}.")
    return Model(jax.device_put(variables), ends, blueprint)


def _is_plain(bottleneck: str) -> bool:
    return takes_only_logits(BOTTLENECKS[bottleneck], 1)


def _as_two_classes(tensors: StateDict, last_layer: str) -> StateDict:
    """The softmax of minus and plus half a logit is its sigmoid."""
    halves = {
        n: np.concatenate([-t, t]) / 2 for n, t in tensors.items() if n.startswith(last_layer)
    }
    return tensors | halves


def _renamed(
    tensors: StateDict, encoder_prefix: str, predictor_prefix: str, concepts: int, source: str
) -> StateDict:
    """The same tensors under our own prefixes, with the predictor's layers named 0 and 2."""
    predictor = under(tensors, predictor_prefix)
    layers = [name.removesuffix("weight") for name in predictor if name.endswith("weight")]
    layers.sort(key=lambda layer: (predictor[f"{layer}weight"].shape[-1] != concepts, layer))
    if len(layers) not in (1, 2):
        raise InputError(
            f"The predictor must be one or two linear layers, but under {predictor_prefix!r} "
            f"{source} has {listing(predictor) or 'nothing'}."
        )
    ours = {
        f"{predictor_prefix}{layer}{end}": f"predictor.{index}.{end}"
        for layer, index in zip(layers, (0, 2), strict=False)
        for end in ("weight", "bias")
    }

    def rename(name: str) -> str:
        if name.startswith(predictor_prefix) or not name.startswith(encoder_prefix):
            return ours.get(name, name)
        return "encoder." + name.removeprefix(encoder_prefix)

    return {rename(name): tensor for name, tensor in tensors.items()}


def _names(what: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if given is not None and len(given) != count:
        raise InputError(f"The model has {count} outputs for {what}_names, which has {len(given)}.")
    return tuple(f"{what}_{i}" for i in range(count)) if given is None else tuple(given)
