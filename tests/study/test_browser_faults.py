"""Whatever goes wrong in Chromium, the log holds what the participant did, and nothing else."""

import urllib.parse

from cbm_jax.study.database import Database
from tests.browsing import PHONE, drag, press
from tests.study.simulated import Simulated
from tests.study.visiting import answer, choose, expect, join, logged, onward, settled


def begin(page, address):
    """As the third participant, who has sliders."""
    for _ in range(2):
        Simulated(address).join()
    code = join(page, address)
    onward(page)
    return code


def answers(file, code):
    return [(event["step"], event["answer"]) for event in logged(file, code, "answer")]


def test_reload_back_and_another_tab(labelling, serve, page):
    _, address = serve(labelling)
    code, slider = begin(page, address), page.locator("#slider0")
    choose(page, "two")
    value = 0 if float(slider.input_value()) > 0.5 else 1
    slider.press("End" if value else "Home")
    page.reload()
    expect(slider).to_have_value(str(value))
    [change] = logged(labelling, code, "intervention")
    assert change["after"] == value
    shown = change["suggestion"].replace("two", "Both <b>lamps</b>")
    assert page.inner_text("#suggestion") == shown
    assert page.locator("#answer :checked").count() == 2

    stale = page.context.new_page()
    stale.goto(address)
    onward(page)
    page.go_back()
    for _ in ("now", "after a reload"):
        expect(page.locator("h1")).to_have_text("Image 2 of 2")
        assert not page.locator("#answer :checked").count()
        page.reload()

    answer(stale, "<none>")
    assert "first answer stands" in stale.inner_text("#problem")
    assert not stale.locator("#answer :checked").count()
    assert answers(labelling, code) == [(0, "two")]
    answer(page, "@one")
    assert answers(labelling, code) == [(0, "two"), (1, "@one")]


def test_a_lost_connection_a_lost_reply_and_a_restart(labelling, serve, new_page):
    (process, address), page = serve(labelling), new_page(PHONE)
    code, warning = begin(page, address), page.locator("#offline")
    page.context.set_offline(True)
    values = [drag(page.locator("#slider1"), 0.3)]
    choose(page, "two")
    press(page.locator("button.main"))
    expect(warning).to_be_in_viewport(ratio=1)
    page.context.set_offline(False)
    expect(page.locator("h1")).to_have_text("Image 2 of 2")
    expect(warning).to_be_hidden()

    process.kill()
    process.wait()
    values.append(drag(page.locator("#slider1"), 0.7))
    expect(warning).to_be_visible()
    serve(labelling, urllib.parse.urlparse(address).port)
    settled(page)

    def lose_reply(route):
        route.fetch(max_redirects=0)
        route.abort()

    page.route(address, lose_reply, times=1)
    answer(page, "@one")
    expect(page.locator("#problem")).to_be_hidden()
    assert answers(labelling, code) == [(0, "two"), (1, "@one")]
    changes = [(e["after"], e.get("unseen")) for e in logged(labelling, code, "intervention")]
    assert changes == [(values[0], True), (values[1], None)]


def test_a_recruit_through_a_proxy_on_two_devices(recruiting, serve, proxy, new_page):
    _, address = serve(recruiting)
    link = f"{proxy(address)}?PROLIFIC_PID=5f3c9a1b&STUDY_ID=7"
    first, second = (new_page(PHONE | {"ignore_https_errors": True}) for _ in range(2))
    code = join(first, link)
    onward(first)
    answer(first, "two")
    [cookie] = first.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)

    second.goto(link)
    assert (second.inner_text("#code"), second.inner_text("h1")) == (code, "Image 2 of 2")
    expect(second.locator("#sample")).not_to_have_js_property("naturalWidth", 0)
    answer(second, "two")
    onward(second)
    assert second.inner_text("#completion") == "C1<2>"
    assert second.get_attribute("#return", "href") == "https://recruiter.invalid/done?cc=C1&x=2"
    assert len(Database(recruiting.with_suffix(".sqlite")).participants()) == 1
