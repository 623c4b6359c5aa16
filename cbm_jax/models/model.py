"""A trained concept bottleneck model, ready to use."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cbm_jax import core
from cbm_jax.config.plan import Architecture
from cbm_jax.core.bottlenecks import takes_only_logits
from cbm_jax.core.model import Variables, outputs_of
from cbm_jax.encoders.backbone import Backbone
from cbm_jax.metrics.checks import class_labels
from cbm_jax.metrics.contributions import Contributions, concept_contributions
from cbm_jax.models.assembly import as_encoder, of_encoder, preprocessed
from cbm_jax.models.batching import batch_size_for, in_calls, over_batches
from cbm_jax.models.blueprint import Blueprint
from cbm_jax.models.decoder import Decoder
from cbm_jax.models.exporting import export_model
from cbm_jax.models.frozen import backbone_of, head_alone, without_backbone
from cbm_jax.models.relevance import concept_relevance
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.stacking import Stack
from cbm_jax.ops.types import Array
from data_pipelines.arrays import as_images, as_patches, as_vectors
from data_pipelines.errors import InputError
from data_pipelines.images import prepare
from data_pipelines.images.decoding import as_shown
from data_pipelines.schema import ConceptSchema, attribute_name

Images = ArrayLike | Sequence[ArrayLike]
_apply = usual_precision()(outputs_of)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Probabilities: `concepts` is `(images, concepts)`, and `task` is `(images, classes)`.

    A continuous concept is in its own units, and so is a regression's one column of `task`. A model
    with no task has no classes.
    """

    concepts: np.ndarray
    task: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Get one from `load_model` or `import_model`.

    A model is a pytree of its weights: pass it to a jitted function, or stack several and `vmap`.
    """

    variables: Variables
    levels: Array | None  # For a logit bottleneck, the logits that stand for absent and present.
    blueprint: Blueprint = dataclasses.field(metadata={"static": True})

    @property
    def concept_names(self) -> tuple[str, ...]:
        return self.blueprint.concept_names

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.blueprint.class_names

    @property
    def bottleneck(self) -> str:
        return self.blueprint.bottleneck

    @property
    def schema(self) -> ConceptSchema:
        """Its `groups` are the columns of each categorical attribute."""
        return self.blueprint.architecture.schema

    def __repr__(self) -> str:
        concepts = "model-labelled concepts" if self.blueprint.labelled_by else "concepts"
        return (
            f"<Model {self.blueprint.architecture.encoder}: {len(self.concept_names)} {concepts}, "
            f"{self.bottleneck} bottleneck, {len(self.class_names)} classes>"
        )

    def preprocess(self, images: Images) -> jax.Array:
        """Resizes and normalises whatever `predict` takes, as in training."""
        return preprocessed(jnp.asarray(sized(self, images)), self.blueprint.architecture)

    def concept_logits(self, x: jax.Array) -> jax.Array:
        """A pure function of preprocessed images. An attribute's logits have a mean of zero."""
        outputs = _apply(self.blueprint.network.clone(predictor=None), self.variables, x)
        return outputs.schema.centred(outputs.concepts)

    def patch_scores(self, x: jax.Array) -> jax.Array:
        """Likewise: `(images, rows, columns, concepts)` logits, with minus infinity for padding.

        Only a model with a head that scores each patch has them.
        """
        if not scores_patches(self):
            raise InputError("Only a model with --head=patches or auto has patch scores.")
        encoder: Any = self.blueprint.network.encoder
        with usual_precision():
            found = encoder.apply(of_encoder(self.variables), x, give="patch_scores")
        return _of_concepts(self.blueprint.network, self.variables, *found)

    def task_logits(self, x: jax.Array) -> jax.Array:
        """A pure function of preprocessed images."""
        self._needs_task()
        return _apply(self.blueprint.network, self.variables, x).task

    def predictor_logits(self, values: jax.Array) -> jax.Array:
        """A pure function of what the bottleneck passes on, such as probabilities."""
        self._needs_task()
        predictor = core.CBM(None, core.Logit(), self.blueprint.network.predictor)
        return _apply(predictor, self.variables, values).task

    def predict(self, images: Images, *, corrections: ArrayLike | None = None) -> Prediction:
        """Concept and class probabilities for uint8 NHWC images.

        Args:
          images: A batch, a list of arrays or PIL images of any sizes, or one image. A
            model of vectors takes `(samples, features)`, or one vector.
          corrections: An intervention, shaped like the concepts: a probability to use in place of
            the model's own, or NaN to leave that concept alone. A 1 for one value of an attribute
            sets its other values to 0. A continuous concept takes its own units.
        """
        encoded, decoder = encode(self, sized(self, images)), decoder_of(self)
        concepts = decoder.concepts(encoded)
        if corrections is None:
            return Prediction(concepts, decoder.classes(encoded))
        given = self._probabilities("corrections", corrections, unknown_allowed=True)
        if len(given) != len(concepts):
            raise InputError(f"There are {len(concepts)} images, and {len(given)} corrections.")
        return Prediction(
            decoder.schema.corrected(concepts, given), decoder.classes(encoded, given)
        )

    def predict_from_concepts(self, concepts: ArrayLike) -> np.ndarray:
        """Class probabilities for `(samples, concepts)` probabilities: an intervention.

        A logit bottleneck receives, for exactly 0 or 1, that concept's 5th or 95th percentile logit
        over the training split.
        """
        self._needs_task()
        if not takes_only_logits(self.blueprint.network.bottleneck, len(self.concept_names)):
            raise InputError(
                f"A {self.bottleneck} bottleneck reads more of the image than its concepts. Use "
                "predict(images, corrections=...)."
            )
        values = self._probabilities("concepts", concepts, unknown_allowed=False)
        return decoder_of(self).classes(*as_encoded(values, self.schema))

    def contributions(self, images: Images, classes: ArrayLike | None = None) -> Contributions:
        """Which concepts decided each image's label, and each class's on average (Furby, 2025).

        Args:
          images: As for `predict`.
          classes: The class to explain for each image. The default is the predicted one.

        Returns:
          Each concept's signed share of the class's LRP-0 relevance, `by_sample` and `by_class`.
        """
        self._needs_task()
        encoded, decoder = encode(self, sized(self, images)), decoder_of(self)
        if classes is None:
            classes = decoder.classes(encoded).argmax(1)
        chosen = class_labels(np.ravel(classes), len(encoded), len(self.class_names))
        relevance, _ = concept_relevance(decoder, encoded, chosen)
        return concept_contributions(relevance, chosen, num_classes=len(self.class_names))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file in PyTorch's layout, which `import_model` also reads back."""
        export_model(self.blueprint, self.variables, self.levels, path)

    def _needs_task(self) -> None:
        if not self.class_names:
            raise InputError("This model has concepts and no task, as its data had no label.")

    def _probabilities(self, name: str, given: ArrayLike, unknown_allowed: bool) -> np.ndarray:
        values, count = np.asarray(given, np.float64), len(self.concept_names)
        if values.ndim != 2 or values.shape[1] != count:
            raise InputError(f"{name} must be (samples, {count}), got {values.shape}.")
        numbers = self.schema.numbers(count) & np.isfinite(values)
        if not ((values >= 0) & (values <= 1) | numbers | unknown_allowed & np.isnan(values)).all():
            raise InputError(f"{name} must be probabilities, from 0 to 1.")
        for group in self.schema.groups:
            totals, complete = np.nansum(values[:, group], 1), ~np.isnan(values[:, group]).any(1)
            if (wrong := (totals > 1.02) | complete & (totals < 0.98)).any():
                row, attribute = wrong.argmax(), attribute_name(self.concept_names[group[0]])
                raise InputError(
                    f"In row {row} of {name}, the values of {attribute} add up to "
                    f"{totals[row]:.2f}. They exclude each other, so they must add up to 1."
                )
        return values


def as_encoded(probabilities: np.ndarray, schema: ConceptSchema) -> tuple[np.ndarray, np.ndarray]:
    """The logits of these probabilities, and corrections for those that are exactly 0 or 1."""
    probabilities = schema.as_probabilities(probabilities)
    exact = np.isin(probabilities, (0, 1))
    logits = schema.logits_of(np.where(exact, 0.5, probabilities))
    return logits.astype(np.float32), np.where(exact, probabilities, np.nan)


def decoder_of(model: Model) -> Decoder:
    variables = {
        kind: {name: part for name, part in tree.items() if name != "encoder"}
        for kind, tree in model.variables.items()
    }
    return Decoder(model.blueprint.network.clone(encoder=None), variables, model.levels)


def sized(model: Model, images: Any) -> np.ndarray:
    """Whatever `Model.predict` takes, as a uint8 batch of the model's size, or as vectors."""
    blueprint, size = model.blueprint, model.blueprint.architecture.image_size
    if wanted := blueprint.architecture.patches[:3]:
        grids = as_patches(np.asarray(images), "This model's inputs")
        if grids.shape[1:] != wanted:
            raise InputError(
                f"This model reads patch features of {wanted} an image, got {np.shape(images)}."
            )
        return grids
    if features := blueprint.architecture.features:
        vectors = as_vectors(np.atleast_2d(images), "This model's inputs")
        if vectors.shape[1] != features or not len(vectors):
            raise InputError(f"This model reads (samples, {features}), got {np.shape(images)}.")
        return vectors
    images = [images] if isinstance(images, Image.Image) else images
    if not isinstance(images, list | tuple):
        images = np.asarray(images)
        # A batch of grey images is never three or four pixels wide.
        if images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in (1, 3, 4)):
            images = images[None]
    if not len(images):
        raise InputError("There are no images.")
    if not isinstance(images, list | tuple):
        images = as_images(images)
        if images.shape[1:3] == size:
            return images
    shown = (
        as_shown(x, blueprint.white_level) if isinstance(x, Image.Image) else x for x in images
    )
    arrays = (as_images(np.asarray(image)[None])[0] for image in shown)
    fitting = (size, blueprint.fit, blueprint.equalize)
    return np.stack(
        [a if a.shape[:2] == size else prepare(Image.fromarray(a), *fitting) for a in arrays]
    )


def scores_patches(model: Model) -> bool:
    encoder = model.blueprint.network.encoder
    return isinstance(encoder, Backbone) and hasattr(
        encoder.head.module(1, parent=None), "patch_scores"
    )


def encode(model: Model, images: np.ndarray) -> np.ndarray:
    """The encoder's output, on the host, for any number of inputs as `sized` gives them."""
    return _whole_encoders([model])(images)[0]


def encoders_of(models: Sequence[Model]) -> Callable[[np.ndarray], np.ndarray]:
    """As `encode`, to `(models, inputs, width)`, in one program for models of one blueprint.

    A frozen backbone's features come from the cache, and serve all the models.
    """
    frozen = models[0].blueprint.architecture.frozen
    return heads_of(models) if frozen else _whole_encoders(models)


def _whole_encoders(models: Sequence[Model]) -> Callable[[np.ndarray], np.ndarray]:
    architecture = models[0].blueprint.architecture
    network = core.CBM(models[0].blueprint.network.encoder, core.Logit())
    own = [as_encoder(of_encoder(model.variables)) for model in models]
    program = functools.partial(_encode, network, architecture, Stack.of(own))
    return functools.partial(in_calls, program, batch_size_for(architecture))


def heads_of(models: Sequence[Model], give: str = "outputs") -> Callable[..., np.ndarray]:
    """For models with one frozen backbone: from images, and any patches to hide, to their outputs.

    With `give="patch_scores"`, it is as `Model.patch_scores`.
    """
    architecture, network = models[0].blueprint.architecture, models[0].blueprint.network
    backbone = backbone_of(architecture, models[0].variables)
    small = network.clone(encoder=head_alone(architecture, network.encoder))
    stack = Stack.of([without_backbone(architecture, model.variables) for model in models])
    program = functools.partial(_through_heads, small, give, stack)
    # A CPU pays for a call's padding, and the audit asks for a few images' maps at a time.
    size = 8 if jax.default_backend() != "cpu" else 4 if give == "outputs" else 2
    return lambda images, hidden=None: in_calls(program, size, backbone.features(images, hidden))


@functools.partial(jax.jit, static_argnums=(0, 1))
@usual_precision()
def _through_heads(network: Any, give: str, stack: Stack, *batches: jax.Array) -> jax.Array:
    def one(variables: Variables, features: jax.Array) -> jax.Array:
        found = network.encoder.apply(of_encoder(variables), features, give=give)
        return _of_concepts(network, variables, *found) if give == "patch_scores" else found

    return over_batches(one, stack, *batches)


def _of_concepts(
    network: core.CBM, variables: Variables, scores: jax.Array, seen: jax.Array
) -> jax.Array:
    """Takes the encoder's output at each patch through the bottleneck."""
    middle = network.clone(encoder=None, predictor=None)
    outputs = _apply(middle, variables, scores.reshape(-1, scores.shape[-1]))
    logits = outputs.schema.centred(outputs.concepts).reshape(*scores.shape[:3], -1)
    return jnp.where(seen[..., None], logits, -jnp.inf)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _encode(
    network: core.CBM,
    architecture: Architecture,
    stack: Stack,
    batches: jax.Array,
    images: jax.Array,
) -> jax.Array:
    def one(variables: Variables, batch: jax.Array) -> jax.Array:
        return _apply(network, variables, preprocessed(batch, architecture)).concepts

    return over_batches(one, stack, batches, images)
