"""What stands beside a verdict on the page: its interval against the limit, and its photographs."""

from __future__ import annotations

import numpy as np

from cbm_jax.reporting.explorer import thumbnail
from cbm_jax.reporting.summary import Group
from cbm_jax.runs.details import Exhibits
from cbm_jax.verdict import Gauge, Verdict

_GLOW = np.array([255, 40, 0])


def gauge_layout(gauge: Gauge) -> dict[str, float]:
    """Where its numbers fall, from 0 to 100. The scale runs from 0 to at most 1, or holds them."""
    numbers = {"limit": gauge.limit, **gauge.interval._asdict()}
    del numbers["size"]
    least = min(0, max(-0.5, numbers["low"]))
    most = min(max(1, numbers["value"]), max(4 * gauge.limit, 1.15 * numbers["high"]))
    return {
        k: round(100 * float(np.clip((v - least) / (most - least), 0, 1)), 1)
        for k, v in numbers.items()
    }


def strip(group: Group, verdict: Verdict, kind: str = "") -> list[tuple[str, str]]:
    """Each picture as a URL, with its caption."""
    found = group.first(Exhibits) or Exhibits({}, {})
    keys = sorted(key for key in found.images if key.startswith(f"{kind}{verdict.place}."))
    return [
        (thumbnail(_drawn(found.images[k], found.maps.get(k))), str(found.captions[k]))
        for k in keys
    ]


def _drawn(image: np.ndarray, relevance: np.ndarray | None) -> np.ndarray:
    """Without its padding, and with any evidence glowing over it."""
    rows, columns = (np.flatnonzero(image.any(axes)) for axes in ((1, 2), (0, 2)))
    if relevance is not None and (top := np.percentile(relevance, 99.5)) > 0:
        strength = 0.75 * np.clip(relevance / top, 0, 1)[..., None]
        faded = 0.5 * image + 0.5 * image.mean(-1, keepdims=True)
        image = ((1 - strength) * faded + strength * _GLOW).astype(np.uint8)
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else image
