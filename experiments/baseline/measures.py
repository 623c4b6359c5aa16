"""The thesis composite in Zennit, and one OIS helper at a time in PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def zennit_composite(model: nn.Module, rules: dict[str, Any] | None = None) -> Any:
    """Gives named layers of a torchvision VGG or ResNet these rules; by default the thesis's."""
    import zennit.composites
    import zennit.torchvision
    from zennit.rules import AlphaBeta, Epsilon, Norm, Pass

    if rules is None:
        convs = [(name, m) for name, m in model.named_modules() if isinstance(m, nn.Conv2d)]
        spatial = [i for i, (_, m) in enumerate(convs) if m.kernel_size != (1, 1)]
        last_low = spatial[-(-len(spatial) // 2) - 1]
        rules = {
            name: AlphaBeta(1, 0, 1e-9) if i <= last_low else Epsilon(0.1)
            for i, (name, _) in enumerate(convs)
        }

    def assign(_: Any, name: str, module: nn.Module) -> Any:
        if name in rules:
            return rules[name]
        if isinstance(module, nn.Linear | nn.Conv2d):
            return Epsilon(1e-9)
        if isinstance(module, nn.AdaptiveAvgPool2d | zennit.layer.Sum):
            return Norm(1e-9)
        return Pass() if isinstance(module, nn.ReLU | nn.BatchNorm2d) else None

    resnet = hasattr(model, "layer1")
    canonizer = zennit.torchvision.ResNetCanonizer if resnet else zennit.torchvision.VGGCanonizer
    return zennit.core.Composite(assign, [canonizer()])


def helper_scores(
    source: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    batches: np.ndarray,
    held_out: np.ndarray,
) -> np.ndarray:
    """Trains one 1-32-1 helper from `start`, its two weight vectors. Returns its held-out logits.

    It stays on the CPU, where so small a network is fastest.
    """
    first, second = nn.Linear(1, 32), nn.Linear(32, 1)
    with torch.no_grad():
        for layer, weight in zip((first, second), start, strict=True):
            layer.weight.copy_(torch.tensor(weight).view(layer.weight.shape))
            layer.bias.zero_()
    network = nn.Sequential(first, nn.ReLU(), second)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, eps=1e-7, fused=True)
    x, y = (torch.tensor(values, dtype=torch.float32)[:, None] for values in (source, target))
    for batch in batches:
        rows = torch.from_numpy(batch[batch >= 0])
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(network(x[rows]), y[rows]).backward()
        optimizer.step()
    return network(x[held_out]).detach().numpy().ravel()
