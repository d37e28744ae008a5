"""One round, from the greeting to its one outcome."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import attrs

from fl_client.checkin import protocol
from fl_client.checkin.context import RoundContext
from fl_client.checkin.eligibility import Examination, Wishes
from fl_client.checkin.results import CheckInResult, TaskResult
from fl_client.checkin.task import Task
from fl_client.checkin.transport.codes import Code
from fl_client.checkin.transport.loop import STOPPED
from fl_client.checkin.windows import verdict_on
from fl_client.common import errors
from fl_client.proto.checkin_pb2 import Assignment
from fl_client.result import Outcome, outcome_of

_WHAT_MATTERS_MOST = {Outcome.SUCCESS: 0, Outcome.INTERRUPTED: 1, Outcome.REJECTED: 3}
_A_FAILURE = 2


@attrs.define
class Round:
    context: RoundContext
    _endpoint: str | None = None
    _endings: list[TaskResult] = attrs.Factory(list)
    _tasks: list[TaskResult] = attrs.Factory(list)

    def play(self, endpoints: Sequence[str], api_key: str) -> CheckInResult:
        try:
            session, examination = self._greet(endpoints, api_key)
            if wishes := self._examine(session, examination):
                self._do_tasks(session, wishes)
        except errors.FlClientError as error:
            self._fail(error)
        ranked = sorted(self._endings, key=lambda ending: _WHAT_MATTERS_MOST.get(ending.outcome, _A_FAILURE))
        self.context.windows.settle(has_contributed=ranked[0].outcome is Outcome.SUCCESS)
        problems = [each.message for each in ranked if each is ranked[0] or each.outcome is not Outcome.REJECTED]
        return CheckInResult(
            outcome=ranked[0].outcome,
            message=" ".join(filter(None, dict.fromkeys(problems))),
            tasks=tuple(self._tasks),
            endpoint=self._endpoint,
        )

    def _greet(self, endpoints: Sequence[str], api_key: str) -> tuple[protocol.Session, Examination]:
        context = self.context
        with context.journal.phase("ELIGIBILITY_CHECKIN", must_be_recorded=True) as phase:
            session = context.wait_for(protocol.greet(context.link, endpoints, api_key, context.population))
            self._endpoint = session.entry.prefix
            context.journal.label(session=session.reply.session)
            context.windows.offer(session.reply)
            if session.reply.HasField("rejection"):
                raise errors.RejectedError("The server does not want this device now.")
            examination = Examination.download(context, session.reply.eligibility_task)
            if not examination.is_needed:
                phase.ending = "DISABLED"
        return session, examination

    def _examine(self, session: protocol.Session, examination: Examination) -> Wishes | None:
        if not examination.is_needed:
            return Wishes(examination.rules, None)
        session.owes_eligibility_report = True
        result = examination.take(self.context)
        wishes = Wishes(examination.rules, result.eligibility)
        if result.outcome is Outcome.SUCCESS and (wishes.several or wishes.has_single):
            return wishes
        code = {Outcome.SUCCESS: Code.OK, Outcome.INTERRUPTED: Code.CANCELLED}.get(result.outcome, Code.INTERNAL)
        with contextlib.suppress(errors.FlClientError):
            self.context.say_last(session.report_eligibility(code))
        self.context.journal.add_traffic("ELIGIBILITY_COMPUTATION")
        if result.outcome is Outcome.SUCCESS:
            raise errors.RejectedError("The device is eligible for none of the server's tasks.")
        self._end(TaskResult(name="", outcome=result.outcome, message=f"Deciding eligibility failed. {result.message}"))
        return None

    def _do_tasks(self, session: protocol.Session, wishes: Wishes) -> None:
        context = self.context
        if not (wishes.several or wishes.has_single):
            raise errors.RejectedError(protocol.NO_TASK)
        for assignment in self._assign_several(session, wishes):
            self._do_task(session, functools.partial(_itself, assignment), wishes.several.__contains__)
        if wishes.has_single:
            if context.stop.is_set():
                raise errors.CancelledError(STOPPED)
            self._do_task(session, lambda: context.wait_for(session.assign(wishes.for_single)), wishes.allows)

    def _do_task(
        self, session: protocol.Session, assign: Callable[[], Assignment], is_asked_for: Callable[[str], bool]
    ) -> None:
        """Eligibility was decided once, so it holds for one contribution to each task."""
        done = {task.name for task in self._tasks}
        task = Task(self.context, session, lambda name: is_asked_for(name) and name not in done)
        self._end(result := task.carry_out(assign))
        if task.assignment is not None:
            self._tasks.append(result)

    def _assign_several(self, session: protocol.Session, wishes: Wishes) -> Sequence[Assignment]:
        """Whatever becomes of it, a single assignment may still follow."""
        try:
            if wishes.several:
                with self.context.journal.phase("MULTIPLE_ASSIGNMENT"):
                    return self.context.wait_for(session.assign_several(wishes.several))
        except errors.FlClientError as error:
            self._fail(error)
        return []

    def _fail(self, error: errors.FlClientError) -> None:
        self._end(TaskResult(name="", outcome=outcome_of(error), message=str(error)))
        self.context.windows.add(verdict_on(error))

    def _end(self, result: TaskResult) -> None:
        self._endings.append(result)
        self.context.journal.close_record(result.outcome, "" if result.outcome is Outcome.SUCCESS else result.message)


def _itself(assignment: Assignment) -> Assignment:
    return assignment
