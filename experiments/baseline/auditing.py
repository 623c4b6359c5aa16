"""The heavy parts of an audit in PyTorch and Zennit, for one exported model of the quick preset.

It has the maps, removal and isolation, both impurity scores' helpers, inter-concept leakage (from
scikit-learn) and random interventions. It leaves out the rest of our default audit: shared
evidence, shortcuts, concept-task leakage, the other policies, the gallery, and every interval.
"""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import safetensors.torch
import torch
from scipy import special
from sklearn.feature_selection import mutual_info_regression
from torch import nn
from torch.nn import functional

from data_pipelines.dataset import Split
from experiments.baseline import measures, models
from experiments.baseline.probes import Helpers, roc_aucs
from experiments.baseline.training import prepare

_SAMPLES, _BATCH = 600, 64


def audit(file: Path, test: Split, helpers: Helpers) -> dict[str, float]:
    count, device = test.concepts.shape[1], helpers.device
    encoder: Any = models.encoder("compact_local", count)
    predictor = models.predictor(count, int(test.labels.max()) + 1)
    model: Any = nn.ModuleDict({"encoder": encoder, "predictor": predictor})
    model.load_state_dict(safetensors.torch.load_file(file))
    model.to(device, memory_format=torch.channels_last).eval().requires_grad_(False)

    def predict(images: np.ndarray) -> np.ndarray:
        batches = torch.tensor(images, device=device).split(_BATCH)
        return torch.cat([encoder(prepare(batch)) for batch in batches]).sigmoid().cpu().numpy()

    predicted, regions = predict(test.images), test.regions
    assert regions is not None
    rows = np.sort(np.random.default_rng(0).permutation(len(test))[:_SAMPLES])
    places, concepts = np.nonzero(((predicted >= 0.5) & (test.concepts == 1))[rows])
    images, own = test.images[rows[places]], regions.masks(rows[places], concepts)
    every = np.array(
        [
            regions.masks(np.full(len(j), i), j).any(0)
            for i in rows
            for j in [np.flatnonzero(regions.present[i])]
        ]
    )[places]

    def by_concept(top: np.ndarray, bottom: np.ndarray) -> float:
        return float(np.mean(np.bincount(concepts, top) / np.bincount(concepts, bottom)))

    positive = _maps(encoder, images, concepts, device).clip(min=0).sum(1)
    removed = predict(images * ~own[..., None]) < 0.5
    isolated = predict(images * ~(every & ~own)[..., None]) < 0.5
    others = (test.concepts[rows[places]] == 1) & (np.arange(count) != concepts[:, None])
    purity, oracle = (
        helpers.aucs(source, test.concepts, range(count)) for source in (predicted, test.concepts)
    )
    return {
        "relevance_share_positive": by_concept(*((positive * m).sum((1, 2)) for m in (own, every))),
        "removal_own": by_concept(removed[np.arange(len(places)), concepts], np.ones(len(places))),
        "isolation_other": float(isolated[others].mean()),
        "ois": 2 * float(np.sqrt(np.nanmean(np.square(purity - oracle)))),
        "icl": _interconcept_leakage(predicted, test.concepts),
        "nis": _niche_impurity(predicted, test.concepts),
        "task_accuracy_intervened": _intervened(predictor.cpu(), predicted, test)[-1],
    }


def _maps(encoder: nn.Module, images: np.ndarray, concepts: np.ndarray, device: Any) -> np.ndarray:
    model, maps = copy.deepcopy(encoder), []
    measures.zennit_composite(model).register(model)
    for layer in model.modules():  # Zennit's folding leaves a zero that some versions refuse.
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = 1e-12
    pixels, targets = (torch.tensor(a, device=device).split(_BATCH) for a in (images, concepts))
    for batch, target in zip(pixels, targets, strict=True):
        z = model(x := prepare(batch).requires_grad_())
        maps += torch.autograd.grad(z, x, z.detach() * functional.one_hot(target, z.shape[1]))
    return torch.cat(maps).cpu().numpy()


def _niche_impurity(predicted: np.ndarray, true: np.ndarray) -> float:
    x, y, (cut, count) = (
        torch.tensor(predicted),
        torch.tensor(true),
        (len(true) * 4 // 5, true.shape[1]),
    )
    network = nn.Sequential(
        nn.Linear(count, 20), nn.ReLU(), nn.Linear(20, 20), nn.ReLU(), nn.Linear(20, count)
    )
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for rows in torch.randint(cut, (4000, 512)):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(network(x[rows]), y[rows]).backward()
        optimizer.step()
    strength = torch.cat([y[:cut], x[:cut]], 1).T.corrcoef()[:count, count:].abs()
    with torch.no_grad():
        thresholds = np.arange(20) / 20
        read = (network(x[cut:, None] * (strength <= t)).diagonal(0, 1, 2) for t in thresholds)
        aucs = [np.nanmean(roc_aucs(scores.numpy(), true[cut:])) for scores in read]
    return float(np.trapezoid(aucs, thresholds))


def _interconcept_leakage(predicted: np.ndarray, true: np.ndarray) -> float:
    (samples, count), x = true.shape, predicted.astype(np.float64)
    rows = joblib.Parallel(-1, prefer="threads")(
        joblib.delayed(mutual_info_regression)(x[:, i + 1 :], x[:, i], random_state=0)
        for i in range(count - 1)
    )
    guessed = np.concatenate(rows) / (special.digamma(samples) - special.digamma(4))
    sides = np.stack([true, 1 - true])
    joint = special.entr(sides.swapaxes(1, 2)[:, None] @ sides / samples).sum((0, 1))
    own = np.diag(joint)
    actual = (own[:, None] + own - joint) / np.sqrt(own[:, None] * own)
    return float(np.maximum(guessed - actual[np.triu_indices(count, 1)], 0).mean())


def _intervened(predictor: nn.Module, predicted: np.ndarray, test: Split) -> list[float]:
    x, y, labels = map(torch.tensor, (predicted, test.concepts, test.labels))
    turns = torch.rand(3, *x.shape).argsort(2)
    return [
        float((predictor(torch.where(turns < done, y, x)).argmax(2) == labels).float().mean())
        for done in range(x.shape[1] + 1)
    ]
