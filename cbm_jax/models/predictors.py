"""The predictors that `--predictor` can name. `cbm_jax.registry.PREDICTORS` lists them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import flax.linen as nn

from cbm_jax import core
from cbm_jax.config.plan import Architecture
from cbm_jax.core.model import Variables
from cbm_jax.models.sparse import Labelled, fit_sparse


@dataclasses.dataclass(frozen=True)
class PredictorEntry:
    """All that is particular to one predictor.

    Attributes:
      build: Makes its module.
      trained_as: Another predictor with the same module, whose stages it shares.
      refit: Gives its final parameters once those stages are done, from what it receives on the
        training and validation splits and the number of classes.
    """

    build: Callable[[Architecture], nn.Module]
    trained_as: str | None = None
    refit: Callable[[Labelled, Labelled, int], Variables] | None = None


def _sparse(train: Labelled, val: Labelled, classes: int) -> Variables:
    fit = fit_sparse(train, val, classes)
    return {"0": {"kernel": fit.kernel, "bias": fit.bias}}


MLP = PredictorEntry(lambda plan: core.Predictor(plan.num_classes, plan.hidden))
LINEAR = PredictorEntry(lambda plan: core.Predictor(plan.num_classes, hidden=0))
SPARSE = PredictorEntry(LINEAR.build, trained_as="linear", refit=_sparse)
