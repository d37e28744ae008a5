"""The status page, in a real browser, and the metrics."""

import html
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support import queries
from tests.support.browser import browser as browser
from tests.support.browser import fits, text_of
from tests.support.raw_device import RawDevice, http
from tests.support.waiting import wait_until


def test_the_page_follows_the_rounds_by_itself(serve, browser):
    server = serve(api_key="k")
    browser.get(server.status_url)
    wait_until(lambda: "digits is waiting for devices to start round 1 of 9." in text_of(browser))
    wait_until(lambda: "No device of app/pop has checked in" in text_of(browser))
    for _ in range(3):
        RawDevice(server.url, key="k").join().contribute()
    wait_until(lambda: "digits is in round 2 of 9, with 1 of 2 updates in, 0 devices at work" in text_of(browser))
    pause = re.search('href="(.*?)">Pause', http().get(server.status_url).text)[1]  # a click could meet a refresh
    browser.get(f"{server.url}/{html.unescape(pause)}")
    for words in ("It is paused", "has had 3 check-ins", "After 1 round, the devices report accuracy", "All 2 runs"):
        assert words in text_of(browser)
    assert not browser.find_elements("css selector", "meta[http-equiv=refresh]")
    assert fits(browser, 375)


def test_long_tables_are_on_the_paused_page_and_no_device_is(serve):
    server = serve(clients_per_round=1, rounds=20)
    for _ in range(11):
        (device := RawDevice(server.url).join()).contribute()
    server.round(11)
    live, paused = (http().get(server.url + query).text for query in ("/", "/?refresh=off"))
    assert '<a href="?refresh=off">All 11 rows</a>' in live
    assert ("<details" in live, "<details" in paused) == (False, True)
    for name in (device.greeting.session_id, device.task.authorization_token, "127.0.0.1"):
        assert name not in live + paused


def test_a_failed_round_is_at_the_top(serve):
    server = serve(deadline=0.2)
    RawDevice(server.url).check_in()
    server.round(1)
    assert "Round 1 of digits failed. Too few results" in http().get(server.url).text.partition("<h2>")[0]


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
    built = queries.build(tmp_path, keys=[key, "other"], epsilon=1, max_groups=1, max_values={"n": 1, "v": 1})
    queries.ask(built, [queries.database(tmp_path / "a.db", [(key, 1)])], output=tmp_path / "answer")
    browser.get((tmp_path / "answer" / "report.html").as_uri())
    texts = browser.execute_script("return [...document.querySelectorAll('td, svg text')].map(x => x.textContent)")
    assert texts.count(key) == 4
    assert browser.execute_script("return [document.images.length, document.querySelectorAll('.error').length]") == [
        0,
        6,
    ]
