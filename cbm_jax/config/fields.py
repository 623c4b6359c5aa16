"""The types of settings. Each takes a flag's text or a value, which pydantic checks."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any, Self, TypeVar, dataclass_transform

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import ErrorDetails, PydanticUseDefault, core_schema

from cbm_jax.registry import Table, name_of
from data_pipelines.errors import InputError, suggestion

CUSTOM = "custom"  # What a run's files call a setting that was given as an object.
_LONGEST_RANGE = 100_000
_WANTED = {"ge": "at least", "gt": "above", "le": "at most"}
_KINDS = {
    "int": "a whole number",
    "bool": "true or false",
    "float": "a number",
    "finite": "a number",
}
T = TypeVar("T")


def _listed(value: object) -> list[object]:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _with_ranges(value: object) -> list[object]:
    """Spells out lists such as `0-2,7`."""
    items: list[object] = []
    for item in _listed(value):
        span = re.fullmatch(r"(\d+)-(\d+)", str(item))
        if span and not 0 <= int(span[2]) - int(span[1]) < _LONGEST_RANGE:
            raise ValueError(f"has the range {item}, which is empty or too long.")
        items += range(int(span[1]), int(span[2]) + 1) if span else [item]
    return items


def _distinct(items: tuple[object, ...]) -> tuple[object, ...]:
    if len(set(names := list(map(_item_name, items)))) < len(names):
        hint = " Give each object a name of its own." * (list(items) != names)
        raise ValueError(f"lists a value twice: {names}.{hint}")
    return items


def _text(value: object) -> str:
    """A path may hold bytes that are not Unicode, and pydantic's own `str` refuses those."""
    if (
        not isinstance(text := os.fspath(value) if isinstance(value, os.PathLike) else value, str)
        or not text
    ):
        raise ValueError(f"must be a name or a path, got {value!r}.")
    return text


Text = Annotated[str, pydantic.PlainValidator(_text)]
Joined = Annotated[Text, BeforeValidator(lambda v: ",".join(v) if type(v) in (list, tuple) else v)]
Whole = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]
Part = Annotated[Positive, Field(le=1)]
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Many = Annotated[Several[T], AfterValidator(_distinct)]
Ranges = Annotated[Many[T], BeforeValidator(_with_ranges)]


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """Annotates a setting that takes one of `names`, or from Python an object that `fits`."""

    names: Collection[str] = ()
    kind: str = ""
    fits: Callable[[object], bool] | None = None
    takes_paths: bool = False  # And names on Hugging Face.

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self._checked)

    def _checked(self, value: object) -> object:
        if self.takes_paths and isinstance(value, os.PathLike):
            return os.path.abspath(value)  # noqa: PTH100
        if self.takes_paths and isinstance(value, str) and "/" in value:
            return value
        if self.fits is None or (self.names and isinstance(value, str)):
            if not isinstance(value, str) or value not in self.names:
                raise ValueError(f"cannot be {value!r}. {suggestion(str(value), self.names)}")
            return value
        if not self.fits(value):
            raise ValueError(
                f"must be {'a name or ' * bool(self.names)}{self.kind}, got {value!r}."
            )
        return self.names.admitted(value) if isinstance(self.names, Table) else value


def is_nnx(value: object) -> bool:
    """Whether it is an NNX module, or makes one from `rngs`. NNX is slow to import."""
    if (nnx := sys.modules.get("flax.nnx")) is None or hasattr(value, "init_with_output"):
        return False
    maker = value.func if isinstance(value, functools.partial) else value
    if isinstance(maker, type):
        return issubclass(maker, nnx.Module)
    takes_rngs = callable(value) and "rngs" in inspect.signature(value).parameters
    return isinstance(value, nnx.Module) or takes_rngs


def option(default: object, help: str, *, required: bool = False, flag: bool = True) -> Any:
    """A field. One that takes only objects is no `flag`."""
    return dataclasses.field(
        default=default, metadata={"help": help, "required": required, "flag": flag}
    )


@dataclass_transform(frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass of a subclass of `Settings`, whose mistakes name their flag."""
    config = pydantic.ConfigDict(allow_inf_nan=False)
    made: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=config)
    checking = made.__init__

    @functools.wraps(checking)
    def init(self: T, **values: object) -> None:
        try:
            checking(self, **values)
        except pydantic.ValidationError as errors:
            raise InputError(_message(errors.errors()[0])) from None

    made.__init__ = init
    return made


def _message(error: ErrorDetails) -> str:
    flag, context = f"--{error['loc'][0]} " if error["loc"] else "", error.get("ctx", {})
    if "error" in context:
        return flag * (not isinstance(context["error"], InputError)) + str(context["error"])
    for limit in _WANTED.keys() & context.keys():
        return f"{flag}must be {_WANTED[limit]} {context[limit]:.12g}, got {error['input']}."
    return f"{flag}must be {_KINDS[error['type'].partition('_')[0]]}, got {error['input']!r}."


@dataclasses.dataclass(frozen=True)
class Settings:
    """A field that is None follows the preset."""

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _given(cls, value: object, info: pydantic.ValidationInfo) -> object:
        default = getattr(cls, str(info.field_name))
        if value is None:
            raise PydanticUseDefault
        if isinstance(value, bool) != isinstance(default, bool):  # Pydantic takes True for 1.
            raise ValueError(f"cannot be {value!r}.")
        return value

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if getattr(self, field.name) in (None, ()) and (
                field.metadata["required"] or field.default
            ):
                raise InputError(f"--{field.name} needs a value.")

    @classmethod
    def pick(cls, options: Mapping[str, object]) -> Self:
        """Makes these settings from those of `options` that belong to them."""
        return cls(
            **{f.name: options[f.name] for f in dataclasses.fields(cls) if f.name in options}
        )

    def record(self) -> dict[str, Any]:
        """The settings as JSON can hold them. An object in a list goes by its name."""
        return {name: _recorded(value) for name, value in vars(self).items()}

    @property
    def has_objects(self) -> bool:
        values = (v if type(v) is tuple else (v,) for v in vars(self).values())
        return not all(_is_plain(item) for items in values for item in items)


def check_names(options: Iterable[str], groups: Iterable[type[Settings]]) -> None:
    known = [field.name for group in groups for field in dataclasses.fields(group)]
    for name in options:
        if name not in known:
            raise InputError(f"There is no setting {name!r} here. {suggestion(name, known)}")


def _item_name(item: object) -> object:
    return item if _is_plain(item) else name_of(item)


def _recorded(value: object) -> object:
    if type(value) is tuple:
        return list(map(_item_name, value))
    return value if _is_plain(value) else CUSTOM


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float | None)
