"""What the report of the rounds says, and how it looks in a real browser."""

import html
import math
import re

import pytest

from fl_client import RoundResult
from fl_client.reports import charts, devices, outcomes, pages, words
from fl_client.result import Outcome
from fl_client.server import report
from tests.support import queries
from tests.support.browser import browser as browser
from tests.support.browser import fits, text_of

HOSTILE = '"><img src=x>' + "W" * 200
LOST = {"applied": False, "outcomes": {"SUCCESS": 0, "DROPPED": 4}, "message": "Too few results."}


def rounds_of(*fields):
    defaults = {"metrics": {}, "outcomes": {"SUCCESS": 4}, "applied": True, "seconds": 1.0}
    return [RoundResult(round=number, **defaults | each) for number, each in enumerate(fields, 1)]


def loss(value):
    return {"metrics": {"metrics/loss": value}}


def sentences(page):
    return [html.unescape(text) for text in re.findall('<p class="(?:lead|warning|)">(.*?)</p>', page)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ([], ["No round has finished."]),
        (
            [loss(2.0)],
            ["After 1 round, the devices report loss 2.", "All 4 runs on devices succeeded. The round took 1 s."],
        ),
        (
            [loss(2.0), loss(1.0) | {"evaluation": {"metrics/accuracy": 0.5, "totals/accuracy/0": 7.0}}],
            [
                "After 2 rounds, the evaluation gives accuracy 50%.",
                "The devices report loss 1 (down from 2 in round 1).",
            ],
        ),
        (
            [loss(2.0), LOST],
            [
                "After 2 rounds, the devices report loss 2 in round 1.",
                "1 of 2 rounds left the model unchanged: round 2.",
                "Round 2: Too few results.",
                "4 of 8 runs on devices succeeded (50%); 4 did not finish. The rounds took 2 s.",
            ],
        ),
        ([LOST, LOST], ["All 2 rounds left the model unchanged."]),
        (
            [loss(2.0), loss(math.nan)],
            [
                "After 2 rounds, the devices report no finite loss (2 in round 1).",
                "The metric loss was not a finite number in round 2. "
                "If training has diverged, lower the learning rate.",
            ],
        ),
        ([{"metrics_withheld": True}], ["1 round finished. The plan withholds its metrics."]),
        (
            [{"metrics": {"a/loss": 1.0, "b/loss": 2.0, "examples": 5}}],
            ["After 1 round, the devices report a/loss 1 and b/loss 2."],
        ),
    ],
)
def test_the_summary(fields, expected):
    assert sentences(report.sections(rounds_of(*fields))[pages.SUMMARY])[: len(expected)] == expected


@pytest.mark.parametrize(
    ("rows", "options", "lead"),
    [
        ([("a", 1), ("b", 2), ("b", 3)], {}, "Round 1 found 2 groups. The highest value of n is 2, for k = b."),
        ([("a", 7)], {}, "Round 1 found one group, k = a, with n = 1, v = 7 and devices = 1."),
        ([("a", 7)], {"min_devices": 2}, "Round 1 found no group that it may show."),
    ],
)
def test_a_querys_summary(tmp_path, rows, options, lead):
    queries.ask(
        queries.build(tmp_path, **options), [queries.database(tmp_path / "a.db", rows)], output=tmp_path / "out"
    )
    assert sentences((tmp_path / "out/report.html").read_text())[0] == lead


@pytest.mark.parametrize("chart", [charts.columns, charts.lines])
def test_counts_start_at_zero(chart):
    figure = chart("Devices", [charts.Series("", "first", {1: 4, 2: 4})])
    assert re.findall('"end">(.*?)<', figure) == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize(
    "values", [(1e308, -1e308, 1.0), (5e-324, 0.0), (0.1, 0.1 + 1e-16), (math.inf, math.nan, 0.5), (2**70, 1), (-3, -3)]
)
def test_any_values_have_an_axis_with_distinct_labels(values):
    figure = charts.lines("x", [charts.Series("", "first", dict(enumerate(values, 1)))])
    labels = re.findall('"end">(.*?)<', figure)
    assert 2 <= len(labels) == len(set(labels)) <= 8
    assert not re.search("nan|inf", figure)


def test_units():
    assert list(map(words.size, (1, 999, 999_600, 1_234_567))) == ["1 byte", "999 bytes", "1 MB", "1.23 MB"]
    assert list(map(words.duration, (0, 0.00285, 0.5, 90, 600, 9000))) == [
        "0 s",
        "2.9 ms",
        "500 ms",
        "90 s",
        "10 min",
        "2.5 h",
    ]
    assert list(map(words.percent, (0, 1e-5, 0.99999, 1))) == ["0%", "under 0.1%", "over 99.9%", "100%"]


def test_every_outcome_has_plain_words():
    assert [each.name for each in Outcome if outcomes.meaning(each.name) == each.name] == []


def test_a_large_page_folds_fits_and_keeps_text_as_text(tmp_path, browser):
    rounds = rounds_of(*({"metrics": {HOSTILE: 1 / n}, "message": f"{n} {HOSTILE}"} for n in range(1, 1002)))
    fleet = [devices.Device(f"phone-{n}", last_seen=1.8e9) for n in range(999)] + [devices.Device(HOSTILE)]
    fleet[-1].add_run("BAD_UPDATE", HOSTILE)
    sections = report.sections(rounds, more=devices.summary(fleet)) | {HOSTILE: devices.table(fleet)}
    pages.write_page(tmp_path / "report.html", HOSTILE, sections)
    browser.get((tmp_path / "report.html").as_uri())
    assert [fits(browser, width) for width in (375, 900, 1280)] == [True] * 3
    assert browser.execute_script("return document.images.length") == 0
    assert f"1 device failed its last run: {HOSTILE} (sent an unusable update)." in text_of(browser)
    assert "The first 1,000 of 1,001 rows" in text_of(browser)
    assert text_of(browser).count("phone-") == 9
    browser.find_elements("tag name", "summary")[-1].click()
    assert text_of(browser).count("phone-") == 999
