"""`generate`: writes a dataset where other tools can read it."""

from __future__ import annotations

import shlex

from cbm_jax.runs.datasets import load_dataset
from data_pipelines.buckets import children, in_bucket, locate, resolve
from data_pipelines.errors import InputError
from data_pipelines.files import atomic
from data_pipelines.schema import attribute_name
from data_pipelines.storage.store import save_dataset
from data_pipelines.storage.table import TABLE, write_table
from data_pipelines.storage.tfds import write_tfds
from data_pipelines.tasks import CLASS

_WRITERS = {"table": write_table, "tfds": write_tfds}


def generate(data: str, out: str, format: str = "table", **settings: object) -> str:
    folder = locate(out)
    if in_bucket(folder) and format != "stored":
        raise InputError(f"A bucket can be read only as --format=stored, and {out} is in one.")
    if folder.is_file() or children(folder):
        raise InputError(f"{out} already holds something. Choose a new --out.")
    dataset = load_dataset(data, **settings)
    if format in _WRITERS:
        with atomic(resolve(out)) as draft:
            _WRITERS[format](dataset, draft)
    else:
        save_dataset(dataset, resolve(out))
    source = {"table": folder / TABLE, "tfds": f"tfds:{folder}", "stored": folder}[format]
    flags = [f"--data={source}"]
    if settings.get("image_size"):
        flags.insert(0, f"--image_size={settings['image_size']}")
    if format == "table" and (groups := dataset.description.exclusive_groups):
        attributes = (attribute_name(dataset.concept_names[group[0]]) for group in groups)
        flags.insert(0, f"--categorical={','.join(attributes)}")
    if format == "table" and (scales := dataset.description.scales):
        flags.insert(0, f"--continuous={','.join(dataset.concept_names[s.column] for s in scales)}")
    if format == "table" and (task := dataset.description.task) != CLASS:
        flags[:0] = [f"--task={task}", f"--label_column={','.join(dataset.class_names)}"]
    return f"Wrote {dataset!r}. Train on it with {shlex.join(flags)}"
