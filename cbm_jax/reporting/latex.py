"""Tables for a paper. They need the booktabs package."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cbm_jax.reporting.diagnostics import diagnostics
from cbm_jax.reporting.summary import Summary
from cbm_jax.reporting.text import shown_margin

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`'-"}  # After `\\`, or in pairs, these mean more.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
)


def escaped(text: str) -> str:
    r"""Text that LaTeX prints as it is, on one line.

    >>> print(escaped("50% of a_b\n$x$"))
    50\% of a\_b \$x\$
    """
    return "".join(sign if sign.isprintable() else " " for sign in text).translate(_ESCAPES)


def interval(mean: float, margin: float, sign: str = "") -> str:
    if math.isnan(mean):
        return "--"
    spread = "" if math.isnan(margin) else rf" \pm {shown_margin(margin)}"
    return f"${mean:{sign}z.3f}{spread}$"


def tabular(comment: str, header: Sequence[str], blocks: Sequence[Sequence[Sequence[str]]]) -> str:
    """Cells are LaTeX already. The first column is text, and a rule parts the blocks of rows."""

    def lines(rows: Sequence[Sequence[str]]) -> str:
        return "".join(f"{' & '.join(row)} \\\\\n" for row in rows)

    body = "\\midrule\n".join(map(lines, [[header], *blocks]))
    return (
        f"% {comment} It needs \\usepackage{{booktabs}}.\n"
        f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}\n\\toprule\n{body}"
        "\\bottomrule\n\\end{tabular}\n"
    )


def heading(title: str, columns: int) -> list[str]:
    return [rf"\multicolumn{{{columns}}}{{l}}{{\textbf{{{escaped(title)}}}}}"]


def summary_table(summary: Summary) -> str:
    """The measures that sum a run up, for each dataset and kind of model."""
    metrics, blocks = summary.columns, []
    for panel in summary.panels:
        chance = (interval(panel.lead.headline(metric)[1], math.nan) for metric in metrics)
        blocks.append([heading(panel.heading, len(metrics) + 1), ["chance", *chance]])
        for group in panel.groups:
            spreads = (group.headline(metric)[0] for metric in metrics)
            blocks[-1].append(
                [escaped(group.title), *(interval(s.mean, s.margin) for s in spreads)]
            )
    header = ["model", *(escaped(summary.terms[metric].column) for metric in metrics)]
    return tabular("Test means over seeds, with 95% intervals.", header, blocks)


def concept_table(summary: Summary) -> str:
    """Each concept's, or each value's, own accuracy in each dataset's leading models."""
    metrics = {"value_f1": "F1", "concept_average_precision": "AP", "concept_auc": "AUC"}
    metrics |= {"concept_rmse": "RMSE", "concept_correlation": "$r$"}
    metrics = {m: title for m, title in metrics.items() if summary.panels[0].lead.by_concept(m)}
    blocks = []
    for panel in summary.panels:
        blocks.append([heading(f"{panel.heading}; {panel.lead.title}", len(metrics) + 2)])
        columns, shares = map(panel.lead.by_concept, metrics), panel.lead.prevalence
        rows = zip(
            panel.data.concept_names, () if shares is None else shares, *columns, strict=False
        )
        for name, share, *spreads in rows:
            cells = (interval(s.mean, s.margin) for s in spreads)
            blocks[-1].append([escaped(name), interval(share, math.nan), *cells])
    comment = "Test means over seeds, with 95% intervals. The prevalence is the AP of chance."
    return tabular(comment, ["concept", "prevalence", *metrics.values()], blocks)


def confusion_tables(summary: Summary) -> str:
    tables = []
    for panel in summary.panels:
        if found := diagnostics(panel.lead):
            names = list(map(escaped, panel.data.class_names))
            rows = [heading(f"{panel.heading}; {panel.lead.title}", len(names) + 1)]
            rows += [
                [n, *(f"{x:.1f}" for x in row)]
                for n, row in zip(names, found.confusion, strict=True)
            ]
            comment = "Test images by true class (rows) and predicted class, as means over seeds."
            tables.append(tabular(comment, ["true class", *names], [rows]))
    return "\n".join(tables)
