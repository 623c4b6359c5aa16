"""`report.html`: one page that needs no other file and no network."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cbm_jax.config.modes import mode_named
from cbm_jax.registry import ENCODERS, HEADS
from cbm_jax.reporting import diagnostics, figures, tables
from cbm_jax.reporting.check import checks
from cbm_jax.reporting.drawing import DPI, data_url, save, styled
from cbm_jax.reporting.explorer import explorer_data
from cbm_jax.reporting.exports import write_tables
from cbm_jax.reporting.glossary import method_title
from cbm_jax.reporting.headline import headline
from cbm_jax.reporting.next_steps import next_step, write_flags
from cbm_jax.reporting.strips import gauge_layout, strip
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.templating import template
from cbm_jax.runs.details import Examples
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.runs.results import read_results
from cbm_jax.runs.trained import CHOICE_FILE
from cbm_jax.verdict import Rule
from data_pipelines.errors import listing
from data_pipelines.files import read_json, write_text
from data_pipelines.schema import attribute_name

_BY_PANEL = {
    "label": diagnostics.figure,
    "saliency": figures.saliency,
    "methods": figures.methods,
    "removal": figures.removal,
    "overlap": figures.overlap,
    "purity": figures.purity,
    "correlation": figures.correlation,
    "interventions": figures.interventions,
    "training": figures.training,
}


def write_report(folder: RunFolder, rules: Sequence[Rule] = ()) -> None:
    results, config = read_results(folder), folder.read_config()
    summary, pictures = Summary(results, rules), dict[str, bytes]()
    write_tables(summary, folder.path)

    def embed(figure: Figure | None, name: str) -> dict[str, object] | None:
        if figure is None:
            return None
        content = pictures[name] = save(figure, folder.figures / f"{name}.png", for_print=True)
        return {"url": data_url(content), "width": round(figure.get_figwidth() * DPI * 0.8)}

    with styled():
        overview = embed(figures.overview(summary), "overview")
        drawn = {
            name: [
                (panel.title, picture)
                for index, panel in enumerate(summary.panels)
                if (picture := embed(draw(panel), f"{name}-{index}"))
            ]
            for name, draw in _BY_PANEL.items()
        }
    write_flags(folder, config, results.settings)
    examples = [own for group in summary.groups for own in group.details(Examples) if own.maps]
    page = template("report.html").render(
        summary=summary,
        headline=headline(summary),
        strip=strip,
        gauge_layout=gauge_layout,
        next_step=lambda panel: next_step(folder, config, panel),
        checks=lambda panel: checks(summary, panel),
        contributions=[(p, rows) for p in summary.panels if (rows := tables.contributions(p))],
        limits=_limits(summary, config, folder),
        cautions=tables.cautions(summary),
        modes={g.mode: words for g in summary.groups if (words := mode_named(g.mode).meaning)},
        method=method_title(next(iter(examples[0].maps)), examples[0].titles) if examples else "",
        overview=overview,
        figures=drawn,
        main_measures=tables.measures(summary, headline=True),
        other_measures=tables.measures(summary, headline=False),
        concept_tables=[
            (panel, table)
            for panel in summary.panels
            if (table := tables.concepts(summary, panel))["rows"]
        ],
        choices=tables.choices(summary),
        choosing=[summary.terms[metric].title for metric in summary.choosing],
        explorer=explorer_data(summary),
        config=config,
        versions=folder.read_stored()["versions"],
    )
    write_text(folder.report, page)
    folder.remove_figures(but=pictures)


def _limits(summary: Summary, config: Config, folder: RunFolder) -> list[str]:
    """What a reader must know before carrying a result elsewhere."""
    sizes = (panel.data.image_size for panel in summary.panels if not config.experiments)
    said = [f"The model was given images of {h} by {w} pixels." for h, w in sizes if h]
    for index, experiment in enumerate(config.experiments):
        architecture, data = experiment.architecture, config.dataset(experiment.dataset).description
        if data.deck == "large_index":
            said.append(
                f"These {data.image_size[0]} px scenes of large-index cards are easier than the "
                "thesis's, which are 299 px and show ordinary cards at any angle."
            )
        entry, head = ENCODERS.get(architecture.encoder), architecture.head
        meaning = HEADS[head].meaning if head in HEADS else ""
        plain = f"The encoder is {architecture.name}{', frozen' * architecture.frozen}. {meaning}"
        said.append(entry.heads.get(head, plain.strip()) if entry else plain.strip())
        if architecture.patches:
            said.append(
                "The patch features were computed elsewhere. Removing a region drops its patches, "
                "and cannot take away what the other patches learned of it in the backbone."
            )
        if (path := folder.checkpoints(index) / CHOICE_FILE).exists():
            whole = np.array(data.concept_names)[read_json(path)]
            if names := dict.fromkeys(map(attribute_name, whole)):
                said.append(
                    f"These also read the whole image, as they validated better so: "
                    f"{listing(names, most=30)}. Their maps show only the patches' part."
                )
    return list(dict.fromkeys(said))
