"""What to do about a run's verdicts, as a command to copy."""

from __future__ import annotations

import csv
import shlex
from typing import NamedTuple

from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.groups import DataSettings, TrainSettings
from cbm_jax.models.own import OWN_SETTINGS
from cbm_jax.reporting.summary import Panel
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.verdict import DISTRUST, TRUST
from data_pipelines.files import as_text, write_text

_FLAG_FILE = "run.flags"
_PATHS = ("regions", "vectors", "image_root", "backgrounds")  # The options hold these in full.


class NextStep(NamedTuple):
    text: str
    command: str = ""


def next_step(folder: RunFolder, config: Config, panel: Panel) -> NextStep | None:
    """It is never a command that would be refused, or that would only do again what was done."""
    latest, who = panel.repairs_of(panel.lead)[-1], panel.lead.cards[0].identity
    doubted = [v for v in latest.verdicts if v.outcome != TRUST and v.wants_marks]
    if not doubted or who["dataset"] != who["scored_on"]:
        return None
    faulty = [v for v in doubted if v.outcome == DISTRUST]
    out = shlex.quote(f"--out={folder.shown}")
    can_mark = _lists(folder, panel.data.name)
    if not config.experiments:
        text = "Mark the images of to_mark.csv in any tool, and audit again with their regions."
        return NextStep(text) if can_mark else None
    can_repair = not panel.lead.is_repaired
    own_parts = any(key.split()[0] in OWN_SETTINGS for key in config.signatures)
    repair = (
        f"cbm_jax.repair_run({str(folder.shown)!r}, ...)" if own_parts else f"cbm-jax repair {out}"
    )
    if can_mark and can_repair:
        aim, many = "repair" if faulty else "settle", "more" if latest.is_repaired else "a few"
        text = f"Mark {many} images, and then {aim} these concepts from them:"
        return NextStep(text, f"cbm-jax mark {out} && {repair}")
    if faulty and can_repair and not latest.is_repaired:
        means = "from the regions that the data has" if panel.data.has_pixels else "by reweighting"
        return NextStep(f"Repair these concepts {means}:", repair)
    if faulty:
        return NextStep("Add training images that show each of these concepts in other company.")
    return None


def _lists(folder: RunFolder, dataset: str) -> bool:
    """Whether `to_mark.csv` has an image of it."""
    path = folder.path / "to_mark.csv"
    rows = csv.reader(path.read_text("utf-8").splitlines(True)) if path.exists() else ()
    return any(row[0] == as_text(dataset) for row in rows)


def write_flags(folder: RunFolder, config: Config, audit: dict[str, object]) -> None:
    """Writes the run's own settings as `run.flags`, if the command line can repeat it."""
    if (flags := _flags(config, audit)) is not None:
        write_text(folder.path / _FLAG_FILE, "".join(f"{flag}\n" for flag in flags))


def _flag(name: str, value: object) -> str:
    if value is True:
        return f"--{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _flags(config: Config, audit: dict[str, object]) -> list[str] | None:
    sources = [config.dataset(experiment.dataset).source for experiment in config.experiments]
    own_modules = any(key.split()[0] in OWN_SETTINGS for key in config.signatures)
    own_modules = own_modules or isinstance(audit.get("shared_places"), list)
    if not sources or None in sources or own_modules or CUSTOM in config.settings.values():
        return None
    usual = DataSettings().record() | TrainSettings().record()
    given = {name: value for name, value in config.settings.items() if value != usual.get(name)}
    options = config.dataset(config.experiments[0].dataset).options
    given |= {name: path for name in _PATHS if (path := getattr(options, name))} | audit
    return [_flag(*pair) for pair in (given | {"data": list(dict.fromkeys(sources))}).items()]
