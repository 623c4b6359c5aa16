"""Runs each side in a process of its own, checks that they agree, and times them in turns."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.files import write_csv
from experiments.benchmark.work import BFLOAT16_CASES, CASES, Case, Side, cpu

_side: Side  # In a worker process: the work that it holds.


def _call(module: str, name: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(f"experiments.benchmark.{module}"), name)(*arguments)


def _begin(module: str, case: Case, way: str, folder: Path) -> tuple[Any, ...]:
    """The time of the first run, which compiles, and its evidence, scale and basis."""
    global _side
    _side = _call(module, case.kind, case, way, folder)
    began = time.perf_counter()
    result = _side.run()
    return time.perf_counter() - began, _side.evidence(result), _side.scale, _side.basis


def _time() -> tuple[float, float]:
    """The time of one run, and that scaled to the whole work."""
    began = time.perf_counter()
    _side.run()
    seconds = time.perf_counter() - began
    return seconds, seconds * _side.scale


def _device(module: str) -> tuple[str, float]:
    name, peak = _call(module, "device")
    own = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    on_host = max(usage.ru_maxrss for usage in own) * (1 if sys.platform == "darwin" else 1024)
    return name, (peak or on_host) / 2**20


class Runner:
    """One side of a case, done one way."""

    def __init__(self, module: str, case: Case, way: str, folder: Path) -> None:
        self.module, self.way, self.pool = module, way, _process()
        begun = self.pool.submit(_begin, module, case, way, folder)
        self.first, self.evidence, scale, self.basis = begun.result()
        # A case with no rounds is timed from a cold start.
        cold = self.first, self.first * scale
        self.times = [self.pool.submit(_time).result() if case.rounds else cold]

    def distance(self, other: Runner) -> float:
        return float(np.linalg.norm(self.evidence - other.evidence) / np.linalg.norm(self.evidence))

    @property
    def seconds(self) -> float:
        return statistics.median(scaled for _, scaled in self.times)

    @property
    def compile_seconds(self) -> float:
        return max(0.0, self.first - statistics.median(own for own, _ in self.times))


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure(name: str, case: Case, folder: Path, accelerated: bool) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:

        def runner(module: str, way: str) -> Runner:
            made = Runner(module, case, way, folder)
            stack.callback(made.pool.shutdown)
            print(f"  {name}, {module}, {way}: {made.seconds:.4g} s", file=sys.stderr, flush=True)
            return made

        with _process() as pool:
            pool.submit(
                _call, "ours" if case.kind == "audit" else "peers", "write_inputs", case, folder
            ).result()
        # Both sides train in TensorFloat-32 on a GPU, whose rounding flips some ReLUs and pools.
        tolerance = case.tolerance * (
            10 if accelerated and case.encoder == "vgg11_convolutions" else 1
        )
        ours, peers, tried = runner("ours", "auto"), [], {}
        maps = ("loop", "vmap") if accelerated and case.kind in ("train", "sweep", "heads") else ()
        for module, way in [*(("ours", way) for way in maps), *(("peers", w) for w in case.ways)]:
            new = runner(module, way)
            tried[f"{module}:{way}"] = new.seconds
            if not (gap := new.distance(ours)) <= tolerance:
                raise SystemExit(f"{name}: {module} ({way}) and ours differ by {gap:.2g}.")
            if module == "peers":
                peers.append(new)
            else:
                new.pool.shutdown()

        # One timing is too noisy to rule out a close second, so the best two go on.
        peers = sorted(peers, key=lambda side: side.seconds)[:2]
        peers = [side for side in peers if side.seconds < 1.25 * peers[0].seconds]
        for side in (ours, *peers) * case.rounds:
            side.times.append(side.pool.submit(_time).result())
        if not case.rounds:  # A second cold start, after the peer's, evens out a drift in speed.
            ours.times += runner("ours", "auto").times
        peer = min(peers, key=lambda side: side.seconds)
        (device, ours_peak), (_, peer_peak) = (
            s.pool.submit(_device, s.module).result() for s in (ours, peer)
        )
        peak_rate = ours.pool.submit(_call, "ours", "matmul_peak", case.precision).result()
    row = {
        "case": name,
        "peer": f"{case.peer} ({peer.way})",
        "ours_s": ours.seconds,
        "peer_s": peer.seconds,
        "speedup": peer.seconds / ours.seconds,
        "target": case.target,
        "ours_over_basis": ours.basis and ours.seconds / ours.basis,
        "ours_compile_s": ours.compile_seconds if case.rounds else None,
        "peer_compile_s": peer.compile_seconds if case.rounds else None,
        "ours_peak_mb": ours_peak,
        "peer_peak_mb": peer_peak,
        "difference": peer.distance(ours),
        "device": cpu()[0] if device == "cpu" else device,
        "matmul_gflops": peak_rate,
        "ways_tried_s": " ".join(f"{way}={seconds:.4g}" for way, seconds in tried.items()),
    }
    return {key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()}


def main() -> None:
    every = CASES | BFLOAT16_CASES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(every)}")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark.csv"))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(every):
        parser.error(f"there is no case {unknown.pop()}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs the GPU too.

    with _process() as pool:
        devices = [pool.submit(_device, module).result()[0] for module in ("ours", "peers")]
    if devices.count("cpu") == 1:
        print(
            f"Not like for like: JAX is on {devices[0]}, and PyTorch on {devices[1]}.",
            file=sys.stderr,
        )
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"  # Both sides compile afresh.
        for name in arguments.cases or (every if cpu()[1] or devices[0] != "cpu" else CASES):
            rows.append(measure(name, every[name], Path(folder), devices[0] != "cpu"))
            write_csv(arguments.out, list(rows[0]), [list(row.values()) for row in rows])

    print(f"{'case':28}{'peer':36}{'ours s':>9}{'peer s':>9}{'speedup':>9}{'target':>8}")
    for row in rows:
        figures = "".join(f"{row[key]:9.3g}" for key in ("ours_s", "peer_s", "speedup"))
        print(f"{row['case']:28}{row['peer']:36}{figures}{row['target'] or '':>8}")
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
