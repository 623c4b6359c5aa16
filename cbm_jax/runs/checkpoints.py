"""Orbax checkpoints that survive a kill at any moment, and notice damage.

A stage's folder has one folder for each chunk of members, such as `members_0-4`. That holds the
last two checkpoints. A checkpoint counts once its manifest is there, which holds its checksums and
is written last. Orbax works on one host's own disk, so a bucket needs no second client.
"""

from __future__ import annotations

import dataclasses
import errno
import operator
import os
import re
import resource
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from cbm_jax.core.model import Variables
from cbm_jax.ops.agreement import fetch, on_any_host, wait_for_all_hosts
from cbm_jax.runs.history import CURVES, History
from data_pipelines.buckets import children, download, in_bucket
from data_pipelines.errors import InputError
from data_pipelines.files import atomic, read_json, remove, write_json
from data_pipelines.progress import log

_KEPT = 2
_MANIFEST = "checkpoint.json"


class Snapshot(NamedTuple):
    """All that it takes to go on. Arrays have members first, and may have spare places after."""

    step: int
    finished: bool
    history: History
    best: Variables
    # The leaves of each member's `Carry`, then its loss so far this epoch.
    state: list[jax.Array | np.ndarray]


def chunks_of(stage_folder: Path, members: int, size: int) -> list[Chunk]:
    """Chunks that cover all members: those already begun, then new ones of `size`."""
    names = (re.fullmatch(r"members_(\d+)-(\d+)", path.name) for path in children(stage_folder))
    # Of two that begin alike, the longer was being divided, and still counts.
    begun = dict(sorted((int(name[1]), int(name[2]) + 1) for name in names if name))
    chunks, first = [], 0
    while first < members:
        stop = begun.get(first) or min(first + size, members, *(b for b in begun if b > first))
        chunks.append(Chunk.of(stage_folder, range(first, stop)))
        first = stop
    return chunks


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The checkpoints of members that train together."""

    folder: Path
    members: range

    @classmethod
    def of(cls, stage_folder: Path, members: range) -> Chunk:
        return cls(stage_folder / f"members_{members[0]}-{members[-1]}", members)

    def divide(self, size: int) -> None:
        """Replaces an unfinished chunk by some of at most `size` members. One host calls this."""
        if (whole := self.restore()) is not None:
            for first in range(0, len(self.members), size):
                rows = slice(first, min(first + size, len(self.members)))
                arrays = vars(whole.history), whole.best, whole.state
                history, *rest = jax.tree.map(operator.itemgetter(rows), arrays)
                part = Snapshot(whole.step, whole.finished, History(**history), *rest)
                Chunk.of(self.folder.parent, self.members[rows])._commit(part)
        _discard(self.folder)

    def is_finished(self) -> bool:
        """Every host must call this. Only the first reads the checkpoint, which may be large."""
        return on_any_host(jax.process_index() == 0 and self.finished() is not None)[0]

    def restore(self) -> Snapshot | None:
        """The newest checkpoint that is whole, as NumPy arrays that fit any devices."""
        for path in reversed(self._saved()):
            try:
                return _read(path)
            except InputError as error:
                log.warning("%s Falling back to the one before it, or to the start.", error)
        return None

    def finished(self) -> Snapshot | None:
        """The final checkpoint, if training reached it and it is whole."""
        try:
            last = self._saved()[-1]
            return _read(last) if read_json(last / _MANIFEST)["finished"] else None
        except (IndexError, InputError, KeyError, TypeError):
            return None

    def checksums(self) -> dict[str, int] | None:
        """Of the newest checkpoint's files, as recorded; None if there is no record."""
        try:
            return read_json(self._saved()[-1] / _MANIFEST)["crc32"]
        except (IndexError, InputError, KeyError, TypeError):
            return None

    def save(self, snapshot: Snapshot) -> None:
        """Every host must call this."""
        best, state = fetch((snapshot.best, snapshot.state), keep=jax.process_index() == 0)
        try:
            if jax.process_index() == 0:
                self._commit(snapshot._replace(best=best, state=state))
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as ValueError.
            reason = re.search(r"No space left on device|File too large|quota exceeded", str(error))
            raise InputError(
                f"Could not write a checkpoint in {self.folder}: {reason[0] if reason else error}. "
                "Earlier checkpoints are whole: make room, and run the same command again."
            ) from error
        wait_for_all_hosts()

    def _commit(self, snapshot: Snapshot) -> None:
        with atomic(self.folder / f"step_{snapshot.step}", _MANIFEST) as draft:
            draft.mkdir()
            _write(snapshot, draft)
            earlier = [path for path in self._saved() if _step(path) < snapshot.step]
            for path in self._steps():  # Any other is damaged, or was never committed.
                if path not in earlier:
                    _discard(path)
        for path in earlier[: 1 - _KEPT]:
            _discard(path)

    def _steps(self) -> list[Path]:
        paths = (path for path in children(self.folder) if re.fullmatch(r"step_\d+", path.name))
        return sorted(paths, key=_step)

    def _saved(self) -> list[Path]:
        """A local folder gets its name once it is whole, so one with no manifest is damaged."""
        return [p for p in self._steps() if not in_bucket(p) or (p / _MANIFEST).exists()]


def _step(path: Path) -> int:
    return int(path.name.removeprefix("step_"))


def _discard(path: Path) -> None:
    if in_bucket(path):
        remove(path / _MANIFEST)
    else:
        path = path.rename(path.with_name(f".{path.name}.old.partial"))
    remove(path)


def _write(snapshot: Snapshot, folder: Path) -> None:
    _check_room(snapshot, folder)
    alone = ocp.options.MultiprocessingOptions(active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(folder / "best", snapshot.best)
        if not snapshot.finished:
            checkpointer.save(folder / "state", snapshot.state)
    history = dataclasses.asdict(snapshot.history)
    curves = history.pop("curves")
    np.savez(folder / "history.npz", **curves, **{f"_{k}": v for k, v in history.items()})
    manifest = {"step": snapshot.step, "finished": snapshot.finished}
    write_json(folder / _MANIFEST, manifest | {"crc32": _checksums(folder, sync=True)})


def _check_room(snapshot: Snapshot, folder: Path) -> None:
    """A write that fails halfway is safe too, but TensorStore is noisy about it."""
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves((snapshot.best, snapshot.state)))
    if shutil.disk_usage(folder).free < needed + 2**18:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if largest_file != resource.RLIM_INFINITY and largest_file < needed + 2**16:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))


def _checksums(folder: Path, sync: bool = False) -> dict[str, int]:
    sums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _MANIFEST:
            total = 0
            with path.open("rb") as file:
                while piece := file.read(2**22):
                    total = zlib.crc32(piece, total)
                if sync:
                    os.fsync(file.fileno())
            sums[path.relative_to(folder).as_posix()] = total
    return sums


def _read(path: Path) -> Snapshot:
    if not in_bucket(path):
        return _read_local(path, path)
    with tempfile.TemporaryDirectory(prefix="cbm-jax-") as scratch:
        download(path, Path(scratch))
        return _read_local(Path(scratch), path)


def _read_local(path: Path, origin: Path) -> Snapshot:
    try:
        manifest = read_json(path / _MANIFEST)
        intact = manifest["crc32"].items() <= _checksums(path).items()
    except (InputError, KeyError, TypeError, OSError):
        intact = False
    if not intact:
        raise InputError(f"The checkpoint {origin} is damaged.")
    with np.load(path / "history.npz") as arrays:
        counters = {name[1:]: arrays[name] for name in arrays.files if name.startswith("_")}
        history = History({name: arrays[name] for name in CURVES}, **counters)
    state = [] if manifest["finished"] else _read_tree(path / "state")
    return Snapshot(
        manifest["step"], manifest["finished"], history, _read_tree(path / "best"), state
    )


def _read_tree(path: Path) -> Any:
    # The handler, unlike the checkpointer, does not wait for the other hosts.
    handler = ocp.PyTreeCheckpointHandler()
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), handler.metadata(path).tree)
    return handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
