"""A population: which of its tasks a device is offered, and which it gets."""

import random
import time
from collections.abc import Container, Sequence

import attrs

from fl_client.proto import checkin_pb2 as fcp
from fl_client.serving.open_round import OpenRound, Place
from fl_client.serving.task import ServedTask

_MODES = {
    "single": fcp.PopulationEligibilitySpec.TaskInfo.TASK_ASSIGNMENT_MODE_SINGLE,
    "multiple": fcp.PopulationEligibilitySpec.TaskInfo.TASK_ASSIGNMENT_MODE_MULTIPLE,
}


@attrs.frozen
class Admission:
    task: ServedTask
    round: OpenRound
    place: Place


@attrs.define
class Population:
    name: str
    tasks: Sequence[ServedTask]
    check_ins: int = 0
    last_check_in: float | None = None

    def note_check_in(self) -> None:
        self.check_ins, self.last_check_in = self.check_ins + 1, time.time()
        for task in self.tasks:
            # Devices that wait for a query's next period must not use up its rounds.
            if task.open and not task.coordinator.plan.period_seconds:
                task.open.start_clock()

    def eligibility_spec(self) -> fcp.PopulationEligibilitySpec:
        spec = fcp.PopulationEligibilitySpec()
        for task in self.tasks:
            for offer in task.offers():
                first = len(spec.eligibility_policies)
                spec.eligibility_policies.extend(offer.policies)
                spec.task_info.add(
                    task_name=offer.name,
                    task_assignment_mode=_MODES[task.config.assignment],
                    eligibility_policy_indices=range(first, len(spec.eligibility_policies)),
                )
        for index, policy in enumerate(spec.eligibility_policies):
            policy.name = f"{policy.name} {index}"  # of policies with one name, FCP's client applies only the last
        return spec

    def seconds_until_worth_returning(self) -> float:
        """A share of how long rounds take, so that a device neither pesters a slow round nor misses a fast one."""
        rounds = [(task.open, task.last_round) for task in self.tasks if not task.is_finished]
        return min((max(each.seconds if each else 0 for each in pair) / 4 for pair in rounds), default=0)

    def admit_to_one(self, session: str, eligible: Container[str] | None) -> Admission | None:
        """`eligible` is None for a device that applied no policies. It gets only tasks that can do without."""
        # Such a device cannot ask for a task by name either.
        tasks = [task for task in self.tasks if task.config.assignment == "single" or eligible is None]
        tasks.sort(key=lambda task: (not (task.open and task.open.has_session(session)), random.random()))
        return next(filter(None, (_admit(task, session, eligible) for task in tasks)), None)

    def admit_to_several(self, session: str, names: Container[str]) -> list[Admission]:
        return list(filter(None, (_admit(task, session, names) for task in self.tasks)))

    def is_worth_waiting(self, eligible: Container[str] | None) -> bool:
        """Whether a round that the device may join is about to open, since the one before has all that it needs."""
        return any(
            (task.open is None or task.open.taken >= task.config.clients_per_round)
            and any(_may_join(task, offer.name, eligible) for offer in task.offers())
            for task in self.tasks
            if task.config.assignment == "single"
        )


def _may_join(task: ServedTask, name: str, eligible: Container[str] | None) -> bool:
    return not task.has_policies if eligible is None else name in eligible


def _admit(task: ServedTask, session: str, eligible: Container[str] | None) -> Admission | None:
    if task.open is None or not _may_join(task, task.open.task_name, eligible):
        return None
    task.open.start_clock()
    place = task.open.admit(session)
    return Admission(task, task.open, place) if place else None
