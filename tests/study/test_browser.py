"""A simulated participant completes each design in Chromium, with a mouse, a finger and keys."""

import numpy as np
import pytest

import cbm_jax
from cbm_jax.study.job import analyse
from data_pipelines.generators.blackjack_rules import total
from tests.browsing import (
    LAPTOP,
    PHONE,
    assert_usable,
    drag,
    point_on,
    press,
    press_track,
    stroke,
)
from tests.conftest import HOSTILE
from tests.study.simulated import Simulated
from tests.study.visiting import (
    COMMENT,
    answer,
    assert_logged,
    expect,
    join,
    logged,
    onward,
    rate_all,
    settled,
)
from tests.support import lamps, read_csv


def assert_shows_just(page, interface):
    parts = ("#suggestion", "#three b", "#concepts", ".map")
    counts = [page.locator(part).count() for part in parts]
    assert [bool(count) for count in counts] == [
        interface != "none",
        interface == "three_concepts",
        interface in ("concepts", "maps"),
        interface == "maps",
    ]
    assert counts[1] in (0, 3)


def enlarge_and_close(page, button):
    press(button)
    picture, screen = page.locator("#enlarged .colours"), page.viewport_size
    expect(picture).not_to_have_js_property("naturalWidth", 0)
    for box in (picture.bounding_box(), page.locator("#enlarged").bounding_box()):
        assert 0 <= box["x"] < box["x"] + 280 < box["x"] + box["width"] <= screen["width"]
        assert 0 <= box["y"] < box["y"] + box["height"] <= screen["height"]
    assert_usable(page)
    press(page.get_by_role("button", name="Close"))
    expect(picture).to_be_hidden()


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_every_control_of_labelling(labelling, lamp_run, serve, new_page, device):
    model = cbm_jax.load_model(lamp_run, mode="sequential", bottleneck="logit", seed=0)
    own, (_, address) = model.predict(lamps(320).splits["test"].images).concepts, serve(labelling)
    for _ in range(3):  # The fourth participant has maps.
        Simulated(address).join()
    page = new_page(device)
    code = join(page, address, assert_usable)
    drag(page.get_by_label("has wings", exact=True), 0.2)
    expect(page.locator("#suggestion")).to_have_text("fish")
    onward(page)

    def suggested():
        label = model.class_names[model.predict_from_concepts(values[None]).argmax()]
        settled(page)
        assert page.inner_text("#suggestion") == {"two": "Both <b>lamps</b>"}.get(label, label)
        return label

    def moved(concept, value, reset=False):
        before, values[concept] = values[concept], value
        change = {"concept": concept, "before": before, "after": value, "reset": reset}
        script.append({"kind": "intervention", **change, "suggestion": suggested()})

    row = logged(labelling, code, "shown")[0]["sample"]
    values = own[row].copy()
    script = [{"kind": "shown", "sample": row, "suggestion": suggested()}]
    for concept, name in enumerate(HOSTILE):
        slider = page.get_by_label(name, exact=True)
        moved(concept, drag(slider, 1.1 if values[concept] < 0.5 else -0.1))
        moved(concept, press_track(slider, 0.6))
    slider, reset = page.locator("#slider0"), page.get_by_label(f"Reset {HOSTILE[0]}")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        slider.press(key)
    moved(0, 0.02)
    assert abs(reset.bounding_box()["y"] - slider.bounding_box()["y"]) < 10
    press(reset)
    moved(0, own[row, 0], reset=True)
    press(page.get_by_text("What is this?"))
    expect(page.get_by_text("The <u>first</u> lamp.")).to_be_visible()
    assert_usable(page)
    enlarge_and_close(page, page.locator('[data-concept="1"] .map'))
    order = page.locator("#concepts label").all_inner_texts()
    assert "highest first" in page.inner_text("#sort")
    press(page.locator("#sort"))
    assert page.locator("#concepts label").all_inner_texts() == order[::-1]
    script += [{"kind": "description", "concept": 0}, {"kind": "map", "concept": 1}]
    script += [{"kind": "sort"}, answer(page, "two") | {"influence": "suggestion"}]
    assert "lowest first" in page.inner_text("#sort")
    script += [{"kind": "shown"}, answer(page, "<none>")]

    rate_all(page)
    page.reload()
    assert_usable(page)
    onward(page)
    assert page.inner_text("h1") == "Thank you"
    assert_usable(page)
    assert_logged(labelling, code, script)
    about, survey = logged(labelling, code, "demographics", "survey")
    assert (about["age"], survey["scs"], survey["comment"]) == (30, [2] * 10, COMMENT)
    assert sorted(e["concept"] for e in logged(labelling, code, "seen") if not e["step"]) == [
        *range(4)
    ]
    press(page.get_by_text("another participant"))
    expect(page.locator("h1")).to_have_text("Welcome")

    page.goto(f"file://{analyse((str(labelling),)).removeprefix('Report: ')}")
    assert page.locator(".comment").inner_text().endswith(COMMENT)
    assert not page.locator(".comment img").count()
    assert_usable(page)
    person = read_csv(labelling.parent / "study_analysis/participants.csv")[-1]
    assert (person["comment"], person["maps_enlarged"]) == (f"'{COMMENT}", "1")


def swipe_over_a_slider(page):
    """It scrolls the list, and moves nothing."""
    slider = page.locator("#concepts input").nth(2)
    before, (x, y) = slider.input_value(), point_on(slider, 0.5)
    stroke(page, (x, y), (x + 5, y - 120))
    expect(page.locator("#concepts")).not_to_have_js_property("scrollTop", 0)
    assert slider.input_value() == before
    page.reload()  # The list may still be gliding.


@pytest.mark.parametrize(
    ("place", "interface", "device"),
    [(0, "suggestion", LAPTOP), (1, "three_concepts", PHONE), (2, "concepts", LAPTOP),
     (3, "maps", PHONE)],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_blackjack(blackjack, serve, new_page, place, interface, device):
    model, (_, address) = cbm_jax.load_model(blackjack.parent / "run"), serve(blackjack)
    test = cbm_jax.load_dataset("blackjack", num_samples=300, image_size=16).splits["test"]
    prediction, page = model.predict(test.images), new_page(device)
    for _ in range(place):
        Simulated(address).join()
    code, script, score = join(page, address), [], 0
    onward(page, keyboard=True)
    for game in range(2):
        while page.locator("#answer").count():
            row, move = map(logged(blackjack, code, "shown")[-1].get, ("sample", "move"))
            label = model.class_names[prediction.task[row].argmax()] if game else None
            label = "hit" if move and label == "surrender" else label
            script.append({"kind": "shown", "sample": row, "suggestion": label})
            assert_shows_just(page, interface if game else "none")
            assert page.locator("[value=surrender]").count() == (move == 0)
            if game:
                assert page.inner_text("#suggestion").startswith(label.replace("bust", "no move"))
            if game and not move:
                assert_usable(page)
            if game and not move and place > 1:
                assert page.locator("#concepts summary").count() == 28
                if interface == "maps":
                    swipe_over_a_slider(page)
                    enlarge_and_close(page, page.locator(".map").first)
                    script.append({"kind": "map"})
                slider = page.locator("#concepts input").first
                value = drag(slider, 1.1 if float(slider.input_value()) < 0.5 else -0.1)
                concept = np.argmax(prediction.concepts[row])
                script.append({"kind": "intervention", "concept": concept, "after": value})
            hand = [card for card in test.extras["player_cards"][row] if card >= 0]
            script.append(answer(page, "hit" if total(hand)[0] < 17 else "stand"))
            page.go_back()  # It must not repeat the move.
        dealer, mine = (int(text.split()[-1]) for text in page.locator("h2").all_inner_texts())
        lost = mine > 21 or mine < dealer <= 21
        points = -50 if lost else 0 if mine == dealer else 50 + 25 * (mine == 21)
        script.append({"kind": "game", "points": points, "counts": game > 0})
        score += points * (game > 0)
        assert page.inner_text("#score") == str(score)
        assert str(mine) in page.inner_text("#ending")
        if game and place < 2:
            assert_usable(page)
        onward(page)
    assert page.locator("fieldset").count() == (10 if interface == "suggestion" else 20)
    rate_all(page)
    onward(page)
    assert_logged(blackjack, code, script)
    seen = [(event["step"], event["concept"]) for event in logged(blackjack, code, "seen")]
    assert (len(seen), bool(seen)) == (len(set(seen)), place > 1)
