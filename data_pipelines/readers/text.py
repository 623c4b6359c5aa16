"""From a file's bytes to its text."""

from __future__ import annotations

from pathlib import Path

import chardet

from data_pipelines.errors import InputError
from data_pipelines.progress import log

# A table has too few words to tell legacy encodings apart: offered more of them, chardet reads
# some Spanish and French names as Cyrillic or Chinese. So the others need --encoding.
_USUAL = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    content = read_bytes(path)
    try:
        found = chardet.detect(content, include_encodings=_USUAL, max_bytes=len(content) + 1)
        if not (encoding or content.isascii() or "utf" in str(found["encoding"]).lower()):
            log.warning("%s is read as Windows-1252. If that garbles it, give --encoding.", path)
        return content.decode(encoding or str(found["encoding"]))
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as {encoding or 'text'}. Save it as UTF-8, or name its encoding, "
            "such as --encoding=cp932 (Japanese) or --encoding=cp1251 (Cyrillic)."
        ) from error
