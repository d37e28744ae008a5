"""A device calls the server and computes only while its conditions hold."""

import logging
import signal
import threading
import time

import pytest

from fl_client import InvalidArgumentError, Outcome, UploadPolicy, run_plan
from fl_client.checkin import client as client_module
from fl_client.checkin.conditions import sensors
from fl_client.consent.ledger import Ledger
from tests.support.cohort import SECURE, Cohort, secure_task
from tests.support.fcp_server import POPULATION
from tests.support.paths import DIGITS, files_of
from tests.support.plans import succeeded
from tests.support.waiting import wait_until

EXAMPLES = DIGITS / "examples.tfrecord"
ROWS = [{"x": [number % 7 / 7] * 64, "y": number % 10} for number in range(2000)]


class User:
    """A host's condition. An answer that is callable is called."""

    def __init__(self):
        self.answer, self.questions = True, 0

    def is_away(self):
        self.questions += 1
        return self.answer() if callable(self.answer) else self.answer

    def returns(self):
        self.answer = False

    def wait_for_questions(self, count):
        wanted = self.questions + count
        wait_until(lambda: self.questions >= wanted)


@pytest.fixture
def user(monkeypatch, caplog):
    monkeypatch.setattr(sensors, "_HOST_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(client_module, "SECONDS_BETWEEN_TRIES", 0.01)
    caplog.set_level(logging.INFO, "fl_client.checkin.conditions.pause")
    return User()


@pytest.mark.parametrize("if_early", ["return", "go"])
def test_a_failing_condition_is_named_and_nobody_is_called(server, device, user, if_early):
    user.returns()
    result = device.check_in(server, if_early=if_early, when=[lambda: True, user.is_away, lambda: 0])
    assert (result.outcome, result.unmet_conditions) == (Outcome.TOO_EARLY, ("is_away", "when[2]"))
    assert "The condition is_away does not hold" in result.message
    assert (server.seen, device.runs) == ([], [])


def test_waiting_has_no_limit_and_blocks_no_other_client(server, device, user):
    user.returns()
    with device.client(server, when=user.is_away, longest_pause=0) as client:
        pending, cancelled = (client.start(POPULATION, examples=EXAMPLES) for _ in range(2))
        user.wait_for_questions(5)
        cancelled.cancel()
        assert (cancelled.result(30).outcome, server.seen) == (Outcome.INTERRUPTED, [])
        succeeded(device.check_in(server))
        user.answer = True
        assert succeeded(pending.result(30)).unmet_conditions == ()


def test_a_run_pauses_and_gives_the_same_update(server, device, user, caplog):
    def examples():
        for number, row in enumerate(ROWS):
            if number == 1000:
                user.returns()
                user.wait_for_questions(3)
            read.append(number)
            yield row

    read = []
    with device.client(server, when=user.is_away) as client:
        pending = client.start(POPULATION, examples=examples)
        wait_until(lambda: len(read) > 1000)
        user.wait_for_questions(3)
        assert len(read) < len(ROWS)
        assert not server.calls("upload_start")
        user.answer = True
        succeeded(pending.result(30))
    assert server.updates == [("train", run_plan(**files_of(DIGITS) | {"examples": ROWS}).update_bytes)]
    assert [message.split()[0] for message in caplog.messages] == ["Pausing", "Resuming"]


@pytest.mark.parametrize("isolate", [False, True])
def test_a_run_that_is_paused_too_long_names_the_condition(server, device, user, isolate):
    def examples():
        user.returns()
        while True:
            yield from ROWS

    result = device.check_in(server, examples, when=user.is_away, longest_pause=0.1, isolate=isolate)
    assert (result.outcome, result.unmet_conditions) == (Outcome.INTERRUPTED, ("is_away",))
    assert "longest pause, 0.1 s. The condition is_away does not hold" in result.message
    assert result.tasks[0].message == result.tasks[0].run.message == device.runs[0].error == result.message
    assert server.seen[-1].kind == "download", "not even the failure is reported"


@pytest.mark.parametrize(("step", "fault"), [("eligibility", None), ("assignment", None), ("upload", 503)])
def test_no_call_starts_during_a_pause(server, device, user, step, fault, caplog):
    server.faults[step] = [lambda: user.returns() or fault]
    with device.client(server, when=user.is_away) as client:
        pending = client.start(POPULATION, examples=EXAMPLES)
        wait_until(lambda: caplog.messages)
        user.wait_for_questions(3)
        assert [seen.kind for seen in server.seen if seen.kind != "report"][-1] == step
        assert len(server.calls(step)) == 1
        user.answer = True
        succeeded(pending.result(30))
    assert len(server.updates) == 1


def test_an_update_that_never_leaves_does_not_count(server, device, user, monkeypatch):
    def examples():
        yield from ROWS[:10]
        user.returns()

    monkeypatch.setattr(sensors, "_HOST_INTERVAL_SECONDS", 1000)  # so that the run does not notice
    policy = UploadPolicy(max_contributions_per_day=1)
    result = device.check_in(server, examples, when=user.is_away, longest_pause=0, policy=policy)
    assert (result.outcome, result.tasks[0].run.outcome) == (Outcome.INTERRUPTED, Outcome.SUCCESS)
    assert (Ledger(device.state_dir).read().times, device.runs[0].contributed_at) == ([], None)


def test_secure_aggregation_pauses_between_its_steps(serve, device, user, caplog):
    ((name, tensor),) = run_plan(**files_of(SECURE)).secure_tensors.items()
    server = serve(secure_task())
    server.cohort, server.faults["secure_sharekeys"] = Cohort({name: tensor.values.size}), [user.returns]
    with device.client(server, when=user.is_away) as client:
        pending = client.start(POPULATION, examples=SECURE / "examples.tfrecord")
        wait_until(lambda: caplog.messages)
        assert not server.calls("secure_upload")
        user.answer = True
        succeeded(pending.result(30))
    assert server.cohort.sums[name].tolist() == (tensor.values + 3).tolist()


def test_a_pause_can_be_cancelled(server, device, user, caplog):
    server.faults["assignment"] = [user.returns]
    result = device.check_in(server, when=user.is_away, should_abort=lambda: bool(caplog.messages))
    assert (result.outcome, result.unmet_conditions) == (Outcome.INTERRUPTED, ())
    assert ("on request" in result.message, server.seen[-1].kind) == (True, "assignment")


def test_a_reading_that_fails_or_hangs_later_is_a_no(server, device, user, monkeypatch):
    with device.client(server, when=user.is_away) as client:
        user.answer = lambda: {}["private"]
        failed = client.check_in(POPULATION, if_early="go")
        assert ("it raised KeyError" in failed.message, "private" in failed.message) == (True, False)
        with monkeypatch.context() as patch:
            patch.setattr(sensors, "ANSWER_SECONDS", 0.05)
            user.answer = (answered := threading.Event()).wait
            assert "has not answered" in client.check_in(POPULATION, if_early="go").message
        assert server.seen == []
        answered.set()
        succeeded(client.check_in(POPULATION, examples=EXAMPLES))


async def asynchronous():
    return False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"when": "idle,wifi"}, "no condition 'wifi'. Choose from idle, charging, unmetered"),
        ({"when": ""}, "no condition ''"),
        ({"when": True}, "not bool"),
        ({"when": [threading.Event()]}, "not Event"),
        ({"when": {"idle": False}}, "not dict"),
        ({"when": lambda: 1 / 0}, r"when\[0\] cannot be read: it raised ZeroDivisionError"),
        ({"when": signal.getsignal}, "must take no argument"),
        ({"when": asynchronous}, "asynchronous cannot be read: it returned a coroutine"),
        ({"when": lambda: time.time}, "it returned a builtin"),
        ({"longest_pause": -1}, "`longest_pause=` must be"),
    ],
)
def test_mistakes_are_refused_at_the_start(device, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        device.client("https://fl.example.org", **options)
