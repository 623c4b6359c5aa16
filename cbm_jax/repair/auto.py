"""The repair that suits a model and its marks."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

from cbm_jax.config.plan import Architecture
from cbm_jax.repair.base import Repair
from cbm_jax.repair.guide import GUIDE
from cbm_jax.repair.marked import Marked
from cbm_jax.repair.paste import PASTE
from cbm_jax.repair.refit import REFIT
from cbm_jax.repair.reweight import REWEIGHT


@dataclasses.dataclass(frozen=True)
class Auto(Repair):
    name: str = "auto"
    needs_trained: ClassVar[bool] = True

    def suited(self, architecture: Architecture, marked: Marked) -> tuple[Repair, ...]:
        if not architecture.has_pixels:
            return (REWEIGHT,)
        if architecture.frozen:
            return (REFIT,)
        first = PASTE if marked.located[:, marked.lone & ~marked.numbers].any() else GUIDE
        return (first,) if REFIT.refusal(architecture) else (first, REFIT)


AUTO = Auto()
