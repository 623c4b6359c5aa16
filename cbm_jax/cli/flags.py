"""Derives a command's absl flags, and its help, from its settings."""

from __future__ import annotations

import dataclasses
import textwrap
import typing
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from cbm_jax.config.fields import Choice, Settings
from data_pipelines.errors import InputError, suggestion

Groups = Sequence[type[Settings]]
_REPEATABLE = ("set",)


def _flags(group: type[Settings]) -> list[dataclasses.Field[object]]:
    return [field for field in dataclasses.fields(group) if field.metadata["flag"]]


def parse(groups: Groups, arguments: Sequence[str], trailing: str | None) -> dict[str, object]:
    """Checked values of the flags that were given. Other words go to the `trailing` setting."""
    values = flags.FlagValues()
    for field in (field for group in groups for field in _flags(group)):
        define: Callable[..., object] = (
            flags.DEFINE_multi_string if field.name in _REPEATABLE else flags.DEFINE_string
        )
        define = flags.DEFINE_boolean if field.type is bool else define
        define(field.name, None, field.metadata["help"], flag_values=values)
    try:
        words = values(["cbm-jax", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        known = (f"--{name}" for name in values)
        raise InputError(
            f"There is no flag --{error.flagname}. {suggestion(f'--{error.flagname}', known)}"
        ) from None
    except (flags.Error, UnicodeError) as error:
        raise InputError(str(error).removeprefix("ERROR:: ")) from None

    given: dict[str, object] = {name: values[name].value for name in values if values[name].present}
    given |= {name: ",".join(getattr(values, name)) for name in _REPEATABLE if name in given}
    if words and trailing is None:
        raise InputError(
            f"Unexpected {words[0]!r}. Write flags as --name=value, and lists with commas."
        )
    if words and trailing:
        given[trailing] = [*filter(None, str(given.get(trailing, "")).split(",")), *words]
    checked = {k: v for group in groups for k, v in vars(group.pick(given)).items()}
    return {name: checked[name] for name in given}


def entries(group: type[Settings]) -> Iterator[tuple[str, str]]:
    """Each flag with its default, and its help with its choices."""
    for field in _flags(group):
        about, default = field.metadata, field.default
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        flag = f"--{field.name}" + (
            "" if shown in (None, "") or field.type is bool else f"={shown}"
        )
        choices = f" Choices: {', '.join(names)}." if (names := _choices(field.type)) else ""
        yield flag, about["help"] + choices + " Required." * about["required"]


def _choices(hint: object) -> list[str]:
    if isinstance(hint, Choice):
        return list(hint.names)
    return [name for part in typing.get_args(hint) for name in _choices(part)]


def describe(groups: Groups) -> str:
    lines = []
    for group in filter(_flags, groups):
        lines += ["", f"{group.__doc__}:"]
        for flag, text in entries(group):
            lines += [f"  {flag}", textwrap.indent(textwrap.fill(text, 88), " " * 6)]
    return "\n".join([*lines, "", "--flagfile=FILE reads flags from a file, one to a line."])
