"""A study's SQLite file: everything that is shown, and everything that participants do."""

from __future__ import annotations

import contextlib
import json
import queue
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from data_pipelines.errors import InputError, check_format
from data_pipelines.files import Json

_PURGE_MILLISECONDS = 5000
_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE pictures (name TEXT PRIMARY KEY, content BLOB NOT NULL);
-- A random key, no row number and no time of day: nothing ties a consent to a participant.
CREATE TABLE consents (key TEXT PRIMARY KEY, day TEXT NOT NULL, text TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE participants (
    code TEXT PRIMARY KEY, token_hash TEXT UNIQUE NOT NULL, group_name TEXT, state TEXT NOT NULL
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    participant TEXT NOT NULL REFERENCES participants ON DELETE CASCADE,
    key TEXT NOT NULL,  -- An event that is sent twice has one key, and is kept once.
    time TEXT NOT NULL,
    step INTEGER,  -- The participant's decision, counted from 0.
    kind TEXT NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (participant, key)
);
"""


class SqliteFile:
    """A versioned file that threads and processes can share."""

    FORMAT: ClassVar[int]

    def __init__(self, path: Path) -> None:
        self.path, self._turn = path, threading.Lock()
        self._idle: queue.SimpleQueue[sqlite3.Connection] | None = None
        if not path.is_file():
            raise InputError(f"There is no {path}: this study has not been served yet.")
        try:
            with self.reading() as connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is not a study's database: {error}.") from error
        check_format(version or None, self.FORMAT, path)

    @classmethod
    def _create(cls, path: Path, script: str) -> None:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA user_version = {cls.FORMAT}; {script}"
            )

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path, timeout=30, isolation_level=None, check_same_thread=False
        )
        connection.row_factory = sqlite3.Row
        try:
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextlib.contextmanager
    def kept_open(self, connections: int) -> Iterator[None]:
        """For a server. Closing a file's last connection rewrites it, too slowly for a request."""
        with contextlib.ExitStack() as stack:
            self._idle = queue.SimpleQueue()
            stack.callback(setattr, self, "_idle", None)
            for _ in range(connections):
                self._idle.put(stack.enter_context(contextlib.closing(self._connect())))
            yield

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        idle = self._idle
        connection = idle.get() if idle else self._connect()
        try:
            yield connection
        finally:
            connection.rollback()
            idle.put(connection) if idle else connection.close()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk by the time the block ends."""
        with self._turn, self.reading() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def copy_to(self, path: Path) -> None:
        """The file as of one moment, even while others write to it."""
        with self.reading() as connection, contextlib.closing(sqlite3.connect(path)) as copy:
            connection.backup(copy)

    def _erase(self, statement: str, value: str) -> None:
        """The rows stay in the journal until `purge`."""
        with self.writing() as connection:
            connection.execute(statement, [value])

    def purge(self) -> None:
        """Clears what was deleted from the file's free pages and its journal."""
        with self.reading() as connection:
            connection.execute(f"PRAGMA busy_timeout = {_PURGE_MILLISECONDS}")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise InputError(
                    f"Another program is reading {self.path}, so what was deleted is still in the "
                    "file. Close that program, and run this command again."
                )


class Database(SqliteFile):
    # Version 2 has the tables of version 1, with more fields in its facts and events. Version 1 can
    # be analysed as it is, and `migrations.py` readies it for serving.
    FORMAT = 2

    @classmethod
    def create(cls, path: Path) -> Database:
        cls._create(path, _SCHEMA)
        return cls(path)

    def fact(self, name: str) -> Json:
        """None if it was never set."""
        with self.reading() as connection:
            row = connection.execute("SELECT json FROM facts WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def set_fact(self, name: str, value: object) -> None:
        with self.writing() as connection:
            connection.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])
            connection.execute(f"PRAGMA user_version = {self.FORMAT}")

    def picture(self, name: str) -> bytes | None:
        with self.reading() as connection:
            row = connection.execute(
                "SELECT content FROM pictures WHERE name = ?", [name]
            ).fetchone()
        return row and row[0]

    def log(self) -> tuple[list[dict[str, Json]], list[dict[str, Json]]]:
        """All participants and all events, in order, as of one moment."""
        with self.reading() as connection:
            connection.execute("BEGIN")
            people = connection.execute("SELECT * FROM participants ORDER BY rowid").fetchall()
            events = connection.execute("SELECT * FROM events ORDER BY id").fetchall()
        return (
            [
                {
                    "participant": p["code"],
                    "group": p["group_name"],
                    "stage": json.loads(p["state"])["stage"],
                }
                for p in people
            ],
            [
                {key: e[key] for key in ("participant", "time", "step", "kind")}
                | json.loads(e["json"])
                for e in events
            ],
        )

    def participants(self) -> list[sqlite3.Row]:
        """Each one's code, token hash, group, stage, and the times of the first and last events."""
        with self.reading() as connection:
            return connection.execute(
                "SELECT code, token_hash, group_name, json_extract(state, '$.stage') AS stage, "
                "min(time) AS first, max(time) AS last "
                "FROM participants LEFT JOIN events ON participant = code GROUP BY code"
            ).fetchall()

    def copy_materials_to(self, path: Path) -> Database:
        """The same study, with nobody in it."""
        copy = Database.create(path)
        with self.reading() as source, copy.writing() as target:
            for table in ("facts", "pictures"):
                rows = source.execute(f"SELECT * FROM {table}")
                target.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
        return copy

    def delete(self, code: str) -> None:
        self._erase("DELETE FROM participants WHERE code = ?", code)
