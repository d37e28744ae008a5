"""Rounds that go well, and tasks that must not."""

import gzip
import logging
import sqlite3

import numpy as np
import pytest

from fl_client import Limits, Outcome, read_checkpoint, run_plan
from tests.support import wire
from tests.support.fcp_server import POPULATION, Task, failed_operation
from tests.support.paths import DIGITS, PLANS, assert_update_matches, files_of, shared_case
from tests.support.plans import Store, numbers, succeeded, summing


@pytest.mark.parametrize("delivery", ["url", "url+gzip", "url+encoded", "inline", "inline+gzip"])
def test_the_server_gets_the_plans_update(server, device, delivery):
    server.delivery = delivery
    result = succeeded(device.check_in(server))
    assert server.updates == [("train", run_plan(**files_of(DIGITS)).update_bytes)]
    (task,) = result.tasks
    assert (task.name, task.outcome, task.run.example_count, result.endpoint) == (
        "train",
        Outcome.SUCCESS,
        1797,
        server.url,
    )
    (report,) = server.calls("report")
    assert report.fields[3] == []
    assert wire.decode(wire.decode(report.fields[4][0])[1][0])[2][0] > 0
    assert server.calls("eligibility_report") == []


def test_an_android_plan_goes_through(serve, device):
    case = shared_case("android-mlp-train")
    server = serve(Task((case / "plan.pb").read_bytes(), (case / "checkpoint.ckp").read_bytes()))
    succeeded(device.check_in(server, case / "examples.tfrecord"))
    assert_update_matches(read_checkpoint(server.updates[0][1]), np.load(case / "expected.npz"))


def test_an_example_query_needs_no_checkpoint(serve, device):
    files = files_of(PLANS / "example-query")
    server = serve(Task(files["plan"].read_bytes()))
    succeeded(device.check_in(server, files["examples"]))
    assert server.updates == [("train", run_plan(**files).update_bytes)]


def test_each_phase_is_in_opstats_with_its_traffic(server, device):
    server.files_at = server.url.replace("localhost", "127.0.0.1")
    succeeded(device.check_in(server))
    (run,) = device.runs
    assert (run.labels.population, run.labels.session) == (POPULATION, "session/1")
    assert (run.labels.task, run.labels.round, run.outcome) == ("train", "round/train", "SUCCESS")
    assert [name for name, seconds in run.phase_seconds if seconds > 0] == [
        "eligibility checkin",
        "checkin",
        "computation",
        "result upload",
    ]
    assert device.events[1] == "ELIGIBILITY_CHECKIN_DISABLED"
    assert run.collections["app:/train"].example_count == 1797
    transfers = {(each.phase, each.endpoint): each for each in run.transfers if each.seconds > 0}
    assert len(transfers) == len(run.transfers) == 4
    task = server.tasks[0]
    assert transfers["checkin", server.files_at].bytes_downloaded == len(task.plan) + len(task.checkpoint)
    assert transfers["result upload", server.url].bytes_uploaded > server.calls("upload")[0].size
    assert run.network.bytes_uploaded == sum(seen.size for seen in server.seen)


def test_a_contribution_is_recorded_before_it_is_sent(server, device):
    recorded = []
    server.faults["upload_start"] = [lambda: recorded.append(device.runs[0].contributed_at)]
    succeeded(device.check_in(server))
    assert recorded[0] is not None


def test_what_cannot_be_recorded_is_not_sent(serve, device):
    def break_the_store():
        with sqlite3.connect(device.state_dir / "opstats.db") as database:
            database.execute("PRAGMA user_version = 99")
        return numbers(1)[0]

    server = serve(Task(summing()))
    result = device.check_in(server, Store([break_the_store]))
    assert result.outcome is Outcome.INVALID_ARGUMENT
    assert "Nothing is sent that the device could not record" in result.message
    assert server.calls("upload_start") == []
    server.seen.clear()
    assert device.check_in(server).outcome is Outcome.INVALID_ARGUMENT
    assert server.seen == []


def test_long_running_operations_are_polled(server, device):
    server.polls = 3
    succeeded(device.check_in(server))
    assert [seen.path.split("/")[1] for seen in server.calls("poll")] == ["assigning"] * 3 + ["aggregating"] * 3


def test_a_relative_forwarding_stays_on_the_host(server, device):
    server.forward_to = ""
    succeeded(device.check_in(server))


def test_later_calls_go_where_the_server_says(serve, device):
    entry, worker = serve(), serve()
    entry.forward_to = worker.url
    succeeded(device.check_in(entry))
    assert ([seen.kind for seen in entry.seen], len(worker.updates)) == (["eligibility"], 1)


@pytest.mark.parametrize(("stage", "step"), [("uploading", "upload"), ("finishing", "submit")])
@pytest.mark.parametrize(
    ("name", "value"), [("Content-Type", "application/octet-stream"), ("X-Goog-Api-Key", "theirs")]
)
def test_a_forwarded_header_is_sent(server, device, stage, step, name, value):
    server.forwarded_headers[stage] = {name: value}
    succeeded(device.check_in(server))
    assert server.calls(step)[0].headers[name.lower()] == value


def test_forwarded_headers_cannot_misdescribe_the_body(server, device):
    server.forwarded_headers["uploading"] = {"Content-Length": "1", "Content-Encoding": "identity"}
    succeeded(device.check_in(server))
    assert server.updates == [("train", run_plan(**files_of(DIGITS)).update_bytes)]


def test_a_rejection_at_either_step(server, device):
    server.tasks = []
    assert device.check_in(server).outcome is Outcome.REJECTED
    assert device.events[-1] == "CHECKIN_REJECTED"
    server.rejects = True
    result = device.check_in(server)
    assert (result.outcome, result.tasks) == (Outcome.REJECTED, ())
    assert device.events == ["ELIGIBILITY_CHECKIN_STARTED", "ELIGIBILITY_CHECKIN_REJECTED"]


@pytest.mark.parametrize(("field", "word"), [(11, "confidential"), (12, "willow"), (13, "unknown kind")])
def test_other_kinds_of_aggregation_are_declined(server, device, field, word):
    server.tasks[0].aggregation = field
    result = device.check_in(server)
    assert result.outcome is Outcome.DECLINED
    assert word in result.message
    assert [seen.kind for seen in server.seen] == ["eligibility", "assignment", "report"]
    assert server.calls("report")[0].fields[3] == [12]
    assert (device.runs[0].outcome, device.runs[0].contributed_at) == ("DECLINED", None)


def test_a_secure_plan_is_declined_under_simple_aggregation(serve, device):
    server, store = serve(Task((PLANS / "secure-aggregation" / "plan.pb").read_bytes())), Store([])
    assert device.check_in(server, store).outcome is Outcome.DECLINED
    assert (server.calls("upload_start"), store.selectors) == ([], [])


def test_an_older_server_names_no_aggregation(server, device):
    server.tasks[0].aggregation = None
    succeeded(device.check_in(server))


def test_a_failed_computation_reports_a_code_and_nothing_else(serve, device):
    server = serve(Task(summing()))
    result = device.check_in(server, Store([ValueError("alice's diary")]))
    assert result.outcome is result.tasks[0].run.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
    (report,) = server.calls("report")
    assert (report.fields[3], sorted(report.fields)) == ([13], [3, 4, 5, 6])
    assert not any("diary" in repr(seen) or seen.kind == "upload_start" for seen in server.seen)
    assert device.events[-3:] == [
        "COMPUTATION_ERROR_EXAMPLE_ITERATOR",
        "FAILURE_UPLOAD_STARTED",
        "FAILURE_UPLOAD_FINISHED",
    ]


@pytest.mark.parametrize(
    ("plan", "checkpoint", "words"),
    [(b"nonsense", b"", "is not a plan"), ("local-compute", b"", "kind local"), ("digits", b"nonsense", "checkpoint")],
)
def test_a_bad_plan_or_checkpoint_is_reported(serve, device, plan, checkpoint, words):
    server = serve(Task(plan if isinstance(plan, bytes) else (PLANS / plan / "plan.pb").read_bytes(), checkpoint))
    result = device.check_in(server)
    assert (result.outcome, words in result.message) == (Outcome.INVALID_ARGUMENT, True), result.message
    assert "CHECKIN_ERROR_INVALID_PAYLOAD" in device.events
    assert server.calls("report")[0].fields[3] == [13]


@pytest.mark.parametrize("delivery", ["url", "url+gzip", "inline", "inline+gzip"])
@pytest.mark.parametrize("limit", ["plan_bytes", "checkpoint_bytes"])
def test_downloads_keep_to_the_limits(server, device, delivery, limit):
    server.delivery, server.tasks[0].checkpoint = delivery, bytes(100_000) if limit == "checkpoint_bytes" else b""
    server.tasks[0].plan += wire.encode({99: bytes(100_000)})
    assert f"exceeds the limit {limit}" in device.check_in(server, limits=Limits(**{limit: 50_000})).message


def test_a_plan_that_is_itself_gzipped_keeps_to_the_limit(serve, device):
    server = serve(Task(gzip.compress(summing() + wire.encode({99: bytes(100_000)}))))
    assert "exceeds the limit plan_bytes=50,000" in device.check_in(server, limits=Limits(plan_bytes=50_000)).message


def test_the_api_key_goes_only_to_the_protocol(server, device, caplog):
    caplog.set_level(logging.DEBUG)
    server.api_key, server.polls = "s3cret-key", 1
    succeeded(device.check_in(server, api_key="s3cret-key\n"))
    assert {seen.kind for seen in server.seen if "s3cret" not in repr(seen)} == {"download"}
    server.faults["assignment"] = [failed_operation(7, "s3cret-key may not")]
    result = device.check_in(server, api_key="s3cret-key")
    assert "PERMISSION_DENIED" in result.message
    stored = b"".join(path.read_bytes() for path in device.state_dir.rglob("*") if path.is_file())
    for secret in ("s3cret", "token"):
        assert secret not in caplog.text + result.message + stored.decode("latin-1")
    assert "Check the API key" in device.check_in(server, api_key="wrong").message
