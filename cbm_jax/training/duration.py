"""How long a plan will take: its arithmetic, over the rate at which this device multiplies."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import numpy as np
from jax.extend.core import Jaxpr

from cbm_jax.models.assembly import built_in_encoder
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.versions import jaxprs_in_params, type_of
from cbm_jax.training.pipeline import Pipeline

_EFFICIENCY = 0.6  # A network's rate, as a share of one large product's.
_SECONDS_A_STAGE, _SECONDS_A_MODEL, _SECONDS_A_REPORT = 4, 2, 15  # Compiling, and work on the host.
_OPERATIONS_A_BYTE = 100  # What moving a byte of features is worth.
_AUDIT_OF_FROZEN, _AUDIT_PASSES = 0.3, 9000  # In passes over the data; and images for each encoder.
_EDITS_A_CONCEPT = 48  # The fewest images that are edited for each concept with regions.


def duration_in_words(pipelines: Sequence[Pipeline], audited: bool) -> str:
    parts = dict.fromkeys(("features", "training", "the audit"), 0.0)
    for pipeline in pipelines:
        for name, seconds in zip(parts, _seconds(pipeline), strict=True):
            parts[name] += seconds * (audited or name != "the audit")
    each = ", ".join(f"{name} {_words(s)}" for name, s in parts.items() if s)
    return f"  From the start, it takes roughly {_words(sum(parts.values()))}: {each}."


def _words(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds > 5400 else ("min", 60) if seconds > 90 else ("s", 1)
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def _seconds(pipeline: Pipeline) -> tuple[float, float, float]:
    architecture, splits = pipeline.experiment.architecture, pipeline.data.splits
    rate = _EFFICIENCY * _rate() * (1 if jax.default_backend() == "cpu" else jax.device_count())
    one_pass = training = audit = 0.0
    if architecture.frozen:
        image = np.zeros((1, *architecture.input_shape), np.float32)
        an_image = _operations(built_in_encoder(architecture, 0), image) / rate
        one_pass, regions = an_image * sum(map(len, splits.values())), splits["test"].regions
        marked = regions.present.any(0).sum() if regions else 0
        audit = max(_AUDIT_OF_FROZEN * one_pass, _EDITS_A_CONCEPT * marked * an_image)
    for stage, setup in pipeline.setups.items():
        sample, count = pipeline.sample(stage), len(stage.members)
        each = _operations(setup.network, np.zeros((1, *sample.shape), np.float32))
        each = 3 * each + _OPERATIONS_A_BYTE * sample.size * sample.dtype.itemsize
        samples = stage.recipe.epochs * setup.steps_per_epoch * stage.recipe.batch_size
        training += _SECONDS_A_STAGE + count * samples * each / rate
        audit += _SECONDS_A_MODEL * count
        if stage.sees_images and not architecture.frozen:
            audit += count * min(_AUDIT_PASSES, 15 * len(splits["test"])) * each / 3 / rate
    return one_pass, training, _SECONDS_A_REPORT + audit


def _operations(network: nn.Module, inputs: np.ndarray) -> float:
    """Of one forward pass."""
    variables = jax.eval_shape(network.init, jax.random.key(0), inputs)
    return _products(jax.make_jaxpr(network.apply)(variables, inputs).jaxpr)


def _products(jaxpr: Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            shape, summed = type_of(equation.invars[0]).shape, params["dimension_numbers"][0][0]
            total += 2 * type_of(equation.outvars[0]).size * math.prod(shape[i] for i in summed)
        elif name == "conv_general_dilated":
            kernel, out = type_of(equation.invars[1]), params["dimension_numbers"].rhs_spec[0]
            total += 2 * type_of(equation.outvars[0]).size * kernel.size / kernel.shape[out]
        else:  # Of a choice between platforms, only one branch runs.
            inner = min(map(_products, jaxprs_in_params(params)), default=0)
            total += inner * params.get("length", 1)
    return total


@functools.cache
def _rate() -> float:
    """Operations a second."""
    side = 768 if jax.default_backend() == "cpu" else 8192
    square: Callable[[jax.Array], jax.Array] = jax.jit(usual_precision()(lambda x: x @ x))
    x, best = jax.numpy.ones((side, side)), math.inf
    for _ in range(5):
        began = time.perf_counter()
        square(x).block_until_ready()
        best = min(best, time.perf_counter() - began)
    return 2 * side**3 / best
