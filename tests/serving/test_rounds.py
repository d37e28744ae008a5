"""Who gets into a round, and which updates count."""

import asyncio
import collections
import json
import types

import numpy as np
import pytest

from fl_client import InvalidArgumentError, checkpoints, read_checkpoint
from fl_client.proto import checkin_pb2 as fcp
from fl_client.serving import pacing
from fl_client.serving.open_round import OpenRound
from tests.support.paths import DIGITS
from tests.support.raw_device import RawDevice, digits_update, http
from tests.support.waiting import wait_until


def joined(server, count):
    return [RawDevice(server.url).join() for _ in range(count)]


def joined_after(server, number):
    """A device in the round after that one, which opens a moment later."""
    server.round(number)
    device = RawDevice(server.url)
    wait_until(lambda: device.join().task)
    return device


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("fl_client.serving.protocol.LONGEST_WAIT_SECONDS", 0)


def test_a_round_admits_more_than_its_goal_and_closes_at_the_goal(serve):
    server = serve(over_selection=1.5)
    first, second, late, refused = joined(server, 4)
    assert refused.task is None
    late.start_upload()
    assert [first.contribute().status_code, second.contribute().status_code] == [200, 200]
    assert server.round(1).outcomes == {"SUCCESS": 2, "DROPPED": 1}
    assert [late.upload().status_code, late.submit().status_code] == [409, 409]


def test_the_rounds_change_is_the_updates(serve, tmp_path):
    server = serve(rounds=1)
    for device in joined(server, 2):
        device.contribute()
    before, update = read_checkpoint(DIGITS / "server_state.ckp"), read_checkpoint(digits_update())
    for state in (server.ended.result(30).state, read_checkpoint(tmp_path / "run/checkpoint.ckp")):
        np.testing.assert_array_equal(state["model/0"], before["model/0"] + update["delta/model/0"])
    names = {"server_state.ckp", "checkpoint.ckp", "rounds.json", "report.html"}
    assert {path.name for path in (tmp_path / "run").iterdir()} == names


def test_a_repeated_upload_does_not_count(serve):
    server = serve(deadline=1)
    (device,) = joined(server, 1)
    device.contribute()
    assert device.submit().status_code == 200  # for a device that did not get the first answer
    assert device.upload().status_code == 409
    assert device.take(device.ask()).post(f"{device.client}:startdataupload").status_code == 409
    assert server.round(1).outcomes == {"SUCCESS": 1}


def test_the_last_device_still_hears_that_its_update_counted(serve):
    server = serve(clients_per_round=1)
    (device,) = joined(server, 1)
    device.contribute()
    server.round(1)
    assert device.submit().status_code == 200


def test_too_few_results_at_the_deadline_change_nothing(serve):
    server = serve(deadline=1, min_results=2, rounds=1)
    joined(server, 2)[0].contribute()
    assert not server.round(1).applied
    assert server.ended.result(30).state_bytes == (DIGITS / "server_state.ckp").read_bytes()


def test_a_round_that_nobody_comes_to_has_no_deadline(serve):
    server = serve(deadline=0.01)
    with pytest.raises(TimeoutError):
        server.ended.result(0.3)
    assert server.rounds == []


def test_failures_give_their_places_up(serve):
    server = serve(clients_per_round=1, over_selection=1)
    for code in (fcp.INTERNAL, fcp.CANCELLED, fcp.UNIMPLEMENTED):
        RawDevice(server.url).join().report(code).raise_for_status()
    (aborting,) = joined(server, 1)
    aborting.start_upload().upload()
    aborting.post(f"{aborting.client}:abort").raise_for_status()
    assert aborting.submit().status_code == 409
    spoilt = read_checkpoint(digits_update()) | {"weight": np.float32("nan")}
    assert joined(server, 1)[0].contribute(checkpoints.encode(spoilt)).status_code == 400
    assert joined(server, 1)[0].contribute(b"").status_code == 400
    joined(server, 1)[0].contribute()
    assert server.round(1).outcomes == {
        "SUCCESS": 1,
        "DEVICE_ERROR": 1,
        "INTERRUPTED": 2,
        "DECLINED": 1,
        "BAD_UPDATE": 2,
    }


def test_an_upload_counts_once_it_is_submitted(serve):
    server = serve(deadline=1)
    joined(server, 1)[0].start_upload().upload()
    assert server.round(1).outcomes == {"SUCCESS": 0, "DROPPED": 1}


def test_uploads_that_wait_to_be_submitted_are_folded_in_when_memory_is_short(serve):
    server = serve(clients_per_round=4, max_uploads=1)
    devices = joined(server, 4)
    assert [device.start_upload().upload().status_code for device in devices] == [200] * 4
    assert [device.submit().status_code for device in devices] == [200] * 4
    assert server.round(1).outcomes == {"SUCCESS": 4}


def test_a_submission_that_waits_for_its_turn_succeeds_when_memory_is_short():
    async def read(_):
        return b"update"

    async def submit_during_another_upload():
        sums = types.SimpleNamespace(most_update_bytes=9, outcomes=collections.Counter(), receive=lambda report: report)
        current = OpenRound(sums, "task", types.SimpleNamespace(max_uploads=1, places=9, clients_per_round=9))
        first, second = current.admit("first"), current.admit("second")
        await current.upload(first, read)
        async with current.folding:
            calls = asyncio.gather(current.submit(first), current.upload(second, read))
            await asyncio.sleep(0.05)  # until both wait for the lock
        await calls
        return first.counted.outcome, second.counted

    assert asyncio.run(submit_during_another_upload()) == ("SUCCESS", None)


def test_a_device_waits_for_a_round_that_is_about_to_open(serve, monkeypatch):
    monkeypatch.setattr("fl_client.serving.protocol.LONGEST_WAIT_SECONDS", 30)
    server = serve(clients_per_round=1, over_selection=1)
    (first,), second, third = joined(server, 1), RawDevice(server.url).check_in(), RawDevice(server.url).check_in()
    operation, cancelled = second.ask(), third.ask()
    assert not operation.done
    third.post(f"/v1/{cancelled.name}:cancel").raise_for_status()
    assert http().get(f"{server.url}/v1/{cancelled.name}").status_code == 409
    first.contribute()
    assert second.take(operation).task.task_name.startswith("digits@2.")


def test_tokens_and_downloads_end_with_the_round_and_the_plan_stays_cacheable(serve):
    server = serve(clients_per_round=1)
    (first,) = joined(server, 1)
    assert http().get(first.task.init_checkpoint.uri).content == (DIGITS / "checkpoint.ckp").read_bytes()
    first.contribute()
    second = joined_after(server, 1)
    assert [http().get(each.uri).status_code for each in (first.task.plan, first.task.init_checkpoint)] == [409, 409]
    assert first.post(f"{first.client}:startdataupload").status_code == 409
    assert first.task.plan.client_cache_id == second.task.plan.client_cache_id != ""


def test_each_eligibility_policy_has_a_name_of_its_own(serve):
    greeting = RawDevice(serve(min_examples=5).url).check_in().greeting
    content = greeting.eligibility_eval_task.population_eligibility_spec.inline_resource.data
    names = [policy.name for policy in fcp.PopulationEligibilitySpec.FromString(content).eligibility_policies]
    assert len(set(names)) == len(names) == 4


@pytest.mark.parametrize("deadline", [100, 2 * pacing.LONGEST_SECONDS])
def test_a_device_that_applies_no_policies_is_kept_away_until_the_round_is_over(serve, deadline):
    device = RawDevice(serve(deadline=deadline).url, native=False).join()
    assert device.task is not None
    assert device.greeting.retry_window_if_accepted.delay_min.seconds >= deadline


def test_such_a_device_gets_no_task_that_has_policies(serve):
    assert RawDevice(serve(min_examples=5).url, native=False).join().task is None


def test_retry_windows_spread_a_crowd(monkeypatch):
    monkeypatch.setattr(pacing.time, "monotonic", lambda: 1000.0)
    pacer = pacing.Pacer(check_ins_per_second=50)
    delays = [pacing.window(pacer.book()).delay_min.ToNanoseconds() / 1e9 for _ in range(10_000)]
    assert delays[0] == pacing.SHORTEST_SECONDS
    assert delays[-1] == pytest.approx(200)


def test_a_stopped_server_resumes_and_forgets_the_open_round(serve, tmp_path):
    server = serve()
    for device in joined(server, 2):
        device.contribute()
    device = joined_after(server, 1)
    device.contribute()
    with pytest.raises(InvalidArgumentError, match="Another run is using"):
        serve()
    server.close()
    again = serve(rounds=2)
    device.url, newcomers = again.url, joined(again, 2)
    assert device.post(f"{device.session}:start").status_code == 409
    assert newcomers[0].task.task_name != device.task.task_name  # so the device may take part again
    for each in newcomers:
        each.contribute()
    again.ended.result(30)
    stored = json.loads((tmp_path / "run/rounds.json").read_text())["rounds"]
    assert [(each["round"], each["outcomes"]) for each in stored] == [(1, {"SUCCESS": 2}), (2, {"SUCCESS": 2})]
