"""Redraws the thesis's tables and figures from audited runs, as far as they hold the measures."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from cbm_jax.reporting import figures as report_figures
from cbm_jax.reporting.drawing import save, styled
from cbm_jax.reporting.summary import Summary
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import read_results
from data_pipelines.errors import InputError
from data_pipelines.files import write_text
from experiments.redraw import figures, tables

# Each is named after the thesis's figure for playing cards; its other datasets have the like.
ACROSS_DATASETS = {
    "3.9-pointing": figures.pointing,
    "3.13-relevance-share": figures.relevance_shares,
    "3.20-task-relevance": figures.task_relevance,
    "4.13-ssim": figures.similarity,
    "4.18-removal-mse": figures.removal_error,
}
BY_DATASET = {
    "3.10-saliency": report_figures.saliency,
    "4.10-purity": report_figures.purity,
    "4.12-correlation": report_figures.correlation,
    "4.15-removal": report_figures.removal,
    "4.15-isolation": figures.isolation,
}


def redraw(runs: Sequence[Path], out: Path) -> str:
    """Writes a CSV for each run, `tables.md` and the figures. Returns the tables."""
    summaries = {run.name: Summary(read_results(RunFolder(run))) for run in runs}
    if len(summaries) < len(runs):
        raise InputError("The run folders need different names.")
    for name, summary in summaries.items():
        tables.write_means(out / f"{name}.csv", summary)
    panels = [panel for summary in summaries.values() for panel in summary.panels]
    with styled():
        for name, draw_all in ACROSS_DATASETS.items():
            if figure := draw_all(panels):
                save(figure, out / f"{name}.png")
        for index, panel in enumerate(panels):
            for name, draw in BY_DATASET.items():
                if figure := draw(panel):
                    figure.suptitle(panel.title)
                    save(figure, out / f"{name}-{index}.png")
    write_text(out / "tables.md", text := tables.markdown(panels))
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.redraw", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--out", type=Path, default=Path("runs/redrawn"))
    try:
        print(redraw(**vars(parser.parse_args())))
    except InputError as error:
        parser.exit(2, f"{error}\n")
