"""The guide's own code, on a real PyTorch model and with Captum."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import cbm_jax
from data_pipelines.storage.table import write_table
from tests.support import ROOT, lamps, read_csv


def test_the_guide_audits_a_pytorch_model(tmp_path, monkeypatch):
    torch.manual_seed(0)
    write_table(lamps(300), tmp_path / "data")
    monkeypatch.chdir(tmp_path / "data")
    data = cbm_jax.load_dataset("labels.csv", image_size=16)
    encoder = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))
    predictor, train = nn.Linear(4, 3), data.splits["train"]
    x = torch.tensor(np.array(train.images)).permute(0, 3, 1, 2) / 255
    concepts, labels = torch.tensor(np.array(train.concepts)), torch.tensor(np.array(train.labels))
    optimizer = torch.optim.Adam([*encoder.parameters(), *predictor.parameters()], 0.02)
    for _ in range(400):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(encoder(x), concepts)
        (loss + nn.functional.cross_entropy(predictor(concepts), labels.long())).backward()
        optimizer.step()

    names, found = {"encoder": encoder, "predictor": predictor}, []
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/scoring.md").read_text(), re.S):
        exec(block.replace("224", "16"), names)
        rows = (r for r in read_csv("runs/theirs/results.csv") if r["split"] == "test")
        found.append({(r["metric"], r["variant"]): float(r["value"]) for r in rows})

    by_occlusion, by_captum = found
    test = data.splits["test"]
    right = (names["predict"](np.array(test.images))[0].detach().numpy() >= 0.5) == test.concepts
    assert by_occlusion["concept_accuracy", ""] == pytest.approx(right.mean(), abs=1e-6)
    assert by_occlusion["relevance_share_positive", "occlusion"] > 0.7  # Its windows are coarse.
    assert by_captum["relevance_share_positive", ""] > 0.8
    assert by_captum["removal_own", ""] > 0.95
    assert by_captum["task_accuracy_intervened", ""] == 1
    assert ("task_accuracy_intervened", "") not in by_occlusion
