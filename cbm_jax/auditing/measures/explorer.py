"""What the report's explorer needs to run a model's predictor in the page."""

from __future__ import annotations

import numpy as np

from cbm_jax.auditing.measure import Step
from cbm_jax.auditing.scores import Scores
from cbm_jax.auditing.subject import Subject
from cbm_jax.models.decoder import Decoder
from cbm_jax.models.model import decoder_of
from cbm_jax.models.responses import responses
from data_pipelines.errors import InputError

_EXPLORED = 12


def predictor_arrays(decoder: Decoder, encoded: np.ndarray) -> dict[str, np.ndarray]:
    """The predictor's layers, and the bottleneck's `Responses` for these samples."""
    layers = decoder.dense_layers()
    if layers is None:
        raise InputError("a page cannot run a predictor of your own")
    found = responses(decoder, encoded)
    arrays = {"base": found.base}
    for place, (kernel, bias) in enumerate(layers):
        arrays |= {f"kernel.{place}": kernel, f"bias.{place}": bias}
    for place, response in enumerate(found.attributes):
        arrays |= {f"units.{place}": response.units, f"table.{place}": response.table}
    return {f"explorer.{name}": values for name, values in arrays.items()}


def _samples(subject: Subject) -> Scores:
    """Some mistakes, and a spread of other samples."""
    if not (subject.brief.examples and subject.brief.learned_concepts):
        return Scores()
    assert subject.model and subject.task is not None and subject.encoded is not None
    test = subject.test
    wrong = np.flatnonzero(subject.task.argmax(1) != test.labels)
    spread = np.random.default_rng(0).permutation(len(test))[:_EXPLORED]
    rows = np.array(list(dict.fromkeys([*spread[:-3], *wrong[:3], *spread[-3:]]))[:_EXPLORED])
    try:
        arrays = predictor_arrays(decoder_of(subject.model), subject.encoded[rows])
    except InputError as error:
        return Scores(skipped={"The explorer": str(error)})
    shown = {"rows": rows, "concepts": subject.concepts[rows]}
    shown |= {"images": test.images[rows]} if subject.description.has_pixels else {}
    return Scores(arrays=arrays | {f"explorer.{name}": values for name, values in shown.items()})


EXPLORER = Step("", _samples, ("label", "model"), of_encoder=False)
