"""internal:/opstats."""

import time

import pytest
import tensorflow as tf

from fl_client import ExampleSelector, RunLabels, run_plan
from fl_client.common.errors import ExampleIteratorError
from fl_client.opstats.records import Event, EventKind, History, RunRecord
from fl_client.proto.criteria_pb2 import OpStatsSelectionCriteria
from fl_client.stores.history import URI, HistoryStore
from tests.support.plans import numbers, plan_of, succeeded, summing
from tests.support.tables import decoded


@plan_of
def reading_history(feeds):
    features = {
        "task_name": tf.io.FixedLenFeature([], tf.string),
        "earliest_trustworthy_time": tf.io.FixedLenFeature([], tf.int64),
        "events-event_type": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        "dataset_stats-num_examples_read": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    }
    return tf.io.parse_example(feeds.examples(URI).batch(100).get_single_element(), features)


def test_a_plan_sees_the_earlier_runs_newest_first(tmp_path, engine):
    started = time.time()
    for task, examples in (("good", numbers(1, 2)), ("bad", None)):
        run_plan(summing(), examples=examples, state_dir=tmp_path, labels=RunLabels(task=task))
    update = succeeded(run_plan(reading_history(), examples=numbers(1), state_dir=tmp_path, engine=engine)).update
    assert update["task_name"].tolist() == [b"bad", b"good"]
    assert update["events-event_type"].tolist() == [[10, 36], [10, 11]]
    assert update["dataset_stats-num_examples_read"].tolist() == [[0], [2]]
    assert started - 1 < update["earliest_trustworthy_time"][0] / 1000 < time.time()


def test_a_population_sees_only_its_own_runs(tmp_path):
    for name in ("ours", "theirs"):
        run_plan(summing(), examples=[], state_dir=tmp_path, labels=RunLabels(population=name, task=name))
    result = run_plan(reading_history(), state_dir=tmp_path, labels=RunLabels(population="ours"))
    assert succeeded(result).update["task_name"].tolist() == [b"ours"]


def test_without_a_history_there_is_one_blank_example():
    assert succeeded(run_plan(reading_history())).update["task_name"].tolist() == [b""]


def test_a_host_can_stand_in_for_the_history():
    rows = [{"task_name": "made up", "earliest_trustworthy_time": 0}]
    assert succeeded(run_plan(reading_history(), examples={URI: rows})).update["task_name"].tolist() == [b"made up"]


def sessions(type_name="fcp.client.opstats.OpStatsSelectionCriteria", more=b"", **criteria):
    def run(when, task, *kinds):
        events = tuple(Event(EventKind(kind), when) for kind in kinds)
        return RunRecord(labels=RunLabels(task=task, session=str(when)), events=events)

    history = History([run(1, "a", 38), run(2, "a", 38), run(3, "a", 38, 41), run(4, "b", 38), run(5, "a", 10)], 0)
    value = OpStatsSelectionCriteria(**criteria).SerializeToString() + more
    packed = {"type_url": f"type.googleapis.com/{type_name}", "value": value}
    examples = HistoryStore(lambda: history, RunLabels(task="a")).create_iterator(
        ExampleSelector(collection_uri=URI, criteria=packed)
    )
    return b"".join(decoded(x)["session_name"][0] for x in examples)


def test_criteria():
    assert sessions() == b"54321"
    assert sessions(start_time={"seconds": 2}, end_time={"seconds": 4}) == b"432"
    assert sessions(last_successful_contribution=True, start_time={"seconds": 4}) == b"2"
    for bad in (
        {"start_time": {"seconds": 4}, "end_time": {"seconds": 2}},
        {"type_name": "other.Criteria"},
        {"more": b"\x20\1"},
    ):
        with pytest.raises(ExampleIteratorError):
            sessions(**bad)


def test_no_context_for_custom_policies_is_promised():
    (example,) = HistoryStore(lambda: History([], 0), RunLabels()).create_iterator(ExampleSelector(collection_uri=URI))
    assert b"supports_neet_context" not in example
