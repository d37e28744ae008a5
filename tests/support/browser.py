"""A real Chromium, kept off the network."""

import os
import shutil

import pytest
from selenium import webdriver

# Chromium would otherwise look up its maker's servers.
OFFLINE = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server"""


@pytest.fixture
def browser(tmp_path):
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        assert not os.environ.get("CI"), "CI must install a browser"
        pytest.skip("this needs chromium and chromedriver on the path")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [
        *OFFLINE.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
        f"--user-data-dir={tmp_path}/b",
    ]
    for flag in flags + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    # With the driver's path, Selenium does not start its manager, which downloads and reports.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def text_of(browser):
    """What a reader sees, without the folded rows."""
    return browser.execute_script("return document.body ? document.body.innerText : ''")


def fits(browser, width):
    """Whether the page and its tables need no scrolling sideways."""
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    return browser.execute_script(
        "return [...document.querySelectorAll('html, .table')].every(x => x.scrollWidth <= x.clientWidth)"
    )
