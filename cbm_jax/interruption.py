"""Ctrl-C and SIGTERM. They stop a job at once, unless it has something to save first."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import socket
import threading
from collections.abc import Iterator
from types import FrameType

from data_pipelines.progress import log

_PATIENCE = 6  # seconds
_busy: list[bool] = []


class Interrupted(KeyboardInterrupt):
    """The job was asked to stop. All that it has written is whole."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped and saved. Run the same command again to go on.")
        self.signal_number = signal_number


@dataclasses.dataclass
class _Listener:
    # A signal stays on record, since Python drops an exception that is raised in a finaliser.
    received: list[int] = dataclasses.field(default_factory=list)
    deferring: int = 0

    def __call__(self, number: int, _: FrameType | None) -> None:
        self.received.append(number)
        if not self.deferring or len(self.received) > 1:
            raise Interrupted(number)
        log.warning("Saving before stopping. Interrupt again to stop at once.")


@contextlib.contextmanager
def heeding_signals() -> Iterator[_Listener]:
    """Within this, either signal raises `Interrupted`."""
    if threading.current_thread() is not threading.main_thread():
        yield _Listener()
    elif isinstance(outer := signal.getsignal(signal.SIGTERM), _Listener):
        yield outer
    else:
        listener = _Listener()
        usual = {n: signal.signal(n, listener) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield listener
        finally:
            for number, handler in usual.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals received. The first waits for the end of this; a second acts at once."""
    with heeding_signals() as listener:
        listener.deferring += 1
        try:
            yield listener.received
        finally:
            listener.deferring -= 1
        if listener.received and not listener.deferring:
            raise Interrupted(listener.received[0])


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """Around what must not be cut off: a checkpoint, or a job whose hosts stop together."""
    _busy.append(True)
    try:
        yield
    finally:
        _busy.pop()


@contextlib.contextmanager
def stopping_promptly() -> Iterator[None]:
    """Ends the process if a signal has gone unheeded for some seconds.

    Python sees no signal while XLA compiles or runs one long program. Every file is written whole
    or not at all, so this loses only the work since the last was saved.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (listening, told), done = socket.socketpair(), threading.Event()
    told.setblocking(False)

    def watch() -> None:
        while (number := listening.recv(1)) and number[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        while number and not done.wait(_PATIENCE):
            if not _busy:
                os.write(2, b"\ncbm-jax: Stopped. Run the same command again to go on.\n")
                os._exit(128 + number[0])

    before, watcher = (
        signal.set_wakeup_fd(told.fileno()),
        threading.Thread(target=watch, daemon=True),
    )
    watcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        done.set()
        told.close()
        watcher.join()
        listening.close()
