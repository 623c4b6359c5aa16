"""Each case in cbm_jax, through its public names alone."""

from __future__ import annotations

import functools
import shutil
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import safetensors.numpy

import cbm_jax
from cbm_jax import core
from experiments.benchmark import album, work
from experiments.benchmark.work import CONCEPTS, Case, Side


def device() -> tuple[str, int | None]:
    """Its name, and its peak memory if that is not the host's."""
    first = jax.devices()[0]
    return first.device_kind, (first.memory_stats() or {}).get("peak_bytes_in_use")


def _first_run(case: Case, folder: Path, out: Path) -> None:
    flags = album.run_flags(folder / "album", work.weights_file(folder, case), out)
    album.cold_start(out, "cbm_jax", *flags, f"--precision={case.precision}")


def _precision_in(out: Path, repair: str) -> np.ndarray:
    table = pd.read_csv(out / "run" / "results.csv")
    rows = (table.metric == "concept_average_precision") & (table.split == "test")
    return (
        table.value[rows & (table.get("repair", "none") == repair)].to_numpy().mean(keepdims=True)
    )


def verdict(case: Case, way: str, folder: Path) -> Side:
    out, images = album.emptied(folder / "our_run"), np.ones((64, 168, 224, 3), np.float32)
    one_pass = _pass(case, folder, images)
    seconds = min(timeit.repeat(one_pass, number=1, repeat=3)) * album.PHOTOGRAPHS / len(images)
    run = functools.partial(_first_run, case, folder, out)
    return Side(run, lambda _: _precision_in(out, "none"), basis=seconds)


def repair(case: Case, way: str, folder: Path) -> Side:
    out, seconds = album.after_first(
        folder / "our_run", functools.partial(_first_run, case, folder)
    )
    flags = f"--out={out / 'run'}", f"--regions={folder / 'album' / 'boxes.csv'}"
    run = functools.partial(album.cold_start, out, "cbm_jax", "repair", *flags)
    return Side(run, lambda _: _precision_in(out, "auto"), basis=seconds)


def train(case: Case, way: str, folder: Path) -> Side:
    bare, file = case.encoder == "vgg11_convolutions", work.weights_file(folder, case)
    name = "vgg11_bn_pooled" if bare else case.encoder
    model = core.CBM(core.encoder(name, CONCEPTS, dtype=jnp.dtype(case.precision)), core.Logit())
    init, step = core.make_trainer(model, core.concept_loss(), optax.sgd(work.RATE))
    start = cbm_jax.import_weights(name, file)
    if bare:
        saved = safetensors.numpy.load_file(file)
        start["params"]["encoder"]["fc"] = {
            "kernel": saved["fc.weight"].T,
            "bias": saved["fc.bias"],
        }

    images, concepts = work.training_data(case)
    keys = jax.random.split(jax.random.key(0), case.seeds)
    states = jax.jit(jax.vmap(init, (0, None, None)))(keys, images[:1].astype("f"), start)
    batches = core.Batch(
        *(jnp.asarray(x.reshape(case.steps, case.batch, *x.shape[1:])) for x in (images, concepts))
    )

    @functools.partial(jax.jit, donate_argnums=0)
    def steps(states: core.State, batches: core.Batch) -> core.State:
        def on_pixels(state: core.State, batch: core.Batch) -> tuple[core.State, jax.Array]:
            return step(state, batch._replace(inputs=(batch.inputs / 255 - 0.5) / 0.25))

        def one(state: core.State) -> core.State:
            return jax.lax.scan(on_pixels, state, batches)[0]

        return jax.vmap(one)(states) if way == "vmap" else jax.lax.map(one, states)

    def run() -> None:
        nonlocal states
        states = jax.block_until_ready(steps(states, batches))

    def evidence(_: None) -> np.ndarray:
        if bare:  # How the steps moved the first kernel, which every other gradient feeds.
            before, after = (
                variables["params"]["encoder"]["features.0"]["kernel"]
                for variables in (start, states.variables)
            )
            return np.asarray(after[0] - before).transpose(3, 2, 0, 1)
        with jax.default_matmul_precision("highest"):  # Dropout differs, so compare the networks.
            network = cbm_jax.import_encoder(name, file)
            return np.asarray(jax.jit(lambda f, x: f(x))(network, work.normalised_images(case)[:1]))

    return Side(run, evidence)


def sweep(case: Case, way: str, folder: Path) -> Side:
    def run() -> list[float]:
        epochs: list[Any] = []
        cbm_jax.train(
            "poker_cards",
            out=tempfile.mkdtemp(dir=folder),
            modes="independent",
            seeds=range(work.SWEEP_SEEDS),
            epochs=work.SWEEP_EPOCHS,
            head="global",
            augmentation="shift",
            member_map=way,
            callbacks=epochs.append,
        )
        return [
            min(e.figures["val_loss"] for e in epochs if (e.stage, e.seed) == ("encoder", seed))
            for seed in range(work.SWEEP_SEEDS)
        ]

    return Side(run, lambda losses: np.mean(losses, keepdims=True))


def lrp(case: Case, way: str, folder: Path) -> Side:
    fn = cbm_jax.import_encoder(case.encoder, work.weights_file(folder, case))
    x = jnp.asarray(work.normalised_images(case))

    @jax.jit
    def maps(fn: Any, x: jax.Array) -> jax.Array:
        return jax.vmap(cbm_jax.attribution.lrp(fn), (None, 0), 1)(x, jnp.arange(CONCEPTS))

    return Side(lambda: np.asarray(maps(fn, x)))


def ig(case: Case, way: str, folder: Path) -> Side:
    fn = cbm_jax.import_encoder(case.encoder, work.weights_file(folder, case))
    explain, x = cbm_jax.attribution.integrated_gradients(fn), work.normalised_images(case)
    return Side(lambda: np.asarray(explain(x, 3)))


def ois(case: Case, way: str, folder: Path) -> Side:
    predicted, true = work.leaky_concepts()
    return Side(
        lambda: cbm_jax.metrics.oracle_impurity(predicted, true),
        lambda result: np.array([result.purity, result.oracle])[:, work.SAMPLED_SOURCES],
    )


def heads(case: Case, way: str, folder: Path) -> Side:
    arrays = work.cached_features()

    def run() -> np.ndarray:
        losses = np.full(case.seeds, np.inf)

        def note(epoch: Any) -> None:
            losses[epoch.member] = min(losses[epoch.member], epoch.figures["val_loss"])

        cbm_jax.train(
            cbm_jax.Dataset.from_arrays(*arrays),
            out=tempfile.mkdtemp(dir=folder),
            encoder="linear",
            modes="joint",
            seeds=range(case.seeds),
            batch_size=case.batch,
            member_map=way,
            callbacks=note,
            **work.HEADS,
        )
        return losses

    return Side(run, lambda losses: np.mean(losses, keepdims=True))


def features(case: Case, way: str, folder: Path) -> Side:
    return Side(_pass(case, folder, work.normalised_images(case)))


def _pass(case: Case, folder: Path, images: np.ndarray) -> Callable[[], np.ndarray]:
    file, x = work.weights_file(folder, case), jnp.asarray(images)
    fn = cbm_jax.import_encoder("dinov2_small", file, dtype=jnp.dtype(case.precision))
    at_once, in_turn = jax.jit(lambda fn, x: fn(x)), jax.jit(jax.lax.map)
    if jax.default_backend() != "cpu":
        return lambda: np.asarray(at_once(fn, x))

    def run() -> np.ndarray:
        """As a run with a frozen encoder does: one image at a time, in each of two threads."""
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(lambda half: np.asarray(in_turn(fn, half[:, None])), jnp.split(x, 2))
        return np.concatenate(list(halves))[:, 0]

    return run


def write_inputs(case: Case, folder: Path) -> None:
    """Trains the models that both sides audit."""
    if case.kind == "audit":
        seeds = range(case.seeds)
        run = cbm_jax.train("poker_cards", out=folder / "run", modes="independent", seeds=seeds)
        cbm_jax.load_model(run, seed=0).export(folder / "audited.safetensors")


def audit(case: Case, way: str, folder: Path) -> Side:
    run = shutil.copytree(folder / "run", Path(tempfile.mkdtemp(dir=folder), "run"))

    def evidence(rows: list[dict[str, Any]]) -> np.ndarray:
        own = {row["metric"]: row["value"] for row in rows if not (row["seed"] or row["variant"])}
        return np.array([own[metric] for metric in work.AUDITED])

    return Side(lambda: cbm_jax.audit(run), evidence)


def matmul_peak(precision: str = "float32") -> float:
    """The best rate of a large matrix product, in GFLOP/s."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    x, square, times = (
        jax.random.normal(jax.random.key(0), (side, side), jnp.dtype(precision)),
        jax.jit(lambda x: x @ x),
        [],
    )
    for _ in range(8):
        began = time.perf_counter()
        square(x).block_until_ready()
        times.append(time.perf_counter() - began)
    return 2 * side**3 / min(times) / 1e9
