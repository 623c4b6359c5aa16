"""How much the predictor needs: how many weights, and whether it needs these concepts at all."""

from __future__ import annotations

import functools

import jax
import numpy as np
import optax

from cbm_jax import core
from cbm_jax.auditing.measure import FIX, RIGHT, Measure, Step, Term
from cbm_jax.auditing.subject import Subject
from cbm_jax.core.model import Variables, outputs_of
from cbm_jax.models.frozen import fixed_features, moments
from cbm_jax.models.model import decoder_of
from cbm_jax.models.sparse import Labelled
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.registry import PREDICTORS
from cbm_jax.runs.details import (
    PredictorWeights,
)
from cbm_jax.runs.scores import Score, Scores

_ROUNDS, _STEPS_A_ROUND, _BATCH = 30, 50, 128
_RATE, _DECAY = 0.01, 0.1


def _sparsity(subject: Subject) -> Scores:
    assert subject.model
    scores, layers = Scores(), decoder_of(subject.model).dense_layers() or []
    if len(layers) == 1:
        scores.keep(PredictorWeights(kernel := layers[0][0]))
        scores.add("predictor_weights_per_class", np.count_nonzero(kernel, axis=0).mean())
    return scores


def random_concepts(features: list[np.ndarray], count: int, seed: int) -> list[np.ndarray]:
    """Gaussian projections of each split's features. The first split standardises both."""

    def standardised(splits: list[np.ndarray]) -> list[np.ndarray]:
        mean, std = moments(splits[0])
        return [(x - mean) / std for x in splits]

    directions = np.random.default_rng(seed).standard_normal((features[0].shape[1], count), "f")
    return standardised([x @ directions for x in standardised(features)])


@functools.partial(jax.jit, static_argnums=0)
@usual_precision()
def _trained(network: core.CBM, key: jax.Array, train: core.Batch, val: core.Batch) -> Variables:
    """The variables of the round with the least validation loss."""
    rate, loss = optax.cosine_decay_schedule(_RATE, _ROUNDS * _STEPS_A_ROUND), core.task_loss()
    init, step = core.make_trainer(network, loss, optax.adamw(rate, weight_decay=_DECAY))

    def take_step(state: core.State, rows: jax.Array) -> tuple[core.State, jax.Array]:
        return step(state, jax.tree.map(lambda x: x[rows], train))

    def take_round(
        state: core.State, rows: jax.Array
    ) -> tuple[core.State, tuple[Variables, jax.Array]]:
        state = jax.lax.scan(take_step, state, rows)[0]
        return state, (state.variables, loss(outputs_of(network, state.variables, val.inputs), val))

    rows = jax.random.randint(key, (_ROUNDS, _STEPS_A_ROUND, _BATCH), 0, len(train.labels))
    variables, losses = jax.lax.scan(take_round, init(key, train.inputs[:1]), rows)[1]
    return jax.tree.map(lambda x: x[losses.argmin()], variables)


@usual_precision()
def _control(subject: Subject) -> Scores:
    """An encoder that trains has features that the concepts shaped, so it gets no control."""
    model, scores, name = subject.model, Scores(), subject.brief.predictor
    assert model
    architecture = model.blueprint.architecture
    if not name or (architecture.has_pixels and not architecture.frozen):
        return scores
    splits = [subject.splits[split] for split in ("train", "val", "test")]
    features = [fixed_features(architecture, model.variables, split.inputs) for split in splits]
    values = random_concepts(features, architecture.num_concepts, subject.seed)
    train, val, test = map(Labelled, values, (split.labels for split in splits))

    network = core.CBM(
        None, core.Logit(), model.blueprint.network.predictor, task_type=(kind := subject.task_type)
    )
    if name in PREDICTORS and (refit := PREDICTORS[name].refit):
        variables = {"params": {"predictor": refit(train, val, architecture.num_classes)}}
    else:
        batches = (core.Batch(part.inputs, None, part.labels) for part in (train, val))
        variables = _trained(network, jax.random.key(subject.seed), *batches)
    scored = kind.scored(
        kind.on_host(np.asarray(outputs_of(network, variables, test.inputs).task)), test.labels
    )
    draws = subject.bootstrap.mean(scored)
    score = Score.of(
        kind.summed(scored.mean(dtype=float)), draws._replace(values=kind.summed(draws.values))
    )
    scores.add(f"{kind.headline}_random_concepts", score)
    return scores


RANDOM_CONCEPTS = Measure(
    (Step("", _control, ("label", "model"), of_encoder=False),),
    {
        "task_accuracy_random_concepts": Term(
            RIGHT,
            "Label correct from random concepts",
            "The same kind of predictor, trained on as many random projections of the features as "
            "there are concepts. If it does as well, label accuracy says nothing of the concepts.",
        ),
        "task_rmse_random_concepts": Term(
            RIGHT,
            "Label RMSE from random concepts",
            "The error of the same kind of predictor, trained on as many random projections of the "
            "features as there are concepts.",
            is_share=False,
        ),
    },
)
SPARSITY = Measure(
    (Step("", _sparsity, ("label", "model"), of_encoder=False),),
    {
        "predictor_weights_per_class": Term(
            FIX,
            "Weights a class",
            "How many of a one-layer predictor's weights are not zero, on average for a class. "
            "With few, a person can read the whole rule.",
        )
    },
)
