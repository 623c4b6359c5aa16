"""Which image another file means by a name, though it was written on another machine."""

from __future__ import annotations

import re
import unicodedata
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path

from data_pipelines.errors import InputError, listing

_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-)")
_ROBOFLOW = re.compile(r"_([a-zA-Z]{3,4})\.rf\.\w+\.[\w*]+$")


def _parts(name: str) -> tuple[str, ...]:
    """A path's parts from the last, in a spelling that outlives an upload."""
    name = unicodedata.normalize("NFC", name).casefold().replace(" ", "_")
    return tuple(re.sub(r"[^-\w.]", "", part) for part in re.split(r"[/\\]", name))[::-1]


class PathMatcher:
    """Finds the one file whose path ends most like a given name. `NAME.*` has any suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = dict.fromkeys(files)
        self._by_ending: dict[tuple[str, ...], list[str]] = {}
        self._folders: set[tuple[str, ...]] = set()
        for file in self._files:
            parts = _parts(file)
            for name in {parts[0], f"{Path(parts[0]).stem}."}:
                for length in range(len(parts)):
                    self._by_ending.setdefault((name, *parts[1 : length + 1]), []).append(file)
            self._folders.add(parts[1:2])

    def __call__(self, written: str) -> str | None:
        if written in self._files:
            return written
        address = urllib.parse.unquote(written).replace("?d=", "/").partition("?")[0]
        original = _ROBOFLOW.sub(r".\1", written)
        for name, *folders in map(_parts, (written, address, original)):
            stripped = name
            while (stripped,) not in self._by_ending and _UPLOAD_PREFIX.match(stripped):
                stripped = _UPLOAD_PREFIX.sub("", stripped, count=1)
            if (stripped,) in self._by_ending:
                return self._best(written, (stripped, *(folders if stripped == name else ())))
        return None

    def _best(self, written: str, parts: tuple[str, ...]) -> str | None:
        length = max(n for n in range(1, len(parts) + 1) if parts[:n] in self._by_ending)
        if length == 1 and parts[1:2] and parts[1:2] in self._folders:
            return None  # It lies in one of the dataset's other folders, so it is another image.
        alike, name = self._by_ending[parts[:length]], re.split(r"[/\\]", written)[-1]
        best = [file for file in alike if Path(file).name == name] or alike
        if len(best) > 1:
            raise InputError(
                f"that could be {listing(best, most=3, separator=' or ')}. Put its folder in its "
                "name"
            )
        return best[0]


def without_namesakes(meant: Mapping[str, str | None]) -> dict[str, str | None]:
    """Of the names that fit one file, those in another folder are dropped if one is in its own.

    >>> without_namesakes({"a/1.png": "/data/a/1.png", "b/1.png": "/data/a/1.png"})
    {'a/1.png': '/data/a/1.png', 'b/1.png': None}
    """
    folder = {name: _parts(name)[1:2] for name in (*meant, *filter(None, meant.values()))}
    claimed = {file for name, file in meant.items() if file and folder[name] == folder[file]}
    return {
        name: None if file in claimed and folder[name] not in ((), folder[file]) else file
        for name, file in meant.items()
    }
