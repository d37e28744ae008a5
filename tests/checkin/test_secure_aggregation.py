"""A device's part in secure aggregation, against the test server's cohort."""

import asyncio
import logging
import time

import numpy as np
import pytest

from fl_client import Outcome, run_plan
from fl_client.secagg import Step
from tests.support import wire
from tests.support.cohort import SECURE, Cohort, secure_task, without_a_checkpoint
from tests.support.fcp_server import failed_operation
from tests.support.paths import files_of
from tests.support.plans import Store, edited, succeeded

EXAMPLES = SECURE / "examples.tfrecord"
RUN = run_plan(**files_of(SECURE))
((NAME, HISTOGRAM),) = [(name, tensor.values) for name, tensor in RUN.secure_tensors.items()]
STEPS = ["secure_advertisekeys", "secure_sharekeys", "secure_upload", "secure_submit", "secure_unmask"]
HOURS = 3 * 3600


@pytest.fixture
def server(serve):
    server = serve(secure_task())
    server.cohort = Cohort({NAME: HISTOGRAM.size})
    return server


def abort_codes(server):
    return [wire.decode(seen.fields[3][0])[1][0] for seen in server.calls("secure_abort")]


@pytest.mark.parametrize("aggregation", [10, None], ids=["secure", "an older server"])
def test_the_server_gets_the_sum(server, device, aggregation):
    server.tasks[0].aggregation = aggregation
    succeeded(device.check_in(server, EXAMPLES))
    np.testing.assert_array_equal(server.cohort.sums[NAME], HISTOGRAM + 3)
    assert server.updates == [("train", RUN.update_bytes)]
    assert [seen.fields[3] for seen in server.calls("report")] == [[]]
    assert device.events[-2:] == ["RESULT_UPLOAD_STARTED", "RESULT_UPLOAD_FINISHED"]
    assert device.runs[0].network.bytes_uploaded == sum(seen.size for seen in server.seen)


def test_a_plan_without_a_checkpoint_uploads_only_the_masked_input(server, device):
    server.tasks[0].plan = edited("secure-aggregation", without_a_checkpoint)
    succeeded(device.check_in(server, EXAMPLES))
    assert [seen.path.split("/")[1] for seen in server.calls("secure_upload")] == ["masked"]
    assert server.calls("secure_submit")[0].fields[4] == []


@pytest.mark.parametrize(("step", "others"), list(zip(Step, [2, 2, 2, 3], strict=False)))
def test_another_device_drops_out(server, device, step, others):
    server.cohort.drops = {2: step}
    succeeded(device.check_in(server, EXAMPLES))
    np.testing.assert_array_equal(server.cohort.sums[NAME], HISTOGRAM + others)


def test_each_step_is_polled_at_the_servers_interval(server, device, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    server.polls, server.polling_seconds = 1, 7
    succeeded(device.check_in(server, EXAMPLES))
    assert [seen.path.split("/")[1] for seen in server.calls("poll")] == ["assigning", "aggregating", *["securing"] * 3]
    assert [seconds for seconds in waits if seconds] == [7] * 5


def test_a_plain_plan_is_declined_if_the_task_promises_secure_aggregation(serve, device):
    server, store = serve(), Store([])
    server.tasks[0].aggregation = 10
    result = device.check_in(server, store)
    assert result.outcome is Outcome.DECLINED
    assert "no outputs for it" in result.message
    assert store.selectors == []


@pytest.mark.parametrize(
    ("setting", "outcome", "words"),
    [
        ({"moduli": {NAME: int(HISTOGRAM.max())}}, "INVALID_ARGUMENT", "a value outside its range"),
        ({"moduli": {NAME: 1}}, "INVALID_ARGUMENT", "from 2 to 2^62"),
        ({"moduli": {NAME: 1 << 63}}, "INVALID_ARGUMENT", "from 2 to 2^62"),
        ({"moduli": {}}, "SERVER_ERROR", "not the plan's outputs"),
        ({"moduli": {NAME: 1 << 20, "more": 1 << 20}}, "SERVER_ERROR", "not the plan's outputs"),
        ({"threshold": 1}, "SERVER_ERROR", "threshold must be at least 2"),
        ({"threshold": 5}, "SERVER_ERROR", "fewer than the threshold"),
    ],
)
def test_bad_terms_end_it_before_the_first_step(server, device, setting, outcome, words):
    server.cohort = Cohort({NAME: HISTOGRAM.size}, **setting)
    result = device.check_in(server, EXAMPLES)
    assert result.outcome.name == outcome
    assert words in result.message
    assert [seen.kind for seen in server.seen if "secure" in seen.kind] == ["secure_start", "secure_abort"]


@pytest.mark.parametrize(
    ("step", "change", "withheld"),
    [
        (Step.ADVERTISE_KEYS, lambda request: request.pairs_of_public_keys.pop(0), "secure_sharekeys"),
        (Step.SHARE_KEYS, lambda request: request.encrypted_key_shares.pop(), "secure_upload"),
        (Step.MASKED_INPUT, lambda request: request.dead_3_client_ids.append(1), "secure_unmask"),
    ],
)
def test_the_device_aborts_if_the_server_breaks_the_protocol(server, device, step, change, withheld):
    server.cohort.changes = {step: change}
    assert device.check_in(server, EXAMPLES).outcome is Outcome.SERVER_ERROR
    assert server.calls(withheld) == []
    assert [wire.decode(seen.fields[3][0]) for seen in server.calls("secure_abort")] == [
        {1: [13], 2: [b"Client-initiated abort."]}
    ]


@pytest.mark.parametrize(
    ("least", "drops", "withheld"),
    [
        (5, {}, "secure_advertisekeys"),
        (4, {2: Step.ADVERTISE_KEYS}, "secure_sharekeys"),
        (4, {2: Step.SHARE_KEYS}, "secure_upload"),
        (4, {2: Step.MASKED_INPUT}, "secure_unmask"),
    ],
)
def test_the_tasks_minimum_cohort_holds_at_every_step(server, device, least, drops, withheld):
    server.tasks[0].min_cohort, server.cohort.drops = least, drops
    result = device.check_in(server, EXAMPLES)
    assert result.outcome is Outcome.DECLINED
    assert f"has {least - 1} devices, fewer than the task's minimum of {least}" in result.message
    assert server.calls(withheld) == []
    assert abort_codes(server) == [12]


def test_the_plans_minimum_holds_too(server, device):
    server.tasks[0].plan += wire.encode({2: {3: 5}})
    assert "fewer than the task's minimum of 5" in device.check_in(server, EXAMPLES).message


def test_a_cohort_of_just_the_minimum_will_do(server, device):
    server.tasks[0].min_cohort, server.cohort.drops = 3, {1: Step.MASKED_INPUT}
    succeeded(device.check_in(server, EXAMPLES))


@pytest.mark.parametrize("step", ["secure_start", *STEPS])
def test_it_can_be_stopped_at_every_step(server, device, step):
    server.faults[step] = ["stall"]
    assert device.check_in(server, EXAMPLES, should_abort=server.stalled.is_set).outcome is Outcome.INTERRUPTED
    assert device.events[-1] == "RESULT_UPLOAD_INTERRUPTED"
    assert abort_codes(server) == ([] if step == "secure_start" else [1])


@pytest.mark.parametrize("step", ["secure_start", *STEPS])
def test_the_server_can_abort_at_every_step(server, device, step):
    is_operation = step not in ("secure_upload", "secure_unmask")
    server.faults[step] = [failed_operation(10, "too few") if is_operation else 409]
    assert device.check_in(server, EXAMPLES).outcome is Outcome.SERVER_ABORTED
    assert abort_codes(server) == []
    may_be_in_the_sum = step in ("secure_upload", "secure_submit", "secure_unmask")
    assert (device.runs[0].contributed_at is not None) == may_be_in_the_sum


def test_an_abort_after_a_lost_reply_to_the_submission_stays_a_contribution(server, device):
    server.faults["secure_submit"] = ["reset", 409]
    assert "The update may have arrived" in device.check_in(server, EXAMPLES).message
    assert device.runs[0].contributed_at is not None


@pytest.mark.parametrize("forgives", [False, True])
@pytest.mark.parametrize("fault", [409, 500, b"\xff"])
def test_a_failed_step_is_a_lost_upload(server, device, fault, forgives):
    server.forgives, server.faults["secure_sharekeys"] = forgives, [fault]
    stays_away = device.check_in(server, EXAMPLES).next_check_in > time.time() + HOURS
    assert stays_away != forgives


def test_no_secret_is_logged_or_stored(server, device, caplog):
    caplog.set_level(logging.DEBUG)
    server.faults["secure_unmask"] = [500]
    result = device.check_in(server, EXAMPLES)
    revealed = wire.decode(server.calls("secure_unmask")[0].fields[3][0])[1]
    kept = b"".join(path.read_bytes() for path in device.state_dir.rglob("*") if path.is_file())
    kept += (caplog.text + repr(result)).encode()
    shares = [wire.decode(entry)[2][0] for entry in revealed]
    forms = [form for share in shares for form in (share, share.hex().encode(), repr(share)[2:-1].encode())]
    assert [form for form in forms if form in kept] == []
