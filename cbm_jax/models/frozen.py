"""A frozen backbone: each image's features are computed once, and shared by all heads and runs."""

from __future__ import annotations

import functools
import hashlib
import queue
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.config.plan import Architecture
from cbm_jax.core.model import Variables
from cbm_jax.core.training import merge
from cbm_jax.encoders.backbone import Backbone, Features, HeadAlone, packed, unpadded
from cbm_jax.models.assembly import built_in_encoder, of_encoder, preprocessed
from cbm_jax.models.batching import batch_size_for
from cbm_jax.models.feature_store import FeatureStore, StoredFeatures, image_keys
from cbm_jax.models.given import given_patches
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.precision import rounds_products
from cbm_jax.ops.threads import in_threads
from cbm_jax.registry import ENCODERS
from data_pipelines.progress import progress_bar
from data_pipelines.storage.local import cache_folder

_VERSION = 2  # Raise it if the same weights and pixels come to give other features.
_SHARES_SEEN = (0.5, 0.75, 1)  # A transformer has a program for each, and skips the other patches.


class FrozenBackbone:
    """Get one from `backbone_of`. Its features are `packed`, unless the head reads no grid."""

    def __init__(self, architecture: Architecture, variables: Variables) -> None:
        self.architecture, self._entry = architecture, ENCODERS[architecture.encoder]
        self._on = functools.cache(lambda on: jax.device_put(_rounded(architecture, variables), on))
        a, one = architecture, feature_shape(architecture)
        decisive = (_VERSION, a.encoder, a.fields, a.mean, a.std, a.precision, a.image_size)
        digest = hashlib.sha256(repr((*decisive, a.padding, a.reads_grid)).encode())
        for array in jax.tree.leaves(variables):
            digest.update(np.ascontiguousarray(array).data)
        folder = cache_folder() / "features" / digest.hexdigest()[:24]
        self.store = FeatureStore(folder, one.shape, one.dtype)

    def features(
        self, images: np.ndarray, hidden: np.ndarray | None = None, title: str = ""
    ) -> StoredFeatures:
        """Computes whatever is not stored yet.

        Args:
          images: uint8, at the model's size.
          hidden: `(images, rows, columns)`: patches that the backbone is not shown.
          title: For a progress bar, if one is wanted.
        """
        keys = image_keys(images, hidden)
        rows = list({key: row for row, key in enumerate(keys) if not self.store.has(key)}.values())

        def compute(rows: Sequence[int], done: Callable[[int], object] = int) -> None:
            def keep(row: int, features: np.ndarray) -> None:
                self.store.write(keys[row], features)
                done(1)

            self.compute(images, rows, keep, hidden)

        def again(row: int) -> np.ndarray:
            compute([row])
            return StoredFeatures(self.store, keys, again)[row]

        with progress_bar(title, len(rows)) as bar:
            compute(rows, bar.update if title else int)
        return StoredFeatures(self.store, keys, again)

    def compute(
        self,
        images: np.ndarray,
        rows: Sequence[int],
        keep: Callable[[int, np.ndarray], None],
        hidden: np.ndarray | None = None,
    ) -> None:
        """Shares the rows out among this host's devices, and gives `keep` each row's features."""
        on_cpu, device = jax.default_backend() == "cpu", jax.default_device.value
        singly = on_cpu and self._entry.one_by_one
        size = 1 if singly else batch_size_for(self.architecture)
        # One image at a time leaves gaps on a CPU's cores, which a second thread fills.
        workers = ([device] if device else jax.local_devices()) * (1 + singly)
        free: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        for worker in workers:
            free.put(worker)

        def work(first: int) -> None:
            own = rows[first : first + size]
            padded = np.resize(own, size)
            pixels = images[padded]
            if self.architecture.patches:
                pixels = given_patches(self.architecture.patches, pixels)
            seen, most = self._seen(pixels, None if hidden is None else hidden[padded])
            try:
                weights = self._on(worker := free.get())
                found = np.asarray(_features(self.architecture, most, weights, pixels, seen))
            finally:
                free.put(worker)
            for row, features in zip(own, found, strict=False):
                keep(row, features)

        in_threads(len(workers), work, range(0, len(rows), size))

    def _seen(
        self, pixels: np.ndarray, hidden: np.ndarray | None
    ) -> tuple[np.ndarray | None, int | None]:
        """The patches to look at, and how many the program must have room for, if not all."""
        seen = unpadded(pixels, side) if (side := self.architecture.padding) else None
        if hidden is not None:
            seen = ~hidden if seen is None else seen & ~hidden
        if seen is None or not self._entry.one_by_one:
            return seen, None
        counts = (int(share * seen[0].size) for share in _SHARES_SEEN)
        most = next(count for count in counts if count >= seen.sum((1, 2)).max())
        return seen, most if most < seen[0].size else None


def _rounded(architecture: Architecture, variables: Variables) -> Variables:
    """Rounding a transformer's kernels once spares a quarter of each image's time."""
    if not (ENCODERS[architecture.encoder].patch and rounds_products(architecture.precision)):
        return variables
    return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if x.ndim == 2 else x, variables)


class _Weights:
    """Equal only to one that holds the very same arrays, which is quick to tell."""

    def __init__(self, variables: Variables) -> None:
        self.variables, self._ids = variables, tuple(map(id, jax.tree.leaves(variables)))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Weights) and self._ids == other._ids


def backbone_of(architecture: Architecture, variables: Variables) -> FrozenBackbone:
    """`variables` are a `CBM`'s, with its head or without."""
    last = ENCODERS[architecture.encoder].last_layer
    layers = {
        kind: {name: layer for name, layer in tree.items() if name != last}
        for kind, tree in of_encoder(variables).items()
    }
    weights = _Weights({kind: tree for kind, tree in layers.items() if tree})
    return _backbone(architecture, weights, cache_folder())


def without_backbone(architecture: Architecture, variables: Variables) -> Variables:
    """Those of a `CBM` whose encoder is `head_alone`."""
    last = ENCODERS[architecture.encoder].last_layer
    return {
        kind: tree | {"encoder": {n: v for n, v in tree.get("encoder", {}).items() if n == last}}
        for kind, tree in variables.items()
    }


@functools.lru_cache(maxsize=1)
def _backbone(architecture: Architecture, weights: _Weights, cache: object) -> FrozenBackbone:
    return FrozenBackbone(architecture, weights.variables)


def fixed_features(
    architecture: Architecture, variables: Variables, inputs: np.ndarray
) -> np.ndarray:
    """What no training changed: a frozen backbone's pooled features, or the vectors themselves."""
    if not architecture.frozen:
        return inputs
    stored = backbone_of(architecture, variables).features(inputs)
    if not architecture.reads_grid:
        return stored[:]
    return np.array([stored[row][0].astype(np.float32) for row in range(len(stored))])


@functools.partial(jax.jit, static_argnums=(0, 1))
@usual_precision()
def _features(
    architecture: Architecture,
    most: int | None,
    variables: Variables,
    images: jax.Array,
    seen: jax.Array | None,
) -> jax.Array:
    module: Any = built_in_encoder(architecture, 0)
    module = module.clone(most_patches=most) if most else module
    x = preprocessed(images, architecture)
    features = module.apply(variables, x, seen=seen, give="features")
    return packed(features) if architecture.reads_grid else features.pooled.astype(np.float32)


@functools.cache
def _shapes(architecture: Architecture) -> Features:
    image = jax.ShapeDtypeStruct((1, *architecture.input_shape), np.float32)
    init = functools.partial(built_in_encoder(architecture, 0).init_with_output, give="features")
    return jax.eval_shape(init, jax.random.key(0), image)[0]


def feature_shape(architecture: Architecture) -> jax.ShapeDtypeStruct:
    """Of one image's features."""
    if not architecture.reads_grid:
        return jax.ShapeDtypeStruct(_shapes(architecture).pooled.shape[1:], np.float32)
    found = jax.eval_shape(packed, _shapes(architecture))
    return jax.ShapeDtypeStruct(found.shape[1:], found.dtype)


def head_alone(architecture: Architecture, encoder: object) -> HeadAlone:
    """The part of a frozen encoder that trains."""
    assert isinstance(encoder, Backbone)
    grid = _shapes(architecture).grid.shape[1:3] if architecture.reads_grid else (0, 0)
    return HeadAlone(encoder.outputs, encoder.last_layer, encoder.head, grid)


def moments(features: np.ndarray) -> np.ndarray:
    """`(2, width)`: each feature's mean, and its standard deviation or 1 if it has none."""
    mean, std = features.mean(0, dtype=np.float64), features.std(0, dtype=np.float64)
    return np.array([mean, np.where(std > 1e-7 * np.abs(mean), std, 1)], np.float32)


def floored_moments(features: np.ndarray) -> np.ndarray:
    """As `moments`. A unit that hardly ever fires would be magnified into noise, so it is not."""
    mean, std = moments(features)
    return np.array([mean, std.clip(min=np.median(std))])


def unstandardised(
    variables: Variables, architecture: Architecture, mean_and_std: np.ndarray
) -> Variables:
    """Folds the standardising of the features into the last layer, which was trained after it."""
    name, (mean, std) = ENCODERS[architecture.encoder].last_layer, mean_and_std.astype(np.float64)
    layer = jax.device_get(variables["params"]["encoder"][name])
    kernel = layer["kernel"] / std[:, None]
    folded = {"kernel": kernel.astype("f"), "bias": (layer["bias"] - mean @ kernel).astype("f")}
    return merge(variables, {"params": {"encoder": {name: folded}}})


def restandardised(
    variables: Variables, architecture: Architecture, mean_and_std: np.ndarray
) -> Variables:
    """The inverse of `unstandardised`."""
    mean, std = mean_and_std
    return unstandardised(variables, architecture, np.array([-mean / std, 1 / std]))
