"""Joining other hosts, and the process-wide settings that a job may ask for."""

from __future__ import annotations

import contextlib
import os
import secrets
import time
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from cbm_jax.config.groups import ClusterSettings
from cbm_jax.interruption import saving
from cbm_jax.ops.agreement import from_each_host, together, wait_for_all_hosts
from cbm_jax.runs.folder import RunFolder
from data_pipelines.buckets import children, in_bucket, resolve
from data_pipelines.errors import InputError, listing
from data_pipelines.files import remove, write_text

_PATIENCE = 5.0  # Seconds in which a network file system may not yet show another host's file.


@contextlib.contextmanager
def on_all_hosts(settings: ClusterSettings, folder: RunFolder) -> Iterator[None]:
    """Around a job: joins the other hosts, if asked to, and stops when any of them does."""
    _join(settings)
    with saving() if jax.process_count() > 1 else contextlib.nullcontext(), together():
        if jax.process_count() > 1:
            _check_shared(folder)
        yield


def _join(settings: ClusterSettings) -> None:
    """It must come before any use of a device."""
    if jax.distributed.is_initialized() or not (settings.cluster or settings.coordinator):
        return
    # That service would swallow SIGTERM, for a program that never asks it whether one came.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX has several detectors for TPUs, and tries them in turn if none is named.
    method = {"slurm": "slurm", "tpu": None, None: "deactivate"}[settings.cluster]
    try:
        told = settings.coordinator or _detected_coordinator(method)
        jax.distributed.initialize(
            settings.coordinator,
            settings.num_processes,
            settings.process_id,
            coordinator_bind_address=settings.bind_address or told,
            cluster_detection_method=method,
        )
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"Could not join the other hosts: {error!r}") from error


def _detected_coordinator(method: str | None) -> str | None:
    """JAX would listen on every interface, and has no public way to ask for this address."""
    from jax._src.clusters import ClusterEnv

    given = os.environ.get("JAX_COORDINATOR_ADDRESS")
    return ClusterEnv.auto_detect_unset_distributed_params(given, None, None, None, method, 300)[0]


def _check_shared(folder: RunFolder) -> None:
    """Each host looks for a file that the first has just written, wherever it has mounted it."""
    probe = folder.path / f".hosts-{from_each_host(secrets.randbits(31))[0, 0]}"
    try:
        if is_primary():
            write_text(probe, "cbm-jax is checking that all hosts see this folder.\n")
        wait_for_all_hosts()
        deadline = time.monotonic() + _PATIENCE
        while not (seen := probe in children(folder.path)) and time.monotonic() < deadline:
            time.sleep(0.2)
        blind = np.flatnonzero(from_each_host(not seen)[:, 0])
    finally:
        if is_primary():
            remove(probe)
    if len(blind):
        raise InputError(
            f"The hosts do not share {folder.shown}: what process 0 writes there is not seen by "
            f"process {listing(blind)}. Give --out a folder that all mount, or gs://BUCKET/NAME."
        )


def is_primary() -> bool:
    """Whether this is the host that writes what there is only one of."""
    return jax.process_index() == 0


@contextlib.contextmanager
def working_in(folder: RunFolder) -> Iterator[None]:
    """The primary host holds the folder's lock for all."""
    with folder.locked() if is_primary() else contextlib.nullcontext():
        wait_for_all_hosts()
        yield
        wait_for_all_hosts()


@contextlib.contextmanager
def compiling_into(cache: str | None) -> Iterator[None]:
    if cache is None:
        yield
        return
    wanted: dict[str, object] = {
        "jax_compilation_cache_dir": str(resolve(cache)),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    if in_bucket(resolve(cache)):  # XLA would take the address for a folder on this disk.
        wanted["jax_persistent_cache_enable_xla_caches"] = "none"
    before = {name: getattr(jax.config, name) for name in wanted}

    def apply(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(wanted)
    try:
        yield
    finally:
        apply(before)
