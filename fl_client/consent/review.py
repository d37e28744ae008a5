"""Holds one plan to the device's policy and the server's limits: before it runs, and before its result is sent."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from fl_client import checkpoints
from fl_client.common.errors import DeclinedError
from fl_client.common.tensors import Shape, Tensor, shape_from_proto
from fl_client.consent.counting import ExampleCounter, has_sql
from fl_client.consent.ledger import Ledger, LedgerError
from fl_client.consent.policy import NO_POLICY, Upload, UploadPolicy, breach, lists
from fl_client.consent.raw_rows import why_raw
from fl_client.datasets.context import SelectorContext, serving
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.interruption import Interruption
from fl_client.engines.options import RunOptions
from fl_client.opstats.records import RunLabels, Sent
from fl_client.plan import routers
from fl_client.plan.loading import Plan
from fl_client.proto.checkin_pb2 import ParticipationPolicy
from fl_client.proto.plan_pb2 import TaskEligibilityInfo
from fl_client.result import RunResult
from fl_client.runtime.analysis import CheckpointTensor
from fl_client.stores.sources import Examples

_MASKED_VALUE_BYTES = 8
"""At most. The server chooses the modulus, and only at the last moment."""
_SQL_IS_NOT_COUNTED = "rows from a plan's SQL count only if allowed_plans lists the plan"
_SAVES_IN_THE_CLEAR = "beside its secure outputs, the plan saves tensors in the clear"
_log = logging.getLogger(__name__)


@attrs.define(kw_only=True)
class Review:
    """Call `check_plan`, run the plan on what `counting` gives, and call `release`. A breach is a `DeclinedError`."""

    policy: UploadPolicy
    ledger: Ledger | None
    """None on a device without a state directory."""
    plan: Plan
    options: RunOptions
    labels: RunLabels
    participation: Sequence[ParticipationPolicy] = ()
    should_abort: Callable[[], bool] | None = None
    _counter: ExampleCounter = attrs.Factory(
        lambda self: ExampleCounter(lists(self.policy, self.plan)), takes_self=True
    )
    _context: SelectorContext | None = None
    """For a query whose answers the device keeps track of."""

    def check_plan(self) -> None:
        """Applies every rule that needs no example."""
        policy, plan = self.policy, self.plan
        if policy.allowed_plans is not None and not lists(policy, plan):
            raise breach("allowed_plans", f"the plan's SHA-256, {plan.sha256}, is not listed")
        if policy.require_sandbox and plan.kind == "example_query" and not lists(policy, plan):
            how = f"a query runs in the host's stores, outside the sandbox, so allowed_plans must list {plan.sha256}"
            raise breach("require_sandbox", how)
        if plan.kind == "eligibility":
            if policy.require_secure_aggregation and not lists(policy, plan):
                how = f"an eligibility plan's result goes in the clear, so allowed_plans must list {plan.sha256}"
                raise breach("require_secure_aggregation", how)
            return
        if not policy.allow_raw_queries and (reason := why_raw(plan)):
            raise breach("allow_raw_queries", reason)
        if policy.require_secure_aggregation:
            if not routers.is_secure(plan):
                raise breach("require_secure_aggregation", "the update would go in the clear")
            if self._saved_tensors():
                raise breach("require_secure_aggregation", _SAVES_IN_THE_CLEAR)
        if policy.max_upload_bytes is not None:
            self._check_size(self._least_size())
        selectors = [query.example_selector for query in plan.phase.example_query_spec.example_queries]
        if policy.min_examples and selectors and all(map(has_sql, selectors)) and not self._counter.counts_sql:
            raise breach("min_examples", _SQL_IS_NOT_COUNTED)
        if self._has_limits:
            self._needed_ledger().read().check(self.participation, policy.max_contributions_per_day)

    @contextlib.contextmanager
    def counting(self, examples: Examples) -> Iterator[Examples]:
        """The examples to run the plan on. In the block, a query's stores also learn when it was last answered."""
        if self.plan.kind == "example_query" and (self.ledger or self._has_limits):
            since = self._needed_ledger().read().answered_until(self._query)
            self._context = SelectorContext(since=since, until=max(since, int(time.time())))
        with contextlib.ExitStack() as stack:
            stack.enter_context(serving(self._context))
            if self.policy.min_examples:
                examples = stack.enter_context(self._counter.watching(examples, self.plan, self.options))
            yield examples

    @property
    def _query(self) -> str:
        """Our server names each round anew, so there it is the run that stays the same."""
        return self.participation[0].run_id if self.participation else f"{self.labels.population}\n{self.labels.task}"

    def release(self, run: RunResult) -> Sent:
        """Applies the other rules to an update, and asks for approval. Then it is on record, whatever becomes of it."""
        policy, raw_reason = self.policy, why_raw(self.plan)
        if self._counter.longest_pass < policy.min_examples:
            how = f"the plan read fewer than {policy.min_examples} examples in any one pass"
            raise breach("min_examples", f"{how}, and {_SQL_IS_NOT_COUNTED}" if self._counter.skipped_sql else how)
        clear = run.update_bytes if routers.has_clear_output(self.plan) else None
        if policy.require_secure_aggregation and clear not in (None, checkpoints.encode({})):
            raise breach("require_secure_aggregation", _SAVES_IN_THE_CLEAR)
        # As read-only views, so that the callback cannot change what is sent.
        secure = {name: np.broadcast_to(x.values.reshape(x.shape), x.shape) for name, x in run.secure_tensors.items()}
        sent = Sent(
            plan_sha256=self.plan.sha256,
            clear_bytes=len(clear or b""),
            masked_values=sum(values.size for values in secure.values()),
            has_raw_rows=raw_reason is not None,
        )
        self._check_size(size := sent.clear_bytes + sent.masked_values * _MASKED_VALUE_BYTES)
        if policy.approve:
            self._ask(policy.approve, run.update if clear else {}, secure, size)
        self._record()
        if raw_reason and policy is NO_POLICY:
            _log.warning(
                "Task %r uploads raw rows: %s. To decide what may leave this device, give it a policy: `policy=FILE`.",
                self.labels.task,
                raw_reason,
            )
        return sent

    def release_eligibility(self, eligibility: routers.Eligibility) -> None:
        """The same for an eligibility plan's result, which is no contribution."""
        weights = [{"task_name": name, "weight": weight} for name, weight in eligibility.task_weights.items()]
        self._check_size(size := TaskEligibilityInfo(version=eligibility.version, task_weights=weights).ByteSize())
        if self.policy.approve:
            tensors = {name: np.array(weight, np.float32) for name, weight in eligibility.task_weights.items()}
            self._ask(self.policy.approve, tensors, {}, size)

    def _saved_tensors(self) -> list[CheckpointTensor]:
        """Those that the graph is seen to save, if the server can read its checkpoint."""
        if not self.plan.phase.federated_compute.output_filepath_tensor_name:
            return []
        saved = ClientGraph.of(self.plan, self.options).subgraph.analysis.saved
        return list({tensor.name: tensor for tensor in saved}.values())

    def _least_size(self) -> int:
        """Of the upload, from the shapes that the plan declares."""
        outputs = self.plan.phase.tensorflow_spec.output_tensor_specs
        masked = sum(_known_size(shape_from_proto(spec.shape)) for spec in outputs)
        numbers = [(x.shape, x.dtype) for x in self._saved_tensors() if x.dtype is not None and x.dtype.kind == "f"]
        return masked * _MASKED_VALUE_BYTES + sum(_known_size(shape) * dtype.itemsize for shape, dtype in numbers)

    def _check_size(self, size: int) -> None:
        if (most := self.policy.max_upload_bytes) is not None and size > most:
            raise breach("max_upload_bytes", f"the upload would have more than {most:,} bytes")

    def _ask(
        self, approve: Callable[[Upload], bool], tensors: Mapping[str, Tensor], secure: Mapping[str, Tensor], size: int
    ) -> None:
        """Asks under a watch, since a person may take for ever to answer."""
        upload = Upload(
            population=self.labels.population,
            task=self.labels.task,
            plan_sha256=self.plan.sha256,
            kind=self.plan.kind,
            tensors=tensors,
            secure_tensors=secure,
            size=size,
            has_raw_rows=why_raw(self.plan) is not None,
        )

        def ask() -> None:
            try:
                is_approved = bool(approve(upload))
            except Exception as error:  # its text may quote an example
                raise breach("approve", f"the callback raised {type(error).__name__}") from None
            if not is_approved:
                raise breach("approve", "the callback did not return true")

        Interruption(self.should_abort).run(ask, None, lambda: 0)

    @property
    def _has_limits(self) -> bool:
        return bool(self.participation) or self.policy.max_contributions_per_day is not None

    def _needed_ledger(self) -> Ledger:
        if self.ledger is None:
            rule = "the server's limits on participation" if self.participation else "max_contributions_per_day"
            raise DeclinedError(f"The device cannot keep to {rule} without a state directory. Give it one.")
        return self.ledger

    def _record(self) -> None:
        """Checks the limits again, under the lock. It also records without any, for another client's daily count."""
        if not (self.ledger or self._has_limits):
            return
        try:
            with self._needed_ledger().opened() as contributions:
                contributions.check(self.participation, self.policy.max_contributions_per_day)
                contributions.add(self.participation)
                if self._context:
                    contributions.add_answer(self._query, self._context)
        except LedgerError as error:
            if self._has_limits or self._context:
                raise
            _log.warning("%s No daily limit will count this contribution.", error)


def _known_size(shape: Shape | None) -> int:
    return math.prod(shape) if shape is not None and min(shape, default=0) >= 0 else 0
