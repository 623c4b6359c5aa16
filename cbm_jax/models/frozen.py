"""A frozen encoder's features: computed once, kept on disk, and shared between runs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from typing import Any

import jax
import numpy as np

from cbm_jax.core.model import Variables
from cbm_jax.core.training import merge
from cbm_jax.models.assembly import built_in_encoder, normalise, of_encoder
from cbm_jax.models.batching import batch_size_for, in_batches
from cbm_jax.ops.compiling import full_precision, one_by_one
from cbm_jax.registry import ENCODERS
from cbm_jax.settings.plan import Architecture
from data_pipelines.files import atomic
from data_pipelines.progress import progress_bar
from data_pipelines.storage.local import cache_folder, shared_twin

_VERSION = 1  # Raise it if the same weights and pixels come to give other features.


def frozen_features(
    architecture: Architecture, variables: Variables, images: np.ndarray
) -> np.ndarray:
    """What the encoder's last layer reads. `variables` are a `CBM`'s, with it or without."""
    last = ENCODERS[architecture.encoder].last_layer
    backbone = {
        kind: {name: layer for name, layer in tree.items() if name != last}
        for kind, tree in of_encoder(variables).items()
    }
    path = cache_folder() / "features" / f"{_key(architecture, backbone, images)}.npz"
    places = [path, *filter(None, [shared_twin(path)])]
    for place in places:  # A file may be absent, or fail its checksum.
        with contextlib.suppress(Exception), place.open("rb") as saved:
            return np.load(saved)["features"]

    on_device, size = jax.device_put(backbone), batch_size_for(architecture)
    with progress_bar("Features", len(images)) as bar:

        def batch(pixels: np.ndarray) -> jax.Array:
            bar.update(min(size, len(images) - bar.n))
            return _features(architecture, on_device, pixels)

        # One image at a time leaves gaps on a CPU's cores, which a second thread fills.
        gaps = ENCODERS[architecture.encoder].one_by_one and jax.default_backend() == "cpu"
        features = in_batches(batch, size, images, threads=2 if gaps else 1)
    for place in places:
        with atomic(place) as draft, draft.open("wb") as file:
            np.savez(file, features=features)
    return features


def fixed_features(
    architecture: Architecture, variables: Variables, inputs: np.ndarray
) -> np.ndarray:
    """What no training changed: a frozen encoder's features, or the vectors themselves."""
    return frozen_features(architecture, variables, inputs) if architecture.frozen else inputs


def _key(architecture: Architecture, backbone: Variables, images: np.ndarray) -> str:
    a = architecture
    decisive = (_VERSION, a.encoder, a.head, a.mean, a.std, a.precision, images.shape)
    digest = hashlib.sha256(repr(decisive).encode())
    for array in (*jax.tree.leaves(backbone), images):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:24]


@functools.partial(jax.jit, static_argnums=0)
@full_precision()
def _features(architecture: Architecture, variables: Variables, images: jax.Array) -> Any:
    module: Any = built_in_encoder(architecture, 0)
    apply, x = functools.partial(module.apply, variables), normalise(images / 255, architecture)
    features = one_by_one(apply, x) if ENCODERS[architecture.encoder].one_by_one else apply(x)
    return features.astype(np.float32)


def feature_width(architecture: Architecture) -> int:
    image = jax.ShapeDtypeStruct((1, *architecture.image_size, 3), np.float32)
    module = built_in_encoder(architecture, 0)
    return jax.eval_shape(module.init_with_output, jax.random.key(0), image)[0].shape[1]


def moments(features: np.ndarray) -> np.ndarray:
    """`(2, width)`: each feature's mean, and its standard deviation or 1 if it has none."""
    mean, std = features.mean(0, dtype=np.float64), features.std(0, dtype=np.float64)
    return np.array([mean, np.where(std > 1e-7 * np.abs(mean), std, 1)], np.float32)


def last_layer(variables: Variables, architecture: Architecture) -> dict[str, np.ndarray]:
    layer = variables["params"]["encoder"][ENCODERS[architecture.encoder].last_layer]
    return jax.device_get(layer)


def unstandardised(
    variables: Variables, architecture: Architecture, mean_and_std: np.ndarray
) -> Variables:
    """Folds the standardising of the features into the last layer, which was trained after it."""
    (mean, std), layer = mean_and_std.astype(np.float64), last_layer(variables, architecture)
    kernel = layer["kernel"] / std[:, None]
    folded = {"kernel": kernel.astype("f"), "bias": (layer["bias"] - mean @ kernel).astype("f")}
    name = ENCODERS[architecture.encoder].last_layer
    return merge(variables, {"params": {"encoder": {name: folded}}})
