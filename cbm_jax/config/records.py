"""Frozen dataclasses to the JSON of our stored formats, and back."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import pydantic

from data_pipelines.errors import InputError
from data_pipelines.files import Json

T = TypeVar("T")
_adapter: Any = functools.cache(pydantic.TypeAdapter)


def to_json(record: object) -> Json:
    return _adapter(type(record)).dump_python(record, by_alias=True)


def from_json(kind: type[T], value: Json, where: object) -> T:
    try:
        return _adapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{where} is damaged at {place}: {first['msg']}.") from error
