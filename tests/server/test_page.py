"""The server's page, in Chromium."""

import os

import pytest
from support import spots
from support.servers import PATIENCE, served, until

from darknet_py import Detector

webdriver = pytest.importorskip("selenium.webdriver")

QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"""
DROP = """const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true}));"""


@pytest.fixture
def browser(tool, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*QUIET.split(), f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * is_root]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as browser:
        browser.set_page_load_timeout(PATIENCE)
        yield browser


def test_drop_a_picture_see_the_boxes_and_move_the_threshold(browser):
    def element(name):
        return browser.find_element("id", name)

    def boxes():
        return browser.find_elements("class name", "box")

    detector = Detector(*spots.write_model("."), ["<b>red</b>", "зелёный", "blue"], thresh=0.3)
    picture = spots.write_picture("a.png", (0, 0, (0, 150, 0)), (3, 2, spots.RED), size=(256, 128))
    with served(detector, "secret") as port:
        browser.get(f"http://127.0.0.1:{port}/")
        until(element("key").is_displayed)
        browser.execute_script(DROP, list(picture.read_bytes()), "<i>a.png")
        until(lambda: "API key is wrong" in element("status").text)

        element("key").send_keys("secret\n")
        until(lambda: element("status").text == "2 found in <i>a.png")
        assert (element("model").text, element("level").text) == ("spots.cfg, 32x32", "0.30")
        assert [box.text for box in boxes()] == ["зелёный 50%", "<b>red</b> 99%"]
        frame, red = element("picture").rect, boxes()[1].rect
        place = red["x"] - frame["x"], red["y"] - frame["y"], red["width"], red["height"]
        assert place == pytest.approx((192, 64, 64, 32), abs=0.5)

        element("thresh").send_keys(webdriver.Keys.RIGHT * 30)
        assert (element("level").text, len(boxes())) == ("0.60", 1)

        element("file").send_keys(os.path.abspath("spots.names"))
        until(lambda: "not JPEG" in element("status").text)
        assert not boxes()
    assert {entry["source"] for entry in browser.get_log("browser")} == {"network"}  # the two refusals
