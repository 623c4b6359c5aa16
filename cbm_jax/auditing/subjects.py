"""Makes a `Subject` of one of our models."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from cbm_jax.auditing.evidence import Explain
from cbm_jax.auditing.maps import concepts_an_image, explainer, methods_for
from cbm_jax.auditing.marked import with_marked
from cbm_jax.auditing.subject import Brief, Predicted, Subject
from cbm_jax.models.batching import batch_size_for, batches_a_call
from cbm_jax.models.model import Model, decoder_of, encoders_of
from data_pipelines.adapting import as_yes_no
from data_pipelines.dataset import Dataset

GIVEN = "given"  # What results call maps that the user supplied.
_SHARE_OF_A_PASS, _LEAST_PASSES = 0.3, 300  # What edited images may cost a frozen backbone.


def encode_splits(models: Sequence[Model], data: Dataset) -> list[dict[str, np.ndarray]]:
    """Each encoder's output for the validation and test splits."""
    inputs = {name: data.splits[name].inputs for name in ("val", "test") if len(data.splits[name])}
    both = zip(*map(encoders_of(models), inputs.values()), strict=True)
    return [dict(zip(inputs, own, strict=True)) for own in both]


def of_model(model: Model, data: Dataset, brief: Brief, encoded: dict[str, np.ndarray]) -> Subject:
    decoder = decoder_of(model)
    methods = methods_for(model, brief.audit.method) if data.has_pixels else {}
    shown = concepts_an_image(as_yes_no(data.splits["test"], model.schema))

    def explainers(images: np.ndarray) -> dict[str, Explain]:
        return {name: explainer(model, method, images, shown) for name, method in methods.items()}

    def predicted(x: np.ndarray) -> Predicted:
        return Predicted(decoder.probabilities(x), decoder.classes(x) if data.class_names else None)

    architecture, encoder = model.blueprint.architecture, functools.cache(encoders_of)
    passes = None
    if architecture.frozen and not brief.audit.audit_samples:
        passes = max(_LEAST_PASSES, int(_SHARE_OF_A_PASS * sum(map(len, data.splits.values()))))
    subject = Subject(
        data.description,
        {name: split for name, split in data.splits.items() if len(split)},
        {name: predicted(x) for name, x in encoded.items()},
        brief,
        predict=lambda batch: decoder.probabilities(encoder((model,))(batch)[0]),
        classes=functools.partial(decoder.classes, encoded["test"]) if data.class_names else None,
        explainers=explainers(data.splits["test"].images),
        batch_size=batches_a_call() * batch_size_for(model.blueprint.architecture),
        maps_an_image=shown,
        model=model,
        encoded=encoded["test"],
        passes=passes,
        usual_method=next(iter(methods_for(model, ())), ""),
    )
    return with_marked(subject, explainers)
