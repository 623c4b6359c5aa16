"""The entry point: picks a command, and turns a user's mistake into one message."""

from __future__ import annotations

import atexit
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence

from cbm_jax._version import __version__
from cbm_jax.cli import flags
from cbm_jax.cli.commands import COMMANDS
from cbm_jax.interruption import stopping_promptly
from data_pipelines.errors import InputError, suggestion

_HELP = ("--help", "-h", "-help", "--helpfull")


def _overview() -> str:
    lines = (f"  {name:17}{command.summary}" for name, command in COMMANDS.items())
    return "\n".join(
        [
            "Train concept bottleneck models, and see whether their concepts can be trusted.",
            "\nUsage: cbm-jax COMMAND [--flag=value ...]\n",
            *lines,
            "\ncbm-jax COMMAND --help lists a command's flags.",
        ]
    )


def _dispatch(arguments: Sequence[str]) -> str | None:
    if not arguments or arguments[0] in (*_HELP, "help"):
        return _overview()
    if arguments[0] == "--version":
        return f"cbm-jax {__version__}"
    words = 2 if arguments[0] == "study" else 1
    name, rest = " ".join(arguments[:words]), arguments[words:]
    if name in ("study", *(f"study {flag}" for flag in _HELP)):
        return _overview()
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    command = COMMANDS[name]
    if set(rest) & set(_HELP):
        usage = f"Usage: cbm-jax {name} [--flag=value ...]" + " FILE ..." * bool(command.trailing)
        return f"{command.summary}\n\n{usage}\n{flags.describe(command.groups)}"
    given = flags.parse(command.groups, rest, command.trailing)
    # A server stops in its own way, once its requests are answered.
    with contextlib.nullcontext() if name.startswith(("study", "mark")) else stopping_promptly():
        return command.call(**given)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake, and 128 plus the signal if stopped."""
    if arguments is None:  # The process is ours, and JAX makes a million objects that all stay.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
    log, handler = logging.getLogger("cbm_jax"), logging.StreamHandler()
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        if text := _dispatch(sys.argv[1:] if arguments is None else arguments):
            print(text, flush=True)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"cbm-jax: {error}", file=sys.stderr, flush=True)
        if getattr(error, "exits_at_once", False):
            os._exit(2)
        return 2
    except KeyboardInterrupt as stop:
        print(f"cbm-jax: {str(stop) or 'Stopped.'}", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
    return 0
