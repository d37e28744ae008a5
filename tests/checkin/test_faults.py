"""A network and a server that fail at each step, and when the device comes back."""

import json
import time

import attrs
import pytest

from fl_client import Outcome
from tests.support import wire
from tests.support.fcp_server import POPULATION, Task, dead_url, failed_operation
from tests.support.paths import DIGITS
from tests.support.plans import numbers, succeeded, summing
from tests.support.waiting import wait_until

STEPS = ["eligibility", "assignment", "poll", "download", "upload_start", "upload", "submit"]
PHASES = (
    dict.fromkeys(STEPS, "RESULT_UPLOAD")
    | dict.fromkeys(STEPS[1:4], "CHECKIN")
    | {"eligibility": "ELIGIBILITY_CHECKIN"}
)
MINUTE, HOUR = 60, 3600
REJECTION = wire.encode({3: 1, 5: {1: "x/v1.StartTaskAssignmentResponse", 2: {2: {}}}})


@pytest.fixture
def server(serve):
    server = serve()
    server.polls = 1
    return server


@pytest.mark.parametrize(
    ("step", "fault"),
    [(step, fault) for step in STEPS for fault in (503, "reset")]
    + [(step, "truncate") for step in STEPS if step not in ("poll", "submit")],
)
def test_a_passing_fault_is_retried(server, device, step, fault):
    server.faults[step] = [fault] * 3
    succeeded(device.check_in(server))
    assert (len(server.updates), server.faults[step]) == (1, [])


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("fault", "outcome", "event", "tries"),
    [
        (503, Outcome.SERVER_ERROR, "ERROR_IO", 4),
        ("reset", Outcome.NETWORK_ERROR, "ERROR_IO", 4),
        ("stall", Outcome.NETWORK_ERROR, "ERROR_IO", 1),
        (500, Outcome.SERVER_ERROR, "ERROR_IO", 1),
        (409, Outcome.SERVER_ABORTED, "SERVER_ABORTED", 1),
    ],
)
def test_a_lasting_fault_ends_the_round(server, device, step, fault, outcome, event, tries):
    server.faults[step] = [fault] * 10
    result = device.check_in(server, network_timeout=1 if fault == "stall" else 60)
    assert (result.outcome, device.runs[0].outcome) == (outcome, outcome.name), result.message
    assert server.url in result.message
    assert device.events[-1] == f"{PHASES[step]}_{event}"
    assert tries <= len(server.calls(step)) <= tries * (2 if step == "download" else 1)
    assert server.updates == []
    assert len(server.calls("abort")) == (1 if step == "upload" and fault != 409 else 0)
    assert len(server.calls("cancel")) == (1 if step == "poll" else 0)
    # An upload may have arrived, unless the server says that it called it off.
    assert (device.runs[0].contributed_at is not None) == (PHASES[step] == "RESULT_UPLOAD" and fault != 409)


@pytest.mark.parametrize("step", ["assignment", "upload_start"])
def test_an_operation_that_the_server_aborts(server, device, step):
    server.faults[step] = [failed_operation(10, "the round is full")]
    result = device.check_in(server)
    assert (result.outcome, "the round is full" in result.message) == (Outcome.SERVER_ABORTED, True)


@pytest.mark.parametrize("step", ["eligibility", "assignment", "poll", "upload_start"])
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"<html>Sign in</html>",
        wire.encode({3: 1}),
        (b"junk", {"Content-Encoding": "gzip"}),
        (b"x", {"Content-Encoding": "br"}),
    ],
    ids=["empty", "html", "other", "bad gzip", "brotli"],
)
def test_a_reply_that_makes_no_sense(server, device, step, reply):
    server.faults[step] = [reply]
    assert device.check_in(server).outcome is Outcome.SERVER_ERROR
    assert server.updates == []


@pytest.mark.parametrize("fault", [500, "reset"])
def test_a_failed_report_does_not_stop_the_round(server, device, fault):
    server.policies = [{1: "unused", 4: {}}]
    server.faults.update(report=[fault] * 9, eligibility_report=[fault] * 9)
    succeeded(device.check_in(server))
    assert server.calls("report")
    assert server.calls("eligibility_report")


def delay_after(result):
    return result.next_check_in - time.time()


@pytest.mark.parametrize(
    ("step", "fault", "least", "most"),
    [
        ("", None, 1000, 2000),
        ("assignment", REJECTION, 100, 200),
        ("assignment", 500, 100, 200),
        ("download", 500, 100, 200),
        ("eligibility", 500, 12 * MINUTE, 18 * MINUTE),
        *[
            (step, status, 3.2 * HOUR, 4.8 * HOUR)
            for step in ("eligibility", "assignment")
            for status in (400, 404, 501)
        ],
        *[(step, 500, 3.2 * HOUR, 4.8 * HOUR) for step in ("upload_start", "upload", "submit")],
    ],
)
def test_the_retry_window_fits_the_ending(server, device, step, fault, least, most):
    server.windows = {"accepted": (1000, 2000), "rejected": (100, 200)}
    server.faults[step] = [fault]
    assert least - 30 < delay_after(device.check_in(server)) <= most


def test_the_window_survives_a_restart(server, serve, device):
    server.windows["accepted"] = (HOUR, HOUR)
    first = succeeded(device.check_in(server))
    server.seen.clear()
    second = device.check_in(server, if_early="return")
    assert (second.outcome, second.next_check_in, server.seen) == (Outcome.TOO_EARLY, first.next_check_in, [])
    with device.client(server) as client:
        assert client.next_check_in("another population") == 0
    succeeded(device.check_in(serve(), if_early="return"))


def test_waiting_for_the_window(server, device):
    server.windows["accepted"], arrivals = (1, 1), []
    first = device.check_in(server)
    server.faults["eligibility"] = [lambda: arrivals.append(time.time())]
    succeeded(device.check_in(server, if_early="wait"))
    assert arrivals[0] >= first.next_check_in


def test_the_window_is_stored_before_the_round_ends(server, device):
    server.windows["accepted"], stored = (HOUR, HOUR), []
    with device.client(server) as observer:
        server.faults["upload"] = [lambda: stored.append(observer.next_check_in(POPULATION))]
        assert [device.check_in(server).next_check_in] == stored


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"version": 1, "written": 4000000000.0, "opens": {"URL": 4000000060.0}}', 60),  # the clock was set back since
        ('{"version": 1, "written": 0, "opens": {"URL": NaN}}', None),
        ("[]", None),
        ("", None),
    ],
)
def test_stored_windows(server, device, content, expected):
    device.check_in(server)
    folder = device.state_dir / "windows" / "cff58b0974ab0ecc158ab6383c824692"
    (folder / "window.json").write_text(content.replace("URL", server.url))
    with device.client(server) as client:
        opens = client.next_check_in(POPULATION)
    assert opens == (0 if expected is None else pytest.approx(time.time() + expected, abs=20))


def test_a_window_opens_although_the_clock_was_set_back(server, device):
    device.check_in(server)
    tomorrow = time.time() + 24 * HOUR
    stored = {"version": 1, "written": tomorrow, "opens": {server.url: tomorrow + 0.2}}
    next(device.state_dir.rglob("window.json")).write_text(json.dumps(stored))
    with device.client(server) as client:
        succeeded(client.start(POPULATION, examples=DIGITS / "examples.tfrecord").result(60))


def test_another_endpoint_does_not_reopen_the_window(server, serve, device):
    server.windows["accepted"] = (HOUR, HOUR)
    device.check_in(server)
    assert device.check_in([serve().url, server.url + "/"], if_early="return").outcome is Outcome.TOO_EARLY


def test_a_window_that_cannot_be_written_is_kept_in_memory(server, device, caplog):
    device.check_in(server)
    (path := next(device.state_dir.rglob("window.json"))).unlink()
    path.mkdir()
    server.rejects, server.windows["rejected"] = True, (HOUR, HOUR)
    with device.client(server) as client:
        outcomes = [client.check_in(POPULATION, if_early="return").outcome for _ in range(2)]
    assert (outcomes, "Cannot write" in caplog.text) == ([Outcome.REJECTED, Outcome.TOO_EARLY], True)


def test_a_failed_task_is_not_asked_for_in_a_tight_loop(server, device):
    server.tasks[0].aggregation, before = 10, time.time()
    assert device.check_in(server).next_check_in >= before + 1


@pytest.mark.parametrize(
    ("faults", "least", "most"),
    [([], 1000, 2000), ([None, 409], 100, 200), ([409, None], 100, 200), ([409, 409], 3.2 * HOUR, 4.8 * HOUR)],
)
def test_the_window_after_several_tasks(server, device, faults, least, most):
    server.tasks = [attrs.evolve(server.tasks[0], name=name, mode=2) for name in "ab"]
    server.has_spec, server.faults["submit"] = True, list(faults)
    server.windows = {"accepted": (1000, 2000), "rejected": (100, 200)}
    assert least - 30 < delay_after(device.check_in(server)) <= most


@pytest.mark.parametrize(
    ("faults", "least", "most"),
    [
        pytest.param({"multiple": [b""]}, 1000, 2000, id="empty, then a contribution"),
        pytest.param({"multiple": [500]}, 1000, 2000, id="transient error, then a contribution"),
        pytest.param({"multiple": [404]}, 1000, 2000, id="permanent error, then a contribution"),
        pytest.param({"multiple": [b""], "submit": [500]}, 3.2 * HOUR, 4.8 * HOUR, id="empty, then a failed upload"),
        pytest.param({"multiple": [404], "assignment": [REJECTION]}, 100, 200, id="permanent error, then a rejection"),
        pytest.param({"assignment": [REJECTION]}, 100, 200, id="a contribution, then a rejection"),
        pytest.param({"assignment": [404]}, 3.2 * HOUR, 4.8 * HOUR, id="a contribution, then a permanent error"),
        pytest.param({"download": [None, 404]}, 100, 200, id="a failed download, then a contribution"),
    ],
)
def test_the_window_after_a_multiple_and_a_single_assignment(serve, device, faults, least, most):
    server = serve(Task(summing(), name="a", mode=2), Task(summing(), name="b"))
    server.has_spec, server.windows = True, {"accepted": (1000, 2000), "rejected": (100, 200)}
    server.faults.update({step: list(each) for step, each in faults.items()})
    assert least - 30 < delay_after(device.check_in(server, numbers(1))) <= most


def test_a_submission_whose_reply_was_lost_stays_on_record(server, device):
    server.faults["submit"] = ["truncate", 409]
    assert "may have arrived" in device.check_in(server).message
    assert (len(server.updates), device.runs[0].contributed_at is not None) == (1, True)


def test_a_slow_report_does_not_hold_up_the_upload(server, device):
    server.faults["report"] = [lambda: wait_until(lambda: server.updates) or 503]
    succeeded(device.check_in(server))
    assert len(server.calls("report")) == 2


def test_a_newer_window_is_left_alone(server, device):
    device.check_in(server)
    (path := next(device.state_dir.rglob("window.json"))).write_text('{"version": 2}')
    assert "Upgrade" in device.check_in(server).message
    assert json.loads(path.read_text()) == {"version": 2}


def test_nobody_listens(device):
    with dead_url() as url:
        result = device.check_in(url)
    assert (result.outcome, result.endpoint) == (Outcome.NETWORK_ERROR, None)
    assert f"{url} could not connect: connection refused" in result.message


def test_a_state_directory_that_cannot_be_made(server, device, tmp_path):
    (tmp_path / "file").touch()
    result = device.check_in(server, state_dir=tmp_path / "file" / "state")
    assert (result.outcome, server.seen) == (Outcome.INVALID_ARGUMENT, [])
