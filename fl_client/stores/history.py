"""The device's own history, for eligibility plans: an example for each earlier run, with FCP's feature names."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from fl_client.common.errors import ExampleIteratorError
from fl_client.common.tensors import strings
from fl_client.datasets.factory import ExampleIteratorFactory
from fl_client.datasets.selectors import opstats_criteria
from fl_client.opstats.records import History, RunLabels, RunRecord
from fl_client.proto.criteria_pb2 import OpStatsSelectionCriteria
from fl_client.proto.plan_pb2 import ExampleSelector
from fl_client.stores.tables.examples import example

URI = "internal:/opstats"


@attrs.frozen
class HistoryStore(ExampleIteratorFactory):
    read: Callable[[], History]
    labels: RunLabels
    """The run's own. One that belongs to a population sees only that population's history."""

    def can_handle(self, selector: ExampleSelector) -> bool:
        return selector.collection_uri == URI

    def create_iterator(self, selector: ExampleSelector) -> Iterable[bytes]:
        criteria, history = opstats_criteria(selector), self.read()
        population = self.labels.population
        runs = [run for run in reversed(history.runs) if run.events and population in ("", run.labels.population)]
        if criteria.last_successful_contribution:
            runs = [run for run in runs if run.labels.task == self.labels.task and run.contributed_at is not None][:1]
        else:
            start, end = _period(criteria)
            runs = [run for run in runs if start <= _milliseconds(run.events[-1].time) <= end]
        # Even a device without a history has to say from when on that is so.
        return (_example(run, history) for run in runs or [RunRecord(labels=RunLabels())])


def _period(criteria: OpStatsSelectionCriteria) -> tuple[float, float]:
    start, end = (time.seconds * 1000 + time.nanos // 10**6 for time in (criteria.start_time, criteria.end_time))
    if not criteria.HasField("end_time"):
        return start, np.inf
    if start > end:
        raise ExampleIteratorError(f"The plan asks {URI} for a period that ends before it starts. Tell its author.")
    return start, end


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def _example(run: RunRecord, history: History) -> bytes:
    def integers(values: Iterable[int]) -> np.ndarray:
        return np.fromiter(values, np.int64)

    assert history.complete_since is not None
    features: dict[str, Any] = {
        "population_name": run.labels.population,
        "session_name": run.labels.session,
        "task_name": run.labels.task,
        "error_message": run.error,
        "events-event_type": integers(event.kind.value for event in run.events),
        "events-timestamp": integers(_milliseconds(event.time) for event in run.events),
        "dataset_stats-uri": strings(uri.encode() for uri in run.collections),
        "dataset_stats-num_examples_read": integers(stats.example_count for stats in run.collections.values()),
        "dataset_stats-num_bytes_read": integers(stats.example_bytes for stats in run.collections.values()),
        "retry_window-delay_min": 0,
        "retry_window-delay_max": 0,
        "chunking_layer_bytes_downloaded": run.network.bytes_downloaded,
        "chunking_layer_bytes_uploaded": run.network.bytes_uploaded,
        "network_duration": _milliseconds(run.network.seconds or 0),
        "earliest_trustworthy_time": _milliseconds(history.complete_since),
    }
    return example(**features)
