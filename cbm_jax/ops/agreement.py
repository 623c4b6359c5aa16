"""Keeping hosts in step, so that whatever stops one stops them all.

Every wait is the same small exchange of numbers. A host that must leave makes one more, which says
why, and meets the others at whichever wait they reach next.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import ArrayLike

from cbm_jax.interruption import Interrupted, deferred_signals, heeding_signals
from cbm_jax.ops.types import PyTree
from data_pipelines.errors import InputError

_FAILED = -1  # A reason for leaving. Any other is a signal's number.


class HostLostError(InputError):
    """Nothing more can be said to the other hosts, not even the farewell that JAX sends at exit."""

    exits_at_once = True


class _HostFailedError(InputError):
    """Another host has said that it failed."""


class _HostInterrupted(Interrupted):
    """Another host has said that it was asked to stop."""


def from_each_host(first: int = 0, second: int = 0) -> np.ndarray:
    """Waits for all hosts, and returns `(hosts, 2)`: the two 32-bit numbers that each gave."""
    with deferred_signals():
        table = _exchange(0, first, second)
        for host in np.flatnonzero(table[:, 0]):
            if table[host, 0] == _FAILED:
                raise _HostFailedError(f"Process {host} failed, and its log says why.")
            raise _HostInterrupted(int(table[host, 0]))
    return table[:, 1:]


def wait_for_all_hosts() -> None:
    from_each_host()


def gathered(own: ArrayLike) -> np.ndarray:
    """Each host's array, with the hosts first."""
    with in_step():
        own = np.asarray(own)
        return own[None] if jax.process_count() == 1 else multihost_utils.process_allgather(own)


def on_any_host(*flags: bool) -> list[bool]:
    """Whether each of up to two flags is set on some host, so that all take the same branch."""
    return [bool(column.any()) for column in from_each_host(*flags).T[: len(flags)]]


@contextlib.contextmanager
def in_step() -> Iterator[list[int]]:
    """For programs that span hosts, which no host may leave halfway. Yields the signals so far."""
    with deferred_signals() as signals:
        wait_for_all_hosts()
        yield signals


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Around a whole job. If this host is stopped or fails, the others learn of it."""
    with heeding_signals(), _noticing_loss():
        try:
            with _noticing_loss():
                yield
                wait_for_all_hosts()
        except (HostLostError, _HostFailedError, _HostInterrupted):
            raise
        except BaseException as error:
            _exchange(getattr(error, "signal_number", _FAILED), 0, 0)
            raise


def is_out_of_memory(error: BaseException) -> bool:
    return not isinstance(error, InputError) and "RESOURCE_EXHAUSTED" in str(error)


@contextlib.contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise InputError(
                "The device ran out of memory. Run the same command with a lower "
                "--members_per_chunk, or with --remat or --stream=always, and it goes on from its "
                "last checkpoint. A lower --batch_size or --image_size needs another --out. JAX "
                f"said: {str(error).splitlines()[0]}"
            ) from error
        # Gloo, which joins CPUs, reports a closed connection as a ValueError.
        broken = isinstance(error, jax.errors.JaxRuntimeError) or "Gloo" in str(error)
        if isinstance(error, InputError) or not broken or jax.process_count() == 1:
            raise
        raise HostLostError(
            "A host has died, or a device has failed. Run the same command again to go on from the "
            f"last checkpoint. JAX said: {str(error).splitlines()[0]}"
        ) from error


def _exchange(*numbers: int) -> np.ndarray:
    own = np.array(numbers, np.int32)
    return own[None] if jax.process_count() == 1 else multihost_utils.process_allgather(own)


def fetch(tree: PyTree, keep: bool = True) -> PyTree:
    """Brings arrays to every host as NumPy. A host that does not `keep` them only takes part."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return jax.tree.map(functools.partial(_gathered, keep=keep), tree)


def _gathered(array: jax.Array, keep: bool, most_bytes: int = 2**28) -> np.ndarray | None:
    """Each device gets a whole copy on the way, so a large array goes in slices."""
    parts = [array]
    if array.nbytes > most_bytes and array.ndim > 1:
        parts = jnp.array_split(array, min(array.shape[1], -(-array.nbytes // most_bytes)), axis=1)
    found = (multihost_utils.process_allgather(part, tiled=True) for part in parts)
    kept = [part for part in found if keep]
    return np.concatenate(kept, 1) if kept[1:] else next(iter(kept), None)
