"""Train sweeps of concept bottleneck models, and see whether their concepts can be trusted.

Only the names exported here, and by `core`, `attribution`, `metrics`, `ops`, `repair` and
`verdict`, are public. They load on first use.
"""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from cbm_jax._version import __version__

if TYPE_CHECKING:
    from cbm_jax import attribution, core, metrics, ops, repair, verdict
    from cbm_jax.api import audit, compare, load_model, repair_run, report, run, train
    from cbm_jax.autolabel.job import label
    from cbm_jax.autolabel.labels import label_images
    from cbm_jax.foreign.job import audit_model, score
    from cbm_jax.models.importing import import_encoder, import_model, import_weights
    from cbm_jax.models.model import Model
    from cbm_jax.runs.datasets import load_dataset
    from cbm_jax.study.job import prepare_study
    from data_pipelines.dataset import Dataset
    from data_pipelines.errors import InputError

__all__ = [
    "Dataset",
    "InputError",
    "Model",
    "__version__",
    "attribution",
    "audit",
    "audit_model",
    "compare",
    "core",
    "import_encoder",
    "import_model",
    "import_weights",
    "label",
    "label_images",
    "load_dataset",
    "load_model",
    "metrics",
    "ops",
    "prepare_study",
    "repair",
    "repair_run",
    "report",
    "run",
    "score",
    "train",
    "verdict",
]
_HOMES = {
    "Dataset": "data_pipelines.dataset",
    "InputError": "data_pipelines.errors",
    "Model": "cbm_jax.models.model",
    "compare": "cbm_jax.api",
    "label": "cbm_jax.autolabel.job",
    "label_images": "cbm_jax.autolabel.labels",
    "load_dataset": "cbm_jax.runs.datasets",
    "audit_model": "cbm_jax.foreign.job",
    "prepare_study": "cbm_jax.study.job",
    "report": "cbm_jax.api",
    "score": "cbm_jax.foreign.job",
    **dict.fromkeys(
        ("import_encoder", "import_model", "import_weights"), "cbm_jax.models.importing"
    ),
    **dict.fromkeys(("audit", "load_model", "repair_run", "run", "train"), "cbm_jax.api"),
}


_found = importlib.util.find_spec("data_pipelines")
if _found and _found.origin and Path(_found.origin).parents[1] != Path(__file__).parents[1]:
    raise ImportError(
        f"cbm_jax has a package called data_pipelines, and {_found.origin} hides it. Rename that, "
        "work in another folder, or use the cbm-jax command."
    )


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"cbm_jax.{name}")
    raise AttributeError(f"module 'cbm_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
