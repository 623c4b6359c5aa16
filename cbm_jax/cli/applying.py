"""A trained model on the user's files: `predict` and `explain`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cbm_jax.api import load_model
from cbm_jax.auditing.maps import methods_for, saliency_maps
from cbm_jax.config.commands import ExplainSettings, ImageSettings, ModelSettings, PredictSettings
from cbm_jax.models.importing import import_model
from cbm_jax.models.model import Model, decoder_of, encode
from cbm_jax.models.relevance import concept_relevance
from cbm_jax.reporting.drawing import save, styled
from cbm_jax.reporting.explanation import explanation
from cbm_jax.reporting.text import printable
from cbm_jax.statistics import ratio
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.files import write_csv
from data_pipelines.images import SUFFIXES, read_image
from data_pipelines.images.placement import prepare_file
from data_pipelines.progress import progress_bar
from data_pipelines.readers.tables import number, truth
from data_pipelines.readers.vectors import read_unlabelled
from data_pipelines.tasks import CLASS

_BATCH = 48
_MOST_MAPS = 6


@dataclasses.dataclass(frozen=True)
class _Answer:
    path: Path
    image: np.ndarray
    concepts: np.ndarray  # after any intervention
    task: np.ndarray
    corrections: np.ndarray | None


def _model(settings: ModelSettings) -> Model:
    columns = {
        k: v for k, v in dataclasses.asdict(settings).items() if k != "run" and v is not None
    }
    return (
        import_model(settings.run)
        if Path(settings.run).is_file()
        else load_model(settings.run, **columns)
    )


def _concept_index(model: Model, flag: str, name: str) -> int:
    if name not in model.concept_names:
        raise InputError(
            f"{flag}: the model has no concept {name!r}. {suggestion(name, model.concept_names)}"
        )
    return model.concept_names.index(name)


def _rejoined(model: Model, pieces: Sequence[str]) -> Iterator[str]:
    """Mends the names that a list's commas have cut up. The last piece may end in `=VALUE`."""
    names, rest = {re.sub(r"\s*,\s*", ",", n): n for n in model.concept_names}, list(pieces)
    while rest:
        for count in range(len(rest), 0, -1):
            text = ",".join(rest[:count])
            name, sign, value = (text, "", "") if text in names else text.rpartition("=")
            if (name in names and "," not in value) or count == 1:
                yield names.get(name, name) + sign + value
                del rest[:count]
                break


def _edits(model: Model, assignments: Sequence[str]) -> dict[int, float]:
    edits = {}
    for assignment in _rejoined(model, assignments):
        if assignment in model.concept_names:  # Such as colour=red.
            edits[model.concept_names.index(assignment)] = 1.0
            continue
        name, _, text = assignment.rpartition("=")
        value = truth(text) if number(text) is None else number(text)
        is_number = name in (model.concept_names[scale.column] for scale in model.schema.scales)
        if not name or value is None or not (0 <= value <= 1 or (is_number and np.isfinite(value))):
            values = [known for known in model.concept_names if known.startswith(f"{name}=")]
            raise InputError(
                f"--set cannot take {assignment!r}. {suggestion(assignment, values)}"
                if values
                else f"--set takes CONCEPT=VALUE with a value from 0 to 1, got {assignment!r}."
            )
        edits[_concept_index(model, "--set", name)] = value
    return edits


def _files(given: Sequence[str]) -> list[Path]:
    files = []
    for path in map(Path, given):
        inside = (
            p for p in sorted(path.rglob("*")) if p.suffix.lower() in SUFFIXES and p.name[0] != "."
        )
        found = list(inside) if path.is_dir() else [path]
        if not found:
            raise InputError(f"There is no image under {path}.")
        files += found
    return files


def _image_batches(model: Model, given: Sequence[str]) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Every file is checked before the first batch, so a bad one cannot cut the output short."""
    files, blueprint, problems = _files(given), model.blueprint, []
    for path in files:
        try:
            read_image(path, blueprint.white_level)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(
            "These images cannot be read:\n  " + listing(problems, most=30, separator="\n  ")
        )
    fitting = (blueprint.architecture.image_size, blueprint.fit, blueprint.equalize)
    with progress_bar("Images", len(files)) as bar:
        for first in range(0, len(files), _BATCH):
            paths = files[first : first + _BATCH]
            yield paths, np.stack([prepare_file(p, *fitting, blueprint.white_level) for p in paths])
            bar.update(len(paths))


def _vector_batches(model: Model, given: Sequence[str]) -> Iterator[tuple[list[Path], np.ndarray]]:
    """A batch for each file, whose rows are called `FILE[0]` and so on."""
    wanted = model.blueprint.architecture.input_shape
    for path in given:
        vectors = read_unlabelled(Path(path))
        if vectors.shape[1:] != wanted:
            raise InputError(
                f"{path} has shape {vectors.shape}, and the model reads "
                f"{listing(wanted, separator='x')} features."
            )
        yield [Path(f"{path}[{row}]") for row in range(len(vectors))], vectors


def _answers(model: Model, settings: ImageSettings) -> Iterator[_Answer]:
    edits = _edits(model, settings.set)
    row = np.array([[edits.get(j, np.nan) for j in range(len(model.concept_names))]])
    batches = _image_batches if model.blueprint.architecture.reads_images else _vector_batches
    for paths, inputs in batches(model, settings.images):
        found = model.predict(inputs, corrections=np.tile(row, (len(paths), 1)) if edits else None)
        for answer in zip(paths, inputs, found.concepts, found.task, strict=True):
            yield _Answer(*answer, row if edits else None)


def _present(model: Model, concepts: np.ndarray) -> list[int]:
    concepts = model.schema.as_probabilities(concepts)
    present = model.schema.present(concepts) | model.schema.numbers(len(concepts))
    return [j for j in np.argsort(-concepts, kind="stable").tolist() if present[j]]


def _concepts_in_words(model: Model, concepts: np.ndarray) -> str:
    """The surest first."""
    typed, names = model.blueprint.network.schema.typed(len(concepts)), model.concept_names
    sure = model.schema.as_probabilities(concepts)
    typed.sort(key=lambda pair: -sure[list(pair[0])].max())
    words = (kind.display([names[j] for j in own], concepts[list(own)]) for own, kind in typed)
    return ", ".join(filter(None, words))


def predict(**flags: object) -> str:
    """Returns a line for each image."""
    model, out = _model(ModelSettings.pick(flags)), PredictSettings.pick(flags).out
    lines, rows, network = [], [], model.blueprint.network
    by_class = bool(model.class_names) and network.task_type.kind == CLASS
    for answer in _answers(model, ImageSettings.pick(flags)):
        label = [model.class_names[answer.task.argmax()]] if by_class else []
        found = _concepts_in_words(model, answer.concepts)
        said = (
            f"{network.task_type.display(model.class_names, answer.task)} <- "
            if model.class_names
            else ""
        )
        lines.append(f"{answer.path}: {said}{found or 'no concept'}")
        rows.append(
            [str(answer.path), *label, *np.round([*answer.concepts, *answer.task], 6).tolist()]
        )
    if out:
        names = (
            *(f"concept:{n}" for n in model.concept_names),
            *(f"{'class' if by_class else 'label'}:{n}" for n in model.class_names),
        )
        write_csv(Path(out), ["image", *["label"] * by_class, *names], rows)
        lines.append(f"Wrote {out}.")
    return printable("\n".join(lines))


def _label(model: Model, answer: _Answer) -> tuple[str, np.ndarray]:
    """The label in words, and each concept's share of its relevance."""
    label = int(answer.task.argmax())
    encoded, decoder = encode(model, answer.image[None]), decoder_of(model)
    parts = concept_relevance(decoder, encoded, np.array([label]), "lrp0", answer.corrections)
    words = model.blueprint.network.task_type.display(model.class_names, answer.task)
    return words, ratio(parts[0][0], np.abs(np.hstack(parts)).sum())


def explain(**flags: object) -> str:
    """Draws each image's path from label to concepts to pixels, and returns the files' names."""
    model, settings = _model(ModelSettings.pick(flags)), ExplainSettings.pick(flags)
    if not model.blueprint.architecture.reads_images:
        raise InputError("explain draws maps of pixels, and this model reads vectors. Use predict.")
    named = [
        _concept_index(model, "--concepts", name) for name in _rejoined(model, settings.concepts)
    ]
    written: dict[Path, None] = {}
    for answer in _answers(model, ImageSettings.pick(flags)):
        title, shares = _label(model, answer) if model.class_names else (answer.path.name, None)
        chosen = (
            named
            or _present(model, answer.concepts)[:_MOST_MAPS]
            or [int(answer.concepts.argmax())]
        )
        copies = np.repeat(answer.image[None], len(chosen), axis=0)
        maps = {
            method: saliency_maps(model, method, copies, np.array(chosen), batch_size=3).sum(-1)
            for method in methods_for(model, settings.method)
        }
        stems = (
            answer.path.stem + suffix
            for suffix in ("", *(f"-{n + 2}" for n in range(len(written))))
        )
        path = next(
            p for stem in stems if (p := Path(settings.out, f"{stem}.explained.png")) not in written
        )
        with styled():
            save(
                explanation(
                    title, answer.image, model.concept_names, answer.concepts, shares, chosen, maps
                ),
                path,
            )
        written[path] = None
    return printable("\n".join(f"Wrote {path}" for path in written))
