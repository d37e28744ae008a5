"""A device's own rules for what it sends."""

import hashlib
import threading
import time

import numpy as np
import pytest

from fl_client import Outcome, UploadPolicy, read_checkpoint, run_plan
from fl_client.secagg import Step
from tests.support import wire
from tests.support.cli import finish, in_process, start_command
from tests.support.cohort import SECURE, Cohort, secure_task, without_a_checkpoint
from tests.support.fcp_server import POPULATION, Task, digits_task, weights_in
from tests.support.paths import DIGITS, PLANS, files_of
from tests.support.plans import URI, Store, edited, numbers, plan_of, succeeded, summing, total
from tests.support.queries import COUNTS, ROWS, events_source, query_plan, sql_selector

SECURE_ONLY = UploadPolicy(require_secure_aggregation=True)
ELIGIBILITY = PLANS / "eligibility"


def sha256(plan):
    return hashlib.sha256(plan).hexdigest()


def sample(name):
    return Task((PLANS / name / "plan.pb").read_bytes())


def assert_declined(result, server, rule):
    assert result.outcome is Outcome.DECLINED, result.message
    assert f"under {rule}:" in result.message
    assert [seen.kind for seen in server.seen if "upload" in seen.kind] == []
    assert [seen.kind for seen in server.seen if rule.encode() in seen.body] == []


@pytest.mark.parametrize(
    ("task", "rules", "rule"),
    [
        (digits_task(), {"allowed_plans": ["0" * 64]}, "allowed_plans"),
        (digits_task(), {"allowed_plans": []}, "allowed_plans"),
        (sample("direct-query"), {}, "allow_raw_queries"),
        (sample("example-query"), {}, "allow_raw_queries"),
        (Task(query_plan(sql_selector(ROWS))), {}, "allow_raw_queries"),
        (Task(query_plan(sql_selector(COUNTS))), {"min_examples": 1}, "min_examples"),
        (digits_task(), {"require_secure_aggregation": True}, "require_secure_aggregation"),
        (secure_task(), {"require_secure_aggregation": True}, "require_secure_aggregation"),
        (
            secure_task(edited("secure-aggregation", without_a_checkpoint), min_cohort=3),
            {"require_secure_aggregation": True, "min_cohort": 4},
            "min_cohort",
        ),
        (digits_task(), {"max_upload_bytes": 5000}, "max_upload_bytes"),
        (digits_task(), {"max_contributions_per_day": 0}, "max_contributions_per_day"),
    ],
)
def test_a_task_is_declined_before_any_example_is_read(serve, device, task, rules, rule):
    server, store = serve(task), Store([])
    assert_declined(device.check_in(server, store, policy=UploadPolicy(**rules)), server, rule)
    assert store.selectors == []
    assert [seen.fields[3] for seen in server.calls("report")] == [[12]]
    assert device.runs[0].sent is None


@pytest.mark.parametrize("delivery", ["url", "inline+gzip"])
def test_a_listed_plan_runs(server, device, delivery):
    policy = UploadPolicy(allowed_plans=[sha256(server.tasks[0].plan).upper()])
    server.delivery = delivery
    server.tasks[0].plan += wire.encode({6: {2: 0}})
    succeeded(device.check_in(server, policy=policy))


def test_an_aggregate_query_is_allowed(serve, device, tmp_path):
    server = serve(Task(query_plan(sql_selector(COUNTS))))
    succeeded(device.check_in(server, events_source(tmp_path), policy=UploadPolicy()))
    assert read_checkpoint(server.updates[0][1])["n0"].tolist() == [10, 10, 10]


@pytest.mark.parametrize("policy", [None, UploadPolicy(allow_raw_queries=True)])
def test_raw_rows_bring_a_warning_unless_a_policy_allows_them(serve, device, caplog, policy):
    succeeded(device.check_in(serve(sample("direct-query")), [b"a row"], policy=policy))
    assert ("`policy=FILE`" in caplog.text) == (policy is None)
    assert device.runs[0].sent.has_raw_rows


@plan_of
def rereading(feeds):
    return {"sum": total(feeds.numbers().repeat(5)) + total(feeds.numbers("app:/the-same-again"))}


@pytest.mark.parametrize("isolate", [False, True])
def test_reading_examples_again_does_not_make_them_more(serve, device, isolate):
    server, policy = serve(Task(rereading())), UploadPolicy(min_examples=4)
    result = device.check_in(server, numbers(1, 2, 3), policy=policy, isolate=isolate)
    assert result.tasks[0].run.example_count == 18
    assert_declined(result, server, "min_examples")
    assert [seen.fields[3] for seen in server.calls("report")] == [[12]]
    succeeded(device.check_in(server, numbers(1, 1, 1, 1), policy=policy, isolate=isolate))


@pytest.mark.parametrize(("least", "outcome"), [(3, "SUCCESS"), (4, "DECLINED")])
def test_a_listed_querys_rows_count_as_examples(serve, device, tmp_path, least, outcome):
    plan = query_plan(sql_selector(COUNTS))
    policy = UploadPolicy(allowed_plans=[sha256(plan)], min_examples=least)
    assert device.check_in(serve(Task(plan)), events_source(tmp_path), policy=policy).outcome.name == outcome


def test_a_store_that_is_counted_fails_and_closes_as_ever(serve, device):
    store = Store([*numbers(1), OSError("no")])
    result = device.check_in(serve(Task(summing())), store, policy=UploadPolicy(min_examples=1))
    assert result.outcome is Outcome.EXAMPLE_ITERATOR_ERROR
    assert store.closes == 1


def test_the_most_bytes_are_exact(server, device):
    size = len(run_plan(**files_of(DIGITS)).update_bytes)
    assert_declined(device.check_in(server, policy=UploadPolicy(max_upload_bytes=size - 1)), server, "max_upload_bytes")
    succeeded(device.check_in(server, policy=UploadPolicy(max_upload_bytes=size)))


@pytest.fixture
def secure_server(serve):
    server = serve(secure_task(edited("secure-aggregation", without_a_checkpoint), min_cohort=4))
    lengths = {name: x.values.size for name, x in run_plan(**files_of(SECURE)).secure_tensors.items()}
    server.cohort = Cohort(lengths)
    return server


def test_secure_aggregation_on_the_policys_terms(secure_server, device):
    seen = []
    policy = UploadPolicy(require_secure_aggregation=True, min_cohort=4, approve=lambda x: seen.append(x) or True)
    succeeded(device.check_in(secure_server, SECURE / "examples.tfrecord", policy=policy))
    ((name, values),) = seen[0].secure_tensors.items()
    np.testing.assert_array_equal(secure_server.cohort.sums[name], values + 3)
    assert not values.flags.writeable
    assert (device.runs[0].sent.clear_bytes, device.runs[0].sent.masked_values) == (0, values.size)


def test_half_a_cohort_is_no_majority(secure_server, device):
    secure_server.cohort.threshold = 2
    result = device.check_in(secure_server, SECURE / "examples.tfrecord", policy=SECURE_ONLY)
    assert_declined(result, secure_server, "require_secure_aggregation")


def test_a_cohort_that_shrinks_below_the_policys_is_left(secure_server, device):
    secure_server.cohort.drops = {1: Step.SHARE_KEYS}
    policy = UploadPolicy(require_secure_aggregation=True, min_cohort=4)
    result = device.check_in(secure_server, SECURE / "examples.tfrecord", policy=policy)
    assert_declined(result, secure_server, "min_cohort")


def test_approve_sees_what_is_sent(serve, device):
    server, seen = serve(Task(summing())), []
    succeeded(device.check_in(server, numbers(3, 4), policy=UploadPolicy(approve=lambda x: seen.append(x) or True)))
    (upload,) = seen
    assert (upload.population, upload.task, upload.plan_sha256) == (POPULATION, "train", sha256(summing()))
    assert upload.tensors == {"sum": 7}
    assert upload.size == len(server.updates[0][1])


@pytest.mark.parametrize(
    "approve", [lambda _: False, lambda _: None, lambda _: int("diary")], ids=["no", "none", "error"]
)
def test_approve_can_veto(serve, device, approve):
    server = serve(Task(summing()))
    result = device.check_in(server, numbers(1), policy=UploadPolicy(approve=approve, max_contributions_per_day=1))
    assert_declined(result, server, "approve")
    assert "diary" not in result.message
    succeeded(device.check_in(server, numbers(1), policy=UploadPolicy(max_contributions_per_day=1)))


def test_a_round_can_be_stopped_while_it_waits_for_approval(serve, device):
    server, asked, answered = serve(Task(summing())), threading.Event(), threading.Event()
    policy = UploadPolicy(approve=lambda _: asked.set() or answered.wait(60))
    result = device.check_in(server, numbers(1), policy=policy, should_abort=asked.is_set)
    answered.set()
    assert result.outcome is Outcome.INTERRUPTED
    assert server.calls("upload_start") == []


def test_the_daily_count_is_of_the_last_24_hours(serve, device, monkeypatch):
    server, policy, now = serve(Task(summing())), UploadPolicy(max_contributions_per_day=2), time.time

    def at(hour, policy=policy):
        monkeypatch.setattr(time, "time", lambda: now() + hour * 3600)
        return device.check_in(server, numbers(1), policy=policy).outcome.name

    assert [at(0, policy=None), at(12), at(23), at(25), at(26)] == [
        "SUCCESS",
        "SUCCESS",
        "DECLINED",
        "SUCCESS",
        "DECLINED",
    ]
    assert [at(-1000), at(-975)] == ["DECLINED", "SUCCESS"], "a clock that is set back costs one day"


def test_the_daily_count_holds_across_populations_that_upload_at_once(serve, device):
    server, all_computed = serve(Task(summing())), threading.Barrier(4, timeout=60)
    server.populations = list("abcd")
    policy = UploadPolicy(max_contributions_per_day=2, approve=lambda _: all_computed.wait() >= 0)
    with device.client(server, policy=policy) as client:
        rounds = [client.start(name, examples=numbers(1)) for name in server.populations]
        assert sorted(each.result().outcome.name for each in rounds) == ["DECLINED"] * 2 + ["SUCCESS"] * 2
    assert len(server.updates) == 2


def test_the_daily_count_holds_across_processes(server, device, tmp_path):
    server.populations = list("abc")
    (tmp_path / "policy.toml").write_text("max_contributions_per_day = 1")
    flags = ["--server", server.url, "--examples", DIGITS / "examples.tfrecord", "--state-dir", device.state_dir]
    flags += ["--policy", tmp_path / "policy.toml"]
    processes = [start_command("check-in", "--population", name, *flags) for name in server.populations]
    assert sorted(finish(process).code for process in processes) == [0, 8, 8]


def test_a_bad_policy_file_stops_the_command_before_it_calls(server, capsys, tmp_path):
    flags = ["--server", server.url, "--population", POPULATION, "--examples", DIGITS / "examples.tfrecord"]
    assert in_process(capsys, "check-in", *flags, "--policy", tmp_path / "absent.toml").code == 3
    assert server.seen == []


@pytest.fixture
def deciding_server(serve):
    server = serve(Task(summing(), name="small-task"))
    server.eligibility_task = Task(*((ELIGIBILITY / name).read_bytes() for name in ("plan.pb", "checkpoint.ckp")))
    return server


@pytest.mark.parametrize(
    ("rules", "rule"),
    [
        ({"allowed_plans": ["0" * 64]}, "allowed_plans"),
        ({"require_secure_aggregation": True}, "require_secure_aggregation"),
        ({"max_upload_bytes": 20}, "max_upload_bytes"),
        ({"approve": lambda upload: upload.tensors != {"small-task": 1, "large-task": 0}}, "approve"),
    ],
)
def test_the_rules_bind_an_eligibility_plan(deciding_server, device, rules, rule):
    result = device.check_in(deciding_server, ELIGIBILITY / "examples.tfrecord", policy=UploadPolicy(**rules))
    assert_declined(result, deciding_server, rule)
    assert [seen.fields[3] for seen in deciding_server.calls("eligibility_report")] == [[12]]
    assert deciding_server.calls("assignment") == []


def test_a_listed_eligibility_plan_runs_and_is_no_contribution(deciding_server, device):
    hashes = [sha256(deciding_server.eligibility_task.plan), sha256(summing())]
    policy = UploadPolicy(allowed_plans=hashes, max_contributions_per_day=1)
    examples = {URI: numbers(4), None: ELIGIBILITY / "examples.tfrecord"}
    succeeded(device.check_in(deciding_server, examples, policy=policy))


@pytest.mark.parametrize(
    ("policy", "weight"), [(UploadPolicy(), 1), (UploadPolicy(allowed_plans=[]), 0), (SECURE_ONLY, 0)]
)
def test_sql_in_a_servers_policy_does_not_get_round_the_devices(serve, device, tmp_path, policy, weight):
    server = serve(Task(summing(), policies=[0]))
    server.policies = [{3: {1: sql_selector(f"{ROWS} WHERE word = 'a'").SerializeToString(), 2: 1}}]
    device.check_in(server, events_source(tmp_path), policy=policy)
    assert weights_in(server.calls("assignment")[0]) == {"train": weight}


def test_opstats_shows_what_has_left(serve, device, capsys):
    server = serve(sample("direct-query"))
    device.check_in(server, [b"a row"])
    size, plan = len(server.updates[0][1]), sha256(server.tasks[0].plan)
    shown = in_process(capsys, "opstats", "--state-dir", device.state_dir).out
    assert f"{size} bytes of raw rows in the clear, by plan {plan[:12]}" in shown
    (run,) = in_process(capsys, "opstats", "--state-dir", device.state_dir, "--json").json["runs"]
    assert run["sent"] == {"plan_sha256": plan, "clear_bytes": size, "masked_values": 0, "has_raw_rows": True}


def test_require_sandbox_isolates_the_computation(server, device):
    result = device.check_in(server, policy=UploadPolicy(require_sandbox=["network"]))
    if result.outcome is Outcome.DECLINED:
        pytest.skip(result.message)
    assert "network" in succeeded(result).tasks[0].run.protections
