"""Checks that a dataset can serve a run's repairs, and prepares each one's choice of samples."""

from __future__ import annotations

import functools

import numpy as np

from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.plan import Architecture
from cbm_jax.registry import REPAIRS
from cbm_jax.repair.base import Repair, Sampler
from cbm_jax.repair.marked import Marked
from data_pipelines.dataset import Dataset
from data_pipelines.errors import InputError, listing
from data_pipelines.progress import log


class Repairs:
    def __init__(self, settings: TrainSettings, data: Dataset, architecture: Architecture) -> None:
        self.named: dict[str, Repair] = REPAIRS.named(["none", *settings.repair])
        for name, repair in self.named.items():
            if repair.needs_trained:
                raise InputError(
                    f"--repair={name} amends a trained run. Run without it, then: cbm-jax repair"
                )
            if refusal := repair.refusal(architecture):
                raise InputError(
                    f"--repair={name} {refusal}. Use --repair=reweight, or run without it, then: "
                    "cbm-jax repair"
                )
        self._settings, self._data = settings, data
        self._needing = ",".join(name for name, r in self.named.items() if r.needs_regions)
        if self._needing:
            self._check_regions()
        elif settings.marked_images:
            takers = [
                name
                for name in REPAIRS
                if REPAIRS[name].needs_regions > REPAIRS[name].needs_trained
            ]
            raise InputError(f"--marked_images needs one of these as --repair: {listing(takers)}.")
        self.samplers: dict[str, Sampler | None] = {
            name: repair.sampler(self._marked) for name, repair in self.named.items()
        }

    def signatures(self) -> dict[str, str]:
        found = {
            f"repair {name}": repr(repair)
            for name, repair in self.named.items()
            if name != REPAIRS["none"].name
        }
        if self._needing:
            what = f"checksum of the training regions of {self._data.name}"
            found[what] = f"{self._marked.checksum()} (on {len(self._marked.rows)} images)"
        return found

    def announce(self) -> None:
        """Logs what the repairs can use, and what they cannot do."""
        marked, name = self._marked, self._data.name
        if self._needing:
            count, asked = len(marked.rows), self._settings.marked_images or 0
            words = (self._needing, count, len(marked.concepts), name)
            log.info("--repair=%s uses the regions of %d of the %d training images of %s.", *words)
            if count < asked:
                log.warning("--marked_images is %d, and only %d have regions.", asked, count)
            lacking = (marked.concepts == 1).any(0) & ~marked.located.any(0)
            if lacking.any():
                names = listing(np.array(self._data.concept_names)[lacking])
                log.warning("These concepts have no region on those images: %s.", names)
        for title, repair in self.named.items():
            if remarks := repair.remarks(marked):
                log.warning("--repair=%s on %s: %s", title, name, " ".join(remarks))

    @functools.cached_property
    def _marked(self) -> Marked:
        train = self._data.splits["train"]
        return Marked.of(self._data.description, train, self._settings.marked_images)

    def _check_regions(self) -> None:
        asked, name = f"--repair={self._needing}", self._data.name
        instead = "--repair=reweight needs"
        if not len(self._marked.rows):
            others = [s for s, split in self._data.splits.items() if split.marked.any()]
            elsewhere = [split for split in others if split != "train"]
            raise InputError(
                f"{asked} needs regions of present concepts on some training images, and {name} "
                f"has none{f' outside its {listing(elsewhere)} split' * bool(elsewhere)}. A run "
                "without --repair writes to_mark.csv, which lists the images to mark first. Give "
                f"their regions with --regions, or in the table. {instead} no regions."
            )
