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
from fl_client.common.limits import Limits
from fl_client.consent.counting import has_sql
from fl_client.consent.ledger import Ledger, LedgerError
from fl_client.consent.policy import UploadPolicy, trusts_unlisted_code
from fl_client.datasets.provider import DatasetProvider
from fl_client.opstats.records import Contribution, History, RunLabels
from fl_client.proto import checkin_pb2 as fcp
from fl_client.proto.plan_pb2 import ExampleQueryResult
from fl_client.stores import history as history_store
from fl_client.stores.needs import Needs
from fl_client.stores.sources import Examples, as_factories

_VERSIONS = {"data_availability_policy": 2, "swor_policy": 1, "min_sep_policy": 3, "participation_policy": 2}
"""The policies that are implemented, as FCP numbers their versions."""
_log = logging.getLogger(__name__)


@attrs.frozen(slots=False)
class Device:
    population: str
    history: History
    examples: Examples
    stop: threading.Event
    limits: Limits
    upload_policy: UploadPolicy
    ledger: Ledger

    @functools.cached_property
    def contributions(self) -> dict[str, Contribution]:
        return self.history.last_contributions(self.population)

    def remembers(self, seconds: float) -> bool:
        return seconds <= 0 or time.time() - (self.history.contributions_since or time.time()) >= seconds


def task_weights(spec: fcp.PopulationEligibilitySpec, device: Device) -> dict[str, float]:
    """1 for each task that passes all its policies, and 0 for the others. No policy is evaluated without need."""
    policies = dict(enumerate(spec.eligibility_policies))
    test_at = functools.cache(lambda index: _test_of(policies.get(index, fcp.EligibilityPolicyEvalSpec()), device))
    weights = {task.task_name: 1.0 for task in spec.task_info}
    for task in spec.task_info:
        if not all(test_at(index)(task.task_name) for index in task.eligibility_policy_indices):
            weights[task.task_name] = 0.0
    return weights


def _test_of(policy: fcp.EligibilityPolicyEvalSpec, device: Device) -> Callable[[str], bool]:
    kind = policy.WhichOneof("policy_type") or "an unknown type"
    if kind not in _VERSIONS or policy.min_version > _VERSIONS[kind]:
        message = "The policy %r (%s, min_version %d) is not supported. Its tasks are skipped."
        _log.warning(message, policy.name, kind, policy.min_version)
        return lambda task: False
    if kind == "swor_policy":
        return functools.partial(_is_outside_period, policy.swor_policy, device)
    if kind == "min_sep_policy":
        return functools.partial(_is_separated, policy.min_sep_policy, device)
    if kind == "participation_policy":
        passes = _may_take_part(policy.participation_policy, device)
    else:
        passes = _has_data(policy.data_availability_policy, device)
    return lambda task: passes


def participation_limits(spec: fcp.PopulationEligibilitySpec, task_name: str) -> list[fcp.ParticipationPolicy]:
    """Those that a contribution to the task counts towards."""
    indices = {at for task in spec.task_info if task.task_name == task_name for at in task.eligibility_policy_indices}
    policies = [policy for at, policy in enumerate(spec.eligibility_policies) if at in indices]
    return [policy.participation_policy for policy in policies if policy.HasField("participation_policy")]


def _may_take_part(limits: fcp.ParticipationPolicy, device: Device) -> bool:
    try:
        return device.ledger.read().allow(limits)
    except LedgerError as error:
        _log.warning("The tasks that limit participation are skipped. %s", error)
        return False


def _is_outside_period(policy: fcp.SamplingWithoutReplacementPolicy, device: Device, task: str) -> bool:
    period, options = policy.min_period.ToNanoseconds() / 1e9, re2.Options()
    options.log_errors = False
    try:
        group = re2.compile(policy.group_regex or re2.escape(task), options)
    except re2.error:
        return False
    latest = (each.time for name, each in device.contributions.items() if group.fullmatch(name))
    return device.remembers(period) and all(time.time() - when > period for when in latest)


def _is_separated(policy: fcp.MinimumSeparationPolicy, device: Device, task: str) -> bool:
    last = device.contributions[task].separation_index if task in device.contributions else None
    is_apart = last is None or policy.current_index - last - 1 >= policy.minimum_separation
    return is_apart and device.remembers(policy.min_trustworthiness_period.ToNanoseconds() / 1e9)


def _has_data(policy: fcp.DataAvailabilityPolicy, device: Device) -> bool:
    """Whether there are enough examples. It reads no more than that."""
    least, uri = max(policy.min_example_count, 0), policy.selector.collection_uri
    if has_sql(policy.selector) and not trusts_unlisted_code(device.upload_policy):
        why = "The server would learn the answer to its SQL, which allowed_plans and require_secure_aggregation forbid."
        _log.warning("The tasks that need collection %r are skipped. %s", uri, why)
        return False
    counts_rows = policy.use_example_query_result_format
    needs = Needs(
        collections=[uri],
        features=[],
        rows_to_count=least if counts_rows else None,
        stop=device.stop,
        limits=device.limits,
    )
    own_history = history_store.HistoryStore(lambda: device.history, RunLabels(population=device.population))
    with contextlib.closing(DatasetProvider(device.stop, device.limits)) as provider:
        provider.serve([own_history, *as_factories(device.examples, needs)])
        try:
            examples = provider.open(policy.selector)
            if counts_rows:
                return ExampleQueryResult.FromString(next(examples, b"")).stats.output_rows_count >= least
            return sum(1 for _ in itertools.islice(examples, least)) == least
        except (ExampleIteratorError, MissingExtraError) as error:
            _log.warning("The tasks that need collection %r are skipped. %s", uri, error)
        except DecodeError:
            _log.warning("The tasks that need collection %r are skipped. It gave no ExampleQueryResult.", uri)
        return False
