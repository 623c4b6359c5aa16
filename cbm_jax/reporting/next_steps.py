"""What to do about a verdict, as a command to copy."""

from __future__ import annotations

import dataclasses
import shlex
from typing import Any, NamedTuple

from cbm_jax.reporting import verdicts
from cbm_jax.reporting.summary import Group
from cbm_jax.reporting.verdicts import Verdict
from cbm_jax.runs.folder import Config, RunFolder
from cbm_jax.settings.fields import CUSTOM
from cbm_jax.settings.groups import DataSettings, TrainSettings
from cbm_jax.settings.plan import USUAL
from cbm_jax.settings.presets import PRETRAINED
from data_pipelines.files import write_text

_FLAG_FILE = "run.flags"
_MANY_MARKED = 100


class NextStep(NamedTuple):
    text: str
    command: str = ""


def write_flags(folder: RunFolder, config: Config) -> bool:
    """Writes the run's own settings as `run.flags`, if the command line can repeat it."""
    if (flags := _flags(config)) is not None:
        write_text(folder.path / _FLAG_FILE, "".join(f"{flag}\n" for flag in flags))
    return flags is not None


@dataclasses.dataclass(frozen=True)
class Adviser:
    folder: RunFolder
    config: Config
    has_flags: bool

    def advise(self, verdict: Verdict, group: Group, mended_by: str | None) -> NextStep:
        """`mended_by` is a repair of this run after which the concept is sound."""
        kind, trained = verdict.kind.name, bool(self.config.experiments)
        if kind == verdicts.OWN_PIXELS.name:
            return NextStep("Nothing.")
        if mended_by:
            return NextStep(f"Use the model repaired by {mended_by}. It reads its own pixels.")
        if kind == verdicts.UNLEARNED.name:
            if group.cards[0].identity["dataset"] in self._of_vectors:
                return NextStep("Check its labels, or use vectors that hold more about it.")
            if self._frozen:
                return NextStep("Check its labels, add images of it, or raise --image_size.")
            text = "Check its labels, or train for longer or from a pretrained encoder."
            return NextStep(text, self._command("-pretrained", **PRETRAINED) * trained)
        marked = group.mean_array("marked.images")
        if not verdict.doubtful and marked is not None and marked.sum() >= _MANY_MARKED:
            return NextStep("Score more images that show it, with a larger --audit_samples.")
        if not verdict.marked:
            if not (self.folder.path / "to_mark.csv").exists():
                return NextStep("Add regions for it, if its inputs are images.")
            text = "Mark the images in to_mark.csv, export them as COCO JSON, and audit again."
            if kind == verdicts.SHARES.name:
                text += " If the two rightly share a place, say so with --shared_places."
            return NextStep(text, self._command("", regions="regions.json"))
        if not trained:
            return NextStep("Train on images that show it in other company, or with its regions.")
        if group.is_repaired:
            return NextStep("Mark more images that show it, or try another repair.")
        if self._frozen:
            command = self._command("-repaired", repair=f"{USUAL['repair']},reweight")
            return NextStep(
                "Give more weight to the images that show it in other company.", command
            )
        # An attribute cannot be painted out, since it always has a value.
        repair = "guide" if verdict.categorical or kind == verdicts.BACKGROUND.name else "paste"
        command = self._command("-repaired", repair=f"{USUAL['repair']},{repair}")
        caution = " Expect a small gain at best from guide." * (repair == "guide")
        return NextStep(f"Repair it with the training images' regions.{caution}", command)

    @property
    def _frozen(self) -> bool:
        return any(experiment.architecture.frozen for experiment in self.config.experiments)

    @property
    def _of_vectors(self) -> set[str]:
        return {e.dataset for e in self.config.experiments if not e.architecture.has_pixels}

    def _command(self, suffix: str, **settings: Any) -> str:
        out = f"{self.folder.shown if self.folder.shown.name else self.folder.path}{suffix}"
        if not self.has_flags:
            function = "run(data" if self.config.experiments else "audit_model(predict, data"
            if "regions" in settings:
                return f'Add regions="{settings["regions"]}" where the dataset is read.'
            words = ", ".join(f"{name}={value!r}" for name, value in settings.items())
            return f"cbm_jax.{function}, ..., {words}, out={out!r})"
        flags = {"flagfile": self.folder.shown / _FLAG_FILE, **settings, "out": out}
        return shlex.join(["cbm-jax", "run", *(_flag(*pair) for pair in flags.items())])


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
