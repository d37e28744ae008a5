"""Secure aggregation over HTTP, with devices that drop out, and privacy budgets."""

import concurrent.futures
import tempfile
import time

import keras
import numpy as np
import pytest

import fl_client
from fl_client import InvalidArgumentError, Outcome, run_plan
from fl_client.proto import checkin_pb2
from fl_client.proto import secure_aggregations_pb2 as fcp
from fl_client.secagg import VectorSpec
from fl_client.secagg.client import SecAggClient
from fl_client.stores.formats.tfrecord import read_records, write_records
from tests.support.paths import DIGITS, PLANS
from tests.support.raw_device import RawDevice, http

PRIVATE = PLANS / "digits-private"
EXAMPLES = list(read_records(DIGITS / "examples.tfrecord"))
SHARES = [EXAMPLES[100 * n : 100 * n + 20 * (n + 1)] for n in range(7)]
STEPS = ["advertisekeys", "sharekeys", "submit", "unmask"]


def take_part(url, examples, silent_from=None, repeats=1):
    """As FCP's client does, up to the step at which it falls silent. At "polling", it returns the operation."""
    device = RawDevice(url).join()
    path = device.client.replace("/aggregations/", "/secureaggregations/")

    def call(action, message, kind):
        for _ in range(repeats):
            operation = device.call(f"{path}:{action}", message, checkin_pb2.Operation)
        return device.finish(operation, kind)

    run = run_plan(PRIVATE / "plan.pb", checkpoint=PRIVATE / "checkpoint.ckp", examples=examples)
    inputs = {name: tensor.values for name, tensor in run.secure_tensors.items()}
    start = call("start", b"", fcp.StartSecureAggregationResponse)
    client = SecAggClient(
        {name: VectorSpec(inputs[name].size, each.modulus) for name, each in start.secure_aggregands.items()},
        max_neighbors=start.protocol_execution_info.expected_number_of_clients,
        threshold=start.protocol_execution_info.minimum_surviving_clients_for_reconstruction,
    )
    if silent_from == "advertisekeys":
        return None
    keys = call(
        "advertisekeys", fcp.AdvertiseKeysRequest(advertise_keys=client.advertise_keys()), fcp.AdvertiseKeysResponse
    )
    if silent_from == "sharekeys":
        return None
    shares = client.share_keys(keys.share_keys_server_request)
    shared = call("sharekeys", fcp.ShareKeysRequest(share_keys_client_response=shares), fcp.ShareKeysResponse)
    if silent_from == "submit":
        return None
    masked = client.mask(shared.masked_input_collection_server_request, inputs)
    for _ in range(repeats):
        device.post(f"/upload/v1/media/{start.masked_result_resource.resource_name}", masked).raise_for_status()
    if silent_from == "polling":
        return device.call(f"{path}:submit", b"", checkin_pb2.Operation)
    submitted = call("submit", b"", fcp.SubmitSecureAggregationResultResponse)
    if silent_from != "unmask":
        if silent_from == "a late unmask":
            time.sleep(3)
        revealed = client.unmask(submitted.unmasking_server_request)
        device.post(f"{path}:unmask", fcp.UnmaskRequest(unmasking_client_response=revealed)).raise_for_status()
    return None


def in_parallel(function, *columns):
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        return [pool.submit(function, *row) for row in zip(*columns, strict=True)]


def assert_is_the_weighted_mean(state, shares):
    """Of the same clients' clipped changes, as the simulator sums them."""
    sizes = {"clients_per_round": len(shares), "rounds": 1, "workers": 1, "split": "files"}
    with tempfile.TemporaryDirectory() as folder:
        for number, share in enumerate(shares):
            write_records(f"{folder}/{number}.tfrecord", share)
        wanted = fl_client.simulate(
            PRIVATE / "server_plan.pb", state=PRIVATE / "server_state.ckp", examples=folder, **sizes
        )
    before = fl_client.read_checkpoint(PRIVATE / "server_state.ckp")
    for name, weights in wanted.state.items():
        np.testing.assert_allclose(state[name], weights, atol=1e-3 * np.abs(weights - before[name]).max())


@pytest.fixture
def secure(serve):
    return lambda **arguments: serve(**{"server_plan": PRIVATE / "server_plan.pb", "rounds": 1, **arguments})


@pytest.mark.parametrize("step", STEPS)
def test_a_dropout_at_each_step(secure, step):
    server = secure(clients_per_round=4, step_timeout=2)
    for future in in_parallel(take_part, [server.url] * 4, SHARES[:4], [None, None, None, step], [1, 2, 1, 1]):
        future.result()
    included = 4 if step == "unmask" else 3  # its input had come by then
    assert server.round(1).outcomes["SUCCESS"] == included
    assert sum(server.round(1).outcomes.values()) == 4
    assert_is_the_weighted_mean(server.ended.result(30).state, SHARES[:included])


@pytest.mark.parametrize("step", ["submit", "unmask"])
def test_below_the_threshold_the_server_learns_nothing_and_says_so(secure, step):
    server = secure(clients_per_round=3, step_timeout=2)
    in_parallel(take_part, [server.url] * 3, SHARES[:3], [None, step, step])
    assert server.round(1).outcomes == {"SUCCESS": 0, "DROPPED": 3}
    assert "learnt nothing from a cohort of 3" in server.round(1).message
    assert server.ended.result(30).state_bytes == (PRIVATE / "server_state.ckp").read_bytes()


def test_a_device_whose_input_is_in_the_sum_is_not_told_that_it_was_aborted(secure):
    server = secure(clients_per_round=3, step_timeout=2, rounds=2)
    for future in in_parallel(take_part, [server.url] * 3, SHARES[:3], [None, None, "a late unmask"]):
        future.result()
    assert server.round(1).outcomes == {"SUCCESS": 3}


def test_a_forgotten_submission_is_not_answered_as_aborted(secure, monkeypatch):
    server = secure(clients_per_round=3)
    submitting, *_ = in_parallel(take_part, [server.url] * 3, SHARES[:3], ["polling", "submit", "submit"])
    monkeypatch.setattr("fl_client.serving.operations._SECONDS_UNPOLLED", 0)
    http().get(f"{server.url}/metrics").raise_for_status()  # counting the waiting devices forgets the silent ones
    assert http().get(f"{server.url}/v1/{submitting.result().name}").status_code == 404


def test_at_the_deadline_those_who_wait_form_a_cohort(secure):
    server = secure(clients_per_round=5, deadline=3)
    in_parallel(take_part, [server.url] * 3, SHARES[:3])
    assert server.round(1).outcomes == {"SUCCESS": 3}


def test_real_devices_in_two_cohorts(secure, tmp_path, caplog):
    def check_in(number):
        policy = fl_client.UploadPolicy(require_secure_aggregation=True)
        with fl_client.CheckInClient(server.url, state_dir=tmp_path / str(number), policy=policy) as client:
            return client.check_in("app/pop", examples=SHARES[number])

    server = secure(clients_per_round=7, cohort_size=4)
    results = [future.result() for future in in_parallel(check_in, range(7))]
    assert [(result.outcome, result.message) for result in results] == [(Outcome.SUCCESS, "")] * 7
    assert_is_the_weighted_mean(server.ended.result(30).state, SHARES)
    assert "A cohort has only 3 devices" in caplog.text


def test_no_update_is_taken_in_the_clear(secure):
    device = RawDevice(secure(clients_per_round=3).url).join()
    assert device.task.secure_aggregation_info.minimum_clients_in_server_visible_aggregate == 2
    assert device.post(f"{device.client}:startdataupload").status_code == 400


def test_a_round_too_small_for_a_cohort_is_refused(secure):
    with pytest.raises(InvalidArgumentError, match="cohorts of at least 3"):
        secure(clients_per_round=2)


@pytest.fixture(scope="module")
def noisy_plan(tmp_path_factory):
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(10)])
    options = {"loss": "sparse_categorical_crossentropy", "clip_norm": 1.0, "noise_multiplier": 2.0}
    return fl_client.build_plan(model, output=tmp_path_factory.mktemp("noisy"), **options).server_plan


def check_in(server, state_dir):
    with fl_client.CheckInClient(server.url, state_dir=state_dir) as client:
        return client.check_in("app/pop", examples=SHARES[0], if_early="go").outcome.name


def test_the_server_ends_before_its_budget_does(serve, noisy_plan, tmp_path):
    server = serve(server_plan=noisy_plan, clients_per_round=1, max_epsilon=3.5)
    assert [check_in(server, tmp_path / "a") for _ in range(2)] == ["SUCCESS"] * 2
    assert [each.epsilon for each in server.ended.result(30).rounds] == pytest.approx([2.254, 3.308], abs=0.01)


def test_devices_keep_to_their_participations_across_restarts(serve, noisy_plan, tmp_path):
    settings = {"server_plan": noisy_plan, "clients_per_round": 1, "max_participations": 1}
    server = serve(**settings)
    assert check_in(server, tmp_path / "a") == "SUCCESS"
    server.round(1)
    server.close()
    server = serve(**settings)
    assert [check_in(server, tmp_path / name) for name in "ab"] == ["REJECTED", "SUCCESS"]
    assert [each.epsilon for each in server.close().rounds] == pytest.approx([2.254] * 2, abs=0.01)
