"""One image's explanation: from its label to the concepts, and from those to pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from cbm_jax.reporting.drawing import short, show_image, show_map, wrapped
from cbm_jax.reporting.glossary import method_title

_MOST_BARS = 8


def explanation(
    title: str,
    image: np.ndarray,
    names: Sequence[str],
    concepts: np.ndarray,
    shares: np.ndarray | None,
    chosen: Sequence[int],
    maps: Mapping[str, np.ndarray],
) -> Figure:
    """`maps` holds, for each method, one map for each `chosen` concept.

    With no label there are no `shares` of its relevance, and the bars are the concepts.
    """
    width, height = max(7.5, 1.9 * len(chosen) + 0.5), 1.9 * len(maps) + 0.6
    figure = Figure(figsize=(width, 2.4 + height), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(2.4, height), squeeze=False)[:, 0]
    picture, bars = top.subplots(1, 2, width_ratios=(1, 1.6))
    show_image(picture, image)
    picture.set_title(wrapped(title, 28))

    bars.set_title("Probability" if shares is None else "Share of the label's relevance")
    shares = np.nan_to_num(concepts if shares is None else shares)
    order = np.argsort(-np.abs(shares))[:_MOST_BARS][::-1]
    bars.barh(
        range(len(order)), shares[order], color=np.where(shares[order] < 0, "#4393c3", "#d6604d")
    )
    bars.set_yticks(range(len(order)), [f"{short(names[j])} ({concepts[j]:.2f})" for j in order])
    bars.axvline(0, color="black", lw=0.8)

    axes = bottom.subplots(len(maps), len(chosen), squeeze=False)
    for row, (method, method_maps) in zip(axes, maps.items(), strict=True):
        for ax, relevance in zip(row, method_maps, strict=True):
            show_map(ax, relevance, image)
        row[0].set_ylabel(wrapped(method_title(method), 22))
    for ax, j in zip(axes[0], chosen, strict=True):
        ax.set_title(f"{wrapped(names[j], 22)}\n{concepts[j]:.2f}")
    return figure
