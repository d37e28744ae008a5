"""Plans and policies that decide which tasks a device asks for."""

import sqlite3
import time

import pytest

from fl_client import Outcome
from fl_client.opstats.records import Event, EventKind, RunLabels, RunRecord
from fl_client.opstats.store import OpStatsStore
from fl_client.proto.plan_pb2 import ExampleQueryResult
from tests.support import wire
from tests.support.fcp_server import POPULATION, Task, weights_in
from tests.support.paths import PLANS
from tests.support.plans import URI, Store, numbers, succeeded, summing

DAY = 24 * 3600


def summing_task(name="train", index=None, **options):
    return Task(summing() + (b"" if index is None else wire.encode({6: {2: index}})), name=name, **options)


def weights(server, device, examples=None):
    """What the device tells the server in one more round."""
    server.seen.clear()
    device.check_in(server, numbers(1, 2, 3) if examples is None else examples)
    return weights_in(server.calls("assignment")[0])


def eligibility_plan():
    return Task(*((PLANS / "eligibility" / name).read_bytes() for name in ("plan.pb", "checkpoint.ckp")))


def age(device, seconds):
    """As if the store had been kept for so long."""
    with sqlite3.connect(device.state_dir / "opstats.db") as database:
        database.execute("UPDATE history SET contributions_since = contributions_since - ?", (seconds,))
        database.execute("UPDATE events SET time = time - ?", (seconds,))


def test_a_plan_decides(serve, device):
    server = serve(summing_task("large-task"), summing_task("small-task"))
    server.eligibility_task = eligibility_plan()
    examples = {URI: numbers(4), None: PLANS / "eligibility" / "examples.tfrecord"}
    assert weights(server, device, examples) == {"small-task": 1, "large-task": 0}
    assert [name for name, _ in server.updates] == ["small-task"]
    assert [seen.fields[3] for seen in server.calls("eligibility_report")] == [[]]
    assert device.events[1:4] == [
        "ELIGIBILITY_CHECKIN_FINISHED",
        "ELIGIBILITY_COMPUTATION_STARTED",
        "ELIGIBILITY_COMPUTATION_FINISHED",
    ]
    assert list(device.runs[0].collections) == [URI]


def test_a_plan_that_fails_ends_the_round(server, device):
    server.eligibility_task = eligibility_plan()
    assert device.check_in(server, Store([OSError("no")])).outcome is Outcome.EXAMPLE_ITERATOR_ERROR
    assert (server.seen[-1].kind, server.seen[-1].fields[3], server.calls("assignment")) == (
        "eligibility_report",
        [13],
        [],
    )


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize(("least", "expected"), [(0, 1), (3, 1), (4, 0)])
@pytest.mark.parametrize("kind", ["csv", "sqlite", "dict", "factory"])
def test_data_availability(serve, device, tmp_path, kind, as_rows, least, expected):
    server = serve(summing_task(policies=[0]))
    server.policies = [{1: "enough", 2: 2, 3: {1: {2: URI}, 2: least, 3: int(as_rows)}}]
    (tmp_path / "csv").write_text("n;note\n1;a\n\n2;b\n3;c\n")
    with sqlite3.connect(tmp_path / "sqlite") as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3)")
    answer = [ExampleQueryResult(stats={"output_rows_count": 3}).SerializeToString()] if as_rows else numbers(1, 2, 3)
    examples = {
        "dict": {"n": [1, 2, 3]},
        "factory": Store(answer),
        "csv": (tmp_path / "csv").rename(tmp_path / "a.csv"),
    }
    assert weights(server, device, examples.get(kind, tmp_path / kind)) == {"train": expected}


def test_data_availability_reads_no_more_than_it_must(serve, device):
    server, store = (
        serve(summing_task(policies=[0, 1]), summing_task("other", policies=[0, 1])),
        Store(numbers(*range(50))),
    )
    server.policies = [{3: {1: {2: URI}, 2: 5}}, {5: {}}]
    assert weights(server, device, store) == {"train": 0, "other": 0}
    assert (store.reads, store.closes) == (5, 1)


def test_a_store_that_fails_makes_only_its_tasks_ineligible(serve, device, caplog):
    server = serve(summing_task("needs data", policies=[0]), summing_task())
    server.policies = [{3: {1: {2: "app:/absent"}, 2: 1}}]
    assert weights(server, device, {URI: numbers(1)}) == {"needs data": 0, "train": 1}
    assert "app:/absent" in caplog.text


@pytest.mark.parametrize("policy", [{5: {}}, {9: {}}, {2: 3, 3: {}}, {2: 2, 4: {}}, {2: 4, 6: {}}, {4: {2: "("}}, None])
def test_a_policy_that_is_not_understood_fails(serve, device, policy):
    server = serve(summing_task(policies=[0 if policy else 7]))
    server.policies = [policy or {4: {}}]
    assert weights(server, device) == {"train": 0}


@pytest.mark.parametrize(
    ("policy", "words"), [({5: {1: b"arguments"}}, "tf_custom_policy"), ({2: 2, 4: {}}, "swor_policy, min_version 2")]
)
def test_a_policy_is_refused_by_name(serve, device, caplog, policy, words):
    server = serve(summing_task(policies=[0]))
    server.policies = [{1: "mine", **policy}]
    device.check_in(server)
    assert f"'mine' ({words}" in caplog.text


@pytest.mark.parametrize("order", [([0], []), ([], [0])])
def test_a_task_that_is_listed_twice_must_pass_the_policies_of_both(serve, device, order):
    server = serve(*(summing_task(policies=policies) for policies in order))
    server.policies = [{5: {}}]
    assert weights(server, device) == {"train": 0}


@pytest.mark.parametrize("field", [2, 4], ids=["plan", "spec"])
@pytest.mark.parametrize("resource", [{9: b"somewhere"}, {3: {1: b"packed", 2: 7}}], ids=["kind", "compression"])
def test_an_eligibility_task_that_cannot_be_fetched_does_not_pass_for_none(server, device, field, resource):
    server.faults["eligibility"] = [wire.encode({1: {1: "/assigning"}, 2: "session/1", 3: {field: resource}})]
    assert "kind or compression that is not supported" in device.check_in(server).message
    assert [seen.kind for seen in server.seen] == ["eligibility"]


@pytest.mark.parametrize(("pattern", "sibling"), [("", 1), ("group/.*", 0), ("group", 1)])
def test_without_replacement(serve, device, pattern, sibling):
    server = serve(summing_task("group/a", policies=[0]), summing_task("group/b", policies=[0]))
    server.policies = [{4: {1: wire.duration(DAY), 2: pattern}}]
    assert weights(server, device) == {"group/a": 0, "group/b": 0}, "a new device cannot vouch for the past day"
    age(device, DAY)
    assert weights(server, device) == {"group/a": 1, "group/b": 1}
    assert weights(server, device) == {"group/a": pattern == "group", "group/b": sibling}
    age(device, DAY)
    assert weights(server, device) == {"group/a": 1, "group/b": 1}


def test_minimum_separation(serve, device):
    server = serve(summing_task(index=0, policies=[0]))

    def at(index, least_history=0):
        server.policies = [{2: 3, 6: {1: index, 2: 2, 3: wire.duration(least_history)}}]
        return weights(server, device)["train"]

    assert at(0, least_history=DAY) == 0
    server.faults["upload"] = [409]
    assert [at(0), at(0), at(1), at(2), at(3)] == [1, 1, 0, 0, 1]


def test_a_full_store_does_not_forget_a_contribution(serve, device):
    server = serve(summing_task(index=5, policies=[0, 1]))
    server.policies = [{6: {1: 5, 2: 2}}, {4: {}}]
    assert weights(server, device) == {"train": 1}
    since = OpStatsStore(device.state_dir).read().contributions_since
    rejection = RunRecord(
        labels=RunLabels(population=POPULATION), events=(Event(EventKind.CHECKIN_REJECTED, time.time()),)
    )
    OpStatsStore(device.state_dir, size_limit=1).save(rejection)
    assert [run.contributed_at for run in device.runs] == [None]
    assert OpStatsStore(device.state_dir).read().contributions_since == since
    assert weights(server, device) == {"train": 0}
    OpStatsStore(device.state_dir, time_to_live=0).save(rejection)
    assert OpStatsStore(device.state_dir).read().contributions_since > since


@pytest.mark.parametrize("name", ["train", "unlisted"])
def test_a_task_that_the_device_ruled_out_is_declined(serve, device, name):
    server = serve(summing_task(policies=[0]))
    server.policies = [{5: {}}]
    reply = {1: "x/v1.StartTaskAssignmentResponse", 2: {1: server.assignment_of(summing_task(name))}}
    server.faults["assignment"] = [wire.encode({3: 1, 5: reply})]
    assert device.check_in(server, numbers(1)).outcome is Outcome.DECLINED
    assert server.updates == []


def test_one_decision_allows_one_contribution(serve, device):
    server = serve(summing_task("a", mode=2), summing_task("b"))
    server.has_spec = True
    server.faults["multiple"] = [wire.encode({1: [server.assignment_of(summing_task(name)) for name in "aac"]})]
    result = device.check_in(server, numbers(1))
    assert [task.outcome.name for task in result.tasks] == ["SUCCESS", "DECLINED", "DECLINED", "SUCCESS"]
    assert [name for name, _ in server.updates] == ["a", "b"]


def test_a_stop_accounts_for_every_assigned_task(serve, device):
    server = serve(*(summing_task(name, mode=2) for name in "abc"))
    server.has_spec, server.faults["download"] = True, [None, "stall"]
    result = device.check_in(server, numbers(1), should_abort=server.stalled.is_set)
    assert [task.outcome for task in result.tasks] == [Outcome.INTERRUPTED] * 3
    assert [seen.fields[3] for seen in server.calls("report")] == [[1]] * 3


def test_an_empty_eligibility_plan_is_none(server, device):
    server.has_spec, server.eligibility_task, server.delivery = True, Task(b""), "inline+gzip"
    succeeded(device.check_in(server))


def test_several_tasks_in_one_round(serve, device):
    tasks = [
        summing_task("a", mode=2),
        summing_task("b", mode=2, policies=[0]),
        summing_task("c", mode=2, aggregation=10),
    ]
    server = serve(*tasks, summing_task("d"))
    server.policies = [{5: {}}]
    result = succeeded(device.check_in(server, numbers(1)))
    assert server.calls("multiple")[0].fields[5] == [b"a", b"c"]
    assert weights_in(server.calls("assignment")[0]) == {"b": 0, "d": 1}
    expected = [("a", "SUCCESS"), ("c", "DECLINED"), ("d", "SUCCESS")]
    assert [(task.name, task.outcome.name) for task in result.tasks] == expected
    assert [(run.labels.task, run.outcome) for run in device.runs] == expected
    assert ([name for name, _ in server.updates], len(server.calls("eligibility_report"))) == (["a", "d"], 1)
    assert "secure" in result.message


def test_a_spec_without_policies_only_names_the_tasks(serve, device):
    server = serve(summing_task(mode=2))
    server.has_spec = True
    succeeded(device.check_in(server, numbers(1)))
    assert server.calls("assignment") == server.calls("eligibility_report") == []
    server.tasks = []
    assert device.check_in(server).outcome is Outcome.REJECTED


def test_a_single_task_follows_a_failed_multiple_assignment(serve, device):
    server = serve(summing_task("a", mode=2), summing_task("b"))
    server.has_spec, server.faults["multiple"] = True, [500]
    assert [task.name for task in succeeded(device.check_in(server, numbers(1))).tasks] == ["b"]
    assert device.runs[0].events[-1].kind is EventKind.MULTIPLE_ASSIGNMENT_ERROR_IO
