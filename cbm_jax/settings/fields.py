"""Dataclass fields that carry their own help and limits, and accept a flag's text or a value."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from data_pipelines.errors import InputError, suggestion

_LONGEST_RANGE = 100_000


@dataclasses.dataclass(frozen=True)
class Option:
    help: str
    choices: Sequence[str] = ()
    least: float | None = None
    above: float | None = None
    most: float | None = None
    required: bool = False


def option(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    required: bool = False,
) -> Any:
    """A field that is also a flag. For a tuple, the limits apply to each item."""
    spec = Option(help, choices, least, above, most, required)
    return dataclasses.field(default=default, metadata={"option": spec})


@dataclasses.dataclass(frozen=True)
class Settings:
    """Converts and checks each field when made. A field that is None follows the preset."""

    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value, spec = getattr(self, field.name), field.metadata["option"]
            if value is None:
                value = field.default
            if value is not None:
                value = _convert(f"--{field.name}", value, _without_none(hints[field.name]), spec)
            if value in (None, ()) and (spec.required or field.default):
                raise InputError(f"--{field.name} needs a value.")
            object.__setattr__(self, field.name, value)

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """Makes these settings from those of `options` that belong to them."""
        return cls(
            **{f.name: options[f.name] for f in dataclasses.fields(cls) if f.name in options}
        )


def check_names(options: Iterable[str], groups: Iterable[type[Settings]]) -> None:
    known = [field.name for group in groups for field in dataclasses.fields(group)]
    for name in options:
        if name not in known:
            raise InputError(f"There is no setting {name!r} here. {suggestion(name, known)}")


def from_json(kind: Any, value: Any) -> Any:
    """Rebuilds nested frozen dataclasses from what `dataclasses.asdict` and JSON made of them."""
    kind = _without_none(kind)
    if isinstance(value, dict) and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: from_json(hints[name], item) for name, item in value.items()})
    if isinstance(value, list):
        return tuple(from_json(typing.get_args(kind)[0], item) for item in value)
    return value


def _without_none(kind: Any) -> Any:
    return typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else kind


def _convert(flag: str, value: Any, kind: Any, spec: Option) -> Any:
    if typing.get_origin(kind) is tuple:
        item_kind = typing.get_args(kind)[0]
        items = [_convert(flag, item, item_kind, spec) for item in _items(flag, value, item_kind)]
        if len(set(items)) < len(items):
            raise InputError(f"{flag} lists a value twice: {value!r}.")
        return tuple(items)
    if kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{flag} must be true or false, got {value!r}.")
        return value
    if kind is str:
        if not isinstance(value, str | os.PathLike) or value == "":
            raise InputError(f"{flag} must be a name or a path, got {value!r}.")
        if spec.choices and value not in spec.choices:
            raise InputError(f"{flag} cannot be {value!r}. {suggestion(str(value), spec.choices)}")
        return os.fspath(value)
    return _number(flag, value, kind, spec)


def _items(flag: str, value: Any, kind: type) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    items: list[Any] = []
    for word in filter(None, map(str.strip, value.split(","))):
        span = re.fullmatch(r"(\d+)-(\d+)", word) if kind is int else None
        if span and not 0 <= int(span[2]) - int(span[1]) < _LONGEST_RANGE:
            raise InputError(f"{flag} has the range {word}, which is empty or too long.")
        items += range(int(span[1]), int(span[2]) + 1) if span else [word]
    return items


def _number(flag: str, value: Any, kind: type, spec: Option) -> float:
    wanted = "a whole number" if kind is int else "a number"
    try:
        if not isinstance(value, str | numbers.Real) or isinstance(value, bool):
            raise ValueError
        number = kind(value)
        if not math.isfinite(number) or (not isinstance(value, str) and number != value):
            raise ValueError
    except (ValueError, OverflowError):
        raise InputError(f"{flag} must be {wanted}, got {value!r}.") from None
    if spec.least is not None and number < spec.least:
        raise InputError(f"{flag} must be at least {spec.least}, got {value}.")
    if spec.above is not None and number <= spec.above:
        raise InputError(f"{flag} must be above {spec.above}, got {value}.")
    if spec.most is not None and number > spec.most:
        raise InputError(f"{flag} must be at most {spec.most}, got {value}.")
    return number
