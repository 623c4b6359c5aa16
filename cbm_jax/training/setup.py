"""From a stage of the plan and one member's numbers to a trainer of the core."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cbm_jax import core
from cbm_jax.config.plan import Architecture, Hyperparameters, Stage
from cbm_jax.core.losses import Loss
from cbm_jax.core.model import Variables, outputs_of
from cbm_jax.core.task import Weights
from cbm_jax.core.training import Forward
from cbm_jax.models.assembly import normalise
from cbm_jax.ops.augmentation import augment, move_masks
from cbm_jax.ops.types import PyTree, Scalar
from cbm_jax.repair.base import NONE, Cutouts, Repair

_WARM_UP_SHARE = 0.2

jax.tree_util.register_dataclass(Hyperparameters)


def stacked(members: Sequence[Hyperparameters]) -> Hyperparameters:
    """The members' numbers, as one array for each field."""
    columns = zip(*(vars(member).values() for member in members), strict=True)
    kinds = (np.uint32, np.float32, np.float32, np.float32, np.float32)
    arrays: list[Any] = [
        np.array(column, kind) for column, kind in zip(columns, kinds, strict=True)
    ]
    return Hyperparameters(*arrays)


class Carry(NamedTuple):
    """What a checkpoint keeps of a `core.State`. The seed and the step give the rest."""

    variables: Variables
    opt_state: optax.OptState


@dataclasses.dataclass(frozen=True)
class Setup:
    """What all the members of a stage share. It is hashable, and keys their compiled programs."""

    network: core.CBM
    stage: Stage
    architecture: Architecture
    steps_per_epoch: int
    own_optimizer: optax.GradientTransformation | None = None
    extra_loss: Loss | None = None
    remat: bool = False
    repair: Repair = NONE
    class_weights: Weights | None = None

    def init(self, member: Hyperparameters, example: jax.Array, given: Variables) -> Carry:
        """`example` is a batch of inputs. Whatever `given` holds replaces random values."""
        init, _ = core.make_trainer(self.network, core.task_loss(), self._optimizer(member, 1.0))
        state = init(jax.random.key(member.seed), self._prepare(example), given)
        return Carry(state.variables, state.opt_state)

    def step(
        self,
        carry: Carry,
        batch: core.Batch,
        member: Hyperparameters,
        rate_factor: jax.Array,
        step: jax.Array,
        ratios: jax.Array,
        cutouts: Cutouts | None = None,
    ) -> tuple[Carry, jax.Array]:
        """Returns the next carry and this batch's loss. `rate_factor` is the plateau schedule's."""
        usual, extra = self.loss(member, ratios), self.extra_loss
        edit, penalty = (
            (self._augment, None) if cutouts is None else self._repairing(cutouts, member, step)
        )
        _, take_step = core.make_trainer(
            self.network,
            usual if extra is None else lambda *seen: usual(*seen) + extra(*seen),
            self._optimizer(member, rate_factor * self._cycle(step)),
            augment=edit,
            penalty=penalty,
            train_interventions=self.stage.recipe.train_interventions,
            remat=self.remat,
        )
        state, loss = take_step(core.State(*carry, jax.random.key(member.seed), step), batch)
        return Carry(state.variables, state.opt_state), loss

    def predict(self, variables: Variables, inputs: jax.Array) -> core.Outputs:
        outputs = outputs_of(self.network, variables, self._prepare(inputs))
        return dataclasses.replace(outputs, representation=None)

    def loss(self, member: Hyperparameters, ratios: jax.Array) -> Loss:
        """The stage's own loss, which also judges the epochs. `Recipe` gives its scale."""
        stage, recipe = self.stage, self.stage.recipe
        if not stage.concept_loss:
            return core.task_loss(self.class_weights)
        weight = self._concept_weight(member)
        balance = {"term": {"term_weights": ratios}, "positive": {"pos_weights": ratios}}
        joint = functools.partial(core.joint_loss, class_weights=self.class_weights)
        make: Callable[..., Loss] = joint if stage.task_loss else core.concept_loss
        loss = make(weight, **balance.get(recipe.concept_balance, {}))
        if recipe.concept_scale == "koh":
            return lambda outputs, batch: loss(outputs, batch) / (1 + weight)
        return loss

    def _concept_weight(self, member: Hyperparameters) -> Scalar:
        recipe = self.stage.recipe
        count = len(self.architecture.schema.attributes(self.architecture.num_concepts))
        scale = {"concepts": 1, "batch": count / recipe.batch_size, "koh": count}
        return member.concept_weight * scale[recipe.concept_scale]

    def _repairing(
        self, cutouts: Cutouts, member: Hyperparameters, step: jax.Array
    ) -> tuple[
        Callable[[jax.Array, core.Batch], core.Batch], Callable[[Forward, core.Batch], Scalar]
    ]:
        """The repair, as the core's `augment` and `penalty`."""
        recipe, (height, width) = self.stage.recipe, self.architecture.image_size
        masks = jnp.unpackbits(cutouts.masks, axis=1, count=height * width)
        cut = cutouts._replace(masks=masks.reshape(-1, height, width).astype(bool))

        def edit(key: jax.Array, batch: core.Batch) -> core.Batch:
            return self._augment(key, self.repair.edit(jax.random.fold_in(key, 1), batch, cut))

        def penalty(forward: Forward, _: core.Batch) -> Scalar:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(1), member.seed), step)
            moved = move_masks(cut.masks, recipe.augmentation, key=key)
            seen = Cutouts(self._prepare(cut.images, key), moved, cut.concepts)
            value, weight = self.repair.penalty(forward, seen), self._concept_weight(member)
            weight = weight / (1 + weight) if recipe.concept_scale == "koh" else weight
            return 0.0 if value is None else weight * value

        return edit, penalty

    def _augment(self, key: jax.Array, batch: core.Batch) -> core.Batch:
        return batch._replace(inputs=self._prepare(batch.inputs, key))

    def _prepare(self, inputs: jax.Array, key: jax.Array | None = None) -> jax.Array:
        if inputs.dtype != jnp.uint8:
            return inputs
        if key is None:
            return normalise(inputs / jnp.float32(255), self.architecture)
        return normalise(
            augment(inputs, self.stage.recipe.augmentation, key=key), self.architecture
        )

    def _optimizer(self, member: Hyperparameters, factor: Scalar) -> optax.GradientTransformation:
        recipe, rate = self.stage.recipe, member.learning_rate
        if self.own_optimizer is not None:
            rules = [self.own_optimizer]
        elif recipe.optimizer == "adamw" and recipe.predictor_decay is not None:
            decays = {"encoder": member.weight_decay}
            decays |= dict.fromkeys(("bottleneck", "predictor"), recipe.predictor_decay)
            decayed = (
                optax.add_decayed_weights(decay, functools.partial(_kernels, part=part))
                for part, decay in decays.items()
            )
            rules = [optax.scale_by_adam(), *decayed, optax.scale(-rate)]
        elif recipe.optimizer == "adamw":
            rules = [optax.adamw(rate, weight_decay=member.weight_decay, mask=_kernels)]
        else:
            adam = recipe.optimizer == "adam"
            rule = optax.adam(rate) if adam else optax.sgd(rate, recipe.momentum or None)
            rules = [optax.add_decayed_weights(member.weight_decay), rule]
        if recipe.bias_rate != 1:
            rules.append(optax.masked(optax.scale(recipe.bias_rate), _biases))
        if most := recipe.most_predictor_rate:
            rules.append(optax.masked(optax.scale(most / jnp.maximum(rate, most)), _predictor))
        return optax.chain(*rules, optax.scale(factor))

    def _cycle(self, step: jax.Array) -> jax.Array | float:
        """The one-cycle schedule of Smith and Topin (2019): up in a line, down on a cosine."""
        if self.stage.recipe.schedule != "one_cycle":
            return 1.0
        done = (step + 0.5) / (self.stage.recipe.epochs * self.steps_per_epoch)
        falling = (1 + jnp.cos(jnp.pi * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
        return jnp.where(done < _WARM_UP_SHARE, done / _WARM_UP_SHARE, falling)


def _biases(params: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.ndim == 1, params)


def _predictor(params: PyTree) -> PyTree:
    return {part: part == "predictor" for part in params}


def _kernels(params: PyTree, part: str | None = None) -> PyTree:
    return jax.tree.map_with_path(lambda at, x: x.ndim > 1 and part in (None, at[0].key), params)
