"""Serving a study with Waitress."""

from __future__ import annotations

import logging
import resource

import waitress

from cbm_jax.config.commands import ServeSettings
from cbm_jax.study.database import Database
from cbm_jax.study.web import LARGEST_REQUEST, make_app
from data_pipelines.errors import InputError
from data_pipelines.progress import log

_THREADS = 2
_MOST_CONNECTIONS = 8000  # A browser keeps up to six open.
_SPARE_FILES = 100


def _connection_limit() -> int:
    """Each connection is an open file, and many systems allow only 1,024 until asked for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_CONNECTIONS + _SPARE_FILES
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed - _SPARE_FILES


def run(database: Database, settings: ServeSettings) -> None:
    """Returns on Ctrl-C."""
    app = make_app(database, preview=settings.preview)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = waitress.create_server(
            app,
            host=settings.host,
            port=settings.port,
            threads=_THREADS,
            connection_limit=_connection_limit(),
            asyncore_use_poll=True,
            max_request_body_size=LARGEST_REQUEST,
            trusted_proxy=settings.trusted_proxy,
            trusted_proxy_headers="x-forwarded-proto",
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot listen on --host={settings.host} --port={settings.port}: {error}"
        ) from error
    log.warning(
        "%s is open at http://%s:%s/ until you press Ctrl-C.",
        "A preview, which keeps nothing," if settings.preview else "The study",
        settings.host,
        getattr(server, "effective_port", settings.port),
    )
    with database.kept_open(_THREADS):
        server.run()
