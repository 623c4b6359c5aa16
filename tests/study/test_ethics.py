"""Declining, leaving, dropping out and being deleted."""

import contextlib
import sqlite3

from cbm_jax.study import database as storage
from cbm_jax.study.database import Database
from tests.study.simulated import ABOUT, Simulated


def test_declining_ages_and_drop_outs(labelling, serve, command, monkeypatch):
    address, database = serve(labelling)[1], Database(labelling.with_suffix(".sqlite"))
    visitor = Simulated(address)
    visitor.read(visitor.request("?consent"))
    assert "./?declined" in visitor.page
    visitor.post(agree=1)
    assert visitor.post(**ABOUT | {"age": 17}) == 400 and 'action="decline"' in visitor.page
    visitor.post("decline")
    assert "You are not taking part" in visitor.page and not database.participants()

    people = [Simulated(address).join(age="25.0") for _ in range(4)]
    with database.writing() as connection:
        long_ago = "UPDATE events SET time = '2001-01-01T00:00:00' WHERE participant = ?"
        connection.execute(long_ago, [people[2].code])
    late = Simulated(address).join()
    groups = {row["code"]: row["group_name"] for row in database.participants()}
    assert groups[late.code] == groups[people[2].code]

    monkeypatch.setattr(storage, "_PURGE_MILLISECONDS", 50)
    deleting = ("study", "delete", labelling, f"--participant={late.code}")
    with contextlib.closing(sqlite3.connect(database.path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM participants")
        assert "still in the file" in command(*deleting, fails=True)
    assert "Nothing is left" in command(*deleting, fails=True)
    assert not any(late.code.encode() in f.read_bytes() for f in labelling.parent.glob("*.sqlite*"))

    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    assert "run this command there" in command("study", "backup", labelling, fails=True)


def test_an_analysis_of_nobody_has_headers_and_no_word_of_games(labelling, command):
    command("study", "analyse", labelling)
    out = labelling.with_name("study_analysis")
    assert all("," in table.read_text().partition("\n")[0] for table in out.glob("*.csv"))
    assert " game" not in (out / "report.html").read_text().partition("<body>")[2]
