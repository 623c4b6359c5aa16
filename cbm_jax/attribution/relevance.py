"""Layer-wise relevance propagation (Bach et al., 2015) as a transformation of any JAX function."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from cbm_jax.attribution.axes import Rows
from cbm_jax.attribution.composites import Rules, make_composite
from cbm_jax.attribution.explainer import Explainer, Function, Key
from cbm_jax.attribution.program import Program, Value
from cbm_jax.attribution.signals import signal_path
from cbm_jax.attribution.steps import Step, build_steps
from cbm_jax.attribution.tape import record
from data_pipelines.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Account:
    """Where the relevance went. Layers run from the output down; `print` shows a table.

    `start` less the sum of `absorbed` is the sum of the map. A layer that mixes the batch's rows
    has NaN in place of their sums.

    Attributes:
      start: `(batch,)`, the explained output.
      relevance_in: `(batch, layers)`, the sum that reached each layer from above.
      relevance_out: The sum that each passed down.
      absolute: The sum of the absolute values of what each passed down. Where this dwarfs
        `relevance_out`, large amounts cancel and the map is fragile.
      paths: Each layer's name.
      kinds: Each layer's kind.
    """

    start: jax.Array
    relevance_in: jax.Array
    relevance_out: jax.Array
    absolute: jax.Array
    paths: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    kinds: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @property
    def absorbed(self) -> jax.Array:
        """What each layer's bias, stabiliser or constant tokens kept."""
        return self.relevance_in - self.relevance_out

    def __str__(self) -> str:
        """Means over the batch."""
        width = max(map(len, ("layer", *self.paths)))
        columns = (self.relevance_in, self.relevance_out, self.absorbed, self.absolute)
        means = np.stack([np.mean(c, axis=tuple(range(c.ndim - 1))) for c in columns], axis=1)
        titles = "".join(f"{title:>11}" for title in ("in", "out", "absorbed", "absolute"))
        lines = [
            f"{path:{width}}  {kind:11}" + "".join(f"{value:11.4g}" for value in row)
            for path, kind, row in zip(self.paths, self.kinds, means, strict=True)
        ]
        return "\n".join([f"{'layer':{width}}  {'kind':11}{titles}", *lines])


def lrp(fn: Function, rules: Rules = "thesis", *, return_info: bool = False) -> Explainer:
    """Explains an output of `fn` by passing its value back through the function's operations.

    Activations pass relevance on unchanged, sums and average pools split it in proportion, and a
    maximum gives all to the first winner. Attention weights, gates and a norm's divisor count as
    constants (Ali et al., 2022). An operation with no rule is an error that names it.

    Args:
      fn: Any JAX function from a batch to `(batch, outputs)`.
      rules: For convolutions and dense layers: `"thesis"`, `"transformer"`, `"lrp0"`, `"z_plus"`,
        one rule, or a list of `(where, rule)` in which the first match wins. `where` is a path
        pattern or a `Where`. A norm's scale and bias, if they cannot be folded, take LRP-0 unless
        the list matches them. For a transformer or a ConvNeXt, `"thesis"` means `"transformer"`.
      return_info: Also return an `Account`.

    >>> fn = lambda x: x @ jnp.ones((2, 1)) + 2
    >>> relevance, account = lrp(fn, "lrp0", return_info=True)(jnp.ones((1, 2)), 0)
    >>> relevance.tolist(), account.absorbed.tolist()
    ([[1.0, 1.0]], [[2.0]])
    """
    composite = make_composite(rules)

    def method(
        program: Program, x: jax.Array, target: jax.Array, _: Key
    ) -> tuple[jax.Array, Account]:
        tape, dtype = signal_path(record(program, x, opened=True)), x.dtype
        if not tape.output.varies:
            raise InputError(
                "fn's output does not depend on its input, so there is nothing to explain."
            )
        steps, rows = build_steps(tape, dtype), Rows(tape)
        chosen = composite([step.layer for step in steps if step.layer], {s.kind for s in steps})
        start = (tape.output.array * target).astype(dtype)
        relevance = {tape.output: start}
        lines: list[tuple[Step, list[jax.Array]]] = []

        def total(values: list[Value], arrays: Iterable[jax.Array]) -> jax.Array:
            return sum(map(rows.sums, values, arrays), jnp.zeros(len(x), dtype))

        for step in reversed(steps):
            above = [relevance.pop(v, jnp.zeros(v.array.shape, dtype)) for v in step.outputs]
            below = [chosen[step.layer](step.layer, above[0])] if step.layer else step.back(*above)
            for value, share in zip(step.inputs, below, strict=True):
                relevance[value] = relevance[value] + share if value in relevance else share
            if step.kind:
                passed = (total(step.inputs, shares) for shares in (below, map(jnp.abs, below)))
                lines.append((step, [total(step.outputs, above), *passed]))

        came, left, absolute = (
            jnp.array([sums[i] for _, sums in lines]).reshape(-1, len(x)).T for i in range(3)
        )
        account = Account(
            start.sum(1),
            came,
            left,
            absolute,
            paths=tuple(step.path for step, _ in lines),
            kinds=tuple(step.kind for step, _ in lines),
        )
        return relevance[tape.input].astype(x.dtype), account

    return Explainer(fn, method, return_info)
