"""Laying members over devices: a mesh of members by data, on one host or several."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from cbm_jax.ops.types import PyTree
from data_pipelines.errors import InputError

T = TypeVar("T")
BY_MEMBER, EVERYWHERE = PartitionSpec("members"), PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each row of the mesh trains its own members. The devices in a row share each batch."""

    mesh: Mesh
    vectorised: bool

    @classmethod
    def over(
        cls, devices: Sequence[jax.Device], devices_per_member: int = 1, vectorised: bool = False
    ) -> Layout:
        if len(devices) % devices_per_member:
            raise InputError(
                f"--devices_per_member={devices_per_member} does not divide the "
                f"{len(devices)} devices here."
            )
        grid = np.array(devices).reshape(-1, devices_per_member)
        return cls(Mesh(grid, ("members", "data")), vectorised)

    @property
    def rows(self) -> int:
        return self.mesh.shape["members"]

    @property
    def columns(self) -> int:
        return self.mesh.shape["data"]

    def padded(self, members: int) -> int:
        """The number of places that gives each row the same share. Spare ones stay idle."""
        return -(-members // self.rows) * self.rows

    def sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(self.mesh, spec)

    def put(self, tree: PyTree, spec: PartitionSpec = BY_MEMBER) -> PyTree:
        """Moves host arrays to the devices. A short member axis is filled with its last entry."""

        def one(leaf: ArrayLike) -> jax.Array:
            array = np.asarray(leaf)
            if spec == BY_MEMBER and len(array) % self.rows:
                array = array[np.arange(self.padded(len(array))).clip(max=len(array) - 1)]
            return jax.make_array_from_callback(array.shape, self.sharding(spec), array.__getitem__)

        return jax.tree.map(one, tree)

    def map_members(self, function: Callable[..., T], own: PyTree, shared: PyTree) -> T:
        """Calls `function(own[i], shared)` for each member `i`, on its row of the mesh.

        Only the member axis is handled by hand. The compiler splits the batch over the data axis,
        so gradients, batch statistics and random draws are those of the whole batch in any encoder.
        """

        def on_row(own: PyTree, shared: PyTree) -> T:
            def one(mine: PyTree) -> T:
                return function(mine, shared)

            return jax.vmap(one)(own) if self.vectorised else lax.map(one, own)

        if self.rows == 1:
            return on_row(own, shared)
        return jax.shard_map(
            on_row,
            mesh=self.mesh,
            in_specs=(BY_MEMBER, EVERYWHERE),
            out_specs=BY_MEMBER,
            axis_names={"members"} if self.columns > 1 else {"members", "data"},
            check_vma=False,
        )(own, shared)

    def split_batch(self, batch: T) -> T:
        """Inside `map_members`, spreads arrays' first axis over the row."""
        if self.columns == 1:
            return batch
        spec = PartitionSpec("data")
        return lax.with_sharding_constraint(batch, self.sharding(spec) if self.rows == 1 else spec)
