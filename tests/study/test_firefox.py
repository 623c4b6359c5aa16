"""The study and the explorer in Firefox, with real input sent through its Marionette protocol."""

import json
import subprocess
import time

import pytest

from tests.conftest import installed
from tests.study.simulated import Simulated
from tests.study.visiting import assert_logged

marionette = pytest.importorskip("marionette_driver.marionette")
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,  # With no proxy either, it can reach no other machine.
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.w3c_touch_events.enabled": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class Firefox:
    def __init__(self, client):
        self.client = client

    def read(self, selector, field="textContent"):
        script = "return document.querySelector(arguments[0])?.[arguments[1]]"
        return self.client.execute_script(script, [selector, field])

    def find(self, selector):
        return self.client.find_element("css selector", selector)

    def click(self, *selectors):
        until(lambda: self.read(".shield") is None)
        for selector in selectors:
            self.find(selector).click()

    def press(self, selector, key):
        self.client.execute_script("arguments[0].focus()", [self.find(selector)])
        self.client.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()

    def onward(self):
        heading = self.read("h1")
        self.click("button.main")
        until(lambda: self.read("h1") not in (heading, None))
        until(lambda: self.client.execute_script("return document.readyState") == "complete")

    def slide(self, selector, pointer, start, end=None, down=0):
        """Places are from 0 to 1 along the slider. Returns its value afterwards."""
        slider, end = self.find(selector), start if end is None else end
        self.client.execute_script("arguments[0].scrollIntoView({block: 'center'})", [slider])
        time.sleep(0.4)  # A touch just after a scroll only stops it.
        first, last = (round((x - 0.5) * (slider.rect["width"] - 16)) for x in (start, end))
        hand = self.client.actions.sequence("pointer", pointer, {"pointerType": pointer})
        hand.pointer_move(first, 0, origin=slider).pointer_down()
        if (first, 0) != (last, down):
            hand.pointer_move(last, down, 100, origin=slider)
        hand.pointer_up().perform()
        return self.read(selector, "valueAsNumber")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    profile = tmp_path_factory.mktemp("firefox")
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [installed("firefox-esr"), "--headless", "--marionette", "--profile", profile]
    port_file = profile / "MarionetteActivePort"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = until(lambda: port_file.exists() and port_file.read_text())
            client = marionette.Marionette("127.0.0.1", int(port))
            client.start_session()
            yield Firefox(client)
            client.delete_session()
        finally:
            process.kill()


def test_a_study(labelling, serve, firefox):
    _, address = serve(labelling)
    for _ in range(3):  # The fourth participant has maps.
        Simulated(address).join()
    firefox.client.navigate(address)
    firefox.onward()
    firefox.click("[name=agree]")
    firefox.onward()
    firefox.find("[name=age]").send_keys("30")
    firefox.click(*(f"[name={name}]" for name in ("gender", "domain", "computing")))
    for _ in ("demographics", "brief", "tutorial"):
        firefox.onward()

    code, values = firefox.read("#code"), []
    for selector, pointer in (("#slider0", "mouse"), ("#slider1", "touch")):
        values += [firefox.slide(selector, pointer, 0.5, end) for end in (0.5, 0.8)]
    assert values == pytest.approx([0.5, 0.8] * 2, abs=0.03)
    assert firefox.slide("#slider1", "touch", 0.2, 0.2, down=-80) == values[-1]
    firefox.click('[data-concept="0"] .reset', '[data-concept="2"] .map', "dialog button")
    firefox.click("summary", "#sort", "[value=two]", "[name=concepts]")
    firefox.press("#slider1", "\ue011")  # Home
    firefox.client.refresh()
    until(lambda: firefox.read("#slider1", "valueAsNumber") == 0)
    assert firefox.read("[value=two]", "checked")
    firefox.onward()
    firefox.client.go_back()
    assert (firefox.read("h1").strip(), firefox.read("#answer :checked")) == ("Image 2 of 2", None)

    script = [{"kind": "shown"}, *({"kind": "intervention", "after": value} for value in values)]
    script += [{"kind": "intervention", "reset": True}, {"kind": "map", "concept": 2}]
    script += [{"kind": "description"}, {"kind": "sort"}, {"kind": "intervention", "after": 0}]
    script += [{"kind": "answer", "answer": "two", "influence": "concepts"}, {"kind": "shown"}]
    assert_logged(labelling, code, script)


def test_the_explorer(lamp_run, firefox):
    firefox.client.navigate((lamp_run / "report.html").as_uri())
    firefox.click("details:has(#sliders) > summary")
    before = firefox.read("#classes")
    for pointer, value in (("mouse", 0.3), ("touch", 0.7)):
        moved = firefox.slide("#sliders input", pointer, 0.5, value)
        assert moved == pytest.approx(value, abs=0.03)
        assert firefox.read(".edited td:nth-child(4)") == f"{moved:.2f}"
    firefox.click("#reset")
    assert (firefox.read(".edited"), firefox.read("#classes")) == (None, before)
