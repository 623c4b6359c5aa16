"""Records a forward pass as the operations that depend on the input."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import jax

from cbm_jax.attribution.layer import conv_form
from cbm_jax.attribution.program import (
    ELEMENTWISE,
    REDUCTIONS,
    RESHAPES,
    Operation,
    Program,
    Value,
    evaluate,
)
from cbm_jax.ops import max_pool

LOCAL = ELEMENTWISE | RESHAPES | REDUCTIONS  # Operations that have no learned weights to mix by.


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    inputs: list[Value]
    outputs: list[Value]

    @property
    def name(self) -> str:
        return self.operation.name

    @property
    def dependent(self) -> list[Value]:
        return [value for value in self.inputs if value.depends]

    @property
    def varying(self) -> list[Value]:
        return [value for value in self.inputs if value.varies]


class Tape:
    """Operations in the order that they ran."""

    def __init__(self, start: Value, nodes: Sequence[Node], output: Value) -> None:
        self.input, self.nodes, self.output = start, nodes, output
        self.producers = {value: node for node in nodes for value in node.outputs}
        made = [start, *(value for node in nodes for value in node.outputs)]
        self.places = {value: place for place, value in enumerate(made)}

    def maker(self, value: Value) -> str:
        """The name of the operation that gave a value."""
        return self.producers[value].name if value in self.producers else ""

    def between(self, source: Value, value: Value) -> list[Node]:
        """The operations that make `value` of `source` alone, or none unless all are `LOCAL`."""
        found: dict[Node, None] = {}
        waiting = [value]
        while waiting:
            if (at := waiting.pop()) is source:
                continue
            if self.maker(at) not in LOCAL or self.places[at] < self.places[source]:
                return []
            if (node := self.producers[at]) not in found:
                found[node] = None
                waiting += node.dependent
        return sorted(found, key=lambda node: self.places[node.outputs[0]])

    def statistic(self, value: Value) -> list[Node]:
        """The operations that make `value` of reductions, or none if it comes from more."""
        found: dict[Node, None] = {}
        waiting = [value]
        while waiting:
            if self.maker(at := waiting.pop()) not in LOCAL:
                return []
            if (node := self.producers[at]) not in found:
                found[node] = None
                waiting += [] if node.name in REDUCTIONS else node.dependent
        return list(found)


def record(program: Program, x: jax.Array, *, opened: bool = False) -> Tape:
    """With `opened`, functions that have their own derivative show the operations within."""
    nodes: list[Node] = []

    def visit(operation: Operation, inputs: list[Value]) -> list[Value]:
        operation = _on_fast_path(operation, inputs) if opened else operation
        nodes.append(Node(operation, inputs, evaluate(operation, inputs)))
        return nodes[-1].outputs

    start = Value(x, depends=True)
    output = program.run(start, visit, opened=opened)
    return Tape(start, nodes, output)


def replay(nodes: Iterable[Node], known: dict[Value, jax.Array]) -> jax.Array:
    """Runs recorded operations again, with `known` in place of some values. Gives the last."""
    arrays = dict(known)
    for node in nodes:
        results = node.operation.apply(*(arrays.get(v, v.array) for v in node.inputs))
        arrays.update(zip(node.outputs, results, strict=True))
    return results[0]


# Takes what each recorded value is in the new run, and gives one's replacement.
Edit = Callable[[dict[Value, jax.Array]], jax.Array]


def rerun(program: Program, tape: Tape, x: jax.Array, edits: Mapping[Value, Edit]) -> jax.Array:
    """The output of a recorded program, with some of its values replaced on the way."""
    arrays, places = {tape.input: x}, itertools.count()

    def visit(operation: Operation, inputs: list[Value]) -> list[Value]:
        outputs = evaluate(operation, inputs)
        for old, new in zip(tape.nodes[next(places)].outputs, outputs, strict=True):
            arrays[old] = new.array
            if old in edits:
                arrays[old] = new.array = edits[old](arrays)
        return outputs

    return program.run(Value(x, depends=True), visit).array


def _on_fast_path(operation: Operation, inputs: list[Value]) -> Operation:
    """Runs plain convolutions and max pools through our own, whichever the model used."""
    params = operation.params
    if operation.name == "conv_general_dilated":
        product = conv_form(operation, *(value.array for value in inputs)).product
        return dataclasses.replace(operation, apply=lambda x, weight: [product(x, weight)])
    if operation.name == "reduce_window_max" and inputs[0].array.ndim == 4:
        window, stride, padding = (
            params[name] for name in ("window_dimensions", "window_strides", "padding")
        )
        sizes = (*window[::3], *stride[::3], *params["base_dilation"], *params["window_dilation"])
        if set(sizes) == {1} and set(padding[::3]) == {(0, 0)}:
            return dataclasses.replace(
                operation,
                apply=lambda x: [
                    max_pool(x, window[1:3], stride=stride[1:3], padding=padding[1:3])
                ],
            )
    return operation
