"""The server, with simulated participants: load, a kill, and what it must refuse."""

import html
import http.client
import http.cookiejar
import json
import re
import sqlite3
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cbm_jax import InputError
from cbm_jax.study.database import Database
from cbm_jax.study.rules import points
from cbm_jax.workflows.studying import open_study

pytest.importorskip("waitress")
ABOUT = {"age": 30, "gender": "Man", "domain": 2, "computing": 3}


class Simulated:
    def __init__(self, address):
        handlers = (
            urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar()),
            urllib.request.ProxyHandler({}),
        )
        self.address, self.opener = address, urllib.request.build_opener(*handlers)
        self.read(self.request(""))

    def request(self, path, body=None, **headers):
        request = urllib.request.Request(
            self.address + path, body, {k.replace("_", "-"): v for k, v in headers.items()}
        )
        try:
            with self.opener.open(request, timeout=120) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def read(self, reply):
        self.page = html.unescape(reply[1].decode())
        self.hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(\w*)"', self.page))
        return reply[0]

    def post(self, **form):
        return self.read(self.request("", urllib.parse.urlencode(self.hidden | form).encode()))

    def event(self, **event):
        body = json.dumps({"key": "k", "step": int(self.hidden["step"])} | event).encode()
        return self.request(
            "event", body, Content_Type="application/json", X_Form_Key=self.hidden["form_key"]
        )[0]

    def join(self):
        self.read(self.request("?consent"))
        assert [self.post(agree=1), self.post(**ABOUT), self.post(), self.post()] == [200] * 4
        self.code = re.search(r'id="code">(\w+)', self.page)[1]
        return self


def log(file):
    return Database(file.with_suffix(".sqlite")).log()


def test_a_hundred_at_once(labelling, serve):
    (_, address), together = serve(labelling), threading.Barrier(100)

    def take_part(_):
        person = Simulated(address)
        together.wait(60)
        person.join()
        for step in range(2):
            for key in ("a", "a", "b") if 'id="concepts"' in person.page else ():  # One is a retry.
                assert (
                    person.event(kind="intervention", concept=1, value=0.5, key=f"{step}{key}")
                    == 200
                )
            form = person.hidden | {"answer": "two", "neither": 1}
            assert person.post(**form) == person.post(**form) == 200
        person.post(**{f"scs{i}": 3 for i in range(10)})
        return person.code

    with ThreadPoolExecutor(100) as pool:
        codes = list(pool.map(take_part, range(100)))
    people, events = log(labelling)
    assert sorted(person["participant"] for person in people) == sorted(codes)
    assert set(Counter((person["group"], person["stage"]) for person in people).values()) == {25}
    for person in people:
        step = [
            "shown",
            *["intervention"] * 2 * (person["group"] in ("concepts", "maps")),
            "answer",
        ]
        assert [e["kind"] for e in events if e["participant"] == person["participant"]] == [
            "demographics",
            *step,
            *step,
            "survey",
        ]


def test_acknowledged_answers_survive_a_kill(labelling, serve):
    process, address = serve(labelling)
    people, acknowledged = [Simulated(address).join() for _ in range(20)], []

    def answer(person):
        try:
            if person.post(answer="two", neither=1) == 200:
                acknowledged.append(person)
                if len(acknowledged) >= 5:
                    process.kill()
        except (OSError, http.client.HTTPException):
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(answer, people))
    assert process.wait() == -9
    serve(labelling, urllib.parse.urlparse(address).port)
    assert {p.code for p in acknowledged} <= {
        e["participant"] for e in log(labelling)[1] if e["kind"] == "answer"
    }
    acknowledged[0].read(acknowledged[0].request(""))
    assert "Image 2 of 2" in acknowledged[0].page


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
    assert "player" not in people[0].page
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
        connection.execute("PRAGMA user_version = 2")
    assert "format version 2" in command("study", "analyse", labelling, fails=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samples", "sampels", "Did you mean samples"),
        ('interface = "maps"', 'interface = "map"', "Did you mean maps"),
        ("[3, 5]", '"3"', "samples must be a list"),
        ("[3, 5]", "[3, 5", r"study\.toml: .*line"),
        ("class_names.two", "class_names.three", "unknown 'three'"),
        ("[3, 5]", "[3, 6]", "changed its samples since people took part"),
    ],
)
def test_mistakes_in_a_study_file(labelling, old, new, message):
    with Database(labelling.with_suffix(".sqlite")).writing() as connection:
        connection.execute(
            """INSERT INTO participants VALUES ('A', 'a', NULL, '{"stage": "demographics"}')"""
        )
    labelling.write_text(labelling.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        open_study(labelling)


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
