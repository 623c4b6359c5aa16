"""Grad-CAM (Selvaraju et al., 2017), on feature maps or on a sequence of patch tokens."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from cbm_jax.attribution.axes import Layout, layout_after, layouts
from cbm_jax.attribution.explainer import Explainer, Function, Key
from cbm_jax.attribution.gradients import pull_back
from cbm_jax.attribution.guided import guided_gradient
from cbm_jax.attribution.program import Program, Value, path_matches
from cbm_jax.attribution.signals import signal_path
from cbm_jax.attribution.tape import Node, Tape, record, rerun
from data_pipelines.errors import InputError, listing

_PICKS = ("slice", "split", "unstack", "dynamic_slice", "gather")


class _Layers:
    """The values of a tape that Grad-CAM can read."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._path, self._layouts = tape, signal_path(tape), layouts(tape)
        self._read = self._patches_read()

    def layout(self, value: Value) -> Layout:
        return self._layouts.get(value, Layout((1, 2)))

    def _has_positions(self, value: Value) -> bool:
        known = value in self._layouts and value.varies
        return known and len(value.shape) == len(self._layouts[value].axes) + 2

    def _patches_read(self) -> set[Value]:
        """After a transformer's last attention, the class token may be all that matters."""
        read = {self._tape.output}
        for node in reversed(self._tape.nodes):
            for value in filter(self._layouts.__contains__, node.inputs):
                for output in node.outputs:
                    after = layout_after(node, value, output, self._layouts[value])
                    kept = after is not None and after == self._layouts.get(output)
                    if kept and not node.operation.hides_activations:
                        read.update([value] if output in read else [])
                    elif node.name not in _PICKS or not self._layouts[value].grid:
                        read.add(value)
        return read

    def _offered(self, node: Node) -> list[Value]:
        """What of an operation may be the default: the end of a layer, or of a whole block."""
        joins = node.name in ("add", "concatenate") and len(node.varying) > 1
        if joins or node.name in ("relu", "activation") or node.operation.hides_activations:
            return node.outputs
        # For tokens, also the normalised input of a projection.
        return [v for v in node.varying if node.name == "dot_general" and self.layout(v).grid]

    def default(self) -> Value:
        for node in reversed(self._path.nodes):
            for value in filter(self._has_positions, self._offered(node)):
                if value in self._read and self.layout(value).size(value) != (1, 1):
                    return value
            wide = any(len(value.shape) > 2 for value in (*node.varying, *node.outputs))
            if wide and node.operation.hides_activations:
                raise self._missing(f"the last layer inside {node.operation}")
        raise self._missing("an activation with feature maps")

    def named(self, pattern: str) -> Value:
        nodes = (node for node in self._tape.nodes if path_matches(pattern, node.operation.path))
        used = {self._tape.output}
        for node in reversed(self._tape.nodes):
            used.update(node.inputs if used.intersection(node.outputs) else ())
        values = [v for node in nodes for v in node.outputs if v.varies and v in used]
        found = list(filter(self._has_positions, values))
        if not (found := found or [value for value in values if len(value.shape) == 4]):
            raise self._missing(f"the layer {pattern!r} with feature maps")
        if self.layout(found[-1]).grid and found[-1] not in self._read:
            raise InputError(
                f"The output does not depend on the patch tokens of the layer {pattern!r}, so its "
                "map would be empty. Name a layer before the last attention, or give none."
            )
        return found[-1]

    def _missing(self, wanted: str) -> InputError:
        nodes = (n for n in reversed(self._tape.nodes) if any(map(self._has_positions, n.outputs)))
        paths = list(dict.fromkeys(n.operation.path for n in nodes if n.operation.path))
        return InputError(
            f"Grad-CAM cannot find {wanted}. From the top, the layers are: "
            f"{listing(paths) or 'unnamed; name one with jax.named_scope'}."
        )


def _as_images(array: jax.Array, layout: Layout) -> jax.Array:
    array = jnp.moveaxis(array, layout.axes, (1, 2)[: len(layout.axes)])
    if not layout.grid:
        return array
    rows, columns = layout.grid
    patches = array[:, layout.start : layout.start + rows * columns]
    return patches.reshape(len(array), rows, columns, -1)


def _class_activation(
    program: Program, x: jax.Array, target: jax.Array, layer: str | None
) -> jax.Array:
    if x.ndim != 4:
        raise InputError(f"Grad-CAM needs NHWC images, got shape {x.shape}.")
    tape = record(program, x)
    layers = _Layers(tape)
    value = layers.default() if layer is None else layers.named(layer)

    def nudged(nudge: jax.Array) -> jax.Array:
        return rerun(program, tape, x, {value: lambda arrays: arrays[value] + nudge})

    slopes = pull_back(nudged, jnp.zeros_like(value.array), target)
    features, slopes = (_as_images(a, layers.layout(value)) for a in (value.array, slopes))
    coarse = jax.nn.relu((slopes.mean((1, 2), keepdims=True) * features).sum(3, keepdims=True))
    fine = jax.image.resize(coarse.astype(x.dtype), (*x.shape[:3], 1), "bilinear")
    return jnp.broadcast_to(fine, x.shape)


def grad_cam(fn: Function, layer: str | None = None) -> Explainer:
    """Rectified Grad-CAM (Selvaraju et al., 2017), enlarged bilinearly to the input's shape.

    `layer` is a path pattern; the last feature maps or tokens that it matches are used. The default
    is the last activation or residual sum with more than one position. In a transformer that reads
    its class token, it is the input of the last attention.
    """
    return Explainer(fn, lambda p, x, target, _: (_class_activation(p, x, target, layer), None))


def guided_grad_cam(fn: Function, layer: str | None = None) -> Explainer:
    """Guided backpropagation times Grad-CAM (Selvaraju et al., 2017)."""

    def method(program: Program, x: jax.Array, target: jax.Array, _: Key) -> tuple[jax.Array, None]:
        coarse = _class_activation(program, x, target, layer)
        return guided_gradient(program, x, target) * coarse, None

    return Explainer(fn, method)
