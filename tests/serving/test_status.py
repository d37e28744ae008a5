"""The status page, in a real browser, and the metrics."""

import os
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium import webdriver

from tests.support import queries
from tests.support.raw_device import RawDevice, http
from tests.support.waiting import wait_until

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


def test_the_page_follows_the_rounds_by_itself(serve, browser):
    def shows(text):
        return text in browser.execute_script("return document.body ? document.body.innerText : ''")

    server = serve(api_key="k")
    browser.get(server.status_url)
    assert shows("round 1: waiting for devices")
    assert shows("none yet")
    for _ in range(3):
        RawDevice(server.url, key="k").join().contribute()
    wait_until(lambda: shows("round 2: training") and shows("1 of 2"))
    assert not shows("none yet")
    assert shows("metrics/loss")
    assert shows("SUCCESS")
    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_the_metrics(serve):
    server = serve()
    for _ in range(3):
        RawDevice(server.url).join().contribute()
    families = text_string_to_metric_families(http().get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    values = {(each.name, each.labels.get("outcome") or each.labels.get("name")): each.value for each in samples}
    assert values["fl_check_ins_total", None] == 3
    assert values["fl_rounds_total", None] == 1
    assert values["fl_round_updates", None] == 1
    assert values["fl_outcomes_total", "SUCCESS"] == 2
    assert values["fl_model_metric", "metrics/loss"] == server.round(1).metrics["metrics/loss"]


def test_a_querys_keys_stay_text_in_its_chart_and_table(tmp_path, browser):
    key = '<img src=x id="in">'
    built = queries.build(tmp_path, keys=[key], epsilon=1, max_groups=1, max_values={"n": 1, "v": 1})
    queries.ask(built, [queries.database(tmp_path / "a.db", [(key, 1)])], output=tmp_path / "answer")
    browser.get((tmp_path / "answer" / "report.html").as_uri())
    texts = browser.execute_script("return [...document.querySelectorAll('td, svg text')].map(x => x.textContent)")
    assert texts.count(key) == 4
    assert browser.execute_script("return [document.images.length, document.querySelectorAll('.error').length]") == [
        0,
        3,
    ]
