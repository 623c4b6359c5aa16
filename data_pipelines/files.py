"""Writing files so that they appear whole or not at all, and so that text stays text."""

from __future__ import annotations

import contextlib
import csv
import errno
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from data_pipelines.buckets import delete, in_bucket, refuse_mangled_url, upload
from data_pipelines.errors import InputError
from data_pipelines.limits import file_size_limit, in_bytes

Json = Any  # Parsed JSON or YAML, whose shape is not yet checked.
_PARTIAL = ".partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def remove(path: Path) -> None:
    if in_bucket(path):
        delete(path)
    elif not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def lock_beside(path: Path) -> Iterator[None]:
    """Waits until no other process on this host is at work on a local `path`."""
    lock = filelock.FileLock(path.with_suffix(".lock"))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class WriteError(OSError):
    """A failed write. Its text is a sentence that names the path, the cause and any limit."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write the file or folder `path` into a `WriteError`."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        if error.filename is not None:
            named, near = Path(os.fsdecode(error.filename)).absolute(), path.absolute().parent
            if not named.is_relative_to(near) and not near.is_relative_to(named):
                raise  # It concerns another file, and says which.
        cause = error.strerror or str(error)
        if error.errno in (errno.EFBIG, None) and (limit := file_size_limit()) is not None:
            cause += f" (`ulimit -f` allows {in_bytes(limit)})"
        raise WriteError(error.errno, cause, str(path)) from error


@contextlib.contextmanager
def atomic(path: Path, marker: str = "") -> Iterator[Path]:
    """Yields a local name to write a file or folder under, which becomes `path` on success.

    In a bucket, a folder is whole once its file `marker` is there.
    """
    if in_bucket(path):
        with tempfile.TemporaryDirectory(prefix="cbm-jax-") as scratch:
            yield Path(scratch, path.name)
            try:
                upload(Path(scratch, path.name), path, marker)
            except Exception as error:  # The client has its own kinds, which are no OSError.
                raise WriteError(errno.EIO, str(error), str(path)) from error
        return
    refuse_mangled_url(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            if draft.is_file():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
    except WriteError as error:
        error.filename = error.filename.replace(draft.name, path.name)
        raise
    finally:
        with contextlib.suppress(OSError):
            remove(draft)


def remove_drafts(folder: Path) -> None:
    """Clears what a killed process left half written. The caller must own the folder."""
    for draft in list(folder.rglob(f".*{_PARTIAL}")):
        remove(draft)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Json:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or repr(error)}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_text, header))
        writer.writerows(map(as_text, row) for row in rows)


def as_text(cell: object) -> object:
    """Guards a CSV cell against being read as a formula.

    >>> as_text("=1+1"), as_text(-1.5)
    ("'=1+1", -1.5)
    """
    if not isinstance(cell, str) or re.fullmatch(r"-\d+(\.\d+)?", cell):
        return cell
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
