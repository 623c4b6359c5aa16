"""What to do about a run's verdicts, as a command to copy."""

from __future__ import annotations

from typing import Any, NamedTuple

from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.groups import DataSettings, TrainSettings
from cbm_jax.reporting.summary import Panel
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.verdict import DISTRUST, UNSETTLED
from cbm_jax.verdict.learned import NOT_LEARNED
from data_pipelines.files import write_text

_FLAG_FILE = "run.flags"


class NextStep(NamedTuple):
    text: str
    command: str = ""


def next_step(folder: RunFolder, config: Config, panel: Panel) -> NextStep | None:
    latest, who = panel.repairs_of(panel.lead)[-1], panel.lead.cards[0].identity
    faulty = [v for v in latest.having(DISTRUST) if v.reason != NOT_LEARNED.name]
    unsure = [v for v in latest.having(UNSETTLED) if any(f.wants_marks for f in v.deciding)]
    if not (faulty or unsure) or not panel.data.has_pixels or who["dataset"] != who["scored_on"]:
        return None
    if not config.experiments:
        return NextStep("Mark the images in to_mark.csv, and give their regions to the audit.")
    return NextStep("Mark the images in to_mark.csv, and run again with --regions.")


def write_flags(folder: RunFolder, config: Config) -> None:
    """Writes the run's own settings as `run.flags`, if the command line can repeat it."""
    if (flags := _flags(config)) is not None:
        write_text(folder.path / _FLAG_FILE, "".join(f"{flag}\n" for flag in flags))


def _flag(name: str, value: Any) -> str:
    if value is True:
        return f"--{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _flags(config: Config) -> list[str] | None:
    sources = [config.dataset(experiment.dataset).source for experiment in config.experiments]
    own_modules = any(key.startswith(("bottleneck", "predictor")) for key in config.signatures)
    if not sources or None in sources or own_modules or CUSTOM in config.settings.values():
        return None
    usual = DataSettings().record() | TrainSettings().record()
    given = {name: value for name, value in config.settings.items() if value != usual.get(name)}
    return [_flag(*pair) for pair in (given | {"data": list(dict.fromkeys(sources))}).items()]
