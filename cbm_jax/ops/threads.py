"""Threads that have their caller's settings of JAX, and stop when it does."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, TypeVar

import jax

T = TypeVar("T")
_SETTINGS = (
    *("default_device", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"),
    *("enable_x64", "numpy_dtype_promotion", "numpy_rank_promotion", "debug_nans", "debug_infs"),
)
_abandoned = contextvars.ContextVar[tuple[threading.Event, ...]]("abandoned", default=())


def in_threads(threads: int, function: Callable[..., T], *columns: Iterable[object]) -> list[T]:
    """As `map`. After an error or a signal, running calls end at their next `stopping_point`."""
    if threads == 1:
        return list(map(function, *columns))
    known: Any = (getattr(jax, name, None) for name in _SETTINGS)  # Not every version has all.
    settings = [(s, s.value) for s in known if hasattr(s, "value")]
    events = (*_abandoned.get(), threading.Event())

    def call(*arguments: object) -> T:
        _abandoned.set(events)
        stopping_point()
        with contextlib.ExitStack() as stack:
            for setting, value in settings:
                stack.enter_context(setting(value))
            return function(*arguments)

    with futures.ThreadPoolExecutor(threads) as pool:
        try:
            calls = [pool.submit(call, *arguments) for arguments in zip(*columns, strict=True)]
            for done in futures.as_completed(calls):
                done.result()
        finally:
            events[-1].set()
    return [done.result() for done in calls]


def stopping_point() -> None:
    """For long loops. It raises if nobody is waiting for this thread's result any more."""
    if any(event.is_set() for event in _abandoned.get()):
        raise futures.CancelledError
