"""One round, from the first call to its one outcome."""

import contextlib
from collections.abc import Sequence

import attrs

from fl_client.checkin import protocol
from fl_client.checkin.context import RoundContext
from fl_client.checkin.eligibility import EligibilityEval
from fl_client.checkin.results import CheckInResult, TaskResult
from fl_client.checkin.task import Task
from fl_client.checkin.transport.codes import STOPPED
from fl_client.common import errors
from fl_client.proto.checkin_pb2 import TaskAssignment
from fl_client.result import Outcome, outcome_of

_PRECEDENCE = {Outcome.SUCCESS: 0, Outcome.INTERRUPTED: 1, Outcome.REJECTED: 3}
_FAILURE_PRECEDENCE = 2


@attrs.define
class Round:
    context: RoundContext
    _endpoint: str | None = None
    _endings: list[TaskResult] = attrs.Factory(list)
    """Of the tasks, and of the steps that came to none."""
    _tasks: list[TaskResult] = attrs.Factory(list)

    def run(self, endpoints: Sequence[str], api_key: str) -> CheckInResult:
        """Takes part in the round, and stores when the next is due. Every `FlClientError` becomes an outcome."""
        try:
            session, eligibility = self._eligibility_eval_checkin(endpoints, api_key)
            if not eligibility.is_enabled or self._evaluate(session, eligibility):
                self._run_tasks(session, eligibility)
        except errors.FlClientError as error:
            self._fail(error)
        first, *others = sorted(self._endings, key=lambda ending: _PRECEDENCE.get(ending.outcome, _FAILURE_PRECEDENCE))
        self.context.windows.settle(has_contributed=first.outcome is Outcome.SUCCESS)
        messages = [first.message, *(each.message for each in others if each.outcome is not Outcome.REJECTED)]
        message = " ".join(filter(None, dict.fromkeys(messages)))
        return CheckInResult(
            outcome=first.outcome,
            message=message,
            tasks=tuple(self._tasks),
            endpoint=self._endpoint,
            unmet_conditions=tuple(self.context.pause.ended_by),
        )

    def _eligibility_eval_checkin(self, urls: Sequence[str], api_key: str) -> tuple[protocol.Session, EligibilityEval]:
        context = self.context
        with context.journal.phase("ELIGIBILITY_CHECKIN", must_be_recorded=True):
            session = context.wait_for(protocol.start_session(context.link, urls, api_key, context.population))
            self._endpoint = session.entry.prefix
            context.journal.label(session=session.response.session_id)
            context.windows.draw(session.response)
            if session.response.HasField("rejection_info"):
                raise errors.RejectedError("The server does not want this device now.")
            eligibility = context.wait_for(EligibilityEval.fetch(context, session.response.eligibility_eval_task))
            if not eligibility.is_enabled:
                context.journal.ending = "DISABLED"
        return session, eligibility

    def _evaluate(self, session: protocol.Session, eligibility: EligibilityEval) -> bool:
        """Decides eligibility, and says whether the round goes on. If so, the report goes with the next call."""
        session.owes_eligibility_report = True
        result = eligibility.run(self.context)
        has_succeeded = result.outcome is Outcome.SUCCESS
        if has_succeeded and (eligibility.multiple_assignment_tasks or eligibility.has_single_assignment):
            return True
        with contextlib.suppress(errors.FlClientError):
            self.context.send_report(session.report_eligibility_eval_result(result.outcome))
        self.context.journal.add_traffic("ELIGIBILITY_COMPUTATION")
        if has_succeeded:
            raise errors.RejectedError("The device is eligible for none of the server's tasks.")
        self._end(TaskResult(name="", outcome=result.outcome, message=f"Deciding eligibility failed. {result.message}"))
        return False

    def _run_tasks(self, session: protocol.Session, eligibility: EligibilityEval) -> None:
        context, names = self.context, eligibility.multiple_assignment_tasks
        assignments: Sequence[TaskAssignment] = []
        if names:
            try:
                with context.journal.phase("MULTIPLE_ASSIGNMENT"):
                    assignments = context.wait_for(session.perform_multiple_task_assignments(names))
            except errors.FlClientError as error:  # a single assignment may still follow
                self._fail(error)
        for assignment in assignments:
            self._run_task(Task(context, session, eligibility, assignment))
        if eligibility.has_single_assignment:
            if context.stop.is_set():
                raise errors.CancelledError(STOPPED)
            self._run_task(Task(context, session, eligibility))
        elif not names:
            raise errors.RejectedError(protocol.NO_TASK)

    def _run_task(self, task: Task) -> None:
        result = self._end(task.run(done={each.name for each in self._tasks}))
        if task.assignment is not None:
            self._tasks.append(result)

    def _fail(self, error: errors.FlClientError) -> None:
        self._end(TaskResult(name="", outcome=outcome_of(error), message=str(error)))
        self.context.windows.checkin_failed(error)

    def _end(self, result: TaskResult) -> TaskResult:
        if result.outcome is Outcome.INTERRUPTED and self.context.pause.ended_by:  # the step knows only of a stop
            message, run = self.context.pause.ending, result.run
            if run and run.outcome is Outcome.INTERRUPTED:
                run = attrs.evolve(run, message=message)
            result = attrs.evolve(result, message=message, run=run)
        self._endings.append(result)
        self.context.journal.close_record(result.outcome, result.message)
        return result
