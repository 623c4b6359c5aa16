"""What `inspect` prints, and its two figures."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cbm_jax.auditing.risks import risks_in_words
from cbm_jax.reporting.drawing import grid, outline, short, show_image
from cbm_jax.reporting.matrices import matrix_figure
from cbm_jax.reporting.text import printable
from data_pipelines.adapting import as_yes_no
from data_pipelines.dataset import Dataset
from data_pipelines.errors import listing

_REGION_COLOURS = ("#00e05a", "#ff2bd6", "#00c8ff", "#ffd400")
_SAMPLES = 12


def _contents(found: dict[str, Any]) -> list[str]:
    attributes, lines = found["attributes"], []
    if groups := found["groups"]:
        lines.append(f"Groups: {', '.join(f'{n} {name}' for name, n in groups.items())}.")
    if len(attributes) < len(found["concepts"]):
        words = (f"{name} ({len(v) if v[1:] else 'yes or no'})" for name, v in attributes.items())
        lines.append(
            f"The concepts form {len(attributes)} attributes, here with their numbers of values: "
            f"{listing(words, most=30)}."
        )
    if numbers := found["continuous"]:
        words = (f"{name} ({own['mean']:.3g}, {own['std']:.3g})" for name, own in numbers.items())
        lines.append(
            "These are numbers, here with their means and standard deviations. They count as "
            f"present above the mean: {listing(words, most=30)}."
        )
    for kind, what in (("images", "a concept's region"), ("objects", "the whole object's region")):
        if any((counts := found[f"marked_{kind}"]).values()):
            lines.append(f"Images with {what}: {', '.join(f'{n} {s}' for s, n in counts.items())}.")
    return lines


def in_words(found: dict[str, Any]) -> str:
    """Takes what `cbm-jax inspect --json` prints."""
    risks, pixels = risks_in_words(found), bool(found["image_size"])
    inputs = "images" if pixels else f"vectors of {found['input_shape'][0]} features"
    sizes = ", ".join(f"{count} {name}" for name, count in found["samples"].items())
    best = (
        "The best label accuracy that the true concepts allow is "
        f"{found['best_task_accuracy'] or 0:.1%}."
    )
    if found["unique_vector_share"] > 0.2:
        best += (
            f" That flatters: {found['unique_vector_share']:.0%} of samples have concepts that "
            "no other has."
        )
    paragraphs = [
        f"{found['name']}: {sizes} {inputs}; {len(found['concepts'])} concepts; {found['task']}.",
        *_contents(found),
        f"{found['unknown_share']:.1%} of concept labels are unknown."
        + f" {found['region_share']:.0%} of present concepts have a region." * pixels,
        *[best] * bool(found["best_task_accuracy"]),
        "",
        "Risks:" if risks else "The labels and splits show no risk.",
        *(f"- {risk}" for risk in risks),
        "",
        *(f"Wrote {path}" for path in found["figures"]),
    ]
    return printable("\n".join(textwrap.fill(p, 100, subsequent_indent="  ") for p in paragraphs))


def correlation_figure(data: Dataset, correlation: np.ndarray) -> Figure:
    shown = {f"Concept correlations in {short(data.name, 40)}": correlation}
    return matrix_figure(shown, data.concept_names, (-1, 1), "RdBu_r", "", "", "Pearson's r")


def _show_sample(data: Dataset, row: int, picture: Axes, caption: Axes) -> None:
    train = as_yes_no(data.splits["train"] or data.splits["test"], data.description.schema)
    show_image(picture, train.images[row])
    if data.class_names:
        picture.set_title(short(data.description.label_words(train.labels[row]), 30), size=9)
    if train.objects and train.objects.present[row, 0]:
        outline(picture, train.objects.masks([row], [0])[0], "white")
    present = np.flatnonzero(train.concepts[row] == 1)
    present = present[np.argsort(~train.marked[row, present], kind="stable")]
    lines = [short(data.concept_names[j], 38) for j in present[: len(_REGION_COLOURS)]]
    lines += [f"and {len(present) - len(lines)} more"] * (len(present) > len(lines))
    caption.set(ylim=(len(_REGION_COLOURS) + 1, -0.8))
    for line, text in enumerate(lines):
        caption.text(0.06, line, text, size=8, in_layout=False)
    for line, (j, colour) in enumerate(zip(present, _REGION_COLOURS, strict=False)):
        if train.regions and train.marked[row, j]:
            outline(picture, train.regions.masks([row], [j])[0], colour)
            caption.text(0, line, "\N{BLACK SQUARE}", color=colour, size=8, in_layout=False)


def samples_figure(data: Dataset) -> Figure:
    """Training images, those with regions first. A white line is the whole object's region."""
    train = data.splits["train"] or data.splits["test"]
    rows = np.random.default_rng(0).permutation(len(train))
    rows = rows[np.argsort(~train.marked[rows].any(1), kind="stable")]
    figure, axes = grid(4, _SAMPLES // 2, 2.5, 1.85, height_ratios=[2.5, 1] * 2)
    pictures, captions = axes[::2].ravel(), axes[1::2].ravel()
    for ax in (*captions, *pictures[len(train) :]):
        ax.set_axis_off()
    for row, picture, caption in zip(rows, pictures, captions, strict=False):
        _show_sample(data, row, picture, caption)
    return figure
