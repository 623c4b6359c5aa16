"""Gestures that look like an intervention and are none, through Chromium's own input pipeline."""

import pytest

from cbm_jax.study.database import Database
from tests.browsing import PHONE, drag, point_on, press, press_track
from tests.study.simulated import Simulated
from tests.study.test_browser_faults import begin
from tests.study.visiting import choose, expect, join, logged, onward


def touch(session, kind, *points):
    fingers = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(points)]
    session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})


def test_only_a_tap_or_a_drag_is_an_intervention(labelling, serve, new_page):
    page = new_page(PHONE | {"viewport": {"width": 360, "height": 420}})
    code, slider = begin(page, serve(labelling)[1]), page.locator("#slider1")
    session, before = page.context.new_cdp_session(page), slider.input_value()
    x, y = point_on(slider, 0.5)

    touch(session, "Start", (x, y))  # A finger that rests.
    page.wait_for_timeout(600)
    touch(session, "End")
    thumb = point_on(slider, float(before))[0] + (6 if float(before) < 0.5 else -6)
    page.touchscreen.tap(thumb, y)
    page.wait_for_timeout(400)
    touch(session, "Start", (x, y))  # A sideways pinch.
    for gap in range(20, 70, 10):
        touch(session, "Move" if gap > 20 else "Start", (x + gap - 20, y), (x - gap, y - 40))
    touch(session, "End")
    session.send("Emulation.setPageScaleFactor", {"pageScaleFactor": 1})

    for _ in range(4):  # A flick, and a touch to stop its glide.
        page.evaluate("scrollTo(0, 0)")
        touch(session, "Start", (x, 400))
        for height in range(370, 200, -40):
            touch(session, "Move", (x, height))
        touch(session, "End")
        gliding = page.evaluate(
            "async () => { const y = scrollY, frame = () => new Promise(requestAnimationFrame);"
            "await frame(); await frame(); return y !== scrollY }"
        )
        if gliding:
            touch(session, "Start", (x, slider.bounding_box()["y"] + 5))
            touch(session, "End")
        page.wait_for_timeout(200)
    assert not page.locator(".edited").count()

    slider.press("ArrowRight" if float(before) < 0.5 else "ArrowLeft")
    slider.press("ArrowLeft" if float(before) < 0.5 else "ArrowRight")
    assert slider.input_value() == before and not page.locator(".edited").count()
    choose_by_keys(page)
    onward(page, keyboard=True)
    assert not logged(labelling, code, "intervention")
    assert press_track(slider, 0.4) == pytest.approx(0.4, abs=0.03)
    expect(page.locator(".edited")).to_have_count(1)


def choose_by_keys(page):
    for name in ("[name=answer][value=two]", "[name=suggestion]"):
        page.locator(name).press("Space")


def test_late_pictures_late_advice_and_a_double_tap(labelling, serve, new_page):
    page, address, held = new_page(PHONE), serve(labelling)[1], []
    page.route("**/image/0", lambda route: route.abort())
    code = begin(page, address)
    expect(page.locator("#no-picture")).to_be_visible()
    waiting = page.locator("#concepts").bounding_box()
    page.unroute("**/image/0")
    expect(page.locator("#no-picture")).to_be_hidden()
    assert page.locator("#concepts").bounding_box() == pytest.approx(waiting, abs=1)

    page.context.set_offline(True)
    page.evaluate("scrollTo(0, 0)")
    press(page.locator("#sort"))
    expect(page.locator("#offline")).to_be_visible()
    advice, banner = (page.locator(name).bounding_box() for name in (".suggestion", "#offline"))
    assert advice["y"] + advice["height"] <= banner["y"]
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()

    choose(page, "two")
    page.route(
        "**/event",
        lambda route: (
            held.append(route) if "intervention" in route.request.post_data else route.continue_()
        ),
    )
    drag(page.locator("#slider1"), 0.9)
    while not held:
        page.wait_for_timeout(20)
    button = page.locator("button.main")
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    place = box["x"] + box["width"] - 10, box["y"] + 10
    page.touchscreen.tap(*place)
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).className", place) == "shield"
    held[0].continue_()
    expect(page.locator("h1")).to_have_text("Image 2 of 2")
    assert [event.get("unseen") for event in logged(labelling, code, "intervention")] == [True]

    choose(page, "two")
    Database(labelling.with_suffix(".sqlite")).delete(code)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Your part in this study has ended")


def test_a_double_click_leaves_a_map_open(labelling, serve, page):
    address = serve(labelling)[1]
    for _ in range(3):
        Simulated(address).join()
    join(page, address)
    assert "lower the wrong one" in page.inner_text("main")
    onward(page)
    page.locator(".map").first.dblclick()
    expect(page.locator("#enlarged")).to_be_visible()
