"""How time and memory grow with members, images and samples. Each size gets a fresh process.

python -m experiments.scaling heads|memory|streaming|ois
"""

from __future__ import annotations

import functools
import io
import logging
import multiprocessing
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import cbm_jax
from cbm_jax.training.feed import Feed, Samples
from cbm_jax.training.layout import Layout
from experiments.output import print_and_save

Row = dict[str, float]
_SIZED = (
    ("compact", 64, 32, 30),
    ("resnet18", 128, 32, 5),
    ("resnet50", 224, 16, 1),
    ("vgg11_bn", 299, 8, 1),
)


def _megabytes(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) // 1024


def _train(data: Any, **settings: Any) -> tuple[float, float]:
    """Seconds spent training, and seconds spent tracing and compiling."""
    compiling = []

    def note(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiling.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        cbm_jax.train(data, out=out, modes="joint", epochs=1, **settings)
    return time.perf_counter() - began - sum(compiling), sum(compiling)


def heads(count: int) -> Row:
    """Joint models on 5,000 vectors of 384 features with 112 concepts, from a cold start."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 384)).astype(np.float32)
    data = cbm_jax.Dataset.from_arrays(x, x[:, :112] > 0, x[:, :10].argmax(1))
    training, compiling = _train(data, encoder="linear", seeds=range(count))
    return {
        "members": count,
        "seconds_a_member": training / count,
        "compile_seconds": compiling,
        "peak_mb": _megabytes("VmHWM"),
    }


def memory(case: int) -> dict[str, Any]:
    """The plan's estimate, beside how far training raises the process's peak."""
    encoder, side, batch, count = _SIZED[case]
    data = cbm_jax.load_dataset("poker_cards", num_samples=3 * batch, image_size=side)
    logging.basicConfig(stream=(plan := io.StringIO()))
    logging.getLogger("cbm_jax").setLevel(logging.INFO)
    jax.numpy.zeros(1).block_until_ready()
    train = functools.partial(_train, data, encoder=encoder, batch_size=batch, seeds=range(count))
    train(dry_run=True)
    before = _megabytes("VmRSS")
    train()
    [estimate, *_] = re.findall(r"about ([\d.]+) GB", plan.getvalue())
    return {
        **dict(zip(("encoder", "image_size", "batch_size", "members"), _SIZED[case], strict=True)),
        "estimate_gb": float(estimate),
        "growth_gb": (_megabytes("VmHWM") - before) / 1024,
    }


def streaming(count: int) -> Row:
    """Resident memory leaves out mapped files, which are the page cache. Run it twice: the
    first run also draws the images.
    """
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, _megabytes("RssAnon"))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    training, _ = _train("poker_cards", num_samples=count, seeds=0, stream="always")
    resident, train = peak, cbm_jax.load_dataset("poker_cards", num_samples=count).splits["train"]
    samples, steps = Samples(train.images, train.concepts, train.labels), len(train) // 32
    began = time.perf_counter()
    for block in Feed(samples, [0], 32, 64, Layout.over(jax.devices()), True).blocks(0, steps):
        block.streamed.block_until_ready()
    supply = len(train) / (time.perf_counter() - began)
    return {
        "images": count,
        "peak_mb": resident,
        "input_a_second": round(supply),
        "trained_a_second": round(len(train) / training),
    }


def ois(count: int) -> Row:
    rng = np.random.default_rng(0)
    true = rng.random((count, 112)) < 0.2
    began = time.perf_counter()
    cbm_jax.metrics.oracle_impurity(0.6 * true + 0.4 * rng.random(true.shape), true)
    seconds = time.perf_counter() - began
    return {"concepts": 112, "samples": count, "seconds": seconds, "peak_mb": _megabytes("VmHWM")}


def _in_fresh_process(function: Callable[[int], Row], size: int) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, size).result()


if __name__ == "__main__":
    function, sizes = {
        "heads": (heads, (256, 2560)),
        "memory": (memory, range(len(_SIZED))),
        "streaming": (streaming, (10_000, 100_000)),
        "ois": (ois, (600, 6000)),
    }[sys.argv[1]]
    rows = (_in_fresh_process(function, int(size)) for size in sys.argv[2:] or sizes)
    print_and_save(f"scaling_{sys.argv[1]}", rows)
