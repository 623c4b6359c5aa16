"""`inspect`: a dataset's shape and its risks, before any training."""

from __future__ import annotations

import json
from pathlib import Path

from cbm_jax.auditing.risks import correlations, findings
from cbm_jax.config.commands import InspectSettings
from cbm_jax.reporting.drawing import save, styled
from cbm_jax.reporting.inspection import correlation_figure, in_words, samples_figure
from cbm_jax.runs.datasets import load_dataset
from data_pipelines.dataset import Dataset


def inspect_dataset(data: Dataset, out: Path) -> dict[str, object]:
    """The `findings`, and figures in `out`."""
    figures = [out / "correlation.png", *[out / "samples.png"] * data.has_pixels]
    with styled():
        save(correlation_figure(data, correlations(data)), figures[0])
        if data.has_pixels:
            save(samples_figure(data), figures[1])
    return findings(data) | {"figures": list(map(str, figures))}


def inspect_command(data: str, **flags: object) -> str:
    settings = InspectSettings.pick(flags)
    reading = {name: value for name, value in flags.items() if name not in vars(settings)}
    found = inspect_dataset(load_dataset(data, **reading), Path(settings.out))
    return json.dumps(found, indent=2) if settings.json else in_words(found)
