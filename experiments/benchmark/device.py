"""How fast this machine's devices train a sweep, by the members' number, mapping and precision.

It first times a run and a repair on 1,000 generated photographs. It needs no network
and no dataset, and stops starting rows when its time is up.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from jax.sharding import Mesh, PartitionSpec

from cbm_jax import core
from cbm_jax.encoders.weights import to_state_dict
from data_pipelines.files import write_csv
from experiments.benchmark import album, ours, work

_FIGURES = ("devices", "member_steps_a_second", "share_of_peak", "pytorch_on_one", "left_out")


def _seconds(run: Callable[[], Any]) -> float:
    """The quicker of two calls, after one that compiles."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times[1:])


@functools.cache
def _trainer(case: work.Case) -> tuple[Any, Any, core.Batch]:
    encoder = core.encoder(case.encoder, work.CONCEPTS, dtype=jnp.dtype(case.precision))
    model = core.CBM(encoder, core.Logit())
    init, step = core.make_trainer(model, core.concept_loss(), optax.sgd(work.RATE))
    images, concepts = (array[: case.batch] for array in work.training_data(case))
    return init, step, core.Batch(images / np.float32(255), concepts)


def _in_jax(case: work.Case, members: int, way: str) -> tuple[float, int]:
    """The seconds of a call, and the devices that it used."""
    init, step, batch = _trainer(case)
    devices = jax.local_devices()[: np.gcd(members, jax.local_device_count())]
    first = jax.jit(init)(jax.random.key(0), batch.inputs)

    @functools.partial(jax.jit, donate_argnums=0)
    @functools.partial(
        jax.shard_map,
        mesh=Mesh(np.array(devices), ("members",)),
        in_specs=(PartitionSpec("members"), PartitionSpec()),
        out_specs=PartitionSpec("members"),
        check_vma=False,
    )
    def steps(states: core.State, batch: core.Batch) -> core.State:
        def one(state: core.State) -> core.State:
            return jax.lax.fori_loop(0, case.steps, lambda _, state: step(state, batch)[0], state)

        return jax.vmap(one)(states) if way == "vmap" else jax.lax.map(one, states)

    states = jax.vmap(lambda _: first)(jnp.arange(members))
    batch = jax.device_put(batch)

    def run() -> None:
        nonlocal states
        states = jax.block_until_ready(steps(states, batch))

    return _seconds(run), len(devices)


@functools.cache
def _operations(case: work.Case) -> float:
    """Of one member's step, as the compiler counts them."""
    init, step, batch = _trainer(case)
    state = jax.eval_shape(init, jax.random.key(0), batch.inputs)
    costs: Any = jax.jit(step).lower(state, batch).compile().cost_analysis()
    return costs["flops"]


def _in_pytorch(case: work.Case) -> float:
    """The seconds that one member takes, in a loop over members, on one device."""
    import torch

    from experiments.baseline import models, training

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    model: Any = models.encoder(case.encoder, work.CONCEPTS)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), work.RATE, fused=True)
    images, y = (torch.tensor(a[: case.batch], device=device) for a in work.training_data(case))
    x = training.prepare(images)

    def run() -> None:
        for _ in range(case.steps):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, case.precision == "bfloat16"):
                loss = training.concept_loss(model(x), y)
            loss.backward()
            optimizer.step()
        next(model.parameters()).sum().item()  # Waits for the device.

    return _seconds(run)


def _photographs(precision: str) -> dict[str, float]:
    """The seconds of `run` and `repair` from a cold start. Random weights take just as long."""
    with tempfile.TemporaryDirectory() as name:
        folder, out = album.write_album(Path(name, "album")), Path(name, "work")
        backbone, rng = core.encoder("dinov2_small", 0), np.random.default_rng(0)
        shapes = jax.eval_shape(backbone.init, jax.random.key(0), np.ones((1, 224, 224, 3), "f"))
        weights = jax.tree.map(lambda s: rng.normal(s.ndim == 1, 0.02, s.shape).astype("f"), shapes)
        safetensors.numpy.save_file(to_state_dict(weights), file := folder / "w.safetensors")
        seconds = {}
        for flags in (
            [*album.run_flags(folder, file, out), f"--precision={precision}"],
            ["repair", f"--out={out / 'run'}", f"--regions={folder / 'boxes.csv'}"],
        ):
            album.cold_start(out, "cbm_jax", *flags)
            seconds[f"{flags[0]}_s"] = round(float((out / "seconds").read_text()), 1)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoders", nargs="+", default=["compact", "resnet18"])
    parser.add_argument("--members", nargs="+", type=int, default=[1, 64, 8])
    parser.add_argument("--precisions", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--image_size", type=int, default=64)
    parser.add_argument("--steps", type=int, help="in a call; 20, or 1 on a CPU")
    parser.add_argument("--minutes", type=float, default=8, help="after which no row starts")
    parser.add_argument("--out", type=Path, default=Path("runs/bench_device.csv"))
    parser.add_argument("--no_photographs", action="store_true", help="leave out that job")
    given = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.
    jax.config.update("jax_default_matmul_precision", "high")  # As in a run.
    steps = given.steps or (1 if jax.default_backend() == "cpu" else 20)
    has_peer = all(map(importlib.util.find_spec, ("torch", "torchvision")))
    peak, peer = functools.cache(ours.matmul_peak), functools.cache(_in_pytorch)
    deadline, rows = time.monotonic() + 60 * given.minutes, list[dict[str, Any]]()

    if not given.no_photographs:
        jobs = [{"precision": name} | _photographs(name) for name in given.precisions]
        print(*jobs, sep="\n", flush=True)
        file = given.out.with_stem(f"{given.out.stem}_photographs")
        write_csv(file, list(jobs[0]), [list(job.values()) for job in jobs])
    grid = itertools.product(given.encoders, given.members, given.precisions, ("loop", "vmap"))
    for encoder, members, precision, way in grid:
        case = work.Case(
            "train", "", (), None, encoder, given.image_size, steps=steps, precision=precision
        )
        row: dict[str, Any] = {"device": ours.device()[0], "encoder": encoder, "members": members}
        row |= {"precision": precision, "member_map": way} | dict.fromkeys(_FIGURES, "")
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("out of time")
            seconds, devices = _in_jax(case, members, way)
            rate = members * steps / seconds
            share = rate * _operations(case) / (1e9 * peak(precision) * devices)
            theirs = round(steps / peer(case), 2) if has_peer else ""
            row |= zip(
                _FIGURES, (devices, round(rate, 2), round(share, 4), theirs, ""), strict=True
            )
        except (TimeoutError, jax.errors.JaxRuntimeError) as error:  # Such as too little memory.
            row["left_out"] = str(error).splitlines()[0]
        rows.append(row)
        print(*(f"{name}={value}" for name, value in row.items() if value != ""), flush=True)
        write_csv(given.out, list(row), [list(each.values()) for each in rows])
    print(f"Wrote {given.out}")


if __name__ == "__main__":
    main()
