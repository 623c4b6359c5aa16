"""The models of all the cases, as the outputs of one head with the default recipe.

An output's label is unknown on the images that its case leaves out. So all are trained in one go,
on one pass of the backbone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import cbm_jax
from cbm_jax.models.assembly import make_network
from cbm_jax.models.model import Model, encoders_of
from cbm_jax.models.own import OwnParts
from data_pipelines.dataset import Dataset
from experiments.planted.design import NATURAL, Case, Design, kept, subset

_LAYER = "head"


class Heads:
    def __init__(self, design: Design, cases: Sequence[Case], out: Path) -> None:
        self._names = design.data.concept_names
        self._cases = [case for case in cases if case.level != NATURAL]
        splits = {}
        for name in ("train", "val"):
            split = design.parts[name]
            columns = np.full((len(self._cases), len(split), 2), np.nan, np.float32)
            for own, case in zip(columns, self._cases, strict=True):
                rows = kept(split.concepts, case)
                own[rows] = split.concepts[rows][:, case.pair]
            splits[name] = dataclasses.replace(
                split, concepts=np.hstack([split.concepts, *columns]), regions=None
            )
        names = tuple(map(str, range(splits["val"].concepts.shape[1])))
        description = dataclasses.replace(design.data.description, concept_names=names)
        every = Dataset(description, splits | {"test": subset(splits["val"], np.arange(2))})
        self._whole = cbm_jax.load_model(cbm_jax.train(every, out=out, seeds=0))
        self._on_truth = encoders_of([self._whole])(design.parts["truth"].images)[0]

    def _columns(self, case: Case) -> np.ndarray:
        """The pair's outputs are the case's own. The others learned from all the images."""
        columns = np.arange(len(self._names))
        if case.level != NATURAL:
            columns[list(case.pair)] = len(columns) + 2 * self._cases.index(case) + np.arange(2)
        return columns

    def on_truth(self, case: Case) -> np.ndarray:
        return self._on_truth[:, self._columns(case)]

    def model(self, case: Case) -> Model:
        columns, blueprint = self._columns(case), self._whole.blueprint
        variables = {}
        for kind, tree in self._whole.variables.items():
            head = {
                name: x if name.endswith(("_mean", "_std")) else np.asarray(x)[..., columns]
                for name, x in tree["encoder"][_LAYER].items()
            }
            variables[kind] = {"encoder": tree["encoder"] | {_LAYER: head}}
        plan = dataclasses.replace(blueprint.architecture, num_concepts=len(columns))
        network = make_network(plan, "sigmoid", "mlp", OwnParts())
        return Model(
            variables,
            None,
            dataclasses.replace(
                blueprint, network=network, architecture=plan, concept_names=self._names
            ),
        )
