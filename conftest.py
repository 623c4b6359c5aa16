"""Settings for every test, docstring examples included."""

import fnmatch
import gc
import os
import shutil
import signal
import tempfile
from importlib.metadata import version

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# The networks here are tiny, so compiling is most of the time. `make parity` runs optimised code.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Each core has a worker already, so more threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Where XLA still has its plainer way of writing kernels, that compiles in half the time.
_PLAIN = " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", f"--xla_cpu_parallel_codegen_split_count=1{_PLAIN}")
gc.set_threshold(200_000, 20, 100)  # Tracing makes many objects, and few of them are garbage.


def pytest_configure(config):
    """Gives the workers, and the processes that they start, one scratch cache."""
    # A shell starts a background job with Ctrl-C ignored, and our servers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput"):
        scratch = tempfile.mkdtemp(prefix="cbm-jax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
        os.environ["CBM_JAX_CACHE"] = scratch
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/xla"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def pytest_collection_modifyitems(config, items):
    patterns = (config.rootpath / "tests/slow.txt").read_text().splitlines()
    for item in items:
        if any(fnmatch.fnmatchcase(item.nodeid, pattern) for pattern in patterns):
            item.add_marker("slow")
