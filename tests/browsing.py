"""Real input for a page in Chromium: a mouse, a finger and keys. No value is set by a script."""

import pytest

LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
_THUMB = 16


def is_phone(page):
    return page.viewport_size == PHONE["viewport"]


def press(control):
    """With a finger on a phone, and a mouse elsewhere."""
    control.tap() if is_phone(control.page) else control.click()


def point_on(slider, value):
    slider.scroll_into_view_if_needed()
    box = slider.bounding_box()
    return box["x"] + _THUMB / 2 + value * (box["width"] - _THUMB), box["y"] + box["height"] / 2


def stroke(page, start, end, steps=6):
    """Presses at one point, moves, and lets go at the other."""
    if not is_phone(page):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=steps)
        return page.mouse.up()
    if start == end:
        page.wait_for_timeout(300)  # A touch just after a scroll only stops it.
        return page.touchscreen.tap(*start)
    session = page.context.new_cdp_session(page)
    for step in range(steps + 1):
        x, y = (a + (b - a) * step / steps for a, b in zip(start, end, strict=True))
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return session.detach()


def drag(slider, value):
    """From the thumb to `value`, which may lie beyond an end. Returns where the slider stands."""
    start = point_on(slider, float(slider.input_value()))
    stroke(slider.page, start, point_on(slider, value))
    return _standing(slider, value)


def press_track(slider, value):
    point = point_on(slider, value)
    stroke(slider.page, point, point)
    return _standing(slider, value)


def _standing(slider, wanted):
    value = float(slider.input_value())
    assert value == pytest.approx(min(max(wanted, 0), 1), abs=0.021)
    return value


def assert_usable(page):
    """The page fits its screen, and axe-core finds nothing against WCAG 2.2 AA or best practice."""
    width = page.evaluate("document.documentElement.scrollWidth")
    assert width <= page.viewport_size["width"]
    checker = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    if not page.evaluate("'axe' in window"):
        page.evaluate(checker.axe_script)
    options = {"resultTypes": ["violations"], "rules": {"target-size": {"enabled": True}}}
    found = page.evaluate("(o) => axe.run(o).then((all) => all.violations)", options)
    assert not [(rule["id"], [node["html"] for node in rule["nodes"][:3]]) for rule in found]
