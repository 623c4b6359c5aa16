"""Several real processes on this machine, and a bucket that an emulator serves to them."""

import contextlib
import socket
import subprocess
import sys
import time

from tests.support import start


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextlib.contextmanager
def hosts(count, arguments, environment=lambda host: {}):
    """Starts Python with `arguments(host)` for each, and the flags that join them."""
    cluster = [f"--coordinator=127.0.0.1:{free_port()}", f"--num_processes={count}"]
    processes = [
        start(*arguments(i), *cluster, f"--process_id={i}", environment=environment(i))
        for i in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@contextlib.contextmanager
def emulated_bucket():
    """Yields the variables that point the client at `gs://bucket`, here and anonymously."""
    port = free_port()
    serve = ["start", "-H127.0.0.1", f"--port={port}", "--default-bucket=bucket", "-qM"]
    emulator = [sys.executable, "-m", "gcp_storage_emulator", *serve]
    with subprocess.Popen(emulator, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield {
                "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
                "FSSPEC_GCS_TOKEN": "anon",
                "NO_GCE_CHECK": "true",  # Or gcsfs may ask the metadata address where it is.
                "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # That would call Google's own API.
                "EPATH_USE_TF": "false",
            }
        finally:
            server.kill()


# The command line, but it sends itself a signal when it first calls `module:Class.function`.
SIGNALLED = """
import os, pkgutil, sys
from cbm_jax.cli.main import main
number, (owner, _, name) = int(sys.argv[1]), sys.argv[2].rpartition(".")
owner = pkgutil.resolve_name(owner)
usual = getattr(owner, name)
def signalled(*arguments, **keywords):
    setattr(owner, name, usual)
    os.kill(os.getpid(), number)
    return usual(*arguments, **keywords)
setattr(owner, name, signalled)
sys.exit(main(sys.argv[3:]))
"""
PHASES = {
    "start-up": "cbm_jax.runs.hosts._check_shared",
    "data": "cbm_jax.training.job.load_all",
    "first step": "cbm_jax.training.loop.for_few_runs",
    "training": "cbm_jax.runs.history.History.end_epoch",
    "saving": "cbm_jax.runs.checkpoints.Chunk.save",
    "audit": "cbm_jax.auditing.saving.take_steps",
    "report": "cbm_jax.concluding.write_report",
}


def cbm_jax(arguments, signal=None, phase=None):
    return (
        ("-c", SIGNALLED, signal, PHASES[phase], *arguments)
        if signal
        else ("-m", "cbm_jax", *arguments)
    )
