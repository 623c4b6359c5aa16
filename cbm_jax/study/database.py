"""A study's SQLite file: everything that is shown, and everything that participants do."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_pipelines.errors import InputError, check_format

FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA user_version = {FORMAT};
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


class Database:
    def __init__(self, path: Path) -> None:
        self.path, self._turn = path, threading.Lock()
        if not path.is_file():
            raise InputError(f"There is no {path}: this study has not been served yet.")
        try:
            with self.reading() as connection:
                check_format(
                    connection.execute("PRAGMA user_version").fetchone()[0] or None, FORMAT, path
                )
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is not a study's database: {error}.") from error

    @classmethod
    def create(cls, path: Path) -> Database:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(_SCHEMA)
        return cls(path)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(
            sqlite3.connect(self.path, timeout=30, isolation_level=None)
        ) as connection:
            connection.row_factory = sqlite3.Row
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk by the time the block ends."""
        with self._turn, self.reading() as connection:
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
            )
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def fact(self, name: str) -> Any:
        with self.reading() as connection:
            return json.loads(
                connection.execute("SELECT json FROM facts WHERE name = ?", [name]).fetchone()[0]
            )

    def set_fact(self, name: str, value: Any) -> None:
        with self.writing() as connection:
            connection.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def picture(self, name: str) -> bytes | None:
        with self.reading() as connection:
            row = connection.execute(
                "SELECT content FROM pictures WHERE name = ?", [name]
            ).fetchone()
        return row and row[0]

    def log(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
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

    def delete(self, code: str) -> None:
        """Erases a participant, from the file's free pages and its journal too."""
        with self.writing() as connection:
            if not connection.execute(
                "DELETE FROM participants WHERE code = ?", [code.strip().upper()]
            ).rowcount:
                raise InputError(f"{self.path} has no participant {code!r}.")
        with self.reading() as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
