"""How a stage is fitted to the devices: its memory, its chunks, and the length of a call."""

from __future__ import annotations

import dataclasses
import math
import socket
import zlib

import jax
import joblib
import numpy as np

from cbm_jax.config.groups import ExecutionSettings
from cbm_jax.core.model import Variables
from cbm_jax.models.batching import own_device_memory
from cbm_jax.ops.agreement import from_each_host
from cbm_jax.ops.types import PyTree
from cbm_jax.training.layout import Layout
from cbm_jax.training.setup import Setup
from data_pipelines.errors import InputError
from data_pipelines.limits import host_memory

_USABLE_SHARE = 0.7
_MOST_RESIDENT_ON_CPU = 2**28  # The page cache keeps a larger file just as near, without a copy.


@dataclasses.dataclass(frozen=True)
class Sizing:
    layout: Layout
    members_per_chunk: int
    steps_per_block: int
    stream: bool
    threads: int  # Members that a CPU trains side by side.
    bytes_per_device: int  # an estimate
    parameters: int

    @property
    def member_map(self) -> str:
        if self.layout.vectorised:
            return "vmap"
        return f"{self.threads} threads" if self.threads > 1 else "loop"


def device_memory() -> int:
    """Bytes on one device. CPU devices share the host's. Hosts plan alike, by the smallest."""
    return _least(own_device_memory())


def _process_memory() -> int:
    """Slurm starts a process for each GPU, and they share their machine's memory."""
    machines = from_each_host(zlib.crc32(socket.gethostname().encode()) >> 1)[:, 0]
    return _least(host_memory() // int(np.sum(machines == machines[jax.process_index()])))


def _least(count: int) -> int:
    return int(from_each_host(count >> 20)[:, 0].min()) << 20


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def member_memory(setup: Setup, sample: jax.ShapeDtypeStruct) -> tuple[int, int, int]:
    """A member's parameters, the bytes that it holds, and the bytes that its step works in."""
    batch = jax.ShapeDtypeStruct((setup.stage.recipe.batch_size, *sample.shape), np.float32)
    state = jax.eval_shape(setup.init, setup.stage.members[0], batch, {})

    def kept_for_backward(variables: Variables, inputs: jax.Array) -> PyTree:
        return jax.vjp(lambda v: setup.network.apply(v, inputs), variables)[1]

    # Tracing overcounts what the compiler keeps by about as much as it misses of its scratch space.
    working = _bytes(jax.eval_shape(kept_for_backward, state.variables, batch))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"]))
    return (
        parameters,
        2 * _bytes(state) + _bytes(state.variables),
        working + _bytes(state.variables),
    )


def size_stage(
    setup: Setup, sample: jax.ShapeDtypeStruct, samples: int, settings: ExecutionSettings
) -> Sizing:
    """`sample` is the shape of one input, and `samples` their number."""
    on_cpu, stage = jax.default_backend() == "cpu", setup.stage
    sees_images, batch_size = sample.ndim > 1, stage.recipe.batch_size
    columns = settings.devices_per_member if sees_images else 1
    if batch_size % columns:
        raise InputError(
            f"--devices_per_member={columns} must divide the batch size, {batch_size}."
        )
    parameters, held, working = member_memory(setup, sample)
    working = working // columns + int(working * setup.repair.extra_memory)

    # A small network leaves a device partly idle unless its members run at once.
    at_once = settings.member_map == "auto" and parameters < 2**21
    vectorised = settings.member_map == "vmap" or (at_once and not on_cpu)
    layout = Layout.over(jax.devices(), columns, vectorised)

    usable, data = int(_USABLE_SHARE * device_memory()), samples * _bytes(sample)
    large = data > (_MOST_RESIDENT_ON_CPU if on_cpu else usable / 4) or jax.process_count() > 1
    stream = sees_images and (settings.stream == "always" or (settings.stream == "auto" and large))
    streamed = 2**23 if on_cpu else 2**25  # bytes a call; a few calls' worth wait in the queue
    each = held + working * vectorised + data * (stage.inputs == "logits")
    fixed = (4 * streamed if stream else data) + working * (not vectorised)
    gathered = int(_USABLE_SHARE * _process_memory()) // held  # Each reads a checkpoint whole.
    fitting = min((usable - fixed) // each, gathered // layout.rows)
    chunk = settings.members_per_chunk or layout.rows * max(1, fitting)
    chunks = math.ceil(len(stage.members) / chunk)
    if not settings.members_per_chunk:  # Even chunks mostly share one compiled program.
        chunk = layout.padded(math.ceil(len(stage.members) / chunks))
    chunk = min(chunk, len(stage.members))
    per_row = layout.padded(chunk) // layout.rows

    threads = 1
    if at_once and on_cpu and jax.device_count() == 1:
        # A thread for each core, and a few more if that saves a last round with cores idle.
        rounds = max(1, chunk // max(2, joblib.cpu_count()))
        room = 1 + (usable - fixed - chunk * each) // (working + held)
        threads = max(1, min(math.ceil(chunk / rounds), room))
        fixed += (threads - 1) * (working + held)

    # A call should be long enough to hide its overhead, and short enough to heed a signal soon.
    steps = (2**31 if on_cpu else 2**37) // max(working * per_row // threads, 1)
    sent = stream * batch_size * _bytes(sample)
    if setup.repair.needs_regions:  # A mask for each image at most, and another image if streamed.
        sent = 2 * sent + batch_size * _bytes(sample) // 24
    if sent:
        steps = min(steps, streamed // (per_row * sent))
    steps = int(np.clip(steps, 2, min(256, max(2, setup.steps_per_epoch))))
    return Sizing(layout, chunk, steps, stream, threads, fixed + per_row * each, parameters)
