"""Makes a `Subject` of one of our models, or of saved arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from cbm_jax.auditing.evidence import Explain
from cbm_jax.auditing.maps import concepts_an_image, explainer
from cbm_jax.auditing.marked import with_marked
from cbm_jax.auditing.subject import Brief, Predicted, Subject
from cbm_jax.auditing.supplied import Supplied
from cbm_jax.models.batching import batch_size_for, batches_a_call
from cbm_jax.models.model import Model, decoder_of, encode, encode_split, encoders_of
from cbm_jax.registry import METHODS
from data_pipelines.dataset import Dataset, Split

GIVEN = "given"  # What results call maps that the user supplied.


def encode_splits(models: Sequence[Model], data: Dataset) -> list[dict[str, np.ndarray]]:
    """Each encoder's output for the validation and test splits."""
    inputs = {name: data.splits[name].inputs for name in ("val", "test")}
    if models[0].blueprint.architecture.frozen:
        return [{name: encode_split(model, x) for name, x in inputs.items()} for model in models]
    both = zip(*map(encoders_of(models), inputs.values()), strict=True)
    return [dict(zip(inputs, own, strict=True)) for own in both]


def of_model(model: Model, data: Dataset, brief: Brief, encoded: dict[str, np.ndarray]) -> Subject:
    decoder = decoder_of(model)
    methods = METHODS.named(brief.audit.method if data.has_pixels else ())
    shown = concepts_an_image(data.splits["test"])

    def explainers(images: np.ndarray) -> dict[str, Explain]:
        return {name: explainer(model, method, images, shown) for name, method in methods.items()}

    subject = Subject(
        data.description,
        data.splits,
        {name: Predicted(decoder.concepts(x), decoder.classes(x)) for name, x in encoded.items()},
        brief,
        predict=lambda batch: decoder.concepts(encode(model, batch)),
        classes=functools.partial(decoder.classes, encoded["test"]),
        explainers=explainers(data.splits["test"].images),
        batch_size=batches_a_call() * batch_size_for(model.blueprint.architecture),
        maps_an_image=shown,
        model=model,
        encoded=encoded["test"],
    )
    return with_marked(subject, explainers)


def of_arrays(given: Supplied, brief: Brief) -> Subject:
    """Nothing here costs a model's time, so every sample is used."""
    maps, images = given.maps, given.images
    extras = {} if given.groups is None else {"group": given.groups}
    test = Split(images, given.truth, given.labels, given.regions, extras)  # type: ignore[arg-type]
    every = dataclasses.replace(brief.audit, audit_samples=given.truth.size)
    return Subject(
        given.description,
        {"test": test},
        {"test": Predicted(given.probabilities, given.task)},
        dataclasses.replace(brief, audit=every),
        explainers={} if maps is None else {GIVEN: lambda rows, concepts: maps[rows, concepts]},
        task_relevance=given.task_relevance,
    )
