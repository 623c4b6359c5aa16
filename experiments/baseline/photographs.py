"""A PyTorch twin of `run` and `repair` on photographs of 4:3. It makes no intervals for accuracy,
no table and no report, which flatters it.

python -m experiments.baseline.photographs run|repair ALBUM WEIGHTS OUT threads|batch|compiled
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from experiments.baseline.training import one_cycle

_ROWS, _COLUMNS, _PATCH, _SEEDS = 12, 16, 14, 5
_MEAN, _STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def features(
    weights: Path, way: str, files: Sequence[Path], hidden: Tensor | None = None
) -> Tensor:
    """Each image's patches in half precision. Those that are `hidden` are dropped, and zero."""
    size, cores = (_COLUMNS * _PATCH, _ROWS * _PATCH), torch.get_num_threads()
    options: Any = {"img_size": size[::-1], "pretrained_cfg_overlay": {"file": weights}}
    network: Any = timm.create_model("vit_small_patch14_dinov2", True, **options).eval().to(DEVICE)
    blocks: Any = nn.Sequential(network.blocks, network.norm)
    if way == "compiled" and hidden is None:
        blocks = torch.compile(blocks, options={"freezing": True}, dynamic=False)

    def pixels(file: Path) -> Tensor:
        with Image.open(file) as image:
            image.draft("RGB", size)
            small = np.array(image.resize(size, Image.Resampling.BICUBIC))
        return (torch.from_numpy(small).permute(2, 0, 1) / 255 - _MEAN) / _STD

    @torch.no_grad()
    def work(rows: Tensor) -> Tensor:
        images = torch.stack([pixels(files[row]) for row in rows.tolist()]).to(DEVICE)
        x = network._pos_embed(network.patch_embed(images))
        if hidden is None:
            return blocks(x)[:, 1:].half()
        seen, found = ~hidden[rows[0]].to(DEVICE), torch.zeros_like(x[:, 1:])
        found[:, seen] = blocks(x[:, functional.pad(seen, (1, 0), value=True)])[:, 1:]
        return found.half()

    threads = cores if way == "threads" else 1
    batches = torch.arange(len(files)).split(1 if threads > 1 or hidden is not None else 8)
    torch.set_num_threads(cores // threads)
    with ThreadPoolExecutor(threads) as pool:
        found = torch.cat(list(pool.map(work, batches)))
    torch.set_num_threads(cores)
    return found


class Heads(nn.Module):
    """All seeds' patch heads as one product. Results end in `(seeds, concepts)`."""

    def __init__(self, sample: Tensor, concepts: int) -> None:
        super().__init__()
        self.std, self.mean = torch.std_mean(sample.float(), (0, 1))
        self.kernel = nn.Parameter(0.01 * torch.randn(len(self.std), _SEEDS * concepts))
        self.bias = nn.Parameter(torch.zeros(_SEEDS * concepts))

    def scores(self, x: Tensor) -> Tensor:
        kernel = self.kernel / self.std[:, None]
        return (x.float() @ kernel + (self.bias - self.mean @ kernel)).unflatten(-1, (_SEEDS, -1))

    def forward(self, x: Tensor) -> Tensor:
        seen = (x[..., 0] != 0)[..., None, None]
        return self.scores(x).masked_fill(~seen, -math.inf).logsumexp(1) - seen.sum(1).log()


def _fit(kernels: list[Any], biases: list[Any], steps: int, loss: Callable[[], Tensor]) -> None:
    groups = [{"params": kernels, "weight_decay": 1.5}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.01, fused=True)
    schedule = one_cycle(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def _wrong(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logits, truth.unsqueeze(-2).expand_as(logits)
    )


def _predictors(truth: Tensor, labels: Tensor) -> list[Tensor]:
    shapes = (truth.shape[1], 128), (128, 2)
    kernels = [torch.randn(_SEEDS, *s, device=DEVICE).div(s[0] ** 0.5) for s in shapes]
    biases = [torch.zeros(_SEEDS, 1, s[1], device=DEVICE) for s in shapes]

    def loss() -> Tensor:
        rows = torch.randint(len(truth), (_SEEDS, 32))
        logits = (truth[rows] @ kernels[0] + biases[0]).relu() @ kernels[1] + biases[1]
        return functional.cross_entropy(logits.flatten(0, 1), labels[rows].flatten())

    _fit([w.requires_grad_() for w in kernels], [w.requires_grad_() for w in biases], 800, loss)
    return kernels + biases


@torch.no_grad()
def _evidence(heads: Heads, x: Tensor, truth: Tensor, test: Tensor) -> dict[str, Any]:
    """What a verdict reads without regions: each pair's AUCs, agreement and overlap."""
    from sklearn import metrics

    from cbm_jax.metrics.pairs import pair_statistics

    logits, known = heads(x).cpu().numpy().swapaxes(0, 1), truth.cpu().numpy()
    others, units = np.indices(known.shape[1:] * 2)[1], np.arange(len(known))
    maps = heads.scores(x[test]).softmax(1) * truth[test][:, None, None]
    rows = test.cpu().numpy()
    return {
        "pairs": [pair_statistics(own, known, units, others, others < 0) for own in logits],
        "overlaps": torch.minimum(maps[..., None], maps[..., None, :]).sum(1).cpu().numpy(),
        "precision": [metrics.average_precision_score(known[rows], own[rows]) for own in logits],
    }


def _regions(album: Path, table: pd.DataFrame) -> tuple[Tensor, Tensor]:
    """The marked rows, and for each the patches of the first two concepts."""
    boxes = pd.read_csv(album / "boxes.csv")
    rows = np.flatnonzero(table.image.isin(boxes.image))
    masks, cell = torch.zeros(len(table), 2, _ROWS, _COLUMNS, dtype=torch.bool), 640 / _COLUMNS
    for image, concept, *corners in boxes.itertuples(index=False):
        x0, y0, x1, y1 = np.rint(np.divide(corners, cell)).astype(int)
        place = table.image.tolist().index(image), list(table)[3:].index(concept)
        masks[place][y0:y1, x0:x1] = True
    return torch.from_numpy(rows), masks.flatten(2)


def main(job: str, album: Path, weights: Path, out: Path, way: str) -> None:
    table = pd.read_csv(album / "labels.csv")
    files = [album / name for name in table.image]
    truth = torch.tensor(table.iloc[:, 3:].to_numpy("f"), device=DEVICE)
    train, test = (torch.tensor((table.split == name).to_numpy()) for name in ("train", "test"))
    x = features(weights, way, files) if job == "run" else torch.load(out / "features.pt")
    heads, usual = Heads(x[:64], truth.shape[1]).to(DEVICE), train.nonzero()[:, 0]

    def usual_loss() -> Tensor:
        rows = usual[torch.randint(len(usual), (32,))]
        return _wrong(heads(x[rows]), truth[rows])

    found = {}
    if job == "run":
        _fit([heads.kernel], [heads.bias], 400, usual_loss)
        labels = torch.tensor((table.label == "yes").to_numpy(int), device=DEVICE)
        saved = {"heads": heads.state_dict(), "features": x}
        for name, value in (
            saved | {"predictors": _predictors(truth[train], labels[train])}
        ).items():
            torch.save(value, out / f"{name}.pt")
    else:
        heads.load_state_dict(torch.load(out / "heads.pt"))
        marked, masks = _regions(album, table)
        taught, held = marked[train[marked]], marked[~train[marked]]
        # Each region is taken out. For the check, so is a like one elsewhere.
        controls = masks[held].roll(_ROWS * _COLUMNS // 2, 2) & ~masks[held].any(1, keepdim=True)
        hidden = torch.cat([masks[taught], masks[held], controls]).flatten(0, 1)
        rows = torch.cat([taught, held, held]).repeat_interleave(2)
        edited = features(weights, way, [files[row] for row in rows.tolist()], hidden)
        lessons, masks = 2 * len(taught), masks.to(DEVICE)

        def loss() -> Tensor:
            edits = torch.randint(lessons, (6,))
            own = rows[edits]
            of_edits = _wrong(heads(edited[edits])[..., :2], 1 - torch.eye(2).to(DEVICE)[edits % 2])
            of_patches = _wrong(heads.scores(x[own])[..., :2], masks[own].mT.float())
            return usual_loss() + of_edits + of_patches

        def falls() -> np.ndarray:
            return (heads(x[rows[lessons:]]) - heads(edited[lessons:])).detach().cpu().numpy()

        found["falls_before"] = falls()
        _fit([heads.kernel], [heads.bias], 200, loss)
        found["falls_after"] = falls()
        torch.save(heads.state_dict(), out / "repaired.pt")
    found |= _evidence(heads, x[~train], truth[~train], test[~train])
    np.savez(out / "evidence.npz", **found)  # type: ignore[arg-type]


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]), sys.argv[5])
