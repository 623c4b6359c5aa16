"""What follows any audit: the verdicts' pictures, the images to mark, and the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cbm_jax.auditing.exhibits import exhibits
from cbm_jax.auditing.job import Audit
from cbm_jax.marking.wanted import write_to_mark
from cbm_jax.reporting.exports import write_tables
from cbm_jax.reporting.page import write_report
from cbm_jax.reporting.summary import Group, Summary
from cbm_jax.runs.details import Exhibits
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import save_card
from cbm_jax.runs.scores import Scores
from cbm_jax.verdict import DISTRUST, Rule

_MOST_SHOWN = 12


def conclude(folder: RunFolder, audit: Audit, rules: Sequence[Rule], report: bool = True) -> None:
    """The tables, and any report that is there already, are written again, so none is stale."""
    summary = Summary(audit.results, rules)
    for panel in summary.panels:
        for group in panel.encoders:
            _add_exhibits(folder, audit, group, panel.repairs_of(group)[0])
    write_to_mark(folder, summary, audit.datasets)
    if report or folder.report.exists():
        write_report(folder, rules)
    else:
        write_tables(summary, folder.path)


def _add_exhibits(folder: RunFolder, audit: Audit, group: Group, original: Group) -> None:
    places, card = {v.name: v.place for v in group.verdicts}, group.cards[0]
    faulty, mended = (
        {v.place: places.get(v.partner) for v in own.having(DISTRUST)[:_MOST_SHOWN]}
        for own in (group, original)
    )
    mended = {} if group is original else mended
    if not (faulty or mended) or group.first(Exhibits) or not group.data.has_pixels:
        return
    if (subject := audit.subject(card)) and subject.predict:
        pictures = exhibits(
            subject, faulty, audit.subject(original.cards[0]) if mended else None, mended
        )
        scores = Scores.joined([card.scores, Scores.of(pictures)])
        save_card(folder.arrays / card.file, dataclasses.replace(card, scores=scores))
