"""Finding the file that a table names, though the table was written on another system."""

from __future__ import annotations

import os
import unicodedata
from pathlib import Path, PureWindowsPath

from data_pipelines.errors import listing
from data_pipelines.images.decoding import SUFFIXES


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """Resolves paths against one folder, forgiving slashes, case, accents' form and no suffix."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._ambiguous: dict[str, list[Path]] = {}

    def __call__(self, written: str) -> Path:
        """The file meant, or the path as written if none fits, or several do."""
        plain = self._root / written.replace("\\", "/")
        for path in (self._root / written, plain):
            if os.path.isfile(path):  # noqa: PTH113 (never raises)
                return path
        found = self._candidates(PureWindowsPath(written))
        if len(found) > 1:
            self._ambiguous[written] = found
        return found[0] if len(found) == 1 else plain

    @property
    def notes(self) -> list[str]:
        cases = [
            f"{written} could be {' or '.join(str(f.relative_to(self._root)) for f in found)}"
            for written, found in self._ambiguous.items()
        ]
        return [f"Paths that fit several files: {listing(cases, separator='; ')}."] * bool(cases)

    def _candidates(self, path: PureWindowsPath) -> list[Path]:
        if not path.anchor:
            return self._search(path.parts)
        # Another machine's path: take its longest tail that lies here. After a mere slash that
        # must hold a folder, since a bare name may well be another image's.
        last = len(path.parts) if path.drive else max(2, len(path.parts) - 1)
        tails = (self._search(path.parts[start:]) for start in range(1, last))
        return next(filter(None, tails), [])

    def _search(self, parts: tuple[str, ...]) -> list[Path]:
        found = [self._root]
        for part in parts:
            found = [child for folder in found for child in self._children(folder, part)]
        return found

    def _children(self, folder: Path, name: str) -> list[Path]:
        if folder not in self._listings:
            self._listings[folder] = {"..": [".."]}
            entries = sorted(folder.glob("*"))
            names = {_folded(entry.name) for entry in entries}
            for entry in entries:
                self._listings[folder].setdefault(_folded(entry.name), []).append(entry.name)
                if entry.suffix.lower() in SUFFIXES and _folded(entry.stem) not in names:
                    self._listings[folder].setdefault(_folded(entry.stem), []).append(entry.name)
        return [folder / entry for entry in self._listings[folder].get(_folded(name), [])]
