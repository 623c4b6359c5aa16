"""The server, with simulated participants: a crowd, a kill, and what it must refuse."""

import sqlite3
import urllib.error
import urllib.parse
import urllib.request
from contextlib import closing

import pytest

from cbm_jax import InputError
from cbm_jax.study.database import Database
from cbm_jax.study.job import open_study
from cbm_jax.study.rules import points
from experiments import study_load
from tests.study.simulated import ABOUT, Simulated


def log(file):
    return Database(file.with_suffix(".sqlite")).log()


def test_a_crowd_loses_nothing_when_the_server_is_killed(labelling, tmp_path):
    found, database, people = study_load.run(labelling, tmp_path, 100, pause=0, games=2)
    assert found["requests_retried"] > 0
    assert study_load.compare(database, people) == {
        "participants": 100,
        "finished": 100,
        "smallest_group": 25,
        "largest_group": 25,
        # Two forms and two answers each. Half have, twice, four concepts seen and one changed.
        "events_acknowledged": 100 * 4 + 50 * 2 * 5,
        "events_lost": 0,
        "events_extra": 0,
    }
    people[1].acknowledged.append(people[0].acknowledged.pop())
    tampered = study_load.compare(database, people)
    assert (tampered["events_lost"], tampered["events_extra"]) == (1, 1)
    assert log(labelling) == ([], [])


def test_what_is_sent_twice_is_kept_once(labelling, serve):
    _, address = serve(labelling)
    *_, person = (Simulated(address).join() for _ in range(3))
    for key, value in (("a", 0.5), ("b", 0.25), ("a", 0.5)):
        assert person.event(kind="intervention", concept=1, value=value, key=key) == 200
    person.read(person.request(""))
    assert 'data-position="0.25"' in person.page
    form = person.hidden | {"answer": "two", "neither": 1}
    for key, late in (("c", False), ("c", False), ("d", True)):
        assert person.post(**form, key=key) == 200
        assert ("first answer stands" in person.page) == late
    kinds = [e["kind"] for e in log(labelling)[1] if e["participant"] == person.code]
    assert kinds == ["demographics", "shown", "intervention", "intervention", "answer", "shown"]


def test_a_participant_gets_only_their_own_view(blackjack, serve):
    _, address = serve(blackjack)
    people = [Simulated(address).join() for _ in range(4)]
    for person in people:  # The first game has no advice, whatever the group.
        assert (person.request("map/0/0")[0], person.event(kind="seen", concept=0)) == (403, 400)
        assert "suggests" not in person.page
        assert [person.request(f"image/{step}")[0] for step in (0, 1)] == [200, 409]
        assert person.post(answer="bust") == 400
        person.post(answer="surrender")
        assert person.page.count('class="card') == 3
        person.post()
    assert [person.request("map/1/0")[0] for person in people] == [403, 403, 403, 200]
    assert [person.event(kind="intervention", concept=0, value=1) for person in people] == [
        400,
        400,
        200,
        200,
    ]
    assert ["data-own" in person.page for person in people] == [False, False, True, True]
    assert "your total is" not in people[0].page
    assert Simulated(address).request("image/1")[0] == 409
    assert not any(people[0].code in person.page for person in people[1:])


def test_pages_do_not_depend_on_the_truth(labelling, serve):
    process, address = serve(labelling)
    person, database = (
        [Simulated(address).join() for _ in range(4)][-1],
        Database(labelling.with_suffix(".sqlite")),
    )
    before, materials = person.request(""), database.fact("materials")
    process.kill()
    process.wait()
    database.set_fact("materials", materials | {"truths": None})
    serve(labelling, urllib.parse.urlparse(address).port)
    assert person.request("") == before
    assert person.event(kind="reset", concept=0) == 200


def test_bad_requests_are_refused_and_change_nothing(labelling, serve):
    _, address = serve(labelling)
    *_, other, person = (Simulated(address).join() for _ in range(4))
    minor = Simulated(address)
    minor.read(minor.request("?consent"))
    assert (minor.post(), minor.post(agree=1), minor.post(**ABOUT | {"age": 17})) == (400, 200, 400)
    before = log(labelling)

    def post(change, **headers):
        form = person.hidden | {"answer": "two", "neither": 1} | change
        return person.request("", urllib.parse.urlencode(form).encode(), **headers)[0]

    assert [post({"form_key": key}) for key in ("", "é", other.hidden["form_key"])] == [403] * 3
    assert post({}, Sec_Fetch_Site="cross-site") == 403
    assert post({}, Content_Length="70000") == 413
    assert (post({"answer": "x"}), post({"concepts": 1})) == (400, 400)
    for wrong in (
        {"value": 2},
        {"value": float("nan")},
        {"value": "1"},
        {"concept": 4},
        {"concept": -1},
        {"kind": "answer"},
    ):
        assert person.event(**{"kind": "intervention", "concept": 0, "value": 1} | wrong) == 400
    assert person.event(kind="seen", concept=0, step=1) == 409
    assert log(labelling) == before


def test_deleting_one_participant_and_unlinked_consent(labelling, serve, command):
    _, address = serve(labelling)
    gone, kept = (Simulated(address).join() for _ in range(2))
    command("study", "delete", labelling, f"--participant={gone.code.lower()}")
    assert {row["participant"] for rows in log(labelling) for row in rows} == {kept.code}
    assert not any(gone.code.encode() in path.read_bytes() for path in labelling.parent.iterdir())
    assert "has no participant" in command(
        "study", "delete", labelling, f"--participant={gone.code}", fails=True
    )
    with closing(sqlite3.connect(labelling.with_suffix(".sqlite"))) as connection:
        consents = connection.execute("SELECT * FROM consents").fetchall()
        assert (len(consents), kept.code in str(consents), len(consents[0][1])) == (
            2,
            False,
            len("2025-01-31"),
        )
        connection.execute("PRAGMA user_version = 3")
    assert "format version 3" in command("study", "analyse", labelling, fails=True)


def test_only_wording_may_change_once_someone_has_taken_part(labelling):
    with Database(labelling.with_suffix(".sqlite")).writing() as connection:
        connection.execute(
            """INSERT INTO participants VALUES ('A', 'a', NULL, '{"stage": "demographics"}')"""
        )
    text = labelling.read_text()
    for old, new, message in (
        ("class_names.two", "class_names.three", "unknown 'three'"),
        ("[3, 5]", "[3, 6]", "changed its samples since people took part"),
    ):
        labelling.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=message):
            open_study(labelling)
    labelling.write_text(text.replace("Both", "Two"))
    assert open_study(labelling).fact("study")["class_names"] == {"two": "Two <b>lamps</b>"}


def test_the_analysis_follows_the_file_and_tells_of_reworded_items(labelling, serve, command):
    person = Simulated(serve(labelling)[1]).join()
    person.post(answer="two", neither=1)
    labelling.write_text(labelling.read_text() + f"items.scs = {['Official.'] * 10}\n")
    open_study(labelling)
    contrast = 'contrasts = [{ groups = ["maps"], against = ["suggestion", "concepts"] }]'
    labelling.write_text(labelling.read_text() + contrast)
    command("study", "analyse", labelling)
    out = labelling.with_name("study_analysis")
    assert "SCS items were changed after people had begun" in (out / "report.html").read_text()
    assert "suggestion + concepts" in (out / "contrasts.csv").read_text()


def test_three_concepts_never_claims_to_see_an_absent_one(labelling, serve):
    address, database = serve(labelling)[1], open_study(labelling)
    [person] = (p for p in (Simulated(address).join() for _ in range(4)) if "It sees" in p.page)
    [row] = (
        event["sample"]
        for event in database.log()[1]
        if event["participant"] == person.code and event["kind"] == "shown"
    )
    top = sorted(database.fact("materials")["advisers"]["m"]["concepts"][str(row)])[-3:]
    assert person.page.count("<b>no ") == sum(value < 0.5 for value in top) > 0


def test_blackjack_points():
    five, ten, ace = 12, 32, 48
    games = [
        ([ten, ten], [ten, five, ten]),
        ([ten, ten], [ten, ten]),
        ([ten, five], [ten, ten]),
        ([ten, ten, ace], [ten, ten]),
        ([ten, ten, ace], [ace, ten]),
        ([ten, ten, five], [ten, five, ten]),
    ]
    assert [points(*game, "stand") for game in games] == [50, 0, -50, 75, 0, -50]
    assert [points(hand, [ten], "surrender") for hand in ([ten, five], [five, five, five])] == [
        -25,
        -50,
    ]
