"""Between Flax variables and a PyTorch state dict in torchvision's or timm's layout."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util
from jax.typing import DTypeLike

from cbm_jax.encoders.checkpoints import StateDict, read_state_dict, under
from cbm_jax.encoders.entry import EncoderEntry, Rename
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.types import PyTree
from data_pipelines.errors import InputError, listing
from data_pipelines.progress import log

Variables = dict[str, PyTree]
METADATA_KEY = "cbm_jax"  # Marks one of our exports, which holds a whole model.
_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_USUAL_KEYS = {"state_dict", "model_state_dict", "model_state", "model", "net", "network"}


def find_network(
    tensors: StateDict,
    entry: EncoderEntry,
    source: str,
    encoder_prefix: str = "",
    image_size: tuple[int, int] | None = None,
) -> StateDict:
    """The one network in a checkpoint that has this encoder under `encoder_prefix`.

    Whatever comes before that in its names is dropped. The encoder's weights are as in torchvision
    or timm, for images of `image_size`.
    """
    network = _locate(tensors, entry, source, encoder_prefix)
    encoder, _ = entry.adapt(under(network, encoder_prefix), entry.build(0), image_size)
    others = {name: t for name, t in network.items() if not name.startswith(encoder_prefix)}
    return {encoder_prefix + name: tensor for name, tensor in encoder.items()} | others


def load_encoder(
    entry: EncoderEntry, source: str, dtype: DTypeLike | None = None
) -> jax.tree_util.Partial:
    """A file's network, for images of any size. If it has no last layer, it gives features."""
    entry = entry.with_fields(fields := entry.configured(source).fields)
    tensors = _locate(read_state_dict(source)[0], entry, source, "")
    tensors, options = entry.adapt(tensors, entry.build(0), None)
    changed: dict[str, Any] = {**options, **dict(fields), "dtype": dtype}
    module = entry.build(len(tensors.get(f"{entry.last_layer}.weight", ()))).clone(**changed)
    variables = to_variables(tensors, variable_shapes(module), source)
    return jax.tree_util.Partial(usual_precision()(module.apply), jax.device_put(variables))


def _locate(tensors: StateDict, entry: EncoderEntry, source: str, encoder_prefix: str) -> StateDict:
    shapes = traverse_util.flatten_dict(variable_shapes(entry.build(1)))
    wanted = {encoder_prefix + _torch_name(path) for path in shapes}

    def prefix_of(name: str) -> str:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            if (
                respelled({name[start:]: tensors[name]}, entry.renames, encoder_prefix).keys()
                <= wanted
            ):
                return name[:start]
        return ""

    networks = {
        prefix: respelled(under(tensors, prefix), entry.renames, encoder_prefix)
        for prefix in sorted({"", *map(prefix_of, tensors)}, key=lambda p: (len(p), p))
    }
    matches = {prefix: len(wanted & network.keys()) for prefix, network in networks.items()}
    fitting = {prefix: networks[prefix] for prefix in networks if 2 * matches[prefix] > len(wanted)}
    if not fitting:  # The nearest gives the clearest account of what does not fit.
        return networks[max(matches, key=matches.__getitem__)]
    prefix = _choose(fitting, source)
    inner = tuple(other for other in fitting if other != prefix and other.startswith(prefix))
    kept = {k: t for k, t in tensors.items() if k.startswith(prefix) and not k.startswith(inner)}
    if left_out := [name for name in tensors if name not in kept]:
        parts = dict.fromkeys(_first_difference(name, prefix) for name in left_out)
        log.warning(
            "%s: using the weights under %s, and not those under %s.",
            *(source, prefix.removesuffix(".") or "no key", listing(parts)),
        )
    return respelled(under(kept, prefix), entry.renames, encoder_prefix)


def _first_difference(name: str, prefix: str) -> str:
    """The start of `name`, up to and with the first key in which it differs from `prefix`."""
    keys = name.split(".")
    starts = (".".join(keys[: count + 1]) for count in range(len(keys)))
    return next((start for start in starts if not prefix.startswith(f"{start}.")), name)


def _choose(networks: Mapping[str, StateDict], source: str) -> str:
    """Of networks that differ, only one whose prefix is the usual one is taken unasked."""
    first, *others = networks.values()
    if all(
        other.keys() == first.keys() and all(np.array_equal(other[k], first[k]) for k in first)
        for other in others
    ):
        return next(iter(networks))
    keys = {prefix: set(prefix.split(".")) for prefix in networks}
    shared = set.intersection(*keys.values())
    usual = [prefix for prefix in networks if keys[prefix] - shared <= _USUAL_KEYS]
    if len(usual) == 1:
        return usual[0]
    names = [prefix.removesuffix(".") for prefix in networks]
    raise InputError(
        f"{source} holds different weights under {listing(map(repr, names))}. "
        f"Choose by adding the key to the file's name, as in FILE:{names[-1]}"
    )


def respelled(tensors: StateDict, renames: Sequence[Rename], prefix: str = "") -> StateDict:
    """Applies each rename in turn to what follows `prefix`."""
    result = {}
    for name, array in tensors.items():
        for rename in renames if name.startswith(prefix) else ():
            rest, found = re.subn(
                rename.pattern, rename.replacement or "", name.removeprefix(prefix)
            )
            if found and rename.replacement is None:
                break
            name = prefix + rest
            if found and rename.flatten and array.ndim > 1:
                array = array.reshape(len(array), -1)
        else:
            result[name] = array
    return result


def variable_shapes(module: nn.Module, image_size: tuple[int, int] = (64, 64)) -> Variables:
    image = jax.ShapeDtypeStruct((1, *image_size, 3), np.float32)
    return dict(jax.eval_shape(module.init, jax.random.key(0), image))


def pretrained_variables(
    entry: EncoderEntry, module: nn.Module, image_size: tuple[int, int], source: str
) -> Variables:
    """The variables of `module`, which `entry` built, but for its last layer."""
    tensors, metadata = read_state_dict(source)
    if METADATA_KEY in metadata:
        tensors = under(tensors, "encoder.")
    tensors = find_network(tensors, entry, source, image_size=image_size)
    return to_variables(tensors, variable_shapes(module, image_size), source, [entry.last_layer])


def _torch_name(path: tuple[str, ...]) -> str:
    return ".".join((*path[1:-1], _NAMES.get(path[-1], path[-1])))


def _to_torch_axes(path: tuple[str, ...], rank: int) -> tuple[int, ...]:
    return {4: (3, 2, 0, 1), 2: (1, 0)}[rank] if path[-1] == "kernel" else tuple(range(rank))


def to_variables(
    tensors: StateDict, template: Variables, source: str, skip: Collection[str] = ()
) -> Variables:
    """Fills in `template`'s shapes, but for the layers in `skip`. Every other key must match."""

    def skipped(name: str) -> bool:
        return name.startswith(tuple(f"{layer}." for layer in skip))

    slots = traverse_util.flatten_dict(template)
    paths = {_torch_name(path): path for path in slots if not skipped(_torch_name(path))}
    misshapen, variables = [], {}
    for name, path in paths.items():
        axes = _to_torch_axes(path, slots[path].ndim)
        wanted = tuple(slots[path].shape[axis] for axis in axes)
        if name in tensors and tensors[name].shape != wanted:
            misshapen.append(f"{name} is {tensors[name].shape}, not {wanted}")
        elif name in tensors:
            moved = tensors[name].transpose(np.argsort(axes))
            variables[path] = np.ascontiguousarray(moved, np.float32)
    problems = {
        "Missing": [name for name in paths if name not in tensors],
        "Extra": [name for name in tensors if name not in paths and not skipped(name)],
        "Misshapen": misshapen,
    }
    if any(problems.values()):
        found = (f"{kind}: {listing(names, most=5)}." for kind, names in problems.items() if names)
        raise InputError(f"The weights in {source} do not fit the model. {' '.join(found)}")
    return traverse_util.unflatten_dict(variables)


def to_state_dict(variables: Mapping[str, PyTree]) -> StateDict:
    tensors = {}
    for path, leaf in traverse_util.flatten_dict(variables).items():
        array = np.asarray(leaf)
        tensors[_torch_name(path)] = np.ascontiguousarray(
            array.transpose(_to_torch_axes(path, array.ndim))
        )
        if path[-1] == "var":
            tensors[".".join((*path[1:-1], "num_batches_tracked"))] = np.zeros((), np.int64)
    return tensors
