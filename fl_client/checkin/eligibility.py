"""From the server's rules or its eligibility plan to the tasks that a device asks for."""

from collections.abc import Mapping, Sequence

import attrs

from fl_client.checkin import policies
from fl_client.checkin.context import RoundContext
from fl_client.checkin.resources import Work
from fl_client.common.errors import FlClientError, InvalidArgumentError
from fl_client.engines.interruption import Interruption
from fl_client.opstats.records import EventKind
from fl_client.plan.routers import Eligibility
from fl_client.proto.checkin_pb2 import EligibilityRules, GreetingReply
from fl_client.proto.plan_pb2 import TaskEligibilityInfo
from fl_client.result import FINAL_EVENTS, Outcome, RunResult, outcome_of

_MULTIPLE = 2


@attrs.frozen
class Examination:
    """What the server wants done before it assigns a task."""

    rules: EligibilityRules | None = None
    work: Work | None = None

    @classmethod
    def download(cls, context: RoundContext, task: GreetingReply.EligibilityTask) -> "Examination":
        """Policies take the place of a plan."""
        rules = context.wait_for(context.resources.rules(task.rules)) if task.HasField("rules") else None
        if (rules and rules.policies) or not task.HasField("plan"):
            return cls(rules)
        work = context.wait_for(context.resources.work(task.plan, task.checkpoint))
        if work and work.plan.kind != "eligibility":
            raise InvalidArgumentError(
                f"The server's eligibility plan is of the kind {work.plan.kind}. Tell its operator."
            )
        return cls(rules, work)

    @property
    def is_needed(self) -> bool:
        return bool(self.work or (self.rules and self.rules.policies))

    def take(self, context: RoundContext) -> RunResult:
        if self.work:
            return context.compute(self.work)
        context.journal.add_event(EventKind.ELIGIBILITY_COMPUTATION_STARTED)
        try:
            result = RunResult(outcome=Outcome.SUCCESS, eligibility=Eligibility(1, self._apply_policies(context)))
        except FlClientError as error:
            result = RunResult(outcome=outcome_of(error), message=str(error))
        context.journal.add_event(EventKind[f"ELIGIBILITY_{FINAL_EVENTS[result.outcome]}"])
        return result

    def _apply_policies(self, context: RoundContext) -> dict[str, float]:
        """Under the same watch as a plan, since a store may block for ever."""
        rules = self.rules or EligibilityRules()
        watch = Interruption(context.stop.is_set, context.settings.timeout)
        history = context.journal.earlier_runs()
        device = policies.Device(context.population, history, context.settings.examples, watch.stop)
        return watch.run(lambda: policies.task_weights(rules, device), None, is_worth_waiting=lambda: True)


@attrs.frozen
class Wishes:
    rules: EligibilityRules | None
    eligibility: Eligibility | None

    @property
    def _weights(self) -> Mapping[str, float]:
        return self.eligibility.task_weights if self.eligibility else {}

    def allows(self, task: str) -> bool:
        return self.eligibility is None or self._weights.get(task, 0) > 0

    @property
    def several(self) -> Sequence[str]:
        """The tasks to ask for by name, of which the server may assign any number."""
        names = [task.name for task in self.rules.tasks if task.assignment_mode == _MULTIPLE] if self.rules else []
        return [name for name in names if self.allows(name)]

    @property
    def has_single(self) -> bool:
        return self.rules is None or any(task.assignment_mode != _MULTIPLE for task in self.rules.tasks)

    @property
    def for_single(self) -> TaskEligibilityInfo | None:
        if self.eligibility is None:
            return None
        asked = set(self.several)
        weights = [{"task_name": name, "weight": x} for name, x in self._weights.items() if name not in asked]
        return TaskEligibilityInfo(version=self.eligibility.version, task_weights=weights)
