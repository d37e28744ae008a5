"""Decides which tasks a device is eligible for, from its examples and its history. When in doubt, it is not."""

import contextlib
import functools
import itertools
import logging
import threading
import time
from collections.abc import Callable

import attrs
import re2
from google.protobuf.message import DecodeError

from fl_client.common.errors import ExampleIteratorError, MissingExtraError
from fl_client.datasets.provider import DatasetProvider
from fl_client.opstats.records import Contribution, History, RunLabels
from fl_client.proto.checkin_pb2 import EligibilityRules as Rules
from fl_client.proto.plan_pb2 import ExampleQueryResult
from fl_client.stores import history as history_store
from fl_client.stores.needs import Needs
from fl_client.stores.sources import Examples, as_factories

_VERSIONS = {"data_availability": 2, "without_replacement": 1, "minimum_separation": 3}
_log = logging.getLogger(__name__)


@attrs.frozen(slots=False)
class Device:
    population: str
    history: History
    examples: Examples
    stop: threading.Event

    @functools.cached_property
    def contributions(self) -> dict[str, Contribution]:
        return self.history.last_contributions(self.population)

    def remembers(self, seconds: float) -> bool:
        return seconds <= 0 or time.time() - (self.history.contributions_since or time.time()) >= seconds


def task_weights(rules: Rules, device: Device) -> dict[str, float]:
    @functools.cache
    def test(position: int) -> Callable[[str], bool]:
        policy = rules.policies[position] if 0 <= position < len(rules.policies) else Rules.Policy()
        kind = policy.WhichOneof("kind")
        if kind is None or policy.least_version > _VERSIONS[kind]:
            _log.warning(
                "The policy %r is of a kind or version that is not supported. Its tasks are skipped.", policy.name
            )
            return lambda task: False
        if kind == "data_availability":
            is_available = _has_data(policy.data_availability, device)
            return lambda task: is_available
        if kind == "without_replacement":
            return functools.partial(_has_rested, policy.without_replacement, device)
        return functools.partial(_is_separated, policy.minimum_separation, device)

    return {task.name: float(all(test(at)(task.name) for at in task.policy_positions)) for task in rules.tasks}


def _has_rested(policy: Rules.WithoutReplacement, device: Device, task: str) -> bool:
    period, options = policy.period.ToNanoseconds() / 1e9, re2.Options()
    options.log_errors = False
    try:
        group = re2.compile(policy.task_pattern or re2.escape(task), options)
    except re2.error:
        return False
    latest = (each.time for name, each in device.contributions.items() if group.fullmatch(name))
    return device.remembers(period) and all(time.time() - when > period for when in latest)


def _is_separated(policy: Rules.MinimumSeparation, device: Device, task: str) -> bool:
    last = device.contributions[task].separation_index if task in device.contributions else None
    is_apart = last is None or policy.index_now - last - 1 >= policy.least_gap
    return is_apart and device.remembers(policy.least_history.ToNanoseconds() / 1e9)


def _has_data(policy: Rules.DataAvailability, device: Device) -> bool:
    """It reads no more examples than the policy asks for."""
    least, uri = max(policy.least_count, 0), policy.selector.collection_uri
    needs = Needs(
        collections=[uri], features=[], rows_to_count=least if policy.counts_query_rows else None, stop=device.stop
    )
    own_history = history_store.HistoryStore(lambda: device.history, RunLabels(population=device.population))
    with contextlib.closing(DatasetProvider(device.stop)) as provider:
        provider.serve([own_history, *as_factories(device.examples, needs)])
        try:
            examples = provider.open(policy.selector)
            if policy.counts_query_rows:
                return ExampleQueryResult.FromString(next(examples, b"")).stats.output_rows_count >= least
            return sum(1 for _ in itertools.islice(examples, least)) == least
        except (ExampleIteratorError, MissingExtraError) as error:
            _log.warning("The tasks that need collection %r are skipped. %s", uri, error)
        except DecodeError:
            _log.warning("The tasks that need collection %r are skipped. It gave no ExampleQueryResult.", uri)
        return False
