"""A trained concept bottleneck model, ready to use."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import special

from cbm_jax.models.network import Logits, Network, Variables, normalise, part
from cbm_jax.settings.plan import Architecture
from data_pipelines.arrays import as_images
from data_pipelines.errors import InputError
from data_pipelines.images import prepare

_PIXELS_AT_ONCE = 2**17


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Probabilities: `concepts` is `(images, concepts)`, and `task` is `(images, classes)`."""

    concepts: np.ndarray
    task: np.ndarray


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All of a model but its numbers. Models with equal blueprints share compiled code."""

    network: Network
    architecture: Architecture
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    fit: str = "pad"
    equalize: bool = False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Get one from `load_model` or `import_model`.

    A model is a pytree of its weights: pass it to a jitted function, or stack several and `vmap`.
    """

    variables: Variables
    levels: Any  # For a logit bottleneck, the logits that stand for absent and present; or None.
    blueprint: Blueprint = dataclasses.field(metadata={"static": True})

    @property
    def concept_names(self) -> tuple[str, ...]:
        return self.blueprint.concept_names

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.blueprint.class_names

    @property
    def bottleneck(self) -> str:
        return self.blueprint.network.bottleneck

    def __repr__(self) -> str:
        return (
            f"<Model {self.blueprint.architecture.encoder}: {len(self.concept_names)} concepts, "
            f"{self.bottleneck} bottleneck, {len(self.class_names)} classes>"
        )

    def preprocess(self, images: ArrayLike | Sequence[ArrayLike]) -> jax.Array:
        """Resizes and normalises uint8 NHWC images, or a list of any sizes, as in training."""
        return normalise(jnp.asarray(self._sized(images)) / 255, self.blueprint.architecture)

    def concept_logits(self, x: jax.Array) -> jax.Array:
        """A pure function of preprocessed images."""
        encoder = Network(self.blueprint.network.encoder, None)
        return _apply(encoder, part(self.variables, "encoder"), x).concepts

    def task_logits(self, x: jax.Array) -> jax.Array:
        """A pure function of preprocessed images."""
        return _apply(self.blueprint.network, self.variables, x).task

    def predictor_logits(self, values: jax.Array) -> jax.Array:
        """A pure function of what the bottleneck passes on: probabilities, logits, or 0 and 1."""
        predictor = Network(None, self.blueprint.network.predictor, "logit")
        return _apply(predictor, part(self.variables, "predictor"), values).task

    def predict(self, images: ArrayLike | Sequence[ArrayLike]) -> Prediction:
        """Concept and class probabilities for uint8 NHWC images."""
        logits = all_logits(self, self._sized(images))
        return Prediction(to_probabilities(logits.concepts), _softmax(logits.task))

    def predict_from_concepts(self, concepts: ArrayLike) -> np.ndarray:
        """Class probabilities for `(samples, concepts)` probabilities: an intervention.

        A logit bottleneck receives, for exactly 0 or 1, that concept's 5th or 95th percentile logit
        over the training split.
        """
        values = np.asarray(concepts, np.float64)
        if values.ndim != 2 or values.shape[1] != len(self.concept_names):
            raise InputError(
                f"concepts must be (samples, {len(self.concept_names)}), got {values.shape}."
            )
        if not ((values >= 0) & (values <= 1)).all():
            raise InputError("concepts must be probabilities, from 0 to 1.")
        return predict_from_values(self, bottleneck_values(self, values))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file in PyTorch's layout, which `import_model` also reads back."""
        from cbm_jax.models.exchange import export_model

        export_model(self, path)

    def _sized(self, images: Any) -> np.ndarray:
        blueprint, size = self.blueprint, self.blueprint.architecture.image_size
        if not len(images):
            raise InputError("There are no images.")
        if not isinstance(images, list | tuple):
            images = as_images(images)
            if images.shape[1:3] == size:
                return images
        arrays = (as_images(np.asarray(image)[None])[0] for image in images)
        return np.stack(
            [
                a
                if a.shape[:2] == size
                else prepare(Image.fromarray(a), size, blueprint.fit, blueprint.equalize)
                for a in arrays
            ]
        )


def _apply(network: Network, variables: Variables, x: jax.Array) -> Logits:
    logits: Any = network.apply(variables, x)
    return logits


def _softmax(logits: np.ndarray) -> np.ndarray:
    by_class = np.asarray(logits).T.astype(np.float64, order="C")  # NumPy is slow on short rows.
    return special.softmax(by_class, axis=0).T


def to_probabilities(logits: np.ndarray) -> np.ndarray:
    """In float64 and never exactly 0 or 1, so that the logits can be had back."""
    return special.expit(np.clip(logits.astype(np.float64), -700, 36))


def bottleneck_values(model: Model, probabilities: np.ndarray) -> np.ndarray:
    """What the predictor receives for these concept probabilities."""
    if model.bottleneck != "logit":
        return (probabilities >= 0.5 if model.bottleneck == "hard" else probabilities).astype("f")
    values = special.logit(probabilities)
    if np.isinf(values).any():
        if model.levels is None:
            raise InputError(
                "This model passes on logits, and has none on record for 'absent' and 'present'. "
                "Give a probability between 0 and 1, or import it with levels=."
            )
        values = np.select([values == -np.inf, values == np.inf], list(model.levels), values)
    return values.astype(np.float32)


def predict_from_values(model: Model, values: np.ndarray) -> np.ndarray:
    return _softmax(_predictor_logits(model, values))


_predictor_logits = jax.jit(Model.predictor_logits)


def batch_size_for(architecture: Architecture) -> int:
    """Images to run at once: few enough on a CPU for their activations to stay in cache."""
    pixels = _PIXELS_AT_ONCE * (1 if jax.default_backend() == "cpu" else 32)
    return int(np.clip(pixels // np.prod(architecture.image_size), 4, 256))


def in_batches(function: Any, size: int, *arrays: np.ndarray) -> Any:
    """Calls `function` on batches of exactly `size` rows, so that it compiles once."""
    count = len(arrays[0])
    batches = (np.arange(i, i + size).clip(max=count - 1) for i in range(0, count, size))
    results = [jax.device_get(function(*(array[rows] for array in arrays))) for rows in batches]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


@jax.jit
def _logits(model: Model, images: jax.Array) -> Logits:
    blueprint = model.blueprint
    return _apply(
        blueprint.network, model.variables, normalise(images / 255, blueprint.architecture)
    )


def all_logits(model: Model, images: np.ndarray) -> Logits:
    """Logits, on the host, for any number of uint8 images of the model's size."""
    size = batch_size_for(model.blueprint.architecture)
    return in_batches(functools.partial(_logits, model), size, images)
