"""Guided backpropagation (Springenberg et al., 2015), through any rectifier."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.attribution.explainer import Explainer, Function
from cbm_jax.attribution.gradients import pull_back
from cbm_jax.attribution.program import Program, Value
from cbm_jax.attribution.signals import signal_path
from cbm_jax.attribution.tape import Node, Tape, record, replay, rerun
from cbm_jax.attribution.units import Unit, Units, bends
from data_pipelines.errors import InputError

_KINKS = ("max", "min", "abs", "clamp", "select_n", "activation")


@jax.custom_vjp
def _positive_gradient(x: jax.Array) -> jax.Array:
    return x


_positive_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.maximum(g, 0),))


def _is_symmetric(unit: Unit) -> bool:
    """Whether it treats both signs alike, as tanh and the sigmoids do."""
    curve = unit.curve()
    return bool(np.isfinite(curve).all() and np.ptp(curve + curve[::-1]) <= 1e-4 * np.ptp(curve))


def _is_rectifier(unit: Unit) -> bool:
    """Whether it passes positive inputs and damps negative ones. `exp` grows too fast to be one."""
    curve = unit.curve()
    low, high = curve[[0, -1]] - curve[len(curve) // 2]
    return bool(np.isfinite(curve).all() and abs(low) < 0.9 * high < 1e5)


def _rectifiers(tape: Tape) -> list[Unit]:
    units = Units(tape)
    # The floor under a norm's variance is no rectifier.
    settled = {node for w in signal_path(tape, units).weights for node in tape.statistic(w)}
    found = []
    for node in reversed(tape.nodes):
        if node in settled or not node.varying + [v for v in node.outputs if v.varies]:
            continue
        if node.operation.hides_activations:
            raise InputError(
                f"Guided backprop cannot reach the activations inside {node.operation}. "
                "Write it as plain Python, or use another method."
            )
        options = units.ending_at(node.outputs[0]) if node.outputs else []
        if options and options[0].contest:
            settled.update(options[0].nodes)
        elif options and (bends(node) or len(node.dependent) > 1):
            options = [u for u in options if not u.contest and any(map(bends, u.nodes))]
            if unit := next(filter(_is_symmetric, reversed(options)), None):
                settled.update(unit.nodes)
            elif unit := next(filter(_is_rectifier, options), None):
                settled.update(unit.nodes)
                found.append(unit)
            elif _has_kink(node):
                raise InputError(
                    f"Guided backprop has no rule for {node.operation}, which is neither a "
                    "rectifier nor S-shaped. Use another method."
                )
    return found


def _has_kink(node: Node) -> bool:
    return node.name in _KINKS and bends(node)


def _guide(unit: Unit, arrays: dict[Value, jax.Array]) -> jax.Array:
    x = _positive_gradient(arrays[unit.source])
    if [node.name for node in unit.nodes] == ["relu"]:  # `maximum` has a slope of 1/2 at zero.
        return _positive_gradient(jax.nn.relu(x))
    return _positive_gradient(replay(unit.nodes, {unit.source: x}))


def guided_gradient(program: Program, x: jax.Array, target: jax.Array) -> jax.Array:
    tape = record(program, x)
    edits = {u.nodes[-1].outputs[0]: functools.partial(_guide, u) for u in _rectifiers(tape)}
    return pull_back(lambda x: rerun(program, tape, x, edits), x, target)


def guided_backprop(fn: Function) -> Explainer:
    """The gradient, with negative signals dropped at each rectifier (Springenberg et al., 2015).

    ReLU, leaky ReLU, ELU, GELU, SiLU and their kin are rectifiers, however they are written.
    """
    return Explainer(fn, lambda program, x, target, _: (guided_gradient(program, x, target), None))
