"""Finds activations: elementwise functions of one value, however many operations they take.

Plain numbers belong to an activation, as the 3 and 6 of `relu6(z + 3) / 6` do. An array that is
added or multiplied before or after it is a layer's bias or scale. A softmax and a one-hot argmax
are units too, since each output answers to one input.
"""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.attribution.program import COMPARISONS, ELEMENTWISE, IDENTITIES, RESHAPES, SUMS, Value
from cbm_jax.attribution.tape import Node, Tape
from cbm_jax.ops.types import Array

_POINTS = np.array([-30, -8, -2.5, -0.7, 0, 0.7, 2.5, 8, 30])
_LEARNED = 0.25  # Stands for a parameter, such as a PReLU's slope, when a curve is drawn.


@dataclasses.dataclass(frozen=True)
class Unit:
    """The operations that make a value of `source`.

    In a `contest`, the elements compete. A softmax is one, and has the `axes` that it runs along.
    """

    source: Value
    nodes: tuple[Node, ...]
    contest: bool = False
    axes: tuple[int, ...] = ()

    def curve(self) -> np.ndarray:
        """The function at nine points from -30 to 30, which mirror each other about zero."""

        def at(value: Value) -> Array:
            if value in known:
                return known[value]
            if value.recipe and value.recipe[0].name in ELEMENTWISE | RESHAPES:
                return value.recipe[0].pointwise(*map(at, value.recipe[1]))
            written = not value.shape and not isinstance(value.array, jax.core.Tracer)
            return np.full(_POINTS.shape, value.array if written else _LEARNED, value.dtype)

        with jax.ensure_compile_time_eval():
            known: dict[Value, Array] = {self.source: jnp.asarray(_POINTS, self.source.dtype)}
            for node in self.nodes:
                known[node.outputs[0]] = node.operation.pointwise(*map(at, node.inputs))
        return np.asarray(known[self.nodes[-1].outputs[0]], float)


def bends(node: Node) -> bool:
    """Whether an elementwise operation is not linear in what depends on the input."""
    if node.name in ("mul", "div"):
        return node.inputs[1].depends and (node.name == "div" or node.inputs[0].depends)
    if node.name == "select_n":
        return node.inputs[0].depends
    return node.name not in (*IDENTITIES, *SUMS, "neg", "stop_gradient")


def _has_parameters(node: Node) -> bool:
    return not bends(node) and any(value.shape and not value.depends for value in node.inputs)


class Units:
    """For each value on a tape, the values of which it is an elementwise function."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._links: dict[Value, Unit] = {}  # From the nearest such value.
        self._choices: dict[Value, Unit] = {}  # Values that depend on one argmax alone.
        for node in tape.nodes:
            if link := self._choice(node) or self._softmax(node) or self._elementwise(node):
                self._links[node.outputs[0]] = link

    def ending_at(self, value: Value) -> list[Unit]:
        """Ever longer units that give `value`, up to the layer before."""
        units: list[Unit] = []
        while (link := self._links.get(value)) and not self._is_layer(link):
            if link.axes:  # A softmax stands alone.
                return units or [link]
            last = units[-1] if units else Unit(value, ())
            units.append(Unit(link.source, link.nodes + last.nodes, link.contest or last.contest))
            value = link.source
        return units

    def activation(self, value: Value) -> Unit | None:
        """The longest unit that gives `value`, if it is not linear."""
        if not (units := self.ending_at(value)):
            return None
        bent = [node for node in units[-1].nodes if units[-1].contest or bends(node)]
        # A lone ReLU leaves the numbers around it to the layers, as a bias or a normalisation.
        lone = len(bent) == 1 and bent[0].name == "relu"
        if not bent or (lone and len(units) == len(units[-1].nodes)):
            return None
        return units[-1]

    def _is_layer(self, link: Unit) -> bool:
        """Whether this is a bias or a scale, or a residual sum with a batch norm in its branch."""
        *inner, last = link.nodes
        if link.contest or bends(last):
            return False
        shifts = (node for node in inner if node.name in SUMS)
        return _has_parameters(last) or any(map(_has_parameters, shifts))

    def _lineage(self, value: Value) -> list[Value]:
        line = [value]
        while line[-1] in self._links:
            line.append(self._links[line[-1]].source)
        return line

    def _elementwise(self, node: Node) -> Unit | None:
        if node.name not in ELEMENTWISE:
            return None
        lines = [self._lineage(value) for value in node.dependent]
        source = next((v for v in lines[0] if all(v in line for line in lines)), None)
        if source is None or source.shape != node.outputs[0].shape:
            return None
        links = [self._links[v] for line in lines for v in line[: line.index(source)]]
        inner = {n: self._tape.places[n.outputs[0]] for link in links for n in link.nodes}
        nodes = (*sorted(inner, key=inner.__getitem__), node)
        return Unit(source, nodes, any(link.contest for link in links))

    def _softmax(self, node: Node) -> Unit | None:
        """Matches `e / sum(e)` of exponentials, `z - log(sum(exp(z)))`, and `z == max(z)`."""
        if node.name not in (*COMPARISONS, "div", "mul", "sub") or len(node.dependent) < 2:
            return None
        tape, (own, shared) = self._tape, sorted(node.inputs, key=self._tape.places.__getitem__)
        names = {n.name for n in tape.between(own, shared)}
        if node.name in COMPARISONS:
            found = "reduce_max" in names
        elif node.name == "sub":
            found = names >= {"exp", "reduce_sum", "log"}
        elif found := "reduce_sum" in names and tape.maker(own) == "exp":
            [own] = tape.producers[own].inputs
        if not found or own.shape != node.outputs[0].shape:
            return None
        if tape.maker(own) == "sub" and len(shift := tape.producers[own].dependent) == 2:
            by_maximum = any(n.name == "reduce_max" for n in tape.between(*shift))
            own = shift[0] if by_maximum else own
        nodes = tuple(tape.between(own, node.outputs[0]))
        sums = [n for n in nodes if n.name == "reduce_sum" and n.inputs[0].shape == own.shape]
        return Unit(own, nodes, True, tuple(sums[-1].operation.params["axes"]) if sums else ())

    def _choice(self, node: Node) -> Unit | None:
        """Matches a straight-through decision, and an argmax that is made one-hot."""
        if node.name == "decision":
            return Unit(node.dependent[0], (node,), contest=True)
        if node.name in ("argmax", "argmin"):
            self._choices[node.outputs[0]] = Unit(node.inputs[0], (node,), contest=True)
            return None
        first = self._choices.get(node.dependent[0])
        earlier = [self._choices.get(value) for value in node.dependent]
        if not first or not all(unit and unit.source is first.source for unit in earlier):
            return None
        unit, [output, *_] = Unit(first.source, (*first.nodes, node), contest=True), node.outputs
        if output.is_float and output.shape == unit.source.shape:
            return unit
        if not output.is_float or node.name in IDENTITIES | RESHAPES:
            self._choices[output] = unit
        return None
