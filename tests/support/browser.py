"""A headless Chromium that stays off the network."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

_QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"""


@contextmanager
def chromium(tool, folder):
    """`tool` is the fixture, and the profile goes in `folder`."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    for flag in [*_QUIET.split(), f"--user-data-dir={folder / 'profile'}"]:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    service = webdriver.ChromeService(tool("chromedriver"))
    with mock.patch.dict(os.environ, no_proxy="*"), webdriver.Chrome(options, service) as browser:
        yield browser
