"""Finding the file that a table names, though the table was written on another system."""

from __future__ import annotations

import unicodedata
from pathlib import Path, PureWindowsPath


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class FileFinder:
    """Resolves paths against one folder, forgiving backslashes, case and decomposed accents."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def __call__(self, written: str) -> Path:
        """The file meant, or the path as written if there is none."""
        plain = self._root / written.replace("\\", "/")
        if _exists(plain):
            return plain
        path = PureWindowsPath(written)
        if not path.drive:
            return self._search(path.parts) or plain
        # An absolute Windows path: take the longest tail of it that lies beside the table.
        tails = (self._search(path.parts[start:]) for start in range(1, len(path.parts)))
        return next(filter(None, tails), plain)

    def _search(self, parts: tuple[str, ...]) -> Path | None:
        path = self._root
        for part in parts:
            names = [part] if _exists(path / part) else self._listing(path).get(_folded(part), [])
            if len(names) != 1:
                return None
            path /= names[0]
        return path

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            for entry in folder.iterdir() if folder.is_dir() else ():
                self._listings[folder].setdefault(_folded(entry.name), []).append(entry.name)
        return self._listings[folder]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # A name too long to be a file's, say.
        return False
