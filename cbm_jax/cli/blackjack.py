"""`study blackjack`: the thesis's study, from nothing to a running server."""

from __future__ import annotations

import importlib.resources
from pathlib import Path

from cbm_jax.api import train
from cbm_jax.config.commands import BlackjackSettings, ServeSettings
from cbm_jax.study.job import serve
from data_pipelines.errors import import_extra
from data_pipelines.files import write_text


def blackjack(**flags: object) -> None:
    """Trains the accurate and the inaccurate model, writes the study's file, and serves it."""
    own, serving = BlackjackSettings.pick(flags), ServeSettings.pick(flags)
    import_extra("waitress", "study", "Serving a study")
    file, models = Path(own.out, "study.toml"), Path(own.out, "models")
    if not file.with_suffix(".sqlite").exists():
        train("blackjack,mixed_blackjack", out=models, modes="independent", seeds=0)
    if not file.exists():
        usual = importlib.resources.files("cbm_jax.study") / "blackjack.toml"
        write_text(file, usual.read_text())
    serve((str(file),), **vars(serving))
