"""Records a forward pass as the operations that lie between the input and the output."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from cbm_jax.attribution.layer import conv_form
from cbm_jax.attribution.program import ELEMENTWISE, Operation, Program, Value, evaluate
from cbm_jax.ops import max_pool
from data_pipelines.errors import InputError

_SUMS = ("add", "add_any", "sub")


class Node(NamedTuple):
    operation: Operation
    inputs: list[Value]
    outputs: list[Value]

    @property
    def varying(self) -> list[Value]:
        return [value for value in self.inputs if value.varies]


class Tape(NamedTuple):
    input: Value
    nodes: list[Node]
    output: Value


def record(program: Program, x: Any) -> Tape:
    nodes: list[Node] = []
    # For each value, those of which it is an elementwise function, ending with itself.
    lineages: dict[Value, list[Value]] = {}

    def visit(operation: Operation, inputs: list[Value]) -> list[Value]:
        operation = _on_fast_path(operation, inputs)
        node = Node(operation, inputs, evaluate(operation, inputs))
        if operation.name in (*ELEMENTWISE, "relu", "activation"):
            lines = [lineages.get(value, [value]) for value in node.varying]
            common = [v for v in lines[0] if all(v in line for line in lines)]
            if common and common[-1].array.shape == node.outputs[0].array.shape:
                lineages[node.outputs[0]] = [*common, node.outputs[0]]
                # SiLU, GELU and their kin mix several functions of one value. Together they are
                # one activation of it.
                if len(lines) > 1 and operation.name not in _SUMS:
                    whole = dataclasses.replace(operation, name="activation")
                    node = Node(whole, [common[-1]], node.outputs)
        nodes.append(node)
        return node.outputs

    start = Value(x, True)
    output = program.run(start, visit, primitives_only=True)
    if not output.varies:
        raise InputError(
            "fn's output does not depend on its input, so there is nothing to explain."
        )

    needed, live = {output}, []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.varying)
            live.append(node)
    return Tape(start, live[::-1], output)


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
