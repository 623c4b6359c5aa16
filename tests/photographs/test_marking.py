"""The marking page, served by a real process and used with a mouse, a finger and keys."""

import contextlib
import http.client
import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbm_jax
from cbm_jax.runs.datasets import reload
from cbm_jax.runs.folder import RunFolder
from tests.browsing import LAPTOP, PHONE, assert_usable, press, stroke
from tests.photographs.test_defaults import apart_auc, held_out
from tests.rooms import COLOURS, HEIGHT, WIDTH
from tests.support import finish, start

expect = pytest.importorskip("playwright.sync_api").expect


@contextlib.contextmanager
def serving(run):
    with start("-m", "cbm_jax", "mark", f"--out={run}") as server:
        try:
            yield server, next(w for line in server.stderr for w in line.split() if "://" in w)
        finally:
            server.kill()


def draw_true_box(page, number, questions, data, boxes):
    question = questions[number]
    file = Path(data.splits[question["split"]].files[question["row"]]).name
    expect(page.locator("#absent")).to_be_enabled()
    expect(page.locator("#name")).to_have_text(question["attribute"])
    frame = page.locator("#frame").bounding_box()
    assert frame["width"] / frame["height"] == pytest.approx(WIDTH / HEIGHT, 0.01)
    corners = boxes.loc[file, question["attribute"]].to_numpy().reshape(2, 2) / (WIDTH, HEIGHT)
    places = corners.clip(0.002, 0.998) * (frame["width"], frame["height"])
    with page.expect_response(f"**/answer/{number}"):
        stroke(page, *map(tuple, (places + np.array([frame["x"], frame["y"]])).tolist()), steps=2)


def test_the_whole_loop(run, rooms, new_page):
    data = cbm_jax.load_dataset(rooms / "labels.csv")
    boxes = pd.read_csv(rooms / "boxes.csv").set_index(["image", "concept"]).sort_index()
    for device, numbers in ((LAPTOP, range(10)), (PHONE, range(10, 20))):
        with serving(run) as (_, address):  # The first is killed, which must lose nothing.
            page = new_page(device)
            page.goto(address)
            questions = page.request.get(f"{address}questions").json()["questions"]
            expect(page.locator("#progress")).to_contain_text(f"{numbers[0]} of ")
            for number in numbers:
                draw_true_box(page, number, questions, data, boxes)
                page.keyboard.press(" ") if device == LAPTOP else press(page.locator("#next"))
            assert_usable(page)
            with page.expect_response(f"**/answer/{number + 1}"):
                press(page.locator("#absent"))
            with page.expect_response(f"**/answer/{number + 1}"):
                press(page.locator("#undo"))
            page.close()
    assert len(json.loads((run / "marks.json").read_text())["annotations"]) == 20

    folder = RunFolder(run)
    marked = reload(folder, folder.read_config(), data.name)
    assert marked.splits["train"].marked.any() and marked.splits["test"].marked.any()
    for split in (split for split in marked.splits.values() if split.regions):
        rows, concepts = np.nonzero(split.marked)
        for row, j, mask in zip(rows, concepts, split.regions.masks(rows, concepts), strict=True):
            painted = split.images[row][..., j] > 180
            assert (mask & painted).sum() / (mask | painted).sum() > 0.7, list(COLOURS)[j]

    cbm_jax.repair_run(run)
    assert apart_auc(cbm_jax.load_model(run, repair="auto"), held_out(rooms)) > 0.95


def test_other_sites_and_other_files_are_refused(run):
    with serving(run) as (server, address):

        def status(method, path, body=None, **headers):
            link = http.client.HTTPConnection(address.split("/")[2])
            with contextlib.closing(link):
                link.request(method, path, body, headers)
                return link.getresponse().status

        assert address.startswith("http://127.0.0.1:") and status("GET", "/image/0") == 200
        assert status("GET", "/questions", Host="elsewhere.example") == 400
        assert status("GET", "/image/0", **{"Sec-Fetch-Site": "cross-site"}) == 403
        assert status("PUT", "/answer/0", '{"kind": "not here"}') == 403
        assert status("GET", "/image/99999") == status("GET", "/static/../web.py") == 404
        server.send_signal(signal.SIGINT)
        output, _ = finish(server)
    assert "cbm-jax repair" in output and not (run / "marks.json").exists()
