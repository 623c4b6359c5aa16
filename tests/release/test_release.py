"""Programs written for a release must keep working. Add to the interface; never take from it."""

import http.client
import json
import pkgutil
import re
import shutil
import urllib.parse
from pathlib import Path

import pytest

import cbm_jax
from cbm_jax.models.own import OWN_SETTINGS
from tests.release.record import flags, parameters, results
from tests.support import ROOT, start

RELEASES = {p.stem: json.loads(p.read_text()) for p in sorted(Path(__file__).parent.glob("*.json"))}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=list(RELEASES))


def each(part):
    """Gives a test the name and the record of each of these in each release."""
    cases = [
        pytest.param(name, then, id=f"{version}-{name}")
        for version, release in RELEASES.items()
        for name, then in release[part].items()
    ]
    return pytest.mark.parametrize(("name", "then"), cases)


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/version_1.zip", tmp_path)
    return tmp_path


@each_release
def test_names_are_still_exported(release):
    for module, _, name in (name.rpartition(".") for name in release["names"]):
        assert name in pkgutil.resolve_name(module).__all__
        assert getattr(pkgutil.resolve_name(module), name)


@each("signatures")
def test_calls_keep_their_meaning(name, then):
    now = [p.replace(", types=()", "") for p in parameters(pkgutil.resolve_name(name))]
    if name in ("cbm_jax.audit", "cbm_jax.load_model"):  # They take these among their settings.
        now[-1:-1] = [f"*{part}=None" for part in OWN_SETTINGS]
    bare = [parameter.lstrip("*") for parameter in now]
    for place, parameter in enumerate(then):
        if parameter.startswith("**"):
            assert now[-1].startswith("**")
        elif parameter.startswith("*"):
            assert any(parameter[1:] in (p, p.partition("=")[0]) for p in bare), parameter
        else:
            assert parameter in (now[place], now[place].partition("=")[0])
    required = {p.lstrip("*") for p in now if "=" not in p and not p.startswith("**")}
    assert required <= {parameter.lstrip("*") for parameter in then}


def test_results_keep_their_attributes(stored):
    found = results(cbm_jax.import_model(stored / "model.safetensors"))
    for kind, names in (pair for r in RELEASES.values() for pair in r["attributes"].items()):
        assert [name for name in names if not hasattr(found[kind], name)] == [], kind
    value, n_undefined = found["mean"]
    assert (value, n_undefined) == (1, 0)


@each("commands")
def test_commands_keep_their_flags(name, then):
    now = flags(name)
    for flag, was in then.items():
        assert flag in now
        if now[flag]["choices"]:
            assert was["choices"] or {"local", "global"} <= set(now[flag]["choices"]), flag
            assert set(was["choices"]) <= set(now[flag]["choices"]), flag
        # A default list may grow. The others are now chosen to suit the data or the optimiser.
        if was["default"] and flag not in (
            "preset",
            "method",
            "audit_samples",
            "learning_rate_range",
        ):
            assert set(was["default"].split(",")) <= set(now[flag]["default"].split(",")), flag
    required = {flag for flag in now if now[flag]["required"]}
    assert required <= {flag for flag, was in then.items() if was["required"]}


@each_release
def test_a_command_that_spells_out_every_default_is_accepted(
    release, command, lamp_table, tmp_path
):
    given = {flag: then["default"] for flag, then in release["commands"]["run"].items()}
    given |= {"data": lamp_table, "out": tmp_path / "run", "image_size": 16}
    words = [f"--{flag}={value}" for flag, value in given.items() if value]
    assert "compact" in command("run", *words, "--dry_run", "--noremat")


class Participant:
    """A simulated one, who uses the routes as the release's pages did."""

    def __init__(self, port):
        self.port, self.headers, self.hidden = port, {}, {}

    def send(self, method, path, body=None, kind="application/x-www-form-urlencoded"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, self.headers | {"Content-Type": kind})
        reply = connection.getresponse()
        self.body = reply.read()
        connection.close()
        if cookie := reply.getheader("Set-Cookie"):
            self.headers["Cookie"] = cookie.partition(";")[0]
        return reply

    def submit(self, path="/", **form):
        assert self.send("GET", "/?consent").status == 200
        self.hidden = dict(re.findall(r'"hidden" name="(\w+)" value="(\w*)"', self.body.decode()))
        return self.send("POST", path, urllib.parse.urlencode(self.hidden | form)).status


def test_the_study_keeps_its_routes(stored):
    pytest.importorskip("waitress")
    with start("-m", "cbm_jax", "study", "serve", stored / "study.toml", "--port=0") as server:
        try:
            address = next(word for line in server.stderr for word in line.split() if "://" in word)
            person = Participant(urllib.parse.urlsplit(address).port)
            for method, path in map(str.split, {p for r in RELEASES.values() for p in r["routes"]}):
                reply = person.send("OPTIONS", re.sub(r"<.*?>", "0", path))
                assert method in reply.getheader("Allow", ""), path

            about = {"age": 30, "gender": "Man", "domain": 2, "computing": 3}
            assert [person.submit(**form) for form in ({"agree": 1}, about, {}, {})] == [303] * 4
            assert person.send("GET", "/").status == 200
            step = int(re.search(rb'name="step" value="(\d+)"', person.body)[1])
            for path in (f"/image/{step}", f"/map/{step}/1"):
                assert person.send("GET", path).getheader("Content-Type") == "image/jpeg"
            event = {"key": "k", "step": step, "kind": "intervention", "concept": 1, "value": 1}
            person.headers["X-Form-Key"] = person.hidden["form_key"]
            assert (
                person.send("POST", "/event", json.dumps(event), "application/json").status == 200
            )
            assert json.loads(person.body)["suggestion"] in ("none", "one", "two")
            assert [person.submit(answer="two", neither=1), person.submit("/leave")] == [303] * 2
        finally:
            server.terminate()
