"""`mark`: serves the page until it is stopped."""

from __future__ import annotations

import contextlib
import logging
import shlex

import waitress

from cbm_jax.interruption import heeding_signals
from cbm_jax.marking.wanted import own_panels, wanted
from cbm_jax.marking.web import LARGEST_REQUEST, make_app
from cbm_jax.reporting.summary import Summary
from cbm_jax.runs.datasets import reload
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.marks import MARKED, NOT_HERE, read_answers
from cbm_jax.runs.results import read_results
from data_pipelines.errors import InputError, listing
from data_pipelines.progress import log


def mark(out: str, port: int = 0) -> str:
    folder = RunFolder(out)
    config, panels = folder.read_config(), list(own_panels(Summary(read_results(folder))))
    if not config.experiments or not panels:
        raise InputError(
            f"{folder.shown} has no model trained here on images. For another framework's, "
            "mark the images of to_mark.csv in any tool, and give audit_model the regions."
        )
    datasets = {panel.data.name: reload(folder, config, panel.data.name) for panel in panels}
    asked = [q for p in panels for asking in wanted(p, datasets[p.data.name]) for q in asking]
    where = shlex.quote(f"--out={folder.shown}")
    if not asked and not folder.marks.exists():
        return f"No more marks would settle anything. To use its regions: cbm-jax repair {where}"
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with folder.locked(), contextlib.suppress(KeyboardInterrupt), heeding_signals():
        app = make_app(folder, datasets, asked)
        server = waitress.create_server(
            app, host="127.0.0.1", port=port, max_request_body_size=LARGEST_REQUEST
        )
        log.warning(
            "Open http://127.0.0.1:%s/ to mark. Each mark is saved at once. Press Ctrl-C here when "
            "you are done.",
            getattr(server, "effective_port", port),
        )
        server.run()
    answers = read_answers(folder)
    lines = [
        f"{folder.shown / folder.marks.name} holds {sum(a.kind == MARKED for a in answers)} marks."
    ]
    if doubted := [f"{a.question.attribute} in {a.file}" for a in answers if a.kind == NOT_HERE]:
        lines.append(f"You did not find these, so check their labels: {listing(doubted, most=8)}.")
    return "\n".join([*lines, f"Next: cbm-jax repair {where}"])
