"""Explains many targets of one batch: the forward pass once, and the rest a few at a time.

`jax.vmap` shares the forward pass too, but holds every target's backward pass at once. That takes
memory in proportion to the targets, and on a CPU it spills out of the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from cbm_jax.attribution.program import Program
from cbm_jax.ops.types import PyTree
from cbm_jax.ops.versions import Atom, bind, jaxprs_in_params, type_of

# How many numbers the widest layer may have, over all the targets that run at once.
_NUMBERS_ON_A_CPU = 2**19
_NUMBERS_OTHERWISE = 2**25
_WEIGHTS_A_NUMBER = 8  # Each turn reads all the weights, so a large model takes more at once.


def for_each_target(
    explain: Callable[[jax.Array], PyTree], targets: jax.Array, program: Program
) -> PyTree:
    """Does what `jax.vmap(explain, 1, 1)(targets)` does."""
    rows, total = targets.shape
    closed, shapes = jax.make_jaxpr(explain, return_shape=True)(targets[:, 0])
    jaxpr, shared, own = closed.jaxpr, [], []
    moving = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(isinstance(atom, core.Var) and atom in moving for atom in equation.invars):
            moving.update(equation.outvars)
            own.append(equation)
        else:
            shared.append(equation)
    known = _run(shared, dict(zip(jaxpr.constvars, closed.consts, strict=True)))

    @jax.vmap
    def rest(target: jax.Array) -> list[jax.Array]:
        values = _run(own, known | {jaxpr.invars[0]: target})
        return [_read(values, atom) for atom in jaxpr.outvars]

    # A method that loops over forward passes shares them only among the targets of one turn.
    loops = any(equation.primitive.name == "scan" for equation in own)
    turns = -(-total // _targets_at_once(program, loops))
    count = -(-total // turns)
    queue = jnp.resize(targets.T, (turns, count, rows))
    results = lax.map(rest, queue) if turns > 1 else [a[None] for a in rest(queue[0])]
    arrays = [a.reshape(-1, *a.shape[2:])[:total].swapaxes(0, 1) for a in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)


def _targets_at_once(program: Program, loops: bool) -> int:
    batch = type_of(program.jaxpr.invars[0])

    def widest(jaxpr: core.Jaxpr) -> int:
        made = (type_of(v) for equation in jaxpr.eqns for v in equation.outvars)
        inner = (j for equation in jaxpr.eqns for j in jaxprs_in_params(equation.params))
        layers = (a.size for a in made if a.shape[:1] == batch.shape[:1])
        return max([batch.size, *layers, *map(widest, inner)])

    cached = jax.default_backend() == "cpu" and not loops
    weights = sum(jnp.size(array) for array in program.constants)
    budget = max(_NUMBERS_ON_A_CPU if cached else _NUMBERS_OTHERWISE, weights // _WEIGHTS_A_NUMBER)
    return max(budget // widest(program.jaxpr), 1)


def _read(values: dict[core.Var, jax.Array], atom: Atom) -> jax.Array:
    return atom.val if isinstance(atom, core.Literal) else values[atom]


def _run(
    equations: Sequence[core.JaxprEqn], values: dict[core.Var, jax.Array]
) -> dict[core.Var, jax.Array]:
    for equation in equations:
        inputs = [_read(values, atom) for atom in equation.invars]
        outputs = bind(equation.primitive, equation.params, inputs)
        values.update(zip(equation.outvars, outputs, strict=True))
    return values
