"""Records a release's public interface. Run it once for each release, with that release's code:

python -m tests.release.record > tests/release/NAME.json
"""

import contextlib
import dataclasses
import inspect
import io
import json
import pkgutil
import re

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import cbm_jax
from cbm_jax import attribution, metrics
from cbm_jax.cli.main import main
from tests.support import lamps

MODULES = (
    "cbm_jax",
    *(f"cbm_jax.{name}" for name in ["attribution", "core", "metrics", "ops", "repair"]),
)
# `Model`, `Dataset` and `Layer` are handed to users, who never call their constructors.
METHODS = {
    "cbm_jax.Model": "predict predict_from_concepts preprocess export concept_logits "
    "predictor_logits task_logits contributions",
    "cbm_jax.Dataset": "from_arrays",
    "cbm_jax.attribution.Layer": "forward backward",
}
ATTRIBUTES = {
    "model": "concept_names class_names bottleneck variables levels",
    "dataset": "name concept_names class_names splits",
    "regions": "present masks union",
}


def parameters(function):
    """Each parameter as `name` or `name=default`, with `*` before those that need a keyword."""
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    if isinstance(function, type) and issubclass(function, nn.Module):
        plain = plain[:-2]  # Flax adds `parent` and `name`.
    shown = [f"*{p}" if p.kind is p.KEYWORD_ONLY else str(p) for p in plain]
    return [re.sub(r"=.*(\n| at 0x).*", "=...", text, flags=re.DOTALL) for text in shown]


def help_text(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*words, "--help"]) == 0
    return output.getvalue()


def flags(command):
    """For each flag in a command's help: its default, its choices, and whether it is required."""
    found = {}
    for entry in help_text(*command.split()).split("\n  --")[1:]:
        head, *words = entry.split()
        name, _, default = head.partition("=")
        choices = re.search(r"Choices: (.*?)\.", " ".join(words))
        found[name] = {
            "default": default,
            "choices": choices[1].split(", ") if choices else [],
            "required": "Required." in words,
        }
    return found


def results(model):
    """One of each kind of object that public functions return."""
    data, layers = lamps(40), []
    train, x = data.splits["train"], jnp.ones((1, 2))
    true, predicted = train.concepts, 0.25 + train.concepts / 2

    def dense(x):
        return x @ jnp.arange(4.0).reshape(2, 2)

    def rule(layer, relevance):
        layers.append(layer)
        return attribution.lrp0()(layer, relevance)

    _, account = attribution.lrp(dense, rule, return_info=True)(x, 0)
    return {
        "model": model,
        "prediction": model.predict(train.images[:1]),
        "dataset": data,
        "split": train,
        "regions": train.regions,
        "account": account,
        "layer": layers[0],
        "task_relevance": attribution.task_relevance(dense)(x, 0),
        "mean": metrics.concept_accuracy(predicted, true),
        "impurity": metrics.oracle_impurity(true, true),
        "niche_impurity": metrics.niche_impurity(predicted, true),
        "leakage": metrics.interconcept_leakage(predicted, true),
        "locality": metrics.locality(np.ones((len(true), 4, 16, 16)), train.regions, true),
        "removal": metrics.concept_removal(
            lambda images: images[:, 4::8, 4::8, 0].reshape(-1, 4) / 255,
            *(train.images, true, train.regions),
        ),
    }


def _attributes(name, result):
    if name in ATTRIBUTES:
        return ATTRIBUTES[name].split()
    fields = getattr(result, "_fields", None) or [f.name for f in dataclasses.fields(result)]
    return [field for field in fields if not field.startswith("_")]


def record(model, app):
    names = [f"{m}.{name}" for m in MODULES for name in pkgutil.resolve_name(m).__all__]
    calls = [name for name in names if name not in (*METHODS, "cbm_jax.InputError")]
    calls += [f"{owner}.{name}" for owner, own in METHODS.items() for name in own.split()]
    found = {name: pkgutil.resolve_name(name) for name in calls}
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", help_text(), re.MULTILINE)
    return {
        "names": names,
        "signatures": {name: parameters(f) for name, f in found.items() if callable(f)},
        "attributes": {name: _attributes(name, x) for name, x in results(model).items()},
        "commands": {command: flags(command) for command in commands},
        "routes": sorted(
            f"{method} {rule}"
            for rule in app.url_map.iter_rules()
            for method in rule.methods - {"HEAD", "OPTIONS"}
        ),
    }


if __name__ == "__main__":
    import shutil
    import tempfile
    from pathlib import Path

    from cbm_jax.study.job import open_study
    from cbm_jax.study.web import make_app

    with tempfile.TemporaryDirectory() as folder:
        shutil.unpack_archive(Path(__file__).parents[1] / "stored/version_1.zip", folder)
        model = cbm_jax.import_model(f"{folder}/model.safetensors")
        interface = record(model, make_app(open_study(Path(folder, "study.toml"))))
    # A list, or a flag, takes one line.
    text = json.dumps(interface, indent=1)
    print(re.sub(r"\n {4,}|\n {3}(?=}|\"[^\n]*[^{]\n)|\n {2}(?=])", " ", text))
