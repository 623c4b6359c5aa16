"""`report.html`: one page that needs no other file and no network."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cbm_jax.reporting import figures, tables
from cbm_jax.reporting.drawing import DPI, save, styled
from cbm_jax.reporting.finding import RULE, find
from cbm_jax.reporting.glossary import METHOD_TITLES, MODE_MEANINGS
from cbm_jax.reporting.summary import Summary
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.runs.results import read_results
from data_pipelines.files import write_text

_BY_PANEL = ("saliency", "methods", "removal", "purity", "correlation", "interventions", "training")


def _number(value: float, digits: int = 3) -> str:
    return "\N{EN DASH}" if math.isnan(value) else f"{value:.{digits}f}"


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cbm_jax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    return environment.get_template(name)


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def write_report(folder: RunFolder) -> None:
    summary, config = Summary(read_results(folder)), folder.read_config()

    def embed(figure: Figure | None, name: str) -> dict[str, Any] | None:
        if figure is None:
            return None
        content = save(figure, folder.figures / f"{name}.png")
        return {"url": data_url(content), "width": round(figure.get_figwidth() * DPI * 0.8)}

    with styled():
        overview = embed(figures.overview(summary), "overview")
        drawn = {
            name: [
                (panel.title, picture)
                for index, panel in enumerate(summary.panels)
                if (picture := embed(getattr(figures, name)(panel), f"{name}-{index}"))
            ]
            for name in _BY_PANEL
        }
    methods = (name for group in summary.groups for name in group.first_with("example.maps."))
    page = template("report.html").render(
        summary=summary,
        finding=find(summary),
        rule=RULE,
        limits=_limits(config),
        cautions=tables.cautions(summary),
        modes={g.mode: MODE_MEANINGS[g.mode] for g in summary.groups if g.mode in MODE_MEANINGS},
        method=METHOD_TITLES[next(methods, "thesis")],
        overview=overview,
        figures=drawn,
        main_measures=tables.measures(summary, headline=True),
        other_measures=tables.measures(summary, headline=False),
        concept_tables=[
            (panel, table) for panel in summary.panels if (table := tables.concepts(panel))["rows"]
        ],
        choices=tables.choices(summary),
        explorer=_explorer(summary),
        config=config,
        versions=folder.read_stored()["versions"],
    )
    write_text(folder.report, page)


def _limits(config: Config) -> list[str]:
    """What a reader must know before carrying a result elsewhere."""
    said = []
    for experiment in config.experiments:
        architecture, data = experiment.architecture, config.dataset(experiment.dataset).description
        if data.deck == "large_index":
            said.append(
                f"These {data.image_size[0]} px scenes of large-index cards are easier than the "
                "thesis's, which are 299 px and show ordinary cards at any angle."
            )
        if architecture.encoder != "compact":
            said.append(f"The encoder is {architecture.encoder}{', frozen' * architecture.frozen}.")
        elif architecture.head == "local":
            said.append(
                "The compact encoder has the local head. It scores each position and keeps the "
                "best, which favours reading a concept from one place by construction."
            )
        else:
            said.append("The compact encoder has the global head, which sees the whole image.")
    return list(dict.fromkeys(said))


def _thumbnail(image: np.ndarray) -> str:
    picture, buffer = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((224, 224))
    kind = "png" if picture.width <= 96 else "jpeg"
    picture.save(buffer, kind, quality=88)
    return data_url(buffer.getvalue(), kind)


def _explorer(summary: Summary) -> list[dict[str, Any]]:
    """For each panel, a few samples and each mode's predictor, for the page's script."""
    models = []
    for panel in summary.panels:
        for group in panel.groups:
            card = next((c for c in group.cards if "explorer.rows" in c.scores.arrays), None)
            if card is None or group.mode == "standard":
                continue
            kept, arrays = group.first_with("explorer."), card.scores.arrays
            layers = [name.removeprefix("kernel.") for name in kept if name.startswith("kernel.")]
            samples = zip(kept["rows"], kept["images"], kept["concepts"], strict=True)
            models.append(
                {
                    "title": f"{panel.title}: {group.title}, seed {card.identity['seed']}",
                    "bottleneck": card.identity["bottleneck"],
                    "concepts": panel.data.concept_names,
                    "classes": panel.data.class_names,
                    "levels": kept["levels"].tolist() if "levels" in kept else None,
                    "layers": [
                        [_packed(kept[f"{p}.{n}"]) for p in ("kernel", "bias")] for n in layers
                    ],
                    "samples": [
                        {
                            "row": int(row),
                            "image": _thumbnail(image),
                            "concepts": concepts.tolist(),
                            "truth": np.nan_to_num(arrays["true_concepts"][row], nan=-1).tolist(),
                            "label": int(arrays["labels"][row]),
                        }
                        for row, image, concepts in samples
                    ],
                }
            )
    return models


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()
