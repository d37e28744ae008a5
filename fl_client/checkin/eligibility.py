"""From the server's policies or its eligibility plan to the tasks that a device asks for."""

from typing import Self

import attrs

from fl_client.checkin import policies, resources
from fl_client.checkin.cache import Entry
from fl_client.checkin.context import PlanAndCheckpoint, RoundContext
from fl_client.checkin.service import parse
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.engines.interruption import SECONDS_FOR_A_STORE, Interruption
from fl_client.opstats.records import EventKind
from fl_client.plan.routers import Eligibility
from fl_client.proto.checkin_pb2 import EligibilityEvalTask, ParticipationPolicy, PopulationEligibilitySpec
from fl_client.proto.plan_pb2 import TaskEligibilityInfo
from fl_client.result import FINAL_EVENTS, Outcome, RunResult, outcome_of

_MULTIPLE = PopulationEligibilitySpec.TaskInfo.TASK_ASSIGNMENT_MODE_MULTIPLE


@attrs.define
class EligibilityEval:
    """A round's eligibility eval task. If it `is_enabled`, it allows no task until it has been `run`."""

    _spec: PopulationEligibilitySpec | None
    _payloads: PlanAndCheckpoint | None = None
    _result: Eligibility = attrs.Factory(lambda: Eligibility(0, {}))

    @classmethod
    async def fetch(cls, context: RoundContext, task: EligibilityEvalTask) -> Self:
        """Downloads the task. Policies take the place of a plan."""
        spec = None
        if task.HasField("population_eligibility_spec"):
            spec = await resources.fetch(context, task.population_eligibility_spec, "plan_bytes", _read_spec)
        if (spec and spec.eligibility_policies) or not task.HasField("plan"):
            return cls(spec)
        payloads = await resources.fetch_payloads(context, task)
        if payloads and (kind := payloads.plan.kind) != "eligibility":
            raise InvalidArgumentError(f"The server's eligibility plan is of the kind {kind}. Tell its operator.")
        return cls(spec, payloads)

    @property
    def is_enabled(self) -> bool:
        return bool(self._payloads or (self._spec and self._spec.eligibility_policies))

    def run(self, context: RoundContext) -> RunResult:
        result = _run_plan(context, self._payloads) if self._payloads else self._apply_policies(context)
        self._result = result.eligibility or self._result
        return result

    def allows(self, task: str) -> bool:
        return not self.is_enabled or self._result.task_weights.get(task, 0) > 0

    def participation_limits(self, task: str) -> list[ParticipationPolicy]:
        return policies.participation_limits(self._spec, task) if self._spec else []

    @property
    def multiple_assignment_tasks(self) -> list[str]:
        """The tasks to ask for by name, of which the server may assign any number."""
        tasks = self._spec.task_info if self._spec else []
        return [x.task_name for x in tasks if x.task_assignment_mode == _MULTIPLE and self.allows(x.task_name)]

    @property
    def has_single_assignment(self) -> bool:
        return self._spec is None or any(task.task_assignment_mode != _MULTIPLE for task in self._spec.task_info)

    @property
    def task_eligibility_info(self) -> TaskEligibilityInfo | None:
        """The weights for a single assignment, without the tasks that were asked for by name."""
        asked = set(self.multiple_assignment_tasks)
        weights = [{"task_name": n, "weight": x} for n, x in self._result.task_weights.items() if n not in asked]
        return TaskEligibilityInfo(version=self._result.version, task_weights=weights) if self.is_enabled else None

    def _apply_policies(self, context: RoundContext) -> RunResult:
        """Applies them under the same watch as a plan, since a store may block for ever."""
        spec, logger = self._spec or PopulationEligibilitySpec(), context.journal.logger
        watch = Interruption(context.stop.is_set, context.options.timeout)
        logger.add_event(EventKind.ELIGIBILITY_COMPUTATION_STARTED)
        try:
            device = policies.Device(
                context.population,
                logger.earlier_runs(),
                context.examples,
                watch.stop,
                context.options.limits,
                context.policy,
                context.ledger,
            )
            weights = watch.run(lambda: policies.task_weights(spec, device), None, lambda: SECONDS_FOR_A_STORE)
            result = RunResult(outcome=Outcome.SUCCESS, eligibility=Eligibility(1, weights))
        except FlClientError as error:
            outcome = Outcome.INTERRUPTED if context.stop.is_set() else outcome_of(error)
            result = RunResult(outcome=outcome, message=str(error))
        logger.add_event(EventKind[f"ELIGIBILITY_{FINAL_EVENTS[result.outcome]}"])
        return result


def _read_spec(resource: Entry) -> PopulationEligibilitySpec:
    return parse(PopulationEligibilitySpec, bytes(resource.content), subject="The eligibility spec")


def _run_plan(context: RoundContext, payloads: PlanAndCheckpoint) -> RunResult:
    """The weights go to the server, so the device's policy has a say."""
    review = context.review(payloads.plan)
    try:
        review.check_plan()
        result = context.compute(payloads, context.examples)
        if result.eligibility:
            review.release_eligibility(result.eligibility)
    except FlClientError as error:
        return RunResult(outcome=outcome_of(error), message=str(error))
    return result
