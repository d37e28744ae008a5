"""Federated select."""

import logging
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from fl_client import Limits, Outcome, UploadPolicy, checkpoints, read_checkpoint, run_plan
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.conversion import client_plan
from fl_client.authoring.custom_ops import custom_op, external_dataset
from plans import graph_parts
from tests.support.cohort import secure_task
from tests.support.fcp_server import POPULATION, Task
from tests.support.plans import URI, Feeds, numbers, plan_of, succeeded

KEYS = [7001, 7005, 7003, 7003, 7000, 7002, 7009]


@plan_of
def selecting(feeds):
    """The examples are the keys. Each slice holds a digit, and the result spells them in order."""
    keys = tf.cast(feeds.numbers().batch(100).get_single_element(), tf.int32)
    paths = external_dataset(feeds.token, custom_op("MakeSlicesSelectorExampleSelector", ["table 1", keys], tf.string))
    digits = paths.map(lambda path: graph_parts.restore(path, {"digit": np.int64(0)})["digit"])
    return {"spelled": digits.reduce(np.int64(0), lambda so_far, digit: so_far * 10 + digit)}


def digit_slice(key):
    return checkpoints.encode({"digit": np.int64(key % 10)})


@pytest.fixture
def server(serve):
    server = serve(Task(selecting()))
    server.slice = lambda name, key: digit_slice(key) if name == "table 1" else None
    return server


@pytest.mark.parametrize("isolate", [False, True])
def test_slices_reach_the_plan(server, device, isolate, caplog):
    caplog.set_level(logging.DEBUG)
    server.delivery = "url+gzip"
    result = succeeded(device.check_in(server, numbers(*KEYS), isolate=isolate))
    assert read_checkpoint(server.updates[0][1]) == {"spelled": 1533029}
    assert list(result.tasks[0].run.collections) == [URI]
    assert [each.bytes_downloaded > 0 for each in device.runs[0].transfers if each.phase == "computation"] == [True]
    assert "/slices/" not in caplog.text


def test_packages_go_over_a_bounded_number_of_connections(server, device):
    both_started, active, most = threading.Barrier(2, timeout=30), set(), []

    def slowly(name, key):
        active.add(key)
        most.append(len(active))
        if key in (7001, 7004):  # the first of the first two packages
            both_started.wait()
        time.sleep(0.1 * (key == 7001))
        active.remove(key)
        return digit_slice(key)

    server.slice = slowly
    with device.client(server, connections=2, slices_per_package=3) as client:
        succeeded(client.check_in(POPULATION, examples=numbers(*range(7001, 7009))))
        stats = client.call_stats()
    assert read_checkpoint(server.updates[0][1]) == {"spelled": 12345678}
    assert (max(most), stats["slices"].items, stats["slices"].packages, stats["slice"].calls) == (2, 8, 3, 8)


@pytest.mark.parametrize("fault", [404, 503, "truncate"])
def test_a_missing_slice_fails_the_run_and_names_no_key(server, device, fault):
    server.faults["slice"] = [None, fault]
    result = device.check_in(server, numbers(*KEYS))
    assert (result.outcome, server.updates) == (Outcome.EXAMPLE_ITERATOR_ERROR, [])
    assert "700" not in (result.message + device.runs[0].error).replace(server.url, "")


def test_a_timeout_ends_a_stalled_fetch(server, device):
    server.faults["slice"] = ["stall"]
    assert device.check_in(server, numbers(*KEYS), timeout=1).outcome is Outcome.INTERRUPTED


def test_slices_count_against_a_limit_together(server, device):
    server.slice = lambda name, key: bytes(4000)
    assert "checkpoint_bytes" in device.check_in(server, numbers(*KEYS), limits=Limits(checkpoint_bytes=10_000)).message


def test_a_server_without_slices(server, device):
    server.slice = None
    assert "offers none" in device.check_in(server, numbers(1)).message


def test_a_test_can_serve_slices_itself(engine):
    examples = {URI: numbers(1, 2), "internal:/federated_select": [digit_slice(4), digit_slice(2)]}
    assert succeeded(run_plan(selecting(), examples=examples, engine=engine)).update == {"spelled": 42}
    assert "reads slices from a server" in run_plan(selecting(), examples=numbers(1), engine=engine).message


def test_no_key_is_sent_if_the_policy_requires_secure_aggregation(server, device):
    with new_graph() as graph:
        feeds = Feeds()
        selector = custom_op("MakeSlicesSelectorExampleSelector", ["table 1", tf.constant(KEYS)], tf.string)
        count = external_dataset(feeds.token, selector).reduce(0, lambda so_far, _: so_far + 1)
    server.tasks = [secure_task(client_plan(graph, feeds.phase([], [count])).SerializeToString())]
    result = device.check_in(server, policy=UploadPolicy(require_secure_aggregation=True))
    assert result.outcome is Outcome.DECLINED
    assert "keys of the plan's slices" in result.message
    assert server.calls("slice") == []


def test_a_model_that_comes_in_slices_is_not_kept(server, device, tmp_path):
    server.tasks[0].checkpoint = digit_slice(0)
    assert not succeeded(device.check_in(server, numbers(*KEYS), keep_model=tmp_path / "model")).tasks[0].model_kept
    assert list((tmp_path / "model").iterdir()) == []
