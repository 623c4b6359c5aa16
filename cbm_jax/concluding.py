"""What follows any audit: the verdicts' pictures, the images to mark, and the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from cbm_jax.auditing.exhibits import exhibits
from cbm_jax.auditing.job import Audit
from cbm_jax.marking.wanted import write_to_mark
from cbm_jax.reporting.page import write_report
from cbm_jax.reporting.summary import Group, Summary
from cbm_jax.runs.details import Exhibits
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.results import save_card
from cbm_jax.runs.scores import Scores
from cbm_jax.verdict import DISTRUST, Rule

_MOST_SHOWN = 12


def conclude(folder: RunFolder, audit: Audit, rules: Sequence[Rule], report: bool = True) -> None:
    """A report that is there already is always written again, so that none is stale."""
    summary = Summary(audit.results, rules)
    for group in (group for panel in summary.panels for group in panel.encoders):
        _add_exhibits(folder, audit, group)
    write_to_mark(folder, summary, audit.datasets)
    if report or folder.report.exists():
        write_report(folder, rules)


def _add_exhibits(folder: RunFolder, audit: Audit, group: Group) -> None:
    places, card = {v.name: v.place for v in group.verdicts}, group.cards[0]
    wanted = {v.place: places.get(v.partner) for v in group.having(DISTRUST)[:_MOST_SHOWN]}
    if not wanted or group.first(Exhibits) or not group.data.has_pixels:
        return
    if (subject := audit.subject(card)) and subject.predict:
        scores = Scores.joined([card.scores, Scores.of(exhibits(subject, wanted))])
        save_card(folder.arrays / card.file, dataclasses.replace(card, scores=scores))
