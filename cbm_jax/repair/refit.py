"""Trains the head of a pretrained encoder a little further, on its backbone's stored features."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cbm_jax.config.plan import Architecture
from cbm_jax.core.bottlenecks import takes_only_logits
from cbm_jax.core.model import Variables
from cbm_jax.core.training import merge
from cbm_jax.encoders.patch_head import CONSTANTS
from cbm_jax.models import frozen
from cbm_jax.models.assembly import entry_of, of_encoder
from cbm_jax.models.feature_store import StoredFeatures
from cbm_jax.models.model import Model, scores_patches
from cbm_jax.models.removing import Remover
from cbm_jax.ops.compiling import usual_precision
from cbm_jax.ops.types import PyTree
from cbm_jax.repair.base import Repair
from cbm_jax.repair.lessons import Lessons
from cbm_jax.repair.marked import Marked
from data_pipelines.dataset import Split
from data_pipelines.files import remove
from data_pipelines.progress import progress_bar

_BATCH, _MARKS_AN_ATTRIBUTE = 24, 3
_EDITS_A_CONCEPT, _FEWEST_EDITS, _EDITS_AN_IMAGE = 20, 96, 0.08  # Each edit costs a pass.


class _Batch(NamedTuple):
    inputs: np.ndarray  # Usual images, then edited ones, then as many marked ones.
    truth: np.ndarray
    edited_truth: np.ndarray
    patches: np.ndarray | None
    lows: np.ndarray  # The logit that a number should have outside its region.


@dataclasses.dataclass(frozen=True)
class Refit(Repair):
    """Beside the usual loss it has two. Where it can, it leaves the other concepts as they are.

    One is on marked images with a region removed, whose concept is then absent, as in SPIRE (Plumb
    et al., 2022). The other tells a patch head which patches of a marked image show the concept.

    Attributes:
      patch_weights: For the kinds of patch in `Lessons.patches`.
    """

    name: str = "refit"
    steps: int = 200
    learning_rate: float = 0.01
    weight_decay: float = 1.5
    patch_weights: tuple[float, float, float, float] = (0.25, 1, 0.5, 0.25)
    needs_regions: ClassVar[bool] = True
    needs_trained: ClassVar[bool] = True

    def refusal(self, architecture: Architecture) -> str:
        pretrained = architecture.weights and entry_of(architecture).published
        return "" if architecture.frozen or pretrained else "needs a pretrained encoder"

    def tuned_head(
        self, model: Model, train: Split, marked: Marked, targets: np.ndarray
    ) -> Variables:
        """As `heads`, for a fine-tuned model, whose backbone is held as it is."""
        plan = model.blueprint.architecture.held()
        blueprint = dataclasses.replace(model.blueprint, architecture=plan)
        try:
            held = dataclasses.replace(model, blueprint=blueprint)
            return self.heads([held], train, marked, targets)[0]
        finally:  # No other model has these features.
            remove(frozen.backbone_of(plan, model.variables).store.folder)

    def heads(
        self, models: Sequence[Model], train: Split, marked: Marked, targets: np.ndarray
    ) -> list[Variables]:
        """The new variables of each model's head. The models differ only in their weights."""
        plan, network = models[0].blueprint.architecture, models[0].blueprint.network
        head = frozen.head_alone(plan, network.encoder)
        network = network.clone(encoder=head, predictor=None)
        features = frozen.backbone_of(plan, models[0].variables).features(train.images)
        starts = [frozen.without_backbone(plan, model.variables) for model in models]
        moments = frozen.floored_moments(features[:]) if plan.standardised else None
        if moments is not None:
            starts = [frozen.restandardised(start, plan, moments) for start in starts]
        plain = takes_only_logits(network.bottleneck, len(targets))
        free = targets if plain else np.full(head.outputs, True)
        variables = jax.tree.map(lambda *x: jnp.stack(x), *starts)
        constants = variables.get(CONSTANTS, {}).get("encoder", {}).get(head.layer, {})
        if "reads_whole" in constants:  # The pooled vector has no place that a mark could correct.
            constants["reads_whole"] *= ~free[None]
        params = variables["params"]["encoder"]
        state = params, jax.vmap(self._optimizer.init)(params)
        lessons = Lessons(marked, targets if plain else np.ones_like(targets))
        with progress_bar("Refitting the head", self.steps) as bar:
            for batch in self._batches(models[0], head.shape, train, features, lessons):
                if moments is not None:
                    batch = batch._replace(inputs=(batch.inputs - moments[0]) / moments[1])
                state = _step(self, network, variables, free, jax.block_until_ready(state), batch)
                bar.update()
        found = {kind: {"encoder": tree["encoder"]} for kind, tree in variables.items()}
        found = jax.device_get(found | {"params": {"encoder": state[0]}})
        each = [jax.tree.map(lambda x, i=i: x[i], found) for i in range(len(models))]
        return each if moments is None else [frozen.unstandardised(v, plan, moments) for v in each]

    def _batches(
        self,
        model: Model,
        grid: tuple[int, int],
        train: Split,
        features: StoredFeatures,
        lessons: Lessons,
    ) -> Iterator[_Batch]:
        rng, remover, marked = np.random.default_rng(0), Remover([model]), lessons.marked
        most = max(_FEWEST_EDITS, int(_EDITS_AN_IMAGE * len(train)))
        chosen = lessons.to_remove(_EDITS_A_CONCEPT, most)
        masks = np.array([remover.widened(lessons.mask(*each)) for each in chosen])
        edited = remover.features(train.images[[row for row, _ in chosen]], masks)
        labels = np.array(
            [lessons.without(*c, remover.pixels(m)) for c, m in zip(chosen, masks, strict=True)],
            np.float32,
        )
        labels = marked.in_units([row for row, _ in chosen], labels)
        lows = marked.description.schema.standardised(marked.lows)
        attributes = marked.description.schema.attribute_of(len(lessons.targets))[lessons.targets]
        count = min(_BATCH, _MARKS_AN_ATTRIBUTE * max(2, len(set(attributes))))
        patches = functools.lru_cache(512)(lambda row: lessons.patches(row, grid))
        for _ in range(self.steps):
            usual, edits = rng.integers(len(train), size=_BATCH), rng.choice(len(chosen), count)
            rows = marked.pick(rng, count, lessons.targets)[0]
            yield _Batch(
                np.concatenate([features[usual], edited[edits], features[rows]]),
                marked.in_units(usual, lessons.truth[usual]),
                labels[edits],
                np.stack([patches(row) for row in rows], 1) if scores_patches(model) else None,
                lows,
            )

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        rate = optax.warmup_cosine_decay_schedule(
            0, self.learning_rate, self.steps // 5, self.steps
        )
        kernels = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)
        return optax.adamw(rate, weight_decay=self.weight_decay, mask=kernels)

    def _loss(self, network: Any, variables: Variables, batch: _Batch) -> jax.Array:
        whole = len(batch.truth) + len(batch.edited_truth)
        outputs, total = network.apply(variables, batch.inputs[:whole]), jnp.zeros(())
        for logits, truth in zip(
            jnp.split(outputs.concepts, [len(batch.truth)]), batch[1:3], strict=True
        ):
            losses = outputs.schema.cross_entropies(logits, jnp.nan_to_num(truth))
            total += _means(losses, ~jnp.isnan(truth))
        if batch.patches is None:
            return total
        scores, seen = network.encoder.apply(
            of_encoder(variables), batch.inputs[whole:], give="patch_scores"
        )
        flat = network.clone(encoder=None).apply(variables, scores.reshape(seen.size, -1)).concepts
        for sign, weight, cells in zip(
            (-1, 1, 1, 1), self.patch_weights, batch.patches & seen[None, ..., None], strict=True
        ):
            of_numbers = jnp.square(flat - batch.lows[None]) * (sign > 0)
            losses = outputs.schema.choose(of_numbers, jax.nn.softplus(sign * flat))
            total += weight * _means(losses, cells.reshape(flat.shape))
        return total


def _means(losses: jax.Array, counted: jax.Array) -> jax.Array:
    """The sum, over the concepts, of each one's mean loss."""
    return (jnp.where(counted, losses, 0).sum(0) / counted.sum(0).clip(1)).sum()


@functools.partial(jax.jit, static_argnums=(0, 1))
@usual_precision()
def _step(
    refit: Refit, network: Any, variables: Variables, free: jax.Array, state: PyTree, batch: _Batch
) -> PyTree:
    def one(variables: Variables, params: PyTree, moments: optax.OptState) -> PyTree:
        def loss(params: PyTree) -> jax.Array:
            return refit._loss(network, merge(variables, {"params": {"encoder": params}}), batch)

        def moved(old: jax.Array, update: jax.Array) -> jax.Array:
            by_output = old.shape[-1:] == free.shape
            return old + update * (
                free.reshape(*[1] * (old.ndim - 1), -1) if by_output else free.all()
            )

        updates, moments = refit._optimizer.update(jax.grad(loss)(params), moments, params)
        return jax.tree.map(moved, params, updates), moments

    return jax.vmap(one)(variables, *state)


REFIT = Refit()
