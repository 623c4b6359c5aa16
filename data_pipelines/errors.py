"""The one error that stands for a user's mistake, and help with wording it."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A file, flag or array cannot be used. The message says which, and why."""


def listing(items: Iterable[object], *, most: int = 8, separator: str = ", ") -> str:
    """Joins the first few items, and counts the rest.

    >>> listing("abcd", most=2)
    'a, b, and 2 more'
    """
    words = [str(item) for item in items]
    rest = [f"and {len(words) - most} more"] if len(words) > most else []
    return separator.join(words[:most] + rest)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    known = list(known)
    near = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {near[0]}?" if near else f"Choose from {listing(known, most=20)}."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports a module that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which comes with the {extra} extra: "
            f"in the checkout, run pip install -e '.[{extra}]'."
        ) from error


def check_format(found: object, supported: int, where: object) -> None:
    """Refuses stored data that a later version wrote."""
    if type(found) is not int:
        raise InputError(f"{where} has no format version, so cbm-jax did not write it.")
    if found > supported:
        raise InputError(
            f"{where} has format version {found}, and this cbm-jax reads up to {supported}. "
            "Upgrade cbm-jax to open it."
        )
