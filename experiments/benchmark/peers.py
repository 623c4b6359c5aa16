"""Each case in PyTorch, Zennit or Captum, in every way that might be their fastest."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from data_pipelines import sources
from data_pipelines.dataset import Dataset
from data_pipelines.options import Options
from experiments.baseline import auditing, measures, models, probes, stacked, training
from experiments.benchmark import album, work
from experiments.benchmark.work import CONCEPTS, Case, Side

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device() -> tuple[str, int | None]:
    if DEVICE.type == "cpu":
        return "cpu", None
    return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()


def write_inputs(case: Case, folder: Path) -> None:
    """Puts in place what both sides start from."""
    if case.kind == "sweep":
        sources.load("poker_cards", Options())
    elif case.kind in ("verdict", "repair"):
        import timm

        album.write_album(folder / "album")
        network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True)
        safetensors.torch.save_file(network.state_dict(), work.weights_file(folder, case))
    elif case.encoder and not work.weights_file(folder, case).exists():
        model = models.unsettle(models.encoder(case.encoder, CONCEPTS))
        safetensors.torch.save_file(model.state_dict(), work.weights_file(folder, case))


def _precision(tensor_float: bool) -> None:
    """On a GPU, both sides train in TensorFloat-32 and explain in full float32."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tensor_float
    torch.backends.cudnn.benchmark = True


def _format(way: str) -> torch.memory_format:
    last = way.endswith("channels_last") or way == "compiled"
    return torch.channels_last if last else torch.contiguous_format


def _share_cores(way: str) -> int:
    """How many threads a way uses. If it has several, each gets one core."""
    threads = torch.get_num_threads() if way.endswith("threads") else 1
    torch.set_num_threads(torch.get_num_threads() // threads)
    return threads


def _mapped(threads: int, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(threads) as pool:
        return list((pool.map if threads > 1 else map)(function, items))


def _network(case: Case, way: str, folder: Path) -> Any:
    model: Any = models.encoder(case.encoder, CONCEPTS)
    model.load_state_dict(safetensors.torch.load_file(work.weights_file(folder, case)))
    return model.to(DEVICE, memory_format=_format(way)).eval()


def _images(case: Case, way: str) -> torch.Tensor:
    x = torch.from_numpy(work.normalised_images(case)).permute(0, 3, 1, 2)
    return x.to(DEVICE).contiguous(memory_format=_format(way))


def _twin(job: str, case: Case, way: str, folder: Path, out: Path) -> None:
    places = folder / "album", work.weights_file(folder, case), out
    album.cold_start(out, "experiments.baseline.photographs", job, *map(str, places), way)


def _precision_in(out: Path) -> np.ndarray:
    return np.load(out / "evidence.npz")["precision"].mean(keepdims=True)


def verdict(case: Case, way: str, folder: Path) -> Side:
    out = album.emptied(folder / "their_run")
    return Side(lambda: _twin("run", case, way, folder, out), lambda _: _precision_in(out))


def repair(case: Case, way: str, folder: Path) -> Side:
    first = functools.partial(_twin, "run", case, way, folder)
    out, _ = album.after_first(folder / "their_run", first)
    return Side(lambda: _twin("repair", case, way, folder, out), lambda _: _precision_in(out))


def train(case: Case, way: str, folder: Path) -> Side:
    _precision(False)
    start = _network(case, way, folder)
    with torch.no_grad():
        logits = start(_images(case, way)[:1]).cpu().numpy()
    _precision(True)
    images, concepts = (
        torch.from_numpy(a).to(DEVICE).split(case.batch) for a in work.training_data(case)
    )
    members = [copy.deepcopy(start).train() for _ in range(case.seeds)]
    if way == "vmap":
        weights, buffers = torch.func.stack_module_state(members)
        mapped = torch.vmap(
            lambda w, b, x: torch.func.functional_call(members[0], (w, b), x), (0, 0, None)
        )
        forwards: list[Any] = [lambda x: mapped(weights, buffers, x)]
        groups = [list(weights.values())]
    else:
        forwards = [torch.compile(member) if way == "compiled" else member for member in members]
        groups = [list(member.parameters()) for member in members]
    optimizers = [torch.optim.SGD(group, work.RATE, fused=True) for group in groups]

    def run() -> None:
        for forward, optimizer in zip(forwards, optimizers, strict=True):
            for x, y in zip(images, concepts, strict=True):
                optimizer.zero_grad()
                with torch.autocast(DEVICE.type, torch.bfloat16, case.precision == "bfloat16"):
                    z = forward(training.prepare(x).contiguous(memory_format=_format(way))).float()
                (training.concept_loss(z, y.expand_as(z)) * (z.numel() // y.numel())).backward()
                optimizer.step()
        groups[-1][0].sum().item()  # Waits for the device.

    def evidence(_: None) -> np.ndarray:
        if case.encoder != "vgg11_convolutions":
            return logits
        kernel = groups[0][0][0] if way == "vmap" else groups[0][0]
        return (kernel - start.features[0].weight).detach().cpu().numpy()

    return Side(run, evidence)


def sweep(case: Case, way: str, folder: Path) -> Side:
    _precision(True)
    compiled = way == "compiled"

    def run() -> list[float]:
        splits = training.tensors(sources.load("poker_cards", Options()), DEVICE)

        def one(seed: int) -> float:
            *halves, loss = training.independent(
                *splits, seed, "compact", epochs=work.SWEEP_EPOCHS, shift=4, compiled=compiled
            )
            torch.save(nn.ModuleList(halves).state_dict(), folder / f"{way}-{seed}.pt")
            return loss

        if way != "threads":
            return list(map(one, range(work.SWEEP_SEEDS)))
        # All seeds side by side, as ours are, each with its share of the cores.
        torch.set_num_threads(max(1, torch.get_num_threads() // work.SWEEP_SEEDS))
        with ThreadPoolExecutor(work.SWEEP_SEEDS) as pool:
            return list(pool.map(one, range(work.SWEEP_SEEDS)))

    return Side(run, lambda losses: np.mean(losses, keepdims=True))


def lrp(case: Case, way: str, folder: Path) -> Side:
    _precision(False)
    model, images = _network(case, way, folder).requires_grad_(False), _images(case, way)
    measures.zennit_composite(model).register(model)
    # Zennit's folding leaves a zero that some PyTorch versions refuse.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 1e-12
    targets = torch.eye(CONCEPTS, device=DEVICE)

    def copies(image: torch.Tensor) -> torch.Tensor:
        x = (
            image.expand(CONCEPTS, -1, -1, -1)
            .contiguous(memory_format=_format(way))
            .requires_grad_()
        )
        z = model(x)
        return torch.autograd.grad(z, x, z.detach() * targets)[0]

    def run() -> np.ndarray:
        if way == "one_forward":
            z = model(images.requires_grad_())
            each = [
                torch.autograd.grad(z, images, z.detach() * t, retain_graph=True)[0]
                for t in targets
            ]
            maps = torch.stack(each, 1)
        else:
            maps = torch.stack([copies(image) for image in images])
        return maps.permute(0, 1, 3, 4, 2).cpu().numpy()

    return Side(run)


def ig(case: Case, way: str, folder: Path) -> Side:
    from captum.attr import IntegratedGradients

    _precision(False)
    explain = IntegratedGradients(_network(case, way, folder).requires_grad_(False))
    x, rows = _images(case, way), 50 if way.startswith("50") else None

    def run() -> np.ndarray:
        maps = explain.attribute(x, target=3, n_steps=50, internal_batch_size=rows)
        return maps.permute(0, 2, 3, 1).detach().cpu().numpy()

    return Side(run)


def features(case: Case, way: str, folder: Path) -> Side:
    _precision(False)
    model, images = _network(case, way, folder), _images(case, way)
    forward = torch.compile(model) if way == "compiled" else model

    threads = _share_cores(way)

    @torch.inference_mode()
    def one(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, case.precision == "bfloat16"):
            return forward(batch).float()

    def run() -> np.ndarray:
        batches = images.split(1 if way in ("one_by_one", "threads") else len(images))
        return torch.cat(_mapped(threads, one, batches)).cpu().numpy()

    return Side(run)


def ois(case: Case, way: str, folder: Path) -> Side:
    """Every source's helpers cost the same, so a quarter of the sources are timed."""
    (predicted, true), some = work.leaky_concepts(), work.SAMPLED_SOURCES
    helpers = probes.Helpers(DEVICE, compiled=way == "compiled")
    return Side(
        lambda: [helpers.aucs(source, true, some) for source in (predicted, true)],
        scale=CONCEPTS / len(some),
    )


def heads(case: Case, way: str, folder: Path) -> Side:
    """The usual loop is timed for 16 members. The other ways train them all."""
    _precision(True)
    at_once, members = (1, 16) if way == "loop" else (int(way.partition("_")[0]), case.seeds)
    splits, threads = Dataset.from_arrays(*work.cached_features()).splits, _share_cores(way)

    def run() -> np.ndarray:
        train, val = stacked.standardised(splits["train"], splits["val"], DEVICE)
        fit = functools.partial(
            stacked.fit, train=train, val=val, batch_size=case.batch, **work.HEADS
        )
        found = _mapped(threads, fit, [at_once] * (members // at_once))
        torch.save([weights for weights, _ in found], folder / "heads.pt")
        return torch.cat([losses for _, losses in found]).cpu().numpy()

    return Side(run, lambda losses: np.mean(losses, keepdims=True), case.seeds / members)


def audit(case: Case, way: str, folder: Path) -> Side:
    """One seed is timed, after a small audit that compiles. That flatters the peer."""
    _precision(False)
    test = sources.load("poker_cards", Options()).splits["test"]
    helpers = probes.Helpers(DEVICE, compiled=way == "compiled")
    helpers.aucs(test.concepts, test.concepts, [0])
    return Side(
        lambda: auditing.audit(folder / "audited.safetensors", test, helpers),
        lambda found: np.array([found[metric] for metric in work.AUDITED]),
        case.seeds,
    )
