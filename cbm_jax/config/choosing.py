"""The encoder, the head and the preset that settings come to, before any data is read."""

from __future__ import annotations

import dataclasses
from typing import Any

from cbm_jax.config.families import FAMILIES, described
from cbm_jax.config.fields import CUSTOM
from cbm_jax.config.groups import TrainSettings
from cbm_jax.config.plan import USUAL, Architecture
from cbm_jax.config.presets import (
    HIDDEN,
    PRETRAINED,
    SMALLEST_PRETRAINED,
    Defaults,
    default_preset,
    find_preset,
)
from cbm_jax.registry import ENCODERS, REPAIRS
from data_pipelines.description import Description
from data_pipelines.errors import InputError, listing, suggestion
from data_pipelines.images.placement import patch_of
from data_pipelines.tasks import CLASS

GIVEN = "patch_features"
_COMPACT_HEADS = ("local", "global")


def with_encoder(settings: TrainSettings, kind: str, image_size: int | None) -> TrainSettings:
    """Photographs get a frozen backbone, unless some setting needs a network that trains whole."""
    settings = _with_family(settings)
    chosen = settings.encoder is not None or settings.weights or settings.head in _COMPACT_HEADS
    on_pixels = settings.augmentation not in (None, "none") or any(
        repair.needs_regions > repair.needs_trained
        for repair in REPAIRS.named(settings.repair).values()
    )
    photos = (settings.preset or default_preset(kind, image_size)) == "photos"
    large = image_size is None or image_size >= SMALLEST_PRETRAINED
    asked = settings.head is not None or settings.freeze_encoder
    if chosen or not (asked or (photos and large and not on_pixels)):
        return settings
    return dataclasses.replace(settings, **PRETRAINED)


def _with_family(settings: TrainSettings) -> TrainSettings:
    """A checkpoint's own config says which encoder takes it."""
    is_name = isinstance(settings.encoder, str) and settings.encoder not in ENCODERS
    if not (is_name or (settings.encoder is None and settings.weights and not settings.preset)):
        return settings
    if is_name and settings.weights:
        raise InputError(f"--encoder={settings.encoder} has its own weights. Leave out --weights.")
    weights = settings.weights or settings.encoder
    if family := FAMILIES.get(described(weights).get("model_type", "")):
        return dataclasses.replace(settings, encoder=family, weights=weights)
    if is_name:
        raise InputError(
            f"--encoder: {weights} has no config.json. Name a built-in encoder, and give it as "
            "--weights."
        )
    return settings


def for_patches(settings: TrainSettings) -> tuple[TrainSettings, Defaults]:
    """Features that were computed elsewhere take the place of a frozen backbone."""
    for name in ("encoder", "weights", "preset"):
        if getattr(settings, name) not in (None, GIVEN):
            raise InputError(f"--vectors holds patch features, so leave out --{name}.")
    settings = dataclasses.replace(settings, encoder=GIVEN, freeze_encoder=True)
    reads_grid = _head(settings, ENCODERS[GIVEN], None).reads_grid
    return settings, find_preset("photos", "images", frozen=True, reads_grid=reads_grid)


def preset_for(settings: TrainSettings, kind: str, image_size: int | None = None) -> Defaults:
    """`image_size` is the one that was asked for, or that the images already have."""
    settings, published = with_encoder(settings, kind, image_size), None
    if settings.encoder in ENCODERS and (entry := ENCODERS[settings.encoder]).published:
        if settings.weights not in (None, "none", entry.weights):
            entry = entry.with_fields(entry.configured(settings.weights).fields)
        published = {name: getattr(entry, name) for name in ("image_size", "mean", "std", "patch")}
    chosen = settings.encoder not in (None, "convnet") or settings.head or settings.weights
    name = settings.preset or ("quick" if chosen else default_preset(kind, image_size))
    usual = entry.weights if published else None
    as_in_thesis = name.startswith("thesis") or default_preset(kind, None) == "quick"
    if published and entry.learns_cards and as_in_thesis and not settings.freeze_encoder:
        usual = None
    pretrained = (settings.weights or usual or "none") != "none"
    reads_grid = bool(published) and _head(settings, entry, None).reads_grid
    preset = find_preset(name, kind, published, pretrained, settings.freeze_encoder, reads_grid)
    if published and usual and pretrained:  # Such an encoder brings its own, whatever the preset.
        return preset | published | {"encoder": settings.encoder, "weights": usual}
    return preset


def _head(settings: TrainSettings, entry: Any, usual: str | None) -> Any:
    if entry is None or not (entry.is_backbone or entry.heads):
        if settings.head is not None:
            able = [n for n in ENCODERS if ENCODERS[n].published or ENCODERS[n].heads]
            raise InputError(f"--head needs one of these as --encoder: {listing(able, most=20)}.")
        return "global"
    if not entry.is_backbone:
        return entry.head_called(settings.head or usual)
    if settings.head == "auto" and not settings.freeze_encoder:
        raise InputError("--head=auto needs --freeze_encoder. To fine-tune, use --head=patches.")
    return entry.head_called(settings.head or ("auto" if settings.freeze_encoder else "pooled"))


def architecture_for(
    settings: TrainSettings, preset: Defaults, data: Description, labelled: Description
) -> Architecture:
    """`settings` are as `with_encoder` leaves them. The predictor learns from `labelled`."""
    if (kind := task_kind(settings)) not in (CLASS, labelled.task):
        raise InputError(f"--task is {kind}, and {labelled.name} has {labelled.task_words}.")
    encoder = settings.record()["encoder"] or preset["encoder"]
    entry = ENCODERS.get(encoder)
    head = _head(settings, entry, preset["head"])
    if entry and min(data.image_size) < entry.smallest_image:
        raise InputError(
            f"The {encoder} encoder needs an --image_size of at least {entry.smallest_image}."
        )
    weights = settings.weights or (preset["weights"] if encoder == preset["encoder"] else None)
    weights = None if weights == "none" else weights
    if weights and not entry:
        raise InputError("--weights can be loaded only into one of the built-in encoders.")
    if settings.freeze_encoder and not (data.patches or (weights and entry and entry.published)):
        published = [name for name in ENCODERS if ENCODERS[name].published]
        raise InputError(
            "--freeze_encoder needs --weights, and one of these as --encoder: "
            f"{listing(published, most=20)}."
        )
    fields: tuple[tuple[str, bool | int | float | tuple[int, ...]], ...] = ()
    mean, std = preset["mean"], preset["std"]
    if weights and "patch" in preset:  # The thesis's presets keep their own scaling.
        mean, std, fields = entry.configured(weights)
        entry = entry.with_fields(fields)
    if data.patches:
        fields = (("patch", data.image_size[0] // data.patches[0]), ("patches", data.patches))
    reads_grid = getattr(head, "reads_grid", False)
    own_head = settings.record()["head"] == CUSTOM
    architecture = Architecture(
        encoder,
        CUSTOM if own_head else getattr(head, "name", head),
        preset["hidden"] or HIDDEN * (USUAL["predictor"] in settings.predictor),
        len(data.concept_names),
        len(labelled.class_names),
        data.image_size,
        mean,
        std,
        precision=settings.precision,
        weights=weights,
        exclusive_groups=data.exclusive_groups,
        features=data.features,
        reads_grid=reads_grid,
        padding=entry.patch if entry and entry.published and patch_of(data.fit) else 0,
        fields=fields,
        own_types=tuple((_column(data, name), name) for name in settings.concept_types or ()),
        task=labelled.task if isinstance(settings.task, str) else CUSTOM,
        scales=data.scales,
        label_scale=labelled.label_scale,
    )
    return architecture.held() if settings.freeze_encoder else architecture


def task_kind(settings: TrainSettings) -> str:
    """How the labels are read. A task type of the user's own says which kind it takes."""
    return settings.task if isinstance(settings.task, str) else settings.task.kind


def _column(data: Description, name: str) -> int:
    names, schema = data.concept_names, data.schema
    known = dict(zip(schema.attribute_names(names), schema.attributes(len(names)), strict=True))
    if name not in known:
        raise InputError(f"concept_types: {data.name} has no {name!r}. {suggestion(name, known)}")
    return known[name][0]
