"""One task: get it, download it, run it, and send the update or say that there is none."""

import asyncio
import contextlib
import gzip
from collections.abc import Callable

import attrs
from google.protobuf.unknown_fields import UnknownFieldSet

from fl_client.checkin.context import RoundContext
from fl_client.checkin.protocol import Session
from fl_client.checkin.resources import Work
from fl_client.checkin.results import TaskResult
from fl_client.checkin.slices import ServerSlices
from fl_client.checkin.transport.codes import Code
from fl_client.checkin.windows import Verdict, verdict_on
from fl_client.common import errors
from fl_client.plan.routers import NEVER_IN_THE_CLEAR, check_for_upload
from fl_client.proto.checkin_pb2 import Assignment
from fl_client.result import Outcome, RunResult, outcome_of

_COMPRESSION_LEVEL = 1
"""Weights hardly shrink, and harder work only costs battery."""
_REPORTED_CODES = {Outcome.DECLINED: Code.UNIMPLEMENTED, Outcome.INTERRUPTED: Code.CANCELLED}
"""Every other failure is INTERNAL, since its kind could tell something about the examples."""


@attrs.define
class Task:
    context: RoundContext
    session: Session
    is_wanted: Callable[[str], bool]
    assignment: Assignment | None = None
    run: RunResult | None = None
    verdict: Verdict | None = None

    def carry_out(self, assign: Callable[[], Assignment]) -> TaskResult:
        try:
            assignment, work = self._obtain(assign)
            self.run = self._compute(assignment, work)
            outcome, message = self.run.outcome, self.run.message
            if outcome is Outcome.SUCCESS:
                self._upload(assignment, self.run)
            else:
                self._report_failure(outcome)
        except errors.FlClientError as error:
            outcome, message = outcome_of(error), str(error)
        self.context.windows.add(self.verdict)
        name = self.assignment.task if self.assignment else ""
        return TaskResult(name=name, outcome=outcome, message=message, run=self.run)

    def _obtain(self, assign: Callable[[], Assignment]) -> tuple[Assignment, Work]:
        context = self.context
        try:
            with context.journal.phase("CHECKIN"):
                self.assignment = assignment = assign()
                self.verdict = Verdict.ACCEPTED
                context.journal.label(task=assignment.task, round=assignment.aggregation_id)
                context.windows.hold(self.verdict)
                self._check_assignment(assignment)
                if not (work := context.wait_for(context.resources.work(assignment.plan, assignment.checkpoint))):
                    raise errors.InvalidArgumentError("The server's plan is empty. Tell its operator.")
                check_for_upload(work.plan)
        except (errors.CallError, errors.RejectedError) as error:
            self.verdict = verdict_on(error)
            raise
        except errors.FlClientError as error:
            self._report_failure(outcome_of(error))
            raise
        return assignment, work

    def _check_assignment(self, assignment: Assignment) -> None:
        kind = assignment.WhichOneof("aggregation")
        if kind is None and len(UnknownFieldSet(assignment)):  # older servers name none, and newer ones may have more
            kind = "an unknown kind of"
        if kind not in (None, "simple"):
            raise errors.DeclinedError(f"Task {assignment.task!r} asks for {kind} aggregation, {NEVER_IN_THE_CLEAR}")
        if not self.is_wanted(assignment.task):
            raise errors.DeclinedError(
                f"The server assigned {assignment.task!r}, which the device did not ask for, or has just done."
            )
        self.session.aggregation_of(assignment)  # an address that would be refused is not worth the work

    def _compute(self, assignment: Assignment, work: Work) -> RunResult:
        context = self.context
        context.journal.remember(work.plan.separation_index)
        slices = ServerSlices(context.link, assignment.slices.url_template, context.slices_per_package, context.stop)
        with contextlib.closing(slices):
            return context.compute(work, slices)

    def _upload(self, assignment: Assignment, run: RunResult) -> None:
        context = self.context
        try:
            update = context.wait_for(asyncio.to_thread(gzip.compress, run.update_bytes or b"", _COMPRESSION_LEVEL))
        except errors.CancelledError:
            self._report_failure(Outcome.INTERRUPTED)
            raise
        try:
            with context.journal.phase("RESULT_UPLOAD", must_be_recorded=True):
                context.wait_for(self.session.contribute(assignment, update, run.seconds))
        except errors.CallError:
            self.verdict = Verdict.BROKEN
            raise

    def _report_failure(self, outcome: Outcome) -> None:
        if self.assignment is not None:
            with contextlib.suppress(errors.FlClientError), self.context.journal.phase("FAILURE_UPLOAD"):
                code, seconds = _REPORTED_CODES.get(outcome, Code.INTERNAL), self.run.seconds if self.run else 0
                self.context.say_last(self.session.report(self.assignment, code, seconds))
